"""Machines and pods for the tests of NodeNUMAResource."""

from typing import NamedTuple

from hypothesis import strategies as st

from berth.model.cpuset import format_cpuset
from berth.model.resources import format_amount
from berth.sandbox import manifests

FULL, SPREAD = "FullPCPUs", "SpreadByPCPUs"
LSR = {"koordinator.sh/qosClass": "LSR"}
BIND = "node.koordinator.sh/cpu-bind-policy"
NUMA = "node.koordinator.sh/numa-topology-policy"
STRATEGY = "node.koordinator.sh/numa-allocate-strategy"
RATIO = "node.koordinator.sh/resource-amplification-ratio"
LAYOUT = "node.koordinator.sh/cpu-topology"
SPEC = "scheduling.koordinator.sh/resource-spec"
NUMA_SPEC = "scheduling.koordinator.sh/numa-topology-spec"
STATUS = "scheduling.koordinator.sh/resource-status"
#: For tests that must see this plugin's answer and no other's.
ALONE = {"multiPoint": {"disabled": [{"name": "NodeResourcesFit"}, {"name": "DefaultPreemption"}]}}


class Cpu(NamedTuple):
    id: int
    core: tuple[int, int]
    node: int

    @property
    def socket(self):
        return self.core[0]


def machine(sockets, *, adjacent=True):
    """From a list of sockets, each of which maps its NUMA ids to the threads of each core. Core ids repeat."""
    threads = [
        (thread, (socket, number), node)
        for socket, nodes in enumerate(sockets)
        for number, (node, size) in enumerate((node, size) for node, sizes in nodes.items() for size in sizes)
        for thread in range(size)
    ]
    ordered = threads if adjacent else sorted(threads)
    return [Cpu(number, core, node) for number, (_, core, node) in enumerate(ordered)]


@st.composite
def machines(draw, *, most_cores=4, most_sockets=3, uneven=True):
    """Both numberings, 1 to 4 threads, sparse NUMA ids in any order, and with `uneven` offline threads too."""
    threads, ids = draw(st.sampled_from([2, 2, 1, 4])), iter(draw(st.permutations([0, 1, 2, 3, 5, 8, 13, 40])))
    size = st.integers(1, threads) if uneven and draw(st.booleans()) else st.just(threads)
    nodes = st.lists(st.lists(size, min_size=1, max_size=most_cores), min_size=1, max_size=2)
    sockets = [{next(ids): cores for cores in draw(nodes)} for _ in range(draw(st.integers(1, most_sockets)))]
    return machine(sockets, adjacent=draw(st.booleans()))


def add_machine(world, cpus, name="a", *, memory=None, notes=None, allocatable=None, **shape):
    """`memory` maps NUMA ids to bytes. `notes` are further annotations of the topology."""
    detail = [{"id": cpu.id, "socket": cpu.socket, "core": cpu.core[1], "node": cpu.node} for cpu in cpus]
    *others, topology, node = manifests.node_objects(
        name,
        cpus={"annotations": {LAYOUT: {"detail": detail}, **(notes or {})}},
        allocatable={"cpu": len(cpus), **(allocatable or {})},
        **shape,
    )
    topology["zones"] = [
        {
            "name": f"node-{zone}",
            "type": "Node",
            "resources": [
                {"name": "cpu", "allocatable": str(sum(cpu.node == zone for cpu in cpus))},
                {"name": "memory", "allocatable": str((memory or {}).get(zone, "64Gi"))},
            ],
        }
        for zone in {cpu.node for cpu in cpus}
    ]
    for manifest in (*others, topology, node):
        world.apply(manifest)


def pinned(policy=None, *, strict=False, exclusive=None, numa=None):
    """The keyword arguments of a pod that asks for a cpuset."""
    spec = {("requiredCPUBindPolicy" if strict else "preferredCPUBindPolicy"): policy} if policy else {}
    if exclusive:
        spec["preferredCPUExclusivePolicy"] = exclusive
    return {"labels": LSR, "annotations": {SPEC: spec, NUMA_SPEC: {"numaTopologyPolicy": numa}}}


def hold(world, name, cpuset="", *, zones=None, exclusive=None, requests=None, node="a", **shape):
    """Adds a running pod with these CPUs and these amounts by NUMA id."""
    shares = [{"node": zone, "resources": amounts} for zone, amounts in (zones or {}).items()]
    notes = {STATUS: {"cpuset": cpuset, "numaNodeResources": shares}, SPEC: {"preferredCPUExclusivePolicy": exclusive}}
    return world.add_pod(name, requests, annotations=notes, bound_to=node, **shape)


def listed(ids):
    return ",".join(map(str, sorted(ids)))


def cpus_of(pod):
    return format_cpuset(pod.allocation.cpus)


def zones_of(pod):
    return {
        share.zone: {name: format_amount(name, amount) for name, amount in share.resources.items()}
        for share in pod.allocation.zones
    }
