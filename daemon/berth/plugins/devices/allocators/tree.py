"""The topology tree: a node, its NUMA nodes, and their PCIe switches."""

from collections.abc import Sequence

from berth.engine.verdict import Reason
from berth.model.devices import Device
from berth.plugins.devices.needs import Need
from berth.plugins.devices.offer import Offer

NO_TREE = Reason("node(s) missing GPU Device Topology Tree", curable=False)
SEVERAL_SHARES = Reason("Unsupported Multi-Shared GPU within a required topology scope", curable=False)
NO_SCOPE = Reason("Insufficient Topology Scoped GPU Devices")

#: A scope's way down from the node: (), (NUMA node,) or (NUMA node, switch).
Path = tuple[int | str, ...]
_DEPTHS = {"PCIe": 2, "NUMANode": 1}


def lie_within(scope: str, cards: Sequence[Device]) -> bool:
    if len(cards) < 2 or scope in ("", "Node"):
        return True
    if scope == "Device" or not all(card.position for card in cards):
        return False
    return len({_path(card)[: _DEPTHS[scope]] for card in cards}) == 1


def from_tree(need: Need, scope: str, offer: Offer) -> Sequence[Device] | Reason:
    """Cards from the narrowest scope that has enough."""
    cards = offer.node.of_type("gpu")
    if not all(card.position for card in cards):
        return NO_TREE
    if need.shares_a_card and need.count > 1:
        return SEVERAL_SHARES
    busy = {_path(card)[:depth] for card in cards if card.in_use for depth in (0, 1, 2)}
    scored = need.shares_a_card or offer.reranked
    fitting = offer.fitting("gpu") if scored else [card for card in cards if card in offer.scores]

    def rank(path: Path, chosen: list[Device]) -> tuple[float, float, Path]:
        company = sum([path[:depth] in busy for depth in range(len(path) + 1)])
        score = sum([offer.scores[card] for card in chosen]) if scored else 0
        return (-score, -company, path) if offer.reranked else (-company, -score, path)

    for depth in (2, 1, 0):
        scopes: dict[Path, list[Device]] = {}
        for card in fitting:
            scopes.setdefault(_path(card)[:depth], []).append(card)
        if roomy := {path: inside[: need.count] for path, inside in scopes.items() if len(inside) >= need.count}:
            chosen = roomy[min(roomy, key=lambda path: rank(path, roomy[path]))]
            return chosen if lie_within(scope, chosen) else NO_SCOPE
    return NO_SCOPE


def _path(card: Device) -> Path:
    return (card.position.numa, card.position.switch) if card.position else ()
