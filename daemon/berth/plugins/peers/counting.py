"""Counts pods by node and by topology domain: the nodes that share a value of one label."""

from collections.abc import Collection, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berth.engine.nodes import Nodes
from berth.engine.verdict import Mask, Scores
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.state import NodeState
from berth.model.values import EMPTY, Value
from berth.plugins.peers.directory import Clues, clues_of, clues_to
from berth.plugins.peers.rules import Rule, rules_of

Counts = NDArray[np.float32]
_Index = Mapping[Any, Mapping[int, int]]


class Peers(Value, frozen=True):
    """A measure: how many of a node's pods a selector picks."""

    selector: Selector
    #: None stands for all.
    namespaces: frozenset[str] | None
    with_terminating: bool = True

    def __call__(self, state: NodeState) -> int:
        namespaces, matches, count = self.namespaces, self.selector.matches, 0
        for pod in state.pods.values():
            if (namespaces is None or pod.namespace in namespaces) and matches(pod.labels):
                count += self.with_terminating or not pod.terminating
        return count

    def rows(self, index: _Index, size: int) -> Collection[int]:
        """The rows with the rarest clue, outside which there is no such pod."""
        found = ([index[clue] for clue in clues if clue in index] for clues in _choices(self))
        rarest = min(found, key=lambda parts: sum(map(len, parts)), default=None)
        if rarest is None:
            return range(size)
        return rarest[0] if len(rarest) == 1 else set().union(*rarest)


class Holders(Value, frozen=True):
    """A measure: how often a node's pods state a rule."""

    rule: Rule

    def __call__(self, state: NodeState) -> int:
        stated = [pod.spec.pod_rules for pod in state.pods.values()]
        return sum([rules_of(rules).count(self.rule) for rules in stated if rules])

    def rows(self, index: _Index, size: int) -> Collection[int]:
        return index.get(self.rule, EMPTY)


NOBODY = Peers(Selector(), frozenset())


def count(pods: Peers | Holders, nodes: Nodes) -> Counts:
    """By row."""
    if nodes is not nodes.cluster:  # to index a passing view would cost more than it saves
        return nodes.column(pods, np.float32)
    return nodes.column(pods, np.float32, only=lambda: pods.rows(nodes.index(_keys), len(nodes)))


def labelled(key: str, nodes: Nodes) -> Mask:
    return nodes.node_column(_HasLabel(key), np.bool_)


class Tally:
    """Some pods, summed over the domains of `key`. The nodes that lack the label form one more domain."""

    def __init__(self, pods: Peers | Holders, key: str, nodes: Nodes, among: Mask | None = None) -> None:
        """Only the pods on the nodes `among`, a mask over `nodes.cluster`, are counted."""
        counts = count(pods, nodes.cluster)
        #: The domain of each row of `nodes.cluster`.
        self.domains, _ = nodes.cluster.classes(_Label(key))
        #: By domain, as the cluster is.
        self.totals: Scores = np.bincount(self.domains, counts if among is None else counts * among).astype(
            np.float64, copy=False
        )
        #: The domain of each row of `nodes`.
        self.own = self.domains
        #: By how much each row of a what-if view differs from the cluster.
        self.change: Counts | None = None
        if nodes is not nodes.cluster:
            rows = nodes.cluster_rows
            self.own, change = self.domains[rows], count(pods, nodes) - counts[rows]
            self.change = change if among is None else change * among[rows]

    def around(self) -> Scores:
        """For each row, the pods in its domain."""
        totals = self.totals.take(self.own)
        return totals if self.change is None else totals + self.change

    def reached(self, among: Mask) -> Mask:
        """By domain, whether it has one of these nodes of the cluster."""
        return np.bincount(self.domains, among) > 0


class _Label(Value, frozen=True):
    key: str

    def __call__(self, state: NodeState) -> str | None:
        return state.node.labels.get(self.key)


class _HasLabel(Value, frozen=True):
    key: str

    def __call__(self, node: Node) -> bool:
        return self.key in node.labels


def _keys(pod: Pod) -> tuple[Hashable, ...]:
    rules = pod.spec.pod_rules
    return clues_of(pod) + rules_of(rules) if rules else clues_of(pod)


@lru_cache(maxsize=4096)
def _choices(peers: Peers) -> list[Clues]:
    return clues_to(peers.selector, peers.namespaces)
