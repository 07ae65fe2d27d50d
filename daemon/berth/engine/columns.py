"""Arrays with an entry for each node, brought up to date only where nodes have changed."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

JOURNAL_ROWS = 32_768


class Journal:
    """The rows that changed, in order. A reader remembers the `version` that it has caught up with."""

    __slots__ = ("_rows", "version")

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.version = 0

    def note(self, row: int) -> None:
        if len(self._rows) >= JOURNAL_ROWS:
            del self._rows[: JOURNAL_ROWS // 2]
        self._rows.append(row)
        self.version += 1

    def since(self, version: int, size: int) -> Iterable[int]:
        """The rows to read again. Some may lie at or past `size`, if nodes have gone."""
        behind = self.version - version
        if behind > len(self._rows):
            return range(size)
        rows = self._rows[len(self._rows) - behind :]
        return set(rows) if behind > 4 else rows


class Column:
    __slots__ = ("_values", "last_used", "readable", "version")
    readable: NDArray[Any]

    def __init__(self, dtype: DTypeLike, size: int) -> None:
        self._adopt(np.zeros(size, dtype))
        self.version = -1
        self.last_used = 0

    def fill(
        self,
        rows: Iterable[int],
        measure: Callable[[Any], Any],
        items: Sequence[Any],
        version: int,
        only: Container[int] | None = None,
    ) -> None:
        size = len(items)
        if size != len(self._values):
            self._adopt(np.resize(self._values, size))
        values = self._values
        for row in rows:
            if row < size:
                values[row] = measure(items[row]) if only is None or row in only else 0
        self.version = version

    def _adopt(self, values: NDArray[Any]) -> None:
        self._values, self.readable = values, values.view()
        self.readable.flags.writeable = False
