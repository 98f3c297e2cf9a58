"""One trial, from its parameters to the few numbers that are kept of it. The same code runs wherever it is sent."""

import math
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from numpy.typing import NDArray

from engine.analysis import metrics
from engine.analysis.overfitting import block_sums
from engine.core.lookahead import Effort
from engine.core.settings import BrokerSettings
from engine.errors import UserError
from engine.kernel.state import NEVER
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.research.drawdown import max_drawdown
from engine.research.space import Axis, Point, values_at
from engine.research.subjects import Subject, Window, release
from engine.result import Result
from engine.simulation import simulate

Objective = str | Callable[[Result], float | None]
FIGURES = ("sharpe", "total_return", "max_drawdown", "fills")  # as in a summary, without the cost of the rest

_LONGEST_ERROR = 600


class Task(NamedTuple):
    window: Window
    point: Point


class Outcome(msgspec.Struct, gc=False):
    score: float | None = None
    sharpe: float | None = None
    total_return: float | None = None
    max_drawdown: float | None = None
    fills: int | None = None
    period_sharpe: float | None = None
    block_sums: bytes = b""
    error: str | None = None
    model: bytes | None = None  # the store keeps it, so that memory need not


@dataclass
class Job:
    """All that the trials of a sweep share. It holds no bar later than the last that a trial may see."""

    subject: Subject
    axes: list[Axis]
    columns: Mapping[str, Mapping[str, NDArray[Any]]]
    bar_length: int
    settings: BrokerSettings
    objective: Objective
    blocks: int

    def run(self, task: Task) -> Outcome:
        try:
            params = values_at(self.axes, task.point)
            model = self.subject.fit(params, self._tape_until(task.window.end), self.settings, task.window)
            return self._measure(self.replay(task, model, "light"), model)
        except (Exception, SystemExit) as error:
            return Outcome(error=_describe(error))

    def replay(self, task: Task, model: bytes | None, check: Effort = "thorough") -> Result:
        """Trials share their code, so each gets a light look-ahead check, and the winner the thorough one."""
        strategy = self.subject.build(values_at(self.axes, task.point), model)
        tape = self._tape_until(task.window.end)
        try:
            return simulate(
                strategy, tape, self.settings, task.window.scored, name=self.subject.name, look_ahead_check=check
            )
        finally:
            release(strategy)

    def _measure(self, result: Result, model: bytes | None) -> Outcome:
        returns, ledger = result.excess_returns, result.ledger
        period_sharpe, per_year = metrics.sharpe(returns), result.periods_per_year
        outcome = Outcome(
            sharpe=period_sharpe * math.sqrt(per_year) if period_sharpe is not None and per_year else None,
            total_return=metrics.defined(result.total_return),
            max_drawdown=max_drawdown(metrics.with_opening(result.equity_curve, result.starting_equity)),
            fills=len(ledger.fills),
            period_sharpe=period_sharpe,
            block_sums=block_sums(returns, self.blocks, ledger.last_step - ledger.first_step).astype("<f8").tobytes(),
            model=model,
        )
        if callable(self.objective):
            score = self.objective(result)
        else:
            score = getattr(outcome, self.objective) if self.objective in FIGURES else result.summary[self.objective]
        # Its returns stop there, and their mean may well be positive.
        outcome.score = None if ledger.wiped_out_step != NEVER else metrics.defined(score)
        return outcome

    def _tape_until(self, end: int) -> Tape:
        if end not in self._recent:
            self._recent.clear()
            self._recent[end] = self._tape.until(end)
        return self._recent[end]

    @cached_property
    def _tape(self) -> Tape:
        return Tape([BarSeries(symbol, columns) for symbol, columns in self.columns.items()], self.bar_length)

    @cached_property
    def _recent(self) -> dict[int, Tape]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _describe(error: BaseException) -> str:
    """One line, the same on every machine."""
    if isinstance(error, UserError):
        text = str(error)
    else:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not {"engine", "site-packages"} & set(Path(frame.filename).parts)]
        frame = (own or frames)[-1]
        text = f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
    text = " ".join("; ".join([text, *getattr(error, "__notes__", ())]).split())
    return text[:_LONGEST_ERROR].encode(errors="backslashreplace").decode()
