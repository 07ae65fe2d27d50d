"""The arithmetic that the resource scores share.

Columns hold whole numbers as floats, which numpy divides several times faster than integers. Below 2**53 the floor of
such a quotient is the exact integer one.
"""

from collections.abc import Iterable
from typing import Annotated

import msgspec
import numpy as np

from berth.engine.verdict import Scores
from berth.model.resources import CPU, MEMORY
from berth.model.strict import Settings


class Weighted(Settings, frozen=True):
    name: str
    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 1

    def __post_init__(self) -> None:
        if not self.weight:  # Go programs write an unset weight as 0
            msgspec.structs.force_setattr(self, "weight", 1)


CPU_AND_MEMORY = (Weighted(CPU), Weighted(MEMORY))


def percent_used(used: Scores, capacity: Scores) -> Scores:
    """Truncated, at most 100, and 0 where there is no capacity."""
    return _percent(np.minimum(used, capacity), capacity)


def percent_free(used: Scores, capacity: Scores) -> Scores:
    """Truncated, and 0 where more is used than there is."""
    free = capacity - used
    return _percent(np.maximum(free, 0, out=free) if free.min() < 0 else free, capacity)


def _percent(part: Scores, capacity: Scores) -> Scores:
    part *= 100
    part /= capacity if capacity.min() > 0 else np.maximum(capacity, 1)
    return np.floor(part, out=part)


def weighted_mean(parts: Iterable[tuple[int, Scores, Scores]]) -> Scores | None:
    """Of (weight, score, capacity) for each resource, not yet rounded. A node skips the resources that it lacks."""
    total: Scores | None = None
    weights: Scores | int = 0
    for weight, score, capacity in parts:
        everywhere = capacity.min() > 0
        counted = weight if everywhere else np.where(capacity > 0, float(weight), 0.0)
        part = score if everywhere and weight == 1 else score * counted
        total, weights = part if total is None else total + part, weights + counted
    return None if total is None else total / (weights if isinstance(weights, int) else np.maximum(weights, 1))
