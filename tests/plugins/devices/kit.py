"""Short ways to write nodes, pods and allocations."""

from tests.support.world import World

GPU, CORE, RATIO = "koordinator.sh/gpu", "koordinator.sh/gpu-core", "koordinator.sh/gpu-memory-ratio"
MEMORY, SHARED, RDMA = "koordinator.sh/gpu-memory", "koordinator.sh/gpu.shared", "koordinator.sh/rdma"
CARDS = "nvidia.com/gpu"
HINT, JOINT = "scheduling.koordinator.sh/device-allocate-hint", "scheduling.koordinator.sh/device-joint-allocate"
SPEC, TABLE = "scheduling.koordinator.sh/gpu-partition-spec", "scheduling.koordinator.sh/gpu-partitions"
ALLOCATED = "scheduling.koordinator.sh/device-allocated"
VENDOR, MODEL = "node.koordinator.sh/gpu-vendor", "node.koordinator.sh/gpu-model"
GIB = 1 << 30

#: Two NUMA nodes, each with two switches of two cards.
TREE = {"count": 8, "numa": [0] * 4 + [1] * 4, "pcie": ["p0", "p0", "p1", "p1", "p2", "p2", "p3", "p3"]}
#: So that the devices decide, not the node's totals.
WITHOUT_FIT = {"multiPoint": {"disabled": [{"name": "NodeResourcesFit"}]}}


def one_node(held=None, args=None, *, features=None, folder=None, **shape):
    """A world with the node `a`. `held` maps the minors of its 16Gi cards to the percentage in use."""
    world = World({"DeviceShare": args or {}}, WITHOUT_FIT, features=features or {}, folder=folder)
    world.add_node("a", **shape)
    hold(world, "a", held or {})
    return world


def hold(world, node, percentages, kind="gpu"):
    def amounts(percent):
        return {CORE: percent, RATIO: percent, MEMORY: 16 * GIB * percent // 100} if kind == "gpu" else {RDMA: percent}

    entries = [{"minor": minor, "resources": amounts(percent)} for minor, percent in percentages.items()]
    world.add_pod(f"{kind}-holder-{node}", bound_to=node, annotations={ALLOCATED: {kind: entries}})


def nic(minor, switch=None, numa=0, **fields):
    topology = {} if switch is None else {"topology": {"nodeID": numa, "pcieID": switch}}
    return {"type": "rdma", "minor": minor, "health": True, "resources": {RDMA: 100}, **topology, **fields}


def card(minor, memory="16Gi", **fields):
    resources = {CORE: 100, RATIO: 100, MEMORY: memory}
    return {"type": "gpu", "minor": minor, "health": True, "resources": resources, **fields}


def minors(pod, kind="gpu"):
    return [share.minor for share in pod.allocation.devices if share.type == kind]


async def expect(world, outcome, requests, **shape):
    """`outcome` is part of the message, the cards' minors, or the minors by type."""
    if isinstance(outcome, str):
        assert outcome in await world.refusal("p", requests, **shape)
    else:
        pod, wanted = (
            await world.place("p", requests, **shape),
            outcome if isinstance(outcome, dict) else {"gpu": outcome},
        )
        assert {kind: minors(pod, kind) for kind in {share.type for share in pod.allocation.devices}} == wanted
