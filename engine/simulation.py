"""Runs a strategy over bars."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import pandas as pd

from engine.analysis.settings import DEFAULT_RUN, RunSettings
from engine.core.indicators import Plot
from engine.core.ledger import Ledger
from engine.core.lookahead import Effort, FullCheck
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings, broker_settings
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.data.frames import as_frames
from engine.errors import UserError
from engine.market.tape import Tape
from engine.result import Result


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
    for key in broker.keys() - set(BrokerSettings.__struct_fields__):
        if nearest := get_close_matches(key, ["start", *RunSettings.__struct_fields__], n=1, cutoff=0.8):
            raise UserError(f"run takes no keyword {key!r}; did you mean {nearest[0]!r}?")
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
) -> Result:
    """`run` on a tape that is already checked."""
    with as_new(strategy):
        trader = Trader(strategy, tape, settings, first_step, look_ahead_check=look_ahead_check)
        result = result_of(trader, name, trader.run(), run=run)
    indicators = [(one.function, one.series) for one in trader.indicators]
    result.finish_check = FullCheck(indicators, tape, trader.columns_read).finish
    trader.release()
    return result


def result_of(
    trader: Trader, name: str | None = None, ledger: Ledger | None = None, *, run: RunSettings = DEFAULT_RUN
) -> Result:
    """The result of what `trader` has traded so far."""
    strategy, tape = trader.strategy, trader.tape
    notes = [*trader.notes, *tape.notes]
    ledger = ledger or trader.ledger()
    plots = [Plot(one.plot, one.columns, list(one.arrays), one.bus) for one in trader.indicators if one.plot]
    name = name or type(strategy).__name__
    return Result(name, tape, trader.settings, ledger, strategy.params, notes, run, plots=plots)
