"""Runs a strategy over bars."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from engine.analysis.settings import DEFAULT_RUN, RunSettings
from engine.core.ledger import Ledger
from engine.core.lookahead import Effort
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings, broker_settings
from engine.core.strategy import Strategy
from engine.core.trader import Trader, overrides
from engine.core.vector import VectorStrategy, changed_rows, checked_targets, target_sizing
from engine.data.frames import as_frames
from engine.errors import UserError
from engine.market.tape import Tape
from engine.result import Result

# Loading the compiled loop takes about as long as stepping through this many bars without it.
_BARS_WORTH_COMPILING = 100_000
_vector_bars_run = 0


def run(
    bars: pd.DataFrame | Mapping[str, pd.DataFrame],
    strategy: Strategy | type[Strategy],
    *,
    start: object = None,
    end: object = None,
    benchmark: "str | pd.Series[float] | pd.DataFrame" = "holding",
    watch: Iterable[str] = (),
    risk_free: "float | pd.Series[float]" = 0.0,
    calendar: str | None = None,
    day_start: str | None = None,
    check_every_bar: bool = False,
    **broker: Any,
) -> Result:
    """Backtest `strategy` on one symbol's bars, or on a mapping of symbols to bars.

    Bars before `start` are history only, and bars from `end` on are left out. `docs/results.md` explains the keywords
    that follow them. Any others are the `[broker]` settings, such as `cash`.
    """
    settings = broker_settings(broker)
    chosen = RunSettings.of(
        benchmark=benchmark, risk_free=risk_free, watch=watch, end=end, calendar=calendar, day_start=day_start
    )
    if isinstance(strategy, type) and issubclass(strategy, Strategy):
        strategy = strategy()
    if not isinstance(strategy, Strategy):
        raise UserError(f"run needs a Strategy, not {strategy!r:.60}; load_strategy makes one from a name")
    tape = chosen.tape(as_frames(bars))
    first_step = 0 if start is None else tape.step_at(start)
    if first_step >= len(tape):
        raise UserError(
            f"start={start} is after the last bar, {tape.time_at(-1)}" if len(tape) else "there are no bars"
        )
    effort: Effort = "every_bar" if check_every_bar else "thorough"
    with as_new(strategy):
        return simulate(strategy, tape, settings, first_step, run=chosen, look_ahead_check=effort)


def simulate(
    strategy: Strategy,
    tape: Tape,
    settings: BrokerSettings,
    first_step: int = 0,
    *,
    name: str | None = None,
    run: RunSettings = DEFAULT_RUN,
    look_ahead_check: Effort = "thorough",
    compiled: bool | None = None,
) -> Result:
    """`run` on a tape that is already checked. `compiled` forces or forbids the compiled loop for a VectorStrategy."""
    trader = Trader(strategy, tape, settings, first_step, look_ahead_check=look_ahead_check)
    trader.start()
    if (
        isinstance(strategy, VectorStrategy)
        and _may_compile(trader)
        and (_pays(tape) if compiled is None else compiled)
    ):
        ledger = _run_compiled(strategy, trader)
    else:
        trader.advance()
        trader.stop()
        ledger = trader.ledger()
    result = result_of(trader, name, ledger, run=run)
    trader.release()
    return result


def result_of(
    trader: Trader, name: str | None = None, ledger: Ledger | None = None, *, run: RunSettings = DEFAULT_RUN
) -> Result:
    """The result of what `trader` has traded so far."""
    strategy, tape = trader.strategy, trader.tape
    notes = [*trader.notes, *tape.notes]
    ledger = ledger or trader.ledger()
    return Result(name or type(strategy).__name__, tape, trader.settings, ledger, strategy.params, notes, run)


def _may_compile(trader: Trader) -> bool:
    hooks = ("on_bar", "on_fill", "on_reject", "on_stop")
    return not trader.broker.orders and not any(overrides(trader.strategy, hook, VectorStrategy) for hook in hooks)


def _pays(tape: Tape) -> bool:
    global _vector_bars_run
    _vector_bars_run += sum(map(len, tape.series))
    return _vector_bars_run >= _BARS_WORTH_COMPILING


def _run_compiled(strategy: VectorStrategy, trader: Trader) -> Ledger:
    from engine.compiled.targets import follow_targets

    steps, slots, amounts = [], [], []
    for lane, values in zip(trader.broker.lanes, trader.indicators[-1].arrays, strict=True):
        first = max(trader.bus.first_traded_row(lane.slot, trader.first_step), strategy.warmup)
        rows = first + changed_rows(values[first:])
        steps.append(trader.bus.decision_steps(lane.slot, rows))
        slots.append(np.full(len(rows), lane.slot))
        amounts.append(checked_targets(strategy, values[rows].astype(np.float64)))
    columns: list[Any] = [steps[0], slots[0], amounts[0]]
    if len(steps) > 1:
        in_time = np.argsort(np.concatenate(steps), kind="stable")
        columns = [np.concatenate(column)[in_time] for column in (steps, slots, amounts)]
    return follow_targets(trader.broker, target_sizing(strategy), *columns)
