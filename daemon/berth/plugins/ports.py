"""NodePorts: no two pods of a node listen on the same host port."""

import numpy as np

from berth.engine.cluster import Change
from berth.engine.nodes import Nodes
from berth.engine.plugin import Plugin
from berth.engine.verdict import Verdict
from berth.model.pod import Pod
from berth.model.requests import Port

_EVERYWHERE = ("", "0.0.0.0")


class NodePorts(Plugin[tuple[Port, ...]]):
    wakes_on = (Change.POD_LEFT,)

    async def pre_filter(self, pod: Pod) -> tuple[Port, ...] | None:
        return pod.spec.ports or None

    async def filter(self, want: tuple[Port, ...], nodes: Nodes) -> Verdict:
        fits = np.ones(len(nodes), np.bool_)
        for taken, rows in nodes.index(_ports).items():
            if any(_clash(taken, port) for port in want):
                fits[list(rows)] = False
        return Verdict(fits, "node(s) didn't have free ports for the requested pod ports")


def _ports(pod: Pod) -> tuple[Port, ...]:
    return pod.spec.ports


def _clash(a: Port, b: Port) -> bool:
    return (
        a.port == b.port
        and a.protocol == b.protocol
        and (a.address == b.address or a.address in _EVERYWHERE or b.address in _EVERYWHERE)
    )
