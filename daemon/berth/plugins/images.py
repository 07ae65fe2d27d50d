"""ImageLocality: prefers nodes that already hold the pod's images."""

import numpy as np

from berth.engine.nodes import Nodes
from berth.engine.plugin import Plugin
from berth.engine.verdict import Mask, Scores
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.values import Value

WORTHLESS_BYTES = 23 * 2**20
FULL_BYTES_A_CONTAINER = 1000 * 2**20


class _Size(Value, frozen=True):
    image: str

    def __call__(self, node: Node) -> int:
        tagged = ":" in self.image.rpartition("/")[2]
        return node.images.get(self.image if tagged else f"{self.image}:latest", 0)


class _Holds(Value, frozen=True):
    size: _Size

    def __call__(self, node: Node) -> bool:
        return self.size(node) > 0


class ImageLocality(Plugin[Pod]):
    async def score(self, want: Pod, nodes: Nodes, feasible: Mask) -> Scores | None:
        # An image counts by the share of nodes that hold it, so that pods do not all pile on the first to pull it.
        worth = [
            np.floor(nodes.node_column(size) * (holders / len(nodes)))
            for size in map(_Size, want.spec.images)
            if (holders := np.count_nonzero(nodes.node_column(_Holds(size), np.bool_)))
        ]
        if not worth:
            return None
        full = FULL_BYTES_A_CONTAINER * len(want.spec.images)
        held = np.clip(np.sum(worth, axis=0), WORTHLESS_BYTES, full)
        scores: Scores = np.floor(100 * (held - WORTHLESS_BYTES) / (full - WORTHLESS_BYTES))
        return scores
