"""What each NUMA node of a node has and what is taken of it, with amplification counted in."""

import math
from collections.abc import Iterable, Sequence

from berth.model.allocation import Allocation, ZoneShare
from berth.model.cpuset import CpuSet
from berth.model.node import Node
from berth.model.resources import CPU, total
from berth.model.topology import AMPLIFICATION, Ratios, Topology, parse_ratios
from berth.model.values import EMPTY, Amounts, Frozen, Invalid, Value

MILLIS_A_CPU = 1000


class ZoneState(Value, frozen=True):
    id: int
    capacity: Amounts
    used: Amounts

    def free(self, resource: str) -> int:
        return max(self.capacity.get(resource, 0) - self.used.get(resource, 0), 0)


def amplified(amount: int, ratio: float) -> int:
    """In floating point, which is how the Node's own allocatable was amplified."""
    return math.ceil(amount * ratio) if ratio > 1 else amount


def surcharge(cpus: CpuSet, ratio: float) -> int:
    """The millicores that pinned CPUs cost beyond their pods' requests."""
    millis = cpus.bit_count() * MILLIS_A_CPU
    return amplified(millis, ratio) - millis


def node_ratios(node: Node) -> Ratios | None:
    """None if they cannot be read."""
    try:
        return parse_ratios(node.annotations[AMPLIFICATION]) if AMPLIFICATION in node.annotations else EMPTY
    except Invalid:
        return None


def zone_ratios(node: Node, topology: Topology | None) -> Ratios:
    """Those that hold for zones and scores: the topology's own, or else the Node's."""
    return topology.ratios if topology and topology.ratios is not None else node_ratios(node) or EMPTY


def zone_states(node: Node, topology: Topology, pinned: CpuSet, shares: Iterable[ZoneShare]) -> tuple[ZoneState, ...]:
    ratios = zone_ratios(node, topology)
    held: dict[int, list[Amounts]] = {}
    for share in shares:
        held.setdefault(share.zone, []).append(share.resources)
    states = []
    for zone in topology.zones:
        cpus = topology.layout.numa_nodes.get(zone.id, 0) if topology.layout else 0
        capacity, used = zone.allocatable, total(held.get(zone.id, ()))
        if CPU in capacity and (reserved := (cpus & topology.reserved).bit_count()):
            capacity = Frozen(capacity, cpu=max(capacity[CPU] - reserved * MILLIS_A_CPU, 0))
        if ratios and topology.ratios is None:
            capacity = Frozen({name: amplified(amount, ratios.get(name, 1)) for name, amount in capacity.items()})
        if CPU in ratios:
            used[CPU] = used.get(CPU, 0) + surcharge(cpus & pinned, ratios[CPU])
        states.append(ZoneState(zone.id, capacity, Frozen(used)))
    return tuple(states)


def zone_objection(zones: Sequence[ZoneState], ratios: Ratios, allocation: Allocation) -> str | None:
    """What the allocation's shares would over-commit, if anything."""
    by_id = {zone.id: zone for zone in zones}
    for number in sorted({share.zone for share in allocation.zones}):
        if number not in by_id:
            return f"there is no NUMA node {number}"
        for name, amount in total(share.resources for share in allocation.zones if share.zone == number).items():
            cost = amplified(amount, ratios.get(CPU, 1)) if name == CPU and allocation.cpus else amount
            if cost > by_id[number].free(name):
                return f"too little {name} is free on NUMA node {number}"
    return None
