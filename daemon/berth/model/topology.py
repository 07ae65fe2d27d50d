"""A node's CPUs and NUMA nodes, as its NodeResourceTopology publishes them."""

import re
from functools import lru_cache

import msgspec

from berth.model import limits
from berth.model.cpuset import CpuSet, parse_cpuset
from berth.model.documents import read_json
from berth.model.kinds import Kind, Metadata, RawJson
from berth.model.node import RESERVATION, Reservation
from berth.model.quantity import WrittenQuantity
from berth.model.resources import parse_amounts
from berth.model.values import Amounts, Invalid, Labels, Value, Wire

CPU_TOPOLOGY = "node.koordinator.sh/cpu-topology"
KUBELET_POLICY = "kubelet.koordinator.sh/cpu-manager-policy"
KUBELET_PODS = "node.koordinator.sh/pod-cpu-allocs"
SYSTEM_QOS = "node.koordinator.sh/system-qos-resource"
AMPLIFICATION = "node.koordinator.sh/resource-amplification-ratio"


class Core(Value, frozen=True):
    socket: int
    id: int
    numa: int
    cpus: CpuSet


class CpuLayout(Value, frozen=True):
    #: In core order: by socket, then id.
    cores: tuple[Core, ...]
    cpus: CpuSet
    threads_per_core: int


class Zone(Value, frozen=True):
    id: int
    allocatable: Amounts


class Topology(Value, frozen=True):
    #: None if the node publishes no usable one.
    layout: CpuLayout | None = None
    reserved: CpuSet = 0
    zones: tuple[Zone, ...] = ()
    policies: tuple[str, ...] = ()
    full_cores_only: bool = False
    amplification: str = ""
    #: What could not be read.
    problem: str = ""


class _Cpu(Wire):
    id: int = 0
    core: int = 0
    socket: int = 0
    node: int = 0


class _Detail(Wire):
    detail: list[_Cpu] | None = None


class _KubeletPolicy(Wire):
    policy: str = ""
    options: dict[str, str] | None = None
    reserved_cpus: str = msgspec.field(default="", name="reservedCPUs")


class _KubeletPod(Wire):
    uid: str = ""
    cpuset: str = ""
    managed_by_kubelet: bool = False


class _SystemQos(Wire):
    cpuset: str = ""
    cpuset_exclusive: bool | None = None


class _ZoneResource(Wire):
    name: str = ""
    allocatable: WrittenQuantity = 0


class _Zone(Wire):
    name: str = ""
    type: str = ""
    resources: list[_ZoneResource] | None = None


class _Topology(Wire):
    metadata: Metadata
    zones: list[_Zone] | None = None
    topology_policies: tuple[str, ...] | None = None


_decode = msgspec.json.Decoder(_Topology).decode


def parse_topology(raw: RawJson) -> Topology:
    try:
        wire = _decode(raw)
        zones = _zones(wire.zones or [])
    except (msgspec.DecodeError, Invalid) as error:
        return Topology(problem=str(error))
    notes = wire.metadata.annotations or {}
    partial = Topology(zones=zones, policies=wire.topology_policies or (), amplification=notes.get(AMPLIFICATION, ""))
    try:
        kubelet = read_json(notes.get(KUBELET_POLICY) or "{}", _KubeletPolicy)
        return _shared(
            msgspec.structs.replace(
                partial,
                layout=_layout(notes.get(CPU_TOPOLOGY) or "{}"),
                reserved=parse_cpuset(kubelet.reserved_cpus) | _reserved(notes),
                full_cores_only=kubelet.policy == "static" and (kubelet.options or {}).get("full-pcpus-only") == "true",
            )
        )
    except Invalid as error:
        return msgspec.structs.replace(partial, problem=str(error))


@lru_cache(maxsize=256)
def _shared(topology: Topology) -> Topology:
    return topology


def _zones(written: list[_Zone]) -> tuple[Zone, ...]:
    zones = {
        int(number[1]): parse_amounts({each.name: each.allocatable for each in zone.resources or ()})
        for zone in written
        if zone.type == "Node" and (number := re.fullmatch(r"node-([0-9]{1,4})", zone.name))
    }
    return tuple(Zone(*item) for item in sorted(zones.items()))


@lru_cache(maxsize=64)
def _layout(annotation: str) -> CpuLayout | None:
    cores: dict[tuple[int, int], Core] = {}
    cpus = 0
    for cpu in read_json(annotation, _Detail).detail or ():
        if not 0 <= cpu.id < limits.CPU_IDS or cpus >> cpu.id & 1:
            raise Invalid(f"{CPU_TOPOLOGY} lists CPU {cpu.id} twice or outside 0 to {limits.CPU_IDS - 1}")
        core = cores.get((cpu.socket, cpu.core), Core(cpu.socket, cpu.core, cpu.node, 0))
        cores[cpu.socket, cpu.core] = msgspec.structs.replace(core, cpus=core.cpus | 1 << cpu.id)
        cpus |= 1 << cpu.id
    if not cores:
        return None
    ordered = tuple(cores[key] for key in sorted(cores))
    return CpuLayout(ordered, cpus, max(core.cpus.bit_count() for core in ordered))


def _reserved(notes: Labels) -> CpuSet:
    reserved = parse_cpuset(read_json(notes.get(RESERVATION) or "{}", Reservation).reserved_cpus)
    system = read_json(notes.get(SYSTEM_QOS) or "{}", _SystemQos)
    if system.cpuset_exclusive is not False:
        reserved |= parse_cpuset(system.cpuset)
    pods = notes.get(KUBELET_PODS) or "null"
    for pod in read_json(pods, list[_KubeletPod]) if pods.strip() != "null" else ():
        if pod.uid and pod.managed_by_kubelet:
            reserved |= parse_cpuset(pod.cpuset)
    return reserved


TOPOLOGIES = Kind(
    "NodeResourceTopology", "topology.node.k8s.io/v1alpha1", "noderesourcetopologies", parse_topology, custom=True
)
