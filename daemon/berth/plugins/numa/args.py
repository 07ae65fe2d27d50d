"""The plugin's `pluginConfig` args."""

from typing import Annotated, Literal

import msgspec

from berth.model.resources import CPU, MEMORY
from berth.model.strict import Settings


class Resource(Settings, frozen=True):
    name: str
    weight: Annotated[int, msgspec.Meta(ge=1, le=100)]


class Strategy(Settings, frozen=True):
    """One that is given replaces the default whole."""

    type: Literal["LeastAllocated", "MostAllocated"]
    resources: tuple[Resource, ...] = ()


_DEFAULT = Strategy("LeastAllocated", (Resource(CPU, 1), Resource(MEMORY, 1)))


class NodeNUMAResourceArgs(Settings, frozen=True):
    default_cpu_bind_policy: Literal["FullPCPUs", "SpreadByPCPUs", ""] = msgspec.field(
        default="FullPCPUs", name="defaultCPUBindPolicy"
    )
    scoring_strategy: Strategy = _DEFAULT
    #: Only its type is used.
    numa_scoring_strategy: Strategy = _DEFAULT
