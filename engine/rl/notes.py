"""What must be said beside a trained policy's figures."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis.verdict import IN_SAMPLE
from engine.core.settings import BrokerSettings
from engine.core.trader import RunInfo
from engine.rl.model_file import Period

Times = NDArray[np.datetime64]

# The broker's settings that change what each kind of order earns.
_LIMIT_COSTS = ("maker_fee", "taker_fee", "slippage", "epsilon", "gap_fill")
_MARKET_COSTS = ("taker_fee", "slippage", "market_fill")


class Learned(NamedTuple):
    """The costs and the bars that shaped a policy."""

    by_limit: bool
    broker: BrokerSettings
    symbols: tuple[str, ...]
    timeframe: str
    trained_on: Period
    selected_on: Period | None = None


def on_dates(learned: Learned, traded: Mapping[str, Times]) -> Iterator[str]:
    """Goes by dates alone: one market has many names, and related markets share their luck."""
    times = np.concatenate(list(traded.values()))
    symbols = ", ".join(learned.symbols) if len(learned.symbols) <= 4 else f"{len(learned.symbols)} symbols"
    for verb, period in (("trained", learned.trained_on), ("selected", learned.selected_on)):
        if period and (count := _count_within(period, times)):
            yield (
                f"{IN_SAMPLE}: {count:,} of these {len(times):,} bars are in the period that the model was "
                f"{verb} on ({symbols}, {period.first:%Y-%m-%d} to {period.last:%Y-%m-%d})."
            )
    if len(times) and times.min() < _stamp(learned.trained_on.first):
        yield f"The model was trained on later bars than some of these, from {learned.trained_on.first:%Y-%m-%d} on."


def on_costs(learned: Learned, run: RunInfo) -> Iterator[str]:
    for key in _LIMIT_COSTS if learned.by_limit else _MARKET_COSTS:
        then, now = _values(learned.broker, key, learned.symbols), _values(run.broker, key, run.symbols)
        if not now <= then:
            yield f"The model was trained with {key} {_listed(then)}; this run has {_listed(now)}."


def _values(settings: BrokerSettings, key: str, symbols: tuple[str, ...]) -> set[object]:
    return {settings.of(key, symbol) for symbol in symbols}


def _listed(values: set[object]) -> str:
    return ", ".join(sorted(f"{value:g}" if isinstance(value, float) else str(value) for value in values))


def _count_within(period: Period, times: Times) -> int:
    return int(np.count_nonzero((times >= _stamp(period.first)) & (times <= _stamp(period.last))))


def _stamp(time: datetime) -> np.datetime64:
    return np.datetime64(time.replace(tzinfo=None), "us")
