"""Finds the best set of NUMA nodes of a given size.

Sets are ranked by the highest total that they could have, which is cheap to tell. The costly proofs, the split and the
sources' trials, are then made in that order, and only until no later set can win.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from berth.engine.hints import Quota
from berth.engine.verdict import Reason, Scores
from berth.model.resources import CPU
from berth.model.zones import MILLIS_A_CPU
from berth.plugins.numa.hinting import Hints
from berth.plugins.numa.room import Room, Shares, Stock
from berth.plugins.numa.scoring import Scoring
from berth.plugins.numa.subsets import FEW_ZONES, Subsets

#: The members of a set, and the part of its total that its own resources give.
_Ranked = tuple[Sequence[Stock], int]


class Search:
    def __init__(self, room: Room, scoring: Scoring, hints: Sequence[Hints]) -> None:
        self._room, self._scoring, self._hints = room, scoring, hints
        #: The NUMA nodes that have some of everything free. No set with another member fits.
        self._usable = [stock for stock in room.stocks if all(free for free, _ in stock.limits.values())]

    def fits(self, size: int) -> bool:
        """Whether any set of this size has room, whatever the sources and exclusivity say."""
        sets: Iterable[Sequence[Stock]] = combinations(self._usable, size)
        if len(self._usable) > FEW_ZONES:
            by_id = {stock.id: stock for stock in self._usable}
            sets = ([by_id[number] for number in ids] for ids in self._subsets(self._usable, size, []))
        return any(not isinstance(self._room.shares(stocks), Reason) for stocks in sets)

    def best(self, size: int, *, keep_apart: bool) -> tuple[frozenset[int], Shares] | None:
        """Of the sets that fit everything, that with the highest total, and of equals the lowest bitmask."""
        allowed = [stock for stock in self._usable if all(stock.id in hints.zones for hints in self._hints)]
        if keep_apart:
            allowed = [stock for stock in allowed if not (stock.zone.shared if size == 1 else stock.zone.single)]
        best, best_rank = None, (1, 0)
        ranked = self._ranked_few if len(allowed) <= FEW_ZONES or size == 1 else self._ranked_many
        for stocks, own in ranked(allowed, size):
            ids, mask = frozenset([stock.id for stock in stocks]), _bitmask(stocks)
            if (-own - self._highest_bonus(ids), mask) > best_rank:
                break
            if not isinstance(shares := self._room.shares(stocks), Reason):
                bonuses = [hints.score(ids) for hints in self._hints]
                if None not in bonuses and (rank := (-own - sum(filter(None, bonuses)), mask)) < best_rank:
                    best, best_rank = (ids, shares), rank
        return best

    def _highest_bonus(self, ids: frozenset[int]) -> int:
        return sum([hints.bonus for hints in self._hints if hints.anchors <= ids])

    def _ranked_few(self, allowed: Sequence[Stock], size: int) -> Iterable[_Ranked]:
        def hope(ranked: _Ranked) -> tuple[int, int]:
            stocks, own = ranked
            return -own - self._highest_bonus(frozenset([stock.id for stock in stocks])), _bitmask(stocks)

        return sorted([(stocks, self._own_total(stocks)) for stocks in combinations(allowed, size)], key=hope)

    def _own_total(self, stocks: Sequence[Stock]) -> int:
        def load(name: str) -> tuple[int, int]:
            used = sum([stock.used(name) for stock in stocks])
            return used + costs.get(name, 0), sum([stock.capacity(name) for stock in stocks])

        costs = self._room.costs
        return self._scoring.of_one(costs, load) * len(self._room.needs)

    def _ranked_many(self, allowed: Sequence[Stock], size: int) -> Iterator[_Ranked]:
        """The same as `_ranked_few` with arrays, less the sets that plainly cannot fit."""

        def load(name: str) -> tuple[Scores, Scores]:
            used, capacity = sets.sums(
                {stock.id: stock.used(name) for stock in allowed}, {stock.id: stock.capacity(name) for stock in allowed}
            )
            return used + float(costs.get(name, 0)), capacity

        costs, by_id = self._room.costs, {stock.id: stock for stock in allowed}
        sets = self._subsets(allowed, size, [quota for hints in self._hints for quota in hints.quotas])
        if not len(sets):
            return
        scores = self._scoring.of_many(costs, load)
        hope = own = np.zeros(len(sets)) if scores is None else scores * len(self._room.needs)
        for hints in self._hints:
            hope = hope + hints.bonus * (sets.sums(dict.fromkeys(hints.anchors, 1))[0] == len(hints.anchors))
        for index in np.argsort(-hope, kind="stable"):
            yield [by_id[number] for number in sets[index]], int(own[index])

    def _subsets(self, stocks: Sequence[Stock], size: int, quotas: list[Quota]) -> Subsets:
        room = self._room
        offers = {name: {stock.id: stock.limits[name][1] for stock in stocks} for name in room.needs}
        if room.binding:
            # The split is blind to cpusets that hold no share, so it may ask a NUMA node for more CPUs than are free.
            pools = {stock.id: stock.zone.supply.pool(room.binding) * MILLIS_A_CPU for stock in stocks}
            fair = room.needs[CPU] // room.cpu_step // size * room.cpu_step
            stocks = [stock for stock in stocks if pools[stock.id] >= min(offers[CPU][stock.id], fair)]
            offers[CPU] = {number: min(offer, pools[number]) for number, offer in offers[CPU].items()}
        own = [Quota(room.needs[name], offered) for name, offered in offers.items()]
        return Subsets([stock.id for stock in stocks], size, own + quotas)


def _bitmask(stocks: Sequence[Stock]) -> int:
    return sum([1 << stock.id for stock in stocks])
