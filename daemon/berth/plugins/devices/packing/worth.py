"""What the room on a node is worth to a mix of pods, and how much of that a placement takes.

To one shape, a room is worth the mean of two figures, both counted in that shape's own shares of a card: the idle GPU
that it could use at all, and the GPU that it would fill if it came again and again. The first alone overlooks CPU that
runs short, and the second alone sees no harm in small remainders. A shape that does not fit even once gets nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.verdict import Scores
from berth.plugins.devices.packing.mix import Mix, Shape
from berth.plugins.devices.packing.rooms import Room
from berth.plugins.devices.requests import WHOLE

#: Rooms a call, which keeps the arrays in the processor's cache and a call near a millisecond.
BATCH = 128
#: Added to a loss for each idle card of the room: of equal places the fuller goes first, and idle nodes stay whole.
IDLE_CARD = 0.001

_SLACK = 0.011  # percent; covers the rounding of `Card.memory`
_LEAST_MEMORY, _LEAST_CORE = 0.1, 1e-6  # percent; nothing is divided by zero


class Appraisal:
    """Of several rooms at once. Arrays have a row for each room or for each of its cards, and a column a shape."""

    def __init__(self, rooms: Sequence[Room], mix: Mix) -> None:
        self._mix = mix
        lengths = [len(room.cards) for room in rooms]
        self._starts = np.cumsum([0, *lengths[:-1]])
        self._room_of_card = np.repeat(np.arange(len(rooms)), lengths)
        self._cpu, self._host_memory = _columns([room[:2] for room in rooms])
        cards = [(*card, number) for room in rooms for card, number in room.cards]
        self._core, self._memory, self._size, self._number = _columns(cards)
        self._needs = np.maximum(mix.ratio + mix.card_bytes * WHOLE / self._size, _LEAST_MEMORY)
        self._offers = self._offer(self._core, self._memory)
        self._totals = self._by_room(self._offers)

    def stranded(self) -> Scores:
        """For each room, the idle cards that a pod drawn from the mix could not use, on average."""
        fitting = self._totals[0]
        fits = (fitting >= self._mix.cards) & (self._host_repeats(self._cpu, self._host_memory) >= 1)
        usable = self._by_room(self._offers[0] * self._memory) * fits
        stranded: Scores = (self._by_room(self._memory) - usable) @ self._mix.weights / WHOLE
        return stranded

    def losses(self, pod: Shape) -> Scores:
        """For each room, the worth that the pod takes on the card that suits it best. Infinite if none does."""
        if pod.cards:
            return np.minimum.reduceat(self.card_losses(pod), self._starts)
        return self._loss(pod, slice(None), self._totals)

    def card_losses(self, pod: Shape) -> Scores:
        """The same for each of the rooms' cards. A pod of several cards is taken to get that many in this state."""
        core = self._core - pod.core
        memory = self._memory - np.maximum(pod.ratio + pod.card_bytes * WHOLE / self._size, _LEAST_MEMORY)
        change = self._offer(np.maximum(core, 0), np.maximum(memory, 0)) - self._offers
        loss = self._loss(pod, self._room_of_card, self._totals[:, self._room_of_card] + pod.cards * change)
        return np.where(np.minimum(core, memory)[:, 0] > -_SLACK, loss, np.inf)

    def _loss(self, pod: Shape, rooms: slice | NDArray[np.intp], totals_after: Scores) -> Scores:
        before = self._worth(self._cpu, self._host_memory, self._totals)
        before += IDLE_CARD / WHOLE * self._by_room(self._memory)[:, 0]
        after = self._worth(self._cpu[rooms] - pod.cpu, self._host_memory[rooms] - pod.memory, totals_after)
        return np.round(before[rooms] - after, 9)  # so that the last bits of a sum break no tie

    def _offer(self, core: Scores, memory: Scores) -> Scores:
        """Three layers: whether a share fits the card, how many do, and how many its free memory is worth."""
        offer = np.empty((3, *self._needs.shape))
        fits, whole, worth = offer
        np.divide(memory + _SLACK, self._needs, out=worth)
        np.minimum(worth, (core + _SLACK) / np.maximum(self._mix.core, _LEAST_CORE), out=whole)
        np.floor(whole, out=whole)
        np.minimum(whole, 1, out=fits)
        worth *= fits
        return offer

    def _worth(self, cpu: Scores, memory: Scores, totals: Scores) -> Scores:
        mix, (fitting, shares, usable) = self._mix, totals
        repeats = self._host_repeats(cpu, memory)
        filled = np.minimum(repeats, np.floor(shares / mix.cards)) * mix.cards
        worth: Scores = ((usable + filled) * ((repeats >= 1) & (fitting >= mix.cards))) @ mix.weights / 2
        return worth

    def _host_repeats(self, cpu: Scores, memory: Scores) -> Scores:
        """Not rounded down: what is left over still serves a pod of a smaller shape."""
        return np.minimum((cpu + 1) / self._mix.cpu, (memory + 1) / self._mix.memory)

    def _by_room(self, of_cards: Scores) -> Scores:
        return np.add.reduceat(of_cards * self._number, self._starts, axis=-2)


def _columns(rows: Sequence[Sequence[float]]) -> Scores:
    """Each field as a column, ready to be broadcast against the shapes."""
    return np.array(rows, np.float64).T[:, :, np.newaxis]
