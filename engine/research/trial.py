"""One trial, from its parameters to the few numbers that are kept of it. The same code runs wherever it is sent."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from engine.analysis import metrics
from engine.analysis.overfitting import block_sums
from engine.analysis.settings import RunSettings
from engine.core.lookahead import Effort
from engine.core.settings import BrokerSettings
from engine.errors import CompileError, UserError
from engine.kernel.state import NEVER
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.research.space import Axis, Point, values_at
from engine.research.tunables import Tunable, Window
from engine.result import Result
from engine.simulation import simulate
from engine.workers.batch import Failure
from engine.workers.sources import place_of

Objective = str | Callable[[Result], float | None]
FIGURES = ("sharpe", "total_return", "max_drawdown", "fills")  # as in a summary, without the cost of the rest

_LONGEST_ERROR = 600


class Trial(NamedTuple):
    window: Window
    point: Point
    start: int  # the step from which it trades and is scored, unless it is still warming up


class Outcome(msgspec.Struct, gc=False):
    score: float | None = None
    sharpe: float | None = None
    total_return: float | None = None
    max_drawdown: float | None = None
    fills: int | None = None
    block_sums: bytes = b""
    error: str | None = None
    start: int | None = None  # the trial's, or the later step at which its warm-up ended
    model: bytes | None = None  # the store keeps it, so that memory need not


class TrialRunner:
    """All that the trials of a sweep share. `tape` holds no bar later than the last that a trial may see."""

    def __init__(
        self,
        tunable: Tunable,
        axes: list[Axis],
        tape: Tape,
        broker: BrokerSettings,
        run: RunSettings,
        objective: Objective,
        blocks: int,
    ) -> None:
        self._tunable = tunable
        self._axes = axes
        # Plain arrays travel without the frames and the later bars that they are views of.
        self._market = tape.between(0, 0)
        self._columns = {
            series.symbol: {name: np.ascontiguousarray(values) for name, values in series.columns().items()}
            for series in tape.series
        }
        self._broker = broker
        self._run = run
        self._objective = objective
        self._blocks = blocks
        self._latest: tuple[int, Tape] | None = None

    def __call__(self, trial: Trial) -> Outcome | Failure:
        try:
            params = values_at(self._axes, trial.point)
            model = self._tunable.fit(params, self._tape_until(trial.window.end), self._broker, trial.window)
            result, start = self.backtest(trial, model, "light")  # the winner gets the full check
            if trial.start < start < trial.window.end:  # again, just as the others will be run
                result, _ = self.backtest(trial._replace(start=start), model, "light")
            outcome = self.measure(result, start)
            outcome.score, outcome.model = self._score(result, outcome), model
        except CompileError:  # every trial would spend seconds to find the same
            raise
        except (Exception, SystemExit) as error:
            return Failure(_describe(error))
        return outcome

    def backtest(self, trial: Trial, model: bytes | None, check: Effort) -> tuple[Result, int]:
        """With the trial's start, or the later step at which the strategy's warm-up ended."""
        strategy = self._tunable.build(values_at(self._axes, trial.point), model)
        name, tape = self._tunable.name, self._tape_until(trial.window.end)
        result = simulate(strategy, tape, self._broker, trial.start, name=name, run=self._run, look_ahead_check=check)
        start, seen = trial.start, strategy.run_info.history_bars
        if strategy.warmup > max(seen[symbol] for symbol in seen.keys() - tape.watched):
            never_began = result.ledger.first_step == start and not len(result.ledger.orders)
            start = len(tape) if never_began else result.ledger.first_step
        return result, start

    def measure(self, result: Result, start: int) -> Outcome:
        returns, ledger = result.excess_returns, result.ledger
        # Every trial's blocks must hold the same bars, though one on longer bars waits for its first to close.
        from_start = np.pad(returns, (ledger.first_step - start, 0)) if ledger.first_step > start else returns
        return Outcome(
            sharpe=result.sharpe,
            total_return=metrics.defined(result.total_return),
            max_drawdown=result.max_drawdown,
            start=start,
            fills=len(ledger.fills),
            block_sums=block_sums(from_start, self._blocks, max(ledger.last_step - start, 0)).astype("<f8").tobytes(),
        )

    def _score(self, result: Result, outcome: Outcome) -> float | None:
        if callable(self._objective):
            score = self._objective(result)
        else:
            score = getattr(outcome, self._objective) if self._objective in FIGURES else result.summary[self._objective]
        # Its returns stop there, and their mean may well be positive.
        return None if result.ledger.wiped_out_step != NEVER else metrics.defined(score)

    def _tape_until(self, end: int) -> Tape:
        if not self._latest or self._latest[0] != end:
            whole = self._market.with_series([BarSeries(*pair) for pair in self._columns.items()])
            self._latest = end, whole.until(end)
        return self._latest[1]


def _describe(error: BaseException) -> str:
    """One line, the same on every machine."""
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error} ({place_of(error)})"
    text = " ".join("; ".join([text, *getattr(error, "__notes__", ())]).split())
    return text[:_LONGEST_ERROR].encode(errors="backslashreplace").decode()
