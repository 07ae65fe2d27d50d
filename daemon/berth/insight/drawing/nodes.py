"""Draws cards as bars and cores as pairs of cells, with a letter and a colour for each pod on the node."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from berth.insight.occupancy import DeviceMap, NodeMap, total_load
from berth.insight.terminal import Hanging, counted, paragraph, plain
from berth.insight.wording import amount, decimal, short
from berth.model.cpuset import members, parse_cpuset
from berth.model.resources import CPU, GPU_MEMORY, MEMORY

BAR_CELLS = 20
FREE, RESERVED, SICK, CLASH = "·", "#", "/", "!"
_LETTERS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_COLOURS = ("color(75)", "color(215)", "color(79)", "color(211)", "color(141)", "color(149)", "color(209)", "color(80)")


def draw_nodes(nodes: Sequence[NodeMap]) -> Iterator[RenderableType]:
    for node in nodes:
        yield _Drawing(node)
        if node.devices or node.cores or node is nodes[-1]:
            yield ""
    load = total_load([node.load for node in nodes])
    totals = [f"{counted(len(nodes), 'node')}, {counted(load.pods, 'pod')}"]
    if load.gpus.capacity:
        totals.append(f"{decimal(load.gpus.used)} of {counted(int(load.gpus.capacity), 'card')} in use")
    if load.pinned.capacity:
        totals.append(f"{load.pinned.used:,} of {counted(int(load.pinned.capacity), 'CPU')} pinned")
    if load.sick:
        totals.append(counted(load.sick, "sick device"))
    yield paragraph("", plain(", ".join(totals), "bold"))


@dataclass(frozen=True, slots=True)
class _Drawing:
    node: NodeMap

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        node = self.node
        pods = [each.pod for device in node.devices for each in device.slices] + [pin.pod for pin in node.pins]
        marks = _Marks(pods, solid=console.color_system is not None and not console.no_color)
        yield _heading(node)
        for device in node.devices:
            yield _device(device, marks)
        yield from _cores(node, marks)


class _Marks:
    def __init__(self, pods: Sequence[str], solid: bool) -> None:
        self._numbers, self._solid = {pod: number for number, pod in enumerate(dict.fromkeys(pods))}, solid

    def cells(self, pod: str, count: int = 1) -> Text:
        """In colour, only the first cell shows the letter."""
        number = self._numbers[pod]
        letter = _LETTERS[number] if number < len(_LETTERS) else "+"
        text = letter.ljust(count, " " if self._solid else letter)
        return Text(text, f"color(16) on {_COLOURS[number % len(_COLOURS)]}")

    def legend(self, pod: str, holding: str) -> Text:
        return Text.assemble(self.cells(pod), " ", plain(short(pod)), " ", (holding, "dim"))


def _heading(node: NodeMap) -> Hanging:
    load = node.load
    facts = [plain(node.model, "cyan"), plain("cordoned" if node.cordoned else "", "yellow")]
    facts.append(plain(counted(load.pods, "pod"), "dim"))
    for name, use in ((CPU, load.cpu), (MEMORY, load.memory)):
        facts.append(plain(f"{name} {amount(name, use.used)}/{amount(name, use.capacity)}", "dim"))
    return Hanging(Text.assemble(plain(node.name, "bold"), "  "), [fact for fact in facts if fact], "  ")


def _device(device: DeviceMap, marks: _Marks) -> Hanging:
    bar, healthy = Text(), device.health == "healthy"
    for each, width in zip(device.slices, _widths([each.percent for each in device.slices]), strict=False):
        bar.append_text(marks.cells(each.pod, width))
    bar.append((FREE if healthy else SICK) * (BAR_CELLS - len(bar)), "dim" if healthy else "red")
    size = f"of {amount(GPU_MEMORY, device.capacity[GPU_MEMORY])}" if GPU_MEMORY in device.capacity else ""
    head = Text.assemble(
        _label(f"{device.type} {device.minor}"),
        bar,
        (f" {device.percent:3.0f}%", "bold red" if round(device.percent) > 100 else ""),
        (f" {size:<8} ", "dim"),
    )
    owners = [marks.legend(each.pod, f"{each.percent:.3g}%") for each in device.slices]
    return Hanging(head, owners if healthy else [plain(device.health, "bold red"), *owners], "  ")


def _widths(percents: Sequence[float]) -> list[int]:
    """At least a cell each, for as many as the bar can hold."""
    widths, reached, drawn = [], 0.0, 0
    scale = BAR_CELLS / max(sum(percents), 100)
    for index, percent in enumerate(percents[:BAR_CELLS]):
        reached += percent * scale
        still_to_come = min(len(percents), BAR_CELLS) - index - 1
        widths.append(min(max(round(reached) - drawn, 1), BAR_CELLS - drawn - still_to_come))
        drawn += widths[-1]
    return widths


def _cores(node: NodeMap, marks: _Marks) -> Iterator[Hanging]:
    cells = dict.fromkeys(members(parse_cpuset(node.reserved_cpus)), Text(RESERVED, "dim"))
    for pin in node.pins:
        mark = marks.cells(pin.pod)
        for cpu in members(parse_cpuset(pin.cpus)):
            cells[cpu] = Text(CLASH, "bold red") if cpu in cells else mark
    free = Text(FREE, "dim")
    for numa in sorted({core.numa for core in node.cores}):
        cores = [members(parse_cpuset(core.cpus)) for core in node.cores if core.numa == numa]
        yield Hanging(
            _label(f"numa {numa}"), [Text.assemble(*(cells.get(cpu, free) for cpu in cpus)) for cpus in cores]
        )
    owners = [marks.legend(pin.pod, pin.cpus) for pin in node.pins]
    if node.reserved_cpus:
        owners.append(Text(f"{RESERVED} reserved {node.reserved_cpus}", "dim"))
    if owners:
        yield Hanging(_label("CPUs"), owners, "  ")


def _label(text: str) -> Text:
    return plain(f"  {text:<7} ")
