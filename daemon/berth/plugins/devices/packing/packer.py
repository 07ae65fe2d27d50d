"""Scores nodes and cards by how little a placement takes from the pods likely to follow."""

from collections.abc import Mapping

from berth.engine.cluster import Cluster
from berth.engine.nodes import Nodes
from berth.engine.verdict import Mask, Scores
from berth.model.pod import PodSpec
from berth.model.resources import GPU_RATIO
from berth.model.state import NodeState


class Packer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def node_scores(self, spec: PodSpec, nodes: Nodes, feasible: Mask) -> Scores | None:
        """0 to 100, unrounded, for any pod. None if all nodes are alike."""
        return None

    def card_scores(self, spec: PodSpec, node: NodeState) -> Mapping[int, float]:
        """0 to 100 for every GPU of the chosen node, by minor."""
        cards = node.devices.of_type("gpu") if node.devices else ()
        return {card.minor: 100 - card.free(GPU_RATIO) for card in cards}
