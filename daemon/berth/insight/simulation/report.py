"""Draws the runs side by side: a table of how they end, and plots of how they get there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from berth.insight.simulation.replay import Run, Sample
from berth.insight.terminal import paragraph, plain
from berth.insight.wording import decimal

PLOT_ROWS, PLOT_COLUMNS = 8, 72

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_SHARED = Text("·")
_LABEL_WIDTH = 8


def draw_runs(runs: Sequence[Run]) -> Iterator[RenderableType]:
    marks = [Text(letter, colour) for _, letter, colour in zip(runs, cycle(_LETTERS), cycle(_COLOURS), strict=False)]
    table = Table("", "config", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("GPU\ngiven", "stranded\ncards", "CPU\ngiven", "placed", "waiting", "preempted"):
        table.add_column(heading, justify="right", no_wrap=True)
    for mark, run in zip(marks, runs, strict=True):
        end = run.end
        resources = f"{end.gpu_allocated_percent:.2f}%", f"{end.gpu_stranded_cards:,.1f}"
        pods = (f"{number:,}" for number in (end.placed, end.waiting, end.preempted))
        table.add_row(mark, plain(run.config), *resources, f"{end.cpu_allocated_percent:.2f}%", *pods)
    yield table
    yield _Plot("GPU allocated, %", lambda sample: sample.gpu_allocated_percent, runs, marks)
    yield _Plot("Stranded cards", lambda sample: sample.gpu_stranded_cards, runs, marks)
    yield _Plot("Waiting pods", lambda sample: sample.waiting, runs, marks)
    if len(runs) > 1:
        yield Text(f"\n{_SHARED} marks a point that several share.", "dim")
    for mark, run in zip(marks, runs, strict=True):
        if run.last_refusal:
            yield paragraph(mark + Text(" last refused "), plain(run.last_refusal))


@dataclass(frozen=True, slots=True)
class _Plot:
    """One figure of each run, against the pods offered so far."""

    title: str
    figure: Callable[[Sample], float]
    runs: Sequence[Run]
    marks: Sequence[Text]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        width = max(min(options.max_width - _LABEL_WIDTH - 2, PLOT_COLUMNS), 2)
        offered = [sample.offered for sample in self.runs[0].samples]
        across = np.linspace(0, offered[-1], width)
        curves = [np.interp(across, offered, [self.figure(each) for each in run.samples]) for run in self.runs]
        top = max(self.figure(sample) for run in self.runs for sample in run.samples)
        if not top:
            return
        cells: dict[tuple[int, int], Text] = {}
        for mark, curve in zip(self.marks, curves, strict=True):
            for column, figure in enumerate(curve):
                cell = round(figure / top * (PLOT_ROWS - 1)), column
                cells[cell] = _SHARED if cell in cells else mark
        yield Text(f"\n{self.title}", "bold")
        for row in reversed(range(PLOT_ROWS)):
            label = {0: "0", PLOT_ROWS - 1: decimal(top, 1)}.get(row, "")
            line = Text.assemble(f"{label:>{_LABEL_WIDTH}} │", *(cells.get((row, each), " ") for each in range(width)))
            line.rstrip()
            yield line
        yield Text(" " * _LABEL_WIDTH + " └" + f" {offered[-1]:,} pods offered".rjust(width, "─"))
