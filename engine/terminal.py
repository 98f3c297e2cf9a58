"""Text for the terminal: figures, tables, paragraphs and progress bars, with control characters made visible."""

import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console

LINE_WIDTH = 100
# Control codes, line separators, the marks that reverse the direction of text, and bytes that were not text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
reader_left = False  # nobody reads standard output any more, as under `| head`


def printable(text: str) -> str:
    """One line that cannot move the cursor or change colours: such characters are shown as Python writes them."""
    return _UNSAFE.sub(lambda match: repr(match[0])[1:-1], text)


def show(*paragraphs: str) -> None:
    """Print. If the reader has left, the command still goes on to write its files."""
    try:
        print(*map(printable, "\n\n".join(paragraphs).split("\n")), sep="\n", flush=True)
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    global reader_left
    reader_left = True
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(text: str) -> None:
    """A line on standard error, above any progress bar."""
    _console().print(printable(text), soft_wrap=True)


def figure(value: float | None, spec: str) -> str:
    return "n/a" if value is None else format(value, spec)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def name_some(names: Sequence[str], noun: str = "symbol") -> str:
    """A few by name, and more by their count."""
    return ", ".join(names) if len(names) <= 4 else counted(len(names), noun)


def wrapped(lines: Iterable[str]) -> str:
    return "\n".join(textwrap.fill(printable(line), LINE_WIDTH, subsequent_indent="  ") for line in lines)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (), rule: bool = True) -> str:
    """Columns are aligned right, except those whose numbers are in `left`."""
    from rich.cells import cell_len  # not rich's Table, whose import would add 4% to a short command

    cells = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if rule:
        cells.insert(1, ["-" * width for width in widths])

    def aligned(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in left else padding + cell

    return "\n".join("  ".join(aligned(*cell) for cell in enumerate(row)).rstrip() for row in cells)


class Advance(Protocol):
    def __call__(self, count: int = 1, detail: str = "") -> None: ...


@contextmanager
def progress(label: str, total: int, unit: str, shown: bool = True) -> Iterator[Advance]:
    """A bar on standard error. It gives a function to call with each count of units done, and any text to add."""
    if not shown:
        yield lambda count=1, detail="": None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,}/{task.total:,} {task.fields[unit]} {task.fields[detail]}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=_console(), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(printable(label), total=total, unit=unit, detail="")
        yield lambda count=1, detail="": bar.update(task, advance=count, detail=printable(detail))


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False)
