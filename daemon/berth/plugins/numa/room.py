"""What each NUMA node could give one pod."""

from collections.abc import Sequence
from typing import NamedTuple

from berth.engine.verdict import Reason
from berth.model.resources import CPU
from berth.model.values import Amounts
from berth.model.zones import MILLIS_A_CPU, amplified
from berth.plugins.numa.policies import STRICT_FULL, Binding
from berth.plugins.numa.splitting import split
from berth.plugins.numa.terms import POOL_SHORT
from berth.plugins.numa.views import ZonedView, ZoneView

#: By NUMA node, what the pod takes of it. No amount is zero.
Shares = dict[int, dict[str, int]]


class Stock(NamedTuple):
    """One NUMA node."""

    id: int
    zone: ZoneView
    #: Of each resource that is needed: how much it counts as having free, and the largest share that it can give.
    limits: dict[str, tuple[int, int]]
    #: Its `cpu` in use as the hint score counts it, which includes what a strict pod cannot use.
    cpu_used: int

    def capacity(self, name: str) -> int:
        return self.zone.state.capacity.get(name, 0)

    def used(self, name: str) -> int:
        return self.cpu_used if name == CPU else self.capacity(name) - self.zone.state.free(name)


class Room:
    def __init__(self, view: ZonedView, requests: Amounts, binding: Binding | None) -> None:
        listed = {name for zone in view.zones for name in zone.state.capacity}
        #: The requests that NUMA nodes list. The others are not aligned.
        self.needs = {name: amount for name, amount in requests.items() if name in listed}
        #: Set if the shares of `cpu` are to become a cpuset.
        self.binding = binding if CPU in self.needs else None
        #: The requests as they are charged.
        self.costs = {**requests, CPU: amplified(requests[CPU], view.ratio)} if binding else requests
        self.cpu_step = (MILLIS_A_CPU if binding else 1) * (view.node.threads if binding == STRICT_FULL else 1)
        self._ratio = view.ratio
        self.stocks = [self._stock(zone) for zone in view.zones]

    def shares(self, stocks: Sequence[Stock]) -> Shares | Reason:
        """The split over these NUMA nodes, if it and the choice of CPUs both succeed."""
        shares: Shares = {}
        for name, amount in self.needs.items():
            ordered = sorted([(stock.limits[name][0], stock.id, stock) for stock in stocks])
            parts = split(amount, self.cpu_step if name == CPU else 1, [each.limits[name][1] for *_, each in ordered])
            if parts is None:
                return Reason(f"Insufficient NUMA {name}")
            for (_, number, _), part in zip(ordered, parts, strict=True):
                if part:
                    shares.setdefault(number, {})[name] = part
        for stock in stocks if self.binding else ():
            count = shares.get(stock.id, {}).get(CPU, 0) // MILLIS_A_CPU
            if self.binding and not stock.zone.supply.gives(count, self.binding):
                return POOL_SHORT
        return shares

    def _stock(self, zone: ZoneView) -> Stock:
        state = zone.state
        limits = {name: (state.free(name),) * 2 for name in self.needs}
        free = counted = state.free(CPU)
        if self.binding:
            count = _affordable(free, self._ratio)
            if self.binding.strict:
                pool = zone.supply.pool(self.binding) * MILLIS_A_CPU
                count, counted, free = min(count, pool), min(free, pool), min(free, amplified(pool, self._ratio))
            limits[CPU] = free, count - count % self.cpu_step
        return Stock(state.id, zone, limits, state.capacity.get(CPU, 0) - counted)


def _affordable(free: int, ratio: float) -> int:
    """The most millicores, in whole CPUs, that cost no more than `free` once amplified."""
    millis = (int(free / ratio) // MILLIS_A_CPU + 1) * MILLIS_A_CPU
    while amplified(millis, ratio) > free:  # the quotient can be off by a rounding
        millis -= MILLIS_A_CPU
    return millis
