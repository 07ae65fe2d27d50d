"""Partition tables: the sets of cards that a node allows to be given out together."""

from collections.abc import Mapping
from functools import lru_cache

from berth.model.documents import read_json
from berth.model.quantity import WrittenQuantity, parse_quantity
from berth.model.values import Frozen, Invalid, Value, Wire
from berth.plugins.devices.machine import PARTITION_POLICY, Machine


class Partition(Value, frozen=True):
    minors: tuple[int, ...]
    score: int = 0
    bandwidth: int | None = None


class Table(Value, frozen=True):
    #: By the number of cards, in the order listed. None if the node has no table.
    sets: Mapping[int, tuple[Partition, ...]] | None = None
    #: The node allows no other set.
    honored: bool = False

    def best(self, size: int) -> list[Partition]:
        """The sets of that size with the highest score."""
        listed = (self.sets or {}).get(size, ())
        highest = max((each.score for each in listed), default=0)
        return [each for each in listed if each.score == highest]


_HOPPER = Frozen(
    {
        size: tuple(Partition(tuple(range(first, first + size)), score=1) for first in range(0, 8, size))
        for size in (1, 2, 4, 8)
    }
)


def table_of(machine: Machine) -> Table:
    devices = machine.devices
    if devices.partitions and (published := _parse(devices.partitions)) is not None:
        return Table(published, devices.labels.get(PARTITION_POLICY) == "Honor")
    is_hopper = machine.model in ("H100", "H800", "H20") and machine.vendor in ("nvidia", "")
    return Table(_HOPPER if is_hopper else None, machine.partition_policy == "Honor")


class _Partition(Wire):
    minors: tuple[int, ...] | None = None
    allocation_score: int | None = None
    ring_bus_bandwidth: WrittenQuantity | None = None

    def parse(self) -> Partition:
        bandwidth = None if self.ring_bus_bandwidth is None else parse_quantity(self.ring_bus_bandwidth)
        return Partition(self.minors or (), self.allocation_score or 0, bandwidth)

    def has_size(self, size: int) -> bool:
        return len(self.minors or ()) == len(set(self.minors or ())) == size


@lru_cache(maxsize=256)
def _parse(text: str) -> Mapping[int, tuple[Partition, ...]] | None:
    """None if it is malformed. A set of another size than it is listed under is left out."""
    try:
        written = read_json(text, dict[int, list[_Partition | None] | None])
        return Frozen(
            {
                size: tuple(each.parse() for each in listed or () if each and each.has_size(size))
                for size, listed in written.items()
            }
        )
    except Invalid:
        return None
