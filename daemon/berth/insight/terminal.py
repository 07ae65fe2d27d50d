"""Puts text that users wrote on a terminal, as text."""

from rich.console import Console
from rich.text import Text

#: For output that goes to a file or a pipe.
PIPED_COLUMNS = 160


def new_console(*, stderr: bool = False) -> Console:
    """It reads no markup or emoji code in a string."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, PIPED_COLUMNS)
    return console


def plain(text: object, style: str = "") -> Text:
    """Control characters, which could move the cursor or reorder the line, are spelt out."""
    written = str(text)
    if not written.isprintable():
        written = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in written)
    return Text(written, style, overflow="fold")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
