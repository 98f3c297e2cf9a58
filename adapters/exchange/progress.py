"""A download's progress bar and warnings, on stderr. A run that is wholly cached shows nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


class Progress:
    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        return Console(stderr=True, markup=False, emoji=False, highlight=False)

    def warn(self, event: str, **facts: object) -> None:
        self._console.print(event, *(f"{key}={value}" for key, value in facts.items()), soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int, int], None]]:
        """Gives a function of the step just made and the number of candles so far."""
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[candles]:,} candles"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
        )
        total = max(total, 1)
        with progress.Progress(*columns, console=self._console, redirect_stdout=False) as display:
            task = display.add_task(label, total=total, candles=0)
            yield lambda step, candles: display.update(task, advance=step, candles=candles)
            display.update(task, completed=total)
