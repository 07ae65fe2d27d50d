"""The rules of docs/cpu-numa.md done the slow way, with lists and with every subset. It shares no code with Berth."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

from tests.plugins.numa.machines import FULL


def cores_in(cpus):
    """In core order, threads ascending."""
    return [sorted(cpu for cpu in cpus if cpu.core == core) for core in sorted({cpu.core for cpu in cpus})]


def whole_cores(machine, cpus):
    return [core for core in cores_in(machine) if set(core) <= set(cpus)]


def threads_of(machine):
    return max(map(len, cores_in(machine)))


def pool_of(machine, free, policy, strict):
    if not strict:
        return set(free)
    if policy == FULL:
        return {cpu for core in whole_cores(machine, free) for cpu in core}
    return {core[0] for core in cores_in(free)}


def pick(machine, pool, n, policy, most=False, exclusive=None, rivals=()):
    """For a soft pod on any machine, and for a strict one where cores are of one size."""
    threads, taken, sign = threads_of(machine), [], 1 if most else -1

    def visible(hide):
        held = [*rivals, *taken] if hide else []
        level = {"PCPULevel": "core", "NUMANodeLevel": "node"}.get(exclusive)
        avoided = {getattr(cpu, level) for cpu in held} if level else set()
        return [cpu for cpu in sorted(pool) if cpu not in taken and not (level and getattr(cpu, level) in avoided)]

    def count(cpus, level, like):
        return sign * sum(getattr(cpu, level) == getattr(like, level) for cpu in cpus)

    def lists(cpus, level):
        keys = sorted({getattr(cpu, level) for cpu in cpus})
        return [[cpu for cpu in cpus if getattr(cpu, level) == key] for key in keys]

    def packed(cpus):
        return [cpu for core in whole_cores(machine, cpus) for cpu in core]

    def interleaved(cpus):
        seen, turn = Counter(), {}
        for cpu in cpus:
            turn[cpu] = seen[cpu.core] = seen[cpu.core] + 1
        return cpus if len(cpus) <= threads else sorted(cpus, key=turn.get)

    if policy == FULL or threads == 1:
        for cpus in (visible(exclusive == "NUMANodeLevel"), visible(False)):
            ranked = sorted(lists(packed(cpus), "node"), key=lambda x: (sign * len(x), count(cpus, "socket", x[0])))
            for group in ranked:
                if len(group) >= n:
                    return set(group[:n])
        sockets = lists(packed(pool), "socket")
        for group in sorted(sockets, key=lambda x: sign * len(x)):
            if len(group) >= n:
                return set(group[:n])
        for group in sorted(sockets, key=lambda x: -len(x)):
            if len(group) <= n - len(taken):
                taken += group
        for group in sorted((each for each in sockets if each[0] not in taken), key=len):
            for core in cores_in(group):
                if n - len(taken) >= threads:
                    taken += core
    else:
        for level in ("node", "socket"):
            for first in (True, False):
                cpus = visible(first and (level == "node" or exclusive == "PCPULevel"))
                groups = lists(sorted(core[0] for core in cores_in(cpus)) if first else cpus, level)
                if level == "node":
                    groups.sort(key=lambda x: (count(cpus, "node", x[0]), count(cpus, "socket", x[0])))
                else:
                    groups.sort(key=lambda x: sign * len(x))
                for group in groups:
                    if len(group) >= n:
                        return set(interleaved(group)[:n])
    for first in (True, False):
        cpus = visible(first)
        cores = sorted(
            cores_in(cpus),
            key=lambda core: (
                -sum(cpu.socket == core[0].socket for cpu in taken),
                count(cpus, "socket", core[0]),
                count(cpus, "node", core[0]),
                len(core),
            ),
        )
        taken += interleaved([cpu for core in cores for cpu in core])[: n - len(taken)]
    return set(taken)


def score(load, most):
    """Of (used, capacity) for each resource, with equal weights."""
    values = [(min(used, size) if most else max(size - used, 0)) * 100 // size for used, size in load if size]
    return sum(values) // len(values) if values else 0


@dataclass
class Scene:
    """One pod and one node with cores of one size. Amounts are by NUMA id, then by resource."""

    machine: list
    capacity: dict
    used: dict
    cpusets: list
    requests: dict
    policy: str
    bind: str | None = None
    strict: bool = False
    apart: bool = False
    most: bool = False
    #: The NUMA id of each card, by minor, those that are taken, and how many the pod wants.
    cards: list = field(default_factory=list)
    busy: set = field(default_factory=set)
    cards_wanted: int = 0

    def pool(self, zone):
        free = {cpu for cpu in self.machine if cpu.node == zone}.difference(*self.cpusets)
        return pool_of(self.machine, free, self.bind, self.strict)

    def align(self):
        """The set and the shares, or the start of the reason."""
        free = {
            zone: {name: max(size - self.used[zone][name], 0) for name, size in sizes.items()}
            for zone, sizes in self.capacity.items()
        }
        pools = {zone: len(self.pool(zone)) * 1000 for zone in free}
        for zone in free if self.strict else ():
            free[zone]["cpu"] = min(free[zone]["cpu"], pools[zone])
        sets = [each for size in range(len(free)) for each in combinations(sorted(free), size + 1)]
        fitting = [
            each
            for each in sets
            if all(free[zone][name] for zone in each for name in self.requests)
            and isinstance(self.split(each, free, pools), dict)
        ]
        candidates = fitting if self.policy == "Restricted" else _smallest(fitting)
        homes = set(self.cards)
        if self.cards_wanted:
            suits = _smallest([each for each in sets if homes.issuperset(each) and self.cards_in(each)])
            candidates = [each for each in candidates if each in suits]
        candidates = [each for each in candidates if self.passes(each)]

        def rank(each):
            sizes = {name: sum(self.capacity[zone][name] for zone in each) for name in ("cpu", "memory")}
            left = {name: sum(free[zone][name] for zone in each) - self.requests.get(name, 0) for name in sizes}
            total = score([(size - left[name], size) for name, size in sizes.items()], self.most) * len(self.requests)
            total += 500 * bool(self.cards_wanted and self.cards_in(each) == self.cards_in(homes))
            return len(each), -total, sum(2**zone for zone in each)

        if candidates or self.policy == "BestEffort":
            best = min(candidates, key=rank, default=sets[-1])
            shares = self.split(best, free, pools)
            return (set(best), shares) if isinstance(shares, dict) else shares
        return "Unaligned NUMA Hint" if fitting else "Unsatisfied NUMA"

    def split(self, zones, free, pools):
        shares = {}
        for name, needed in self.requests.items():
            step = 1000 if name == "cpu" and self.bind else 1
            step *= threads_of(self.machine) if name == "cpu" and self.strict and self.bind == FULL else 1
            for index, zone in enumerate(sorted(zones, key=lambda zone: (free[zone][name], zone))):
                if share := min(free[zone][name], needed // (len(zones) - index)) // step * step:
                    shares.setdefault(zone, {})[name] = share
                    needed -= share
            if needed:
                return f"Insufficient NUMA {name}"
        short = self.bind and any(share.get("cpu", 0) > pools[zone] for zone, share in shares.items())
        return "not enough cpus" if short else shares

    def cards_in(self, zones):
        idle = [minor for minor, zone in enumerate(self.cards) if zone in zones and minor not in self.busy]
        return tuple(idle[: self.cards_wanted]) if len(idle) >= self.cards_wanted else None

    def passes(self, zones):
        if self.policy == "SingleNUMANode" and len(zones) > 1:
            return False
        spans = [{cpu.node for cpu in cpuset} for cpuset in self.cpusets]
        shared = {zone for span in spans if len(span) > 1 for zone in span}
        single = {zone for span in spans for zone in span} - shared
        return not self.apart or (shared if len(zones) == 1 else single).isdisjoint(zones)


def _smallest(sets):
    size = min(map(len, sets), default=math.inf)
    return [each for each in sets if len(each) == size]
