"""NodeResourcesFit: the pod's requests against what the node has left."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np

from berth.engine.claim import Proposal
from berth.engine.cluster import Change, Cluster
from berth.engine.nodes import Nodes
from berth.engine.plugin import Plugin, Shortfall
from berth.engine.verdict import Mask, Reason, Rejections, Scores, Verdict
from berth.model.node import NODES
from berth.model.pod import Pod, PodSpec
from berth.model.resources import CPU, MEMORY, PODS, format_amount, is_basic
from berth.model.state import NodeState
from berth.model.strict import Settings
from berth.model.values import Value
from berth.plugins.scoring import CPU_AND_MEMORY, Weighted, percent_free, percent_used, weighted_mean


class Point(Settings, frozen=True):
    utilization: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    score: Annotated[int, msgspec.Meta(ge=0, le=10)] = 0


class BrokenLine(Settings, frozen=True):
    shape: tuple[Point, ...]

    def __post_init__(self) -> None:
        steps = [point.utilization for point in self.shape]
        if not steps or steps != sorted(set(steps)):
            raise ValueError(f"shape has the utilizations {steps}; give at least one point, in rising order")

    def table(self) -> Scores:
        """The score, 0 to 100, for each whole percentage of use."""
        scores = np.full(101, self.shape[0].score * 10.0)
        for low, high in zip(self.shape, self.shape[1:], strict=False):
            steps = np.arange(1, high.utilization - low.utilization + 1)
            rise = np.trunc((high.score - low.score) * 10 * steps / len(steps))
            scores[low.utilization + 1 : high.utilization + 1] = low.score * 10 + rise
        scores[self.shape[-1].utilization :] = self.shape[-1].score * 10
        return scores


class Strategy(Settings, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[Weighted, ...] = CPU_AND_MEMORY
    requested_to_capacity_ratio: BrokenLine | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio:
            raise ValueError("the type RequestedToCapacityRatio needs requestedToCapacityRatio.shape")


class NodeResourcesFitArgs(Settings, frozen=True):
    scoring_strategy: Strategy = Strategy()
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()


class _Nominal(Value, frozen=True):
    resource: str

    def __call__(self, state: NodeState) -> int:
        return sum([pod.spec.nominal_requests.get(self.resource, 0) for pod in state.pods.values()])


class NodeResourcesFit(Plugin[PodSpec]):
    Args = NodeResourcesFitArgs
    args: NodeResourcesFitArgs
    wakes_on = (NODES, Change.POD_LEFT)

    def __init__(self, args: NodeResourcesFitArgs, cluster: Cluster) -> None:
        super().__init__(args, cluster)
        strategy = args.scoring_strategy
        line = strategy.requested_to_capacity_ratio if strategy.type == "RequestedToCapacityRatio" else None
        self._line = line.table() if line else None
        self._percent = percent_free if strategy.type == "LeastAllocated" else percent_used
        self._ignores_some = bool(args.ignored_resources or args.ignored_resource_groups)

    async def pre_filter(self, pod: Pod) -> PodSpec:
        return pod.spec

    async def filter(self, want: PodSpec, nodes: Nodes) -> Verdict:
        def rejections() -> Rejections:
            for name, amount in needs:
                text = "Too many pods" if name == PODS else f"Insufficient {name}"
                too_small = nodes.allocatable(name) < float(amount)
                yield Reason(text, curable=False, wakes_on=(NODES,)), too_small
                yield Reason(text), (nodes.free(name) < float(amount)) & ~too_small

        needs = self._needs(want)
        fits = nodes.free(PODS) >= 1
        for name, amount in needs[1:]:
            fits &= nodes.free(name) >= float(amount)
        return Verdict(fits, rejections)

    async def score(self, want: PodSpec, nodes: Nodes, feasible: Mask) -> Scores | None:
        mean = weighted_mean(self._parts(want, nodes))
        return None if mean is None else np.floor(mean if self._line is None else mean + 0.5)

    async def reserve(self, want: PodSpec, node: NodeState, proposal: Proposal) -> None:
        if self._ignores_some:
            proposal.unchecked = {name for name in want.requests if self._is_ignored(name)}

    def shortfall(self, want: PodSpec, node: NodeState) -> Shortfall | None:
        short = [(name, free, need) for name, need in self._needs(want) if (free := max(node.free(name), 0)) < need]
        texts = (
            f"{name}: {format_amount(name, free)} free, needs {format_amount(name, need)}" for name, free, need in short
        )
        return Shortfall(max(1 - free / need for _, free, need in short), "; ".join(texts)) if short else None

    def _needs(self, want: PodSpec) -> list[tuple[str, int]]:
        needs = [(PODS, 1), *want.requests.items()]
        return [need for need in needs if not self._is_ignored(need[0])] if self._ignores_some else needs

    def _is_ignored(self, name: str) -> bool:
        group, extended, _ = name.partition("/")
        return bool(extended) and (name in self.args.ignored_resources or group in self.args.ignored_resource_groups)

    def _parts(self, want: PodSpec, nodes: Nodes) -> Iterator[tuple[int, Scores, Scores]]:
        for resource in self.args.scoring_strategy.resources or CPU_AND_MEMORY:
            name = resource.name
            if is_basic(name) or name in want.requests:
                before = nodes.column(_Nominal(name)) if name in (CPU, MEMORY) else nodes.requested(name)
                capacity = nodes.allocatable(name)
                score = self._percent(before + float(want.nominal_requests.get(name, 0)), capacity)
                if self._line is not None:
                    score = self._line[score.astype(np.intp)]
                    capacity = capacity * score  # under this strategy a resource that scores 0 is left out too
                yield resource.weight, score, capacity
