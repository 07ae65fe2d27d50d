"""Lets arithmetic run once for all nodes that have the same figures."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.verdict import Scores
from berth.model.state import NodeState

Figures = tuple[float, ...]


class Table:
    """A column for each distinct tuple that a measure gives. Columns are reused, so there are no more than nodes."""

    def __init__(self, measure: Callable[[NodeState], Figures]) -> None:
        self.version = -1
        #: A row for each figure. Read it within the attempt that asked.
        self.figures: Scores = np.zeros((0, 0))
        self._measure, self._store = measure, self.figures
        self._held: list[Figures | None] = []
        self._places: NDArray[np.intp] = np.zeros(0, np.intp)
        #: By figures: their column, and how many nodes have them.
        self._columns: dict[Figures, list[int]] = {}
        self._spare: list[int] = []

    def spread(self, answers: Scores) -> Scores:
        """From an answer for each column to one for each node."""
        return answers.take(self._places, axis=-1)

    def fill(self, rows: Iterable[int], states: Sequence[NodeState], version: int) -> None:
        size, held = len(states), self._held
        if size != len(held):
            while len(held) > size:
                self._leave(held.pop())
            held.extend([None] * (size - len(held)))
            self._places = np.resize(self._places, size)
        for row in rows:
            if row < size and (figures := self._measure(states[row])) != held[row]:
                self._leave(held[row])
                held[row], self._places[row] = figures, self._join(figures)
        self.version = version

    def _leave(self, figures: Figures | None) -> None:
        if figures is not None:
            column = self._columns[figures]
            column[1] -= 1
            if not column[1]:
                self._spare.append(self._columns.pop(figures)[0])

    def _join(self, figures: Figures) -> int:
        if (column := self._columns.get(figures)) is None:
            column = self._columns[figures] = [self._spare.pop() if self._spare else self._widen(len(figures)), 0]
            self._store[:, column[0]] = figures
        column[1] += 1
        return column[0]

    def _widen(self, height: int) -> int:
        width: int = self.figures.shape[1]
        if width == self._store.shape[1]:
            self._store = np.hstack([self._store.reshape(height, width), np.zeros((height, width + 8))])
        self.figures = self._store[:, : width + 1]
        self.figures.flags.writeable = False
        return width
