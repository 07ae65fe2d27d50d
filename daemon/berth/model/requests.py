"""What a pod asks of its node in all: containers, sidecars, init containers, resizes and overhead."""

from collections.abc import Mapping, Sequence

from berth.model.quantity import MILLI, UNIT
from berth.model.resources import CPU, MEMORY, WrittenAmounts, parse_exact, peak, rounded, total
from berth.model.values import Amounts, Frozen, Value, Wire

#: What a container that names no cpu or memory counts as, in NodeResourcesFit's score alone.
NOMINAL = {CPU: 100 * MILLI, MEMORY: 200 * 2**20 * UNIT}


class Port(Value, frozen=True, rename={"port": "hostPort", "address": "hostIP"}):
    port: int = 0
    protocol: str = "TCP"
    address: str = ""


class WireResources(Wire):
    requests: WrittenAmounts | None = None
    limits: WrittenAmounts | None = None


class WireContainer(Wire):
    name: str = ""
    image: str = ""
    resources: WireResources | None = None
    ports: list[Port] | None = None
    restart_policy: str | None = None

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"

    @property
    def limits(self) -> WrittenAmounts:
        return (self.resources and self.resources.limits) or {}

    @property
    def requests(self) -> WrittenAmounts:
        # The server fills in requests from limits; a manifest in a file has not been through it.
        return self.limits | ((self.resources and self.resources.requests) or {})


class WireContainerStatus(Wire):
    name: str = ""
    resources: WireResources | None = None
    allocated_resources: WrittenAmounts | None = None


class Demand(Wire):
    """The parts of a pod that decide its requests."""

    containers: Sequence[WireContainer]
    init_containers: Sequence[WireContainer]
    pod_level: WireResources | None
    overhead: WrittenAmounts | None
    statuses: Sequence[WireContainerStatus]
    resize_infeasible: bool

    def requests(self, unnamed: Mapping[str, int] | None = None) -> Amounts:
        """Without zeros. A container that lacks a key of `unnamed` counts as asking for that much."""
        statuses = {status.name: status for status in self.statuses}
        running: dict[str, int] = {}
        stages = []
        for index, container in enumerate((*self.init_containers, *self.containers)):
            stays = container.is_sidecar or index >= len(self.init_containers)
            own = {**(unnamed or {}), **self._held_by(container, statuses.get(container.name) if stays else None)}
            beside_earlier = {name: running.get(name, 0) + amount for name, amount in own.items()}
            if stays:
                running |= beside_earlier
            else:
                stages.append(beside_earlier)
        pod_level = parse_exact((self.pod_level and self.pod_level.requests) or {})
        exact = peak([running, *stages]) | {
            name: amount for name, amount in pod_level.items() if name in (CPU, MEMORY) or name.startswith("hugepages-")
        }
        amounts = rounded(total([exact, parse_exact(self.overhead or {})]))
        return Frozen({name: amount for name, amount in amounts.items() if amount})

    def _held_by(self, container: WireContainer, status: WireContainerStatus | None) -> Amounts:
        """During a resize a container holds the largest of what it wants, has, and was promised."""
        wanted = parse_exact(container.requests)
        if not status or not status.resources:
            return wanted
        actual = [parse_exact(status.resources.requests or {}), parse_exact(status.allocated_resources or {})]
        return peak(actual if self.resize_infeasible else [wanted, *actual])
