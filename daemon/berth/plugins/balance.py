"""NodeResourcesBalancedAllocation: prefers nodes whose resources would be evenly used."""

import numpy as np

from berth.engine.nodes import Nodes
from berth.engine.plugin import Plugin
from berth.engine.verdict import Mask, Scores
from berth.model.pod import Pod
from berth.model.resources import is_basic
from berth.model.strict import Settings
from berth.plugins.scoring import CPU_AND_MEMORY, Weighted


class BalancedAllocationArgs(Settings, frozen=True):
    resources: tuple[Weighted, ...] = CPU_AND_MEMORY


class NodeResourcesBalancedAllocation(Plugin[dict[str, int]]):
    Args = BalancedAllocationArgs
    args: BalancedAllocationArgs

    async def pre_filter(self, pod: Pod) -> dict[str, int] | None:
        asked = {each.name: pod.spec.requests.get(each.name, 0) for each in self.args.resources or CPU_AND_MEMORY}
        return (
            {name: amount for name, amount in asked.items() if amount or is_basic(name)}
            if any(asked.values())
            else None
        )

    async def score(self, want: dict[str, int], nodes: Nodes, feasible: Mask) -> Scores:
        capacities = [nodes.allocatable(name) for name in want]
        everywhere = all(capacity.min() > 0 for capacity in capacities)
        fractions = []
        for (name, amount), capacity in zip(want.items(), capacities, strict=True):
            used = np.minimum(nodes.requested(name) + float(amount), capacity)
            used /= capacity if everywhere else np.maximum(capacity, 1)
            fractions.append(used)
        if len(fractions) == 2:
            deviation = np.abs(fractions[0] - fractions[1])
            deviation *= 0.5 if everywhere else 0.5 * (np.minimum(*capacities) > 0)
        else:
            deviation = _deviation(np.array(fractions), np.array(capacities) > 0)
        scores: Scores = np.floor((1 - deviation) * 100)
        return scores


def _deviation(fractions: Scores, present: Mask) -> Scores:
    """The population standard deviation of each node's fractions, over the resources that it has."""
    counts = np.maximum(present.sum(axis=0), 1)
    deviation: Scores = np.sqrt((((fractions - fractions.sum(axis=0) / counts) * present) ** 2).sum(axis=0) / counts)
    return deviation
