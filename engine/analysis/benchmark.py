"""What a result is compared with: holding, one symbol, cash or a series of prices."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from engine.analysis.metrics import Curve
from engine.analysis.settings import DatedValues
from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.state import TARGET_WEIGHT
from engine.market.series import as_datetime
from engine.market.tape import Tape
from engine.market.timeframes import DAY, bar_ends, infer_bar_length

_STALE_AFTER = 14 * DAY


@dataclass(frozen=True)
class Benchmark:
    name: str  # as a sentence would say it: "holding", "cash", "SPY"
    starting_equity: float
    bars: int
    equity_at: Callable[[slice], Curve]
    notes: tuple[str, ...] = ()
    doubts: Callable[[], Iterable[str]] = tuple  # sentences for the verdict, which take a search to find

    @cached_property
    def equity_curve(self) -> Curve:
        return self.equity_at(slice(0, self.bars))

    @cached_property
    def total_return(self) -> float:
        last = self.equity_at(slice(self.bars - 1, self.bars)).item() if self.bars else self.starting_equity
        return last / self.starting_equity - 1


def hold(tape: Tape, settings: BrokerSettings, symbols: Collection[str], first_step: int, last_step: int) -> Ledger:
    """An equal weight of those `symbols` that are listed, set again whenever one lists or is delisted."""
    slots = np.flatnonzero([series.symbol in symbols and len(series) for series in tape.series])
    listings = np.maximum(tape.times.searchsorted([tape.series[slot].times[0] for slot in slots]), first_step)
    delistings = np.where(tape.delisting_steps < 0, len(tape), tape.delisting_steps)[slots]
    steps = np.unique(np.concatenate([listings, delistings[delistings > first_step]]))
    steps = steps[steps <= last_step, np.newaxis]
    is_listed = (listings <= steps) & (steps < delistings)
    changes, members = np.nonzero(is_listed)

    # In whole contracts, a small account would hold none.
    lots = {
        name: 0 if settings.of("kind", name) == "future" else settings.of("lot", name) or 0 for name in tape.symbols
    }
    broker = Broker(replace(settings, lot=lots) if settings.kind != "spot" else settings, tape, first_step)
    broker.tables.assets["instrument"]["is_watched"] = False  # a benchmark may be
    broker.follow(TARGET_WEIGHT, steps[changes, 0], slots[members], 1 / is_listed.sum(axis=1)[changes], last_step)
    return broker.ledger()


def follow_prices(prices: DatedValues, times: NDArray[np.int64], bar_length: int, starting_equity: float) -> Benchmark:
    """As if bought at the close of the first of the bars that open at `times`, with no costs."""
    name = prices.name if prices.name.lower() not in ("", "close", "adj close", "equity") else "the benchmark"
    if not len(times):
        return Benchmark(name, starting_equity, 0, np.empty(0).__getitem__)
    closes = bar_ends(times, max(bar_length, 1)) - 1
    # A price is stamped when its bar opens, so that of a longer bar than ours is known only later.
    own_length = infer_bar_length(prices.times) if len(prices.times) > 1 else 0
    values = prices.at(closes - max(own_length - bar_length, 0))
    notes = []
    if times[-1] - prices.times[-1] > own_length + _STALE_AFTER:
        notes.append(f"The benchmark's prices end on {as_datetime(prices.times[-1]):%Y-%m-%d}; it is flat from then.")
    equity = values / values[0] * starting_equity
    return Benchmark(name, starting_equity, len(times), equity.__getitem__, tuple(notes))


def risk_free_returns(
    rate: float | DatedValues, times: NDArray[np.int64], periods_per_year: float | None
) -> float | Curve:
    """What the yearly rate earns over each bar."""
    if not rate or not periods_per_year or not len(times):
        return 0.0
    return (1 + (rate.at(times) if isinstance(rate, DatedValues) else rate)) ** (1 / periods_per_year) - 1
