"""LeastAllocated and MostAllocated, for one device and for a node."""

from collections.abc import Sequence

from berth.model.devices import Device
from berth.model.values import Amounts, Value
from berth.plugins.scoring import Weighted


class Scorer(Value, frozen=True):
    #: With none, every score is 0.
    resources: tuple[Weighted, ...] = ()
    prefers_full: bool = False

    def score(self, devices: Sequence[Device], request: Amounts) -> int:
        """Of the devices' summed figures, with the request added once."""
        total = weights = 0
        for resource in self.resources:
            name, capacity, used = resource.name, 0, request.get(resource.name, 0)
            for device in devices:
                if device.healthy and (size := device.capacity.get(name)):
                    capacity += size
                    used += min(device.used.get(name, 0), size)
            if capacity:
                part = min(used, capacity) if self.prefers_full else max(capacity - used, 0)
                total += resource.weight * (part * 100 // capacity)
                weights += resource.weight
        return total // weights if weights else 0
