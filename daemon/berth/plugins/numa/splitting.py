"""Divides an amount over NUMA nodes as evenly as they allow."""

from collections.abc import Sequence


def split(amount: int, step: int, limits: Sequence[int]) -> list[int] | None:
    """A share for each limit, in multiples of `step`. Ascending limits fail only if they total too little."""
    shares, steps = [], amount // step
    for index, limit in enumerate(limits):
        taken = min(limit // step, steps // (len(limits) - index))
        shares.append(taken * step)
        steps -= taken
    return shares if sum(shares) == amount else None
