"""Splits and dividends, each counted once: either folded into the prices, or given to the broker as columns."""

import numpy as np

from engine.data.names import EVENTS, PRICES
from engine.data.table import Floats, Ints, Mask, show_time
from engine.data.validation import Events, widen
from engine.errors import UserError
from engine.terminal import counted

_CLEAR_SPLIT = np.log(1.2)  # a smaller one cannot be told from an ordinary move


def scale_to(values: dict[str, Floats], adjusted: Floats) -> None:
    """Scale each bar's prices so that it closes at its adjusted close."""
    close = values["close"]
    factor = adjusted / close
    for field in PRICES:
        values[field] = np.where(values[field] == close, adjusted, values[field] * factor)
    widen(values)  # rounding can leave a high one bit short


def apply_events(
    times: Ints, prices: dict[str, Floats], events: Events, adjust: bool, notes: list[str]
) -> dict[str, Floats]:
    """The columns to give the bars: adjusted prices, or else `cash_dividend` and `split_ratio`, 0 for no event."""
    if not events.by_time or not len(times) or (adjust and events.has_own_adjustment):
        return {}
    listed_dividends, listed_ratios = (_by_bar(times, field, events.by_time.get(field, {})) for field in EVENTS)
    dividends, ratios = _not_yet_in_prices(prices, events, listed_dividends, listed_ratios)
    if adjust:
        return _adjusted(times, prices, dividends, ratios, notes)
    if left := _named(listed_dividends != dividends, listed_ratios != ratios):
        notes.append(f"The prices are already adjusted for {left}, so the account does not book those.")
    columns = {"cash_dividend": dividends, "split_ratio": np.where(ratios == 1, 0.0, ratios)}
    return {field: columns[field] for field in EVENTS if field in events.by_time}


def _by_bar(times: Ints, field: str, by_time: dict[int, float]) -> Floats:
    """An event whose row was dropped goes to the next bar."""
    combine = np.multiply if field == "split_ratio" else np.add
    values = np.full(len(times) + 1, combine.identity, np.float64)
    combine.at(values, times.searchsorted(list(by_time)), list(by_time.values()))
    return values[:-1]


def _not_yet_in_prices(
    prices: dict[str, Floats], events: Events, dividends: Floats, ratios: Floats
) -> tuple[Floats, Floats]:
    """A split that the prices lack shows as a jump. Dividends are too small to show, so the columns must tell."""
    gaps, sizes = np.log(np.append(np.nan, prices["open"][1:] / prices["close"][:-1])), np.log(ratios)
    jumps, clear = np.abs(gaps + sizes) < np.abs(gaps), (np.abs(sizes) >= _CLEAR_SPLIT) & ~np.isnan(gaps)
    splits_raw = "split_ratio" not in events.from_yahoo and events.has_own_adjustment is not False
    if clear.any():
        splits_raw = bool(jumps[clear].mean() > 0.5)
    # Without an adjusted close, yfinance's prices are adjusted for the dividends that it lists.
    dividends_raw = events.has_own_adjustment
    if dividends_raw is None:
        dividends_raw = "cash_dividend" not in events.from_yahoo or bool(clear.any() and splits_raw)
    return dividends * dividends_raw, np.where(np.where(clear, jumps, splits_raw), ratios, 1.0)


def _adjusted(
    times: Ints, prices: dict[str, Floats], dividends: Floats, ratios: Floats, notes: list[str]
) -> dict[str, Floats]:
    """The last bar keeps its prices, and each event scales all the bars before it."""
    steps = 1 / ratios[1:] - dividends[1:] / prices["close"][:-1]
    if (steps == 1).all():
        return {}
    if steps.min() <= 0:
        at = steps.argmin() + 1
        time = show_time(times[at])
        raise UserError(f"the dividend of {dividends[at]:g} on {time} exceeds the price; give both in the same unit")
    scale_to(prices, prices["close"] * np.append(np.cumprod(steps[::-1])[::-1], 1))
    named = _named(dividends[1:] > 0, ratios[1:] != 1)
    notes.append(f"Prices were adjusted for {named}; adjust = false leaves them as written.")
    return prices


def _named(dividends: Mask, splits: Mask) -> str:
    counts = {"dividend": int(dividends.sum()), "split": int(splits.sum())}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)
