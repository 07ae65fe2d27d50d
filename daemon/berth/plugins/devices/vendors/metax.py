"""MetaX's device plugin."""

from collections.abc import Mapping, Sequence

import msgspec

from berth.model.allocation import Share
from berth.model.resources import GPU_CORE, GPU_MEMORY
from berth.plugins.devices.vendors.base import VendorAdapter, lacks_core_or_memory

MIB = 1 << 20


class MetaX(VendorAdapter):
    lock = "hami.io/mutex.lock"

    def objection(self, cards: Sequence[Share], model: str) -> str | None:
        return lacks_core_or_memory(cards, MIB)

    def annotations(self, cards: Sequence[Share], model: str) -> Mapping[str, str]:
        listed = [
            {"uuid": card.id, "compute": card.resources[GPU_CORE], "vRam": card.resources[GPU_MEMORY] // MIB}
            for card in cards
        ]
        return {"metax-tech.com/gpu-devices-allocated": msgspec.json.encode([listed]).decode()}
