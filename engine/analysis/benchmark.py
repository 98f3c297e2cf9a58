"""What a result is compared with: holding, one symbol, cash or a series of prices."""

import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve
from engine.analysis.settings import DatedValues
from engine.errors import UserError
from engine.market.series import as_datetime
from engine.market.tape import Tape
from engine.market.timeframes import DAY, bar_ends, infer_bar_length

_STALE_AFTER = 14 * DAY


@dataclass(frozen=True)
class Benchmark:
    name: str  # as a sentence would say it: "holding", "cash", "SPY"
    starting_equity: float
    equity_curve: Curve
    notes: tuple[str, ...] = ()

    @property
    def total_return(self) -> float:
        return float(self.equity_curve[-1]) / self.starting_equity - 1 if len(self.equity_curve) else 0.0


def trading_only(tape: Tape, symbols: set[str]) -> Tape:
    """The same bars, with every other symbol watched."""
    tape = copy.copy(tape)
    tape.watched = frozenset(tape.symbols) - symbols
    return tape


def follow_prices(prices: DatedValues, times: NDArray[np.int64], bar_length: int, starting_equity: float) -> Benchmark:
    """As if bought at the close of the first of the bars that open at `times`, with no costs."""
    name = prices.name if prices.name.lower() not in ("", "close", "adj close", "equity") else "the benchmark"
    if not len(times):
        return Benchmark(name, starting_equity, np.empty(0))
    closes = bar_ends(times, max(bar_length, 1)) - 1
    check_begun("benchmark", prices, closes[0])
    # A price is stamped when its bar opens, so that of a longer bar than ours is known only later.
    own_length = infer_bar_length(prices.times) if len(prices.times) > 1 else 0
    values = prices.at(closes - max(own_length - bar_length, 0))
    notes = []
    if times[-1] - prices.times[-1] > own_length + _STALE_AFTER:
        notes.append(f"The benchmark's prices end on {as_datetime(prices.times[-1]):%Y-%m-%d}; it is flat from then.")
    return Benchmark(name, starting_equity, values / values[0] * starting_equity, tuple(notes))


def risk_free_returns(
    rate: float | DatedValues, times: NDArray[np.int64], periods_per_year: float | None
) -> float | Curve:
    """What the yearly rate earns over each bar."""
    if not rate or not periods_per_year or not len(times):
        return 0.0
    if isinstance(rate, DatedValues):
        check_begun("risk_free", rate, times[0])
        return (1 + rate.at(times)) ** (1 / periods_per_year) - 1
    return float((1 + rate) ** (1 / periods_per_year) - 1)


def check_begun(key: str, series: DatedValues, time: int) -> None:
    if series.times[0] > time + 4 * DAY:  # a long weekend may lie between the two
        raise UserError(
            f"{key} begins on {as_datetime(series.times[0]):%Y-%m-%d}, after the first scored bar of "
            f"{as_datetime(time):%Y-%m-%d}; give earlier values, or start later"
        )
