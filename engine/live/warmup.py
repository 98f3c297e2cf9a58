"""How much history a live run needs: enough that more would not change any indicator's latest values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray

from engine.core.feed import Feed
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings
from engine.live import tapes
from engine.live.accounts import FAILURES, Maker, NamedTrader
from engine.live.messages import Market
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND, parse_timeframe

log = structlog.get_logger()

_USUAL = 1000  # bars of the strategy's own length
_LONGEST_USUAL = 20_000  # candles
_LONGEST = 256_000  # a running total never settles
_TOLERANCE = 1e-6
_LEFT_OUT = 0.1  # the share of the history whose loss must change nothing
_COMPARED = 0.25  # of the values, since a signal that is only true or false often agrees by chance


def load_history(
    feed: Feed, market: Market, makers: Mapping[str, Maker], settings: BrokerSettings, count: int | None
) -> Tape:
    """`count` candles, or else twice as many each time until they are enough or the feed has no more."""
    wanted = _first_count(makers, market) if count is None else count
    while True:
        tape = tapes.of_batch(feed.history(wanted), market)
        if count is not None or len(tape) < wanted or wanted >= _LONGEST:
            return tape
        if not (short := [name for name in makers if any(_problems(name, makers[name], tape, settings, _COMPARED))]):
            return tape
        wanted = min(2 * wanted, _LONGEST)
        log.info("loading more history", candles=wanted, strategies=short)


def shortage(name: str, make: Maker, history: Tape, settings: BrokerSettings) -> str:
    """A note for a strategy that starts after too little `history`; else nothing."""
    problem = next(_problems(name, make, history, settings, 0.0), "")
    return problem and (
        f"Too little history for its warm-up: after {len(history):,} candles {problem}, "
        "so at first it may trade otherwise than in a longer backtest."
    )


def _first_count(makers: Mapping[str, Maker], market: Market) -> int:
    counts = []
    for strategy in (make() for make in makers.values()):
        length = parse_timeframe(strategy.timeframe) // MILLISECOND if strategy.timeframe else market.bar_ms
        ratio = max(length // max(market.bar_ms, 1), 1)
        declared = strategy.warmup if isinstance(strategy.warmup, int) else 0
        counts += [min(_USUAL * ratio, _LONGEST_USUAL), (declared + 1) * ratio]
    return max(counts)


def _problems(name: str, make: Maker, tape: Tape, settings: BrokerSettings, share: float) -> Iterator[str]:
    """`share` of each indicator's values are compared; with 0, only the latest."""
    whole, bars_short = _indicators(name, make, tape, settings)
    if bars_short:
        yield f"it still waits for {bars_short:,} bars of its `warmup`"
    if not whole:
        return
    part, _ = _indicators(name, make, tape.between(int(len(tape) * _LEFT_OUT), len(tape)), settings)
    for values, fewer in zip(whole, part, strict=False):
        # A comparison with a missing value is false, so a signal that never fired may hide one.
        if not len(values) or np.isnan(values).all(axis=0).any() or (share and not values.any()):
            yield "an indicator has no value yet"
        elif not _agree(values, fewer, max(int(len(values) * share), 1)):
            yield "an indicator's value still depends on where the history begins"


def _indicators(name: str, make: Maker, tape: Tape, settings: BrokerSettings) -> tuple[list[NDArray[np.float64]], int]:
    """The values of each indicator for each symbol that has bars, and how many bars the strategy's `warmup` lacks."""
    strategy = make()
    trader = NamedTrader(strategy, tape, settings, len(tape), look_ahead_check="light")
    trader.name, trader.is_replaying = name, True
    try:
        with as_new(strategy):
            trader.start()
    except FAILURES:  # the real start will report it
        return [], 0
    slots = [slot for slot, series in enumerate(tape.series) if len(series)] or [0]
    values = [np.asarray(one.arrays[slot], np.float64) for one in trader.indicators for slot in slots]
    return values, max(strategy.warmup - max(trader.info.history_bars.values()), 0)


def _agree(values: NDArray[Any], fewer: NDArray[Any], count: int) -> bool:
    if len(fewer) < count or values.shape[1:] != fewer.shape[1:]:
        return False
    scale = np.abs(values, where=np.isfinite(values), out=np.zeros_like(values)).mean(axis=0)
    return np.allclose(fewer[-count:], values[-count:], rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
