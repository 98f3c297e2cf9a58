"""Tells columns apart by their values, where their names do not."""

import re

import numpy as np
import pyarrow.compute as pc

from engine.data.names import PRICES, role_of, words
from engine.data.numbers import sample_numbers
from engine.data.table import Floats, Table, looks_like_number
from engine.errors import UserError

# The usual order first; then KuCoin's and Bitfinex's, Coinbase's, and that of old Yahoo downloads.
_ORDERS = (PRICES, ("open", "close", "high", "low"), ("low", "high", "open", "close"), ("high", "low", "open", "close"))
_CLOCK_NAMES = (["time"], ["hour"], ["minute"], ["clock"], ["timestamp"])


def needs_columns(table: Table, problem: str) -> UserError:
    if table.names is None:
        found = f"there is no header, and the first row is {[column[0].as_py() for column in table.columns[:12]]}"
        example = "by number, as in columns = {time = 0, open = 1, high = 2, low = 3, close = 4, volume = 5}"
    else:
        found = f"the header is {table.names[:20]}"
        example = 'as in columns = {open = "...", high = "...", low = "...", close = "...", volume = "..."}'
    return UserError(f"{table.name}: {problem}; {found:.400}; name them with the columns option, {example}")


def holds_clock(table: Table, column: int) -> bool:
    first = table.columns[column][0].as_py()
    return re.match(r"\s*(\d\d?:\d\d|\d\d? ?[AaPp][Mm])", str(first)) is not None


def best_time(table: Table, ranked: list[int]) -> int:
    """The column that tells the most rows apart. Among equals, a calendar date, and then the surest name."""

    def merit(column: int) -> tuple[bool, int, bool]:
        cells = table.sample(column)
        is_clock = holds_clock(table, column) or (_named_clock(table, column) and all(len(c) <= 6 for c in cells))
        return not is_clock, len(set(cells)), all(re.fullmatch(r"\d{4}-\d\d-\d\d", cell) for cell in cells)

    return max(ranked, key=merit)


def starts_with_serials(table: Table) -> bool:
    """Whether the first column, which no name marks as the time, holds a spreadsheet's day numbers."""
    names = table.names or [""]
    roles = [role_of(name)[0] for name in names]
    if len(table.columns) < 5 or (roles[0] and not (roles[0] == "close" and "close" in roles[1:])):
        return False
    days = sample_numbers(table, 0)
    steps = np.diff(days := days[~np.isnan(days)])
    counts_rows = len(steps) and (steps == 1).all() and table.names is not None and not names[0]
    in_order = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
    return bool(in_order and not counts_rows and 25_000 < days.min() <= days.max() < 60_000)


def find_clock(table: Table, time: int) -> int | None:
    for column in range(len(table.columns)):
        named = _named_clock(table, column)
        if column == time or not (named or column == time + 1):
            continue
        if holds_clock(table, column):
            return column
        if named or table.names is None:
            cells, dates = table.sample(column), table.sample(time)
            digits = bool(cells) and all(cell.isdecimal() and len(cell) <= 6 for cell in cells)
            # Without a name, 0930 could be a price, unless one date has several rows.
            if digits and (named or len(set(dates)) * 2 <= len(dates) or not any(map(int, cells))):
                return column
    return None


def _named_clock(table: Table, column: int) -> bool:
    return table.names is not None and words(table.names[column])[:1] in _CLOCK_NAMES


def find_symbol(table: Table, time: int, free: list[int]) -> int | None:
    if table.names is None:
        texts = (column for column in free if column <= time + 2 and (cells := table.sample(column)))
        return next((c for c in texts if not any(map(looks_like_number, cells)) and cells[0][0].isalpha()), None)
    ranked = sorted((role_of(table.names[column]), column) for column in free)
    for wanted in ("symbol", "name"):
        for column in (column for (role, _), column in ranked if role == wanted):
            if not (cells := table.sample(column)):
                continue
            if wanted == "symbol":
                return column
            if pc.count_distinct(table.columns[column]).as_py() == 1:
                if not looks_like_number(cells[0]):
                    return column
            elif pc.count_distinct(table.columns[time]).as_py() < 0.75 * len(table):
                return column
    return None


def best_volume(table: Table, ranked: list[int], close: int) -> int:
    """The volume in units: not a column of zeros, nor one that is another times the price."""
    if len(ranked) == 1:
        return ranked[0]
    price = sample_numbers(table, close)
    volumes = {column: values for column in ranked if ((values := sample_numbers(table, column)) > 0).any()}
    if _typical(price) > 0.1:  # at a price near 1 the two are alike, and only the names can tell
        money = [c for c in volumes if any(_typical(volumes[c], units * price) < 0.05 for units in volumes.values())]
        units = [c for c in volumes if any(_typical(volumes[other], volumes[c] * price) < 0.05 for other in money)]
        ranked = units or ranked
    return next((column for column in ranked if column in volumes), ranked[0])


def has_range_columns(table: Table, close: int, unknown: list[int]) -> bool:
    """Whether three of the `unknown` columns could be the open, the high and the low."""
    if len(unknown) < 3:
        return False
    price = sample_numbers(table, close)
    near = [values for column in unknown if _typical(values := sample_numbers(table, column), price) < 0.2]
    above = any(np.mean(values >= price) > 0.95 for values in near)
    return len(near) >= 3 and above and any(np.mean(values <= price) > 0.95 for values in near)


def fields_by_position(table: Table, columns: list[int]) -> dict[str, int]:
    """The fields of a table with no header, from the `columns` that follow its time."""
    columns = [column for column in columns if table.sample(column)]
    if len(columns) == 1:
        return {"close": columns[0]}
    if len(columns) < 4:
        raise needs_columns(table, "there are too few columns for an open, a high, a low and a close")
    values = [sample_numbers(table, column) for column in columns[:5]]
    orders = {order: dict(zip(order, values, strict=False)) for order in _ORDERS}
    misfits = {order: _share_misfit(prices) for order, prices in orders.items()}
    order = min(_ORDERS, key=misfits.__getitem__)
    if misfits[order] > 0.5 or (order != PRICES and misfits[order] > 0.05):
        if misfits[PRICES] > 0.5:
            raise needs_columns(table, "the four columns after the time do not fit as open, high, low and close")
        order = PRICES  # with some bad rows, which the checks will name
    fields = dict(zip((*order, "volume"), columns, strict=False))
    if len(columns) > 5:
        prices, fifth = orders[order], values[4]
        ratio, close = fifth / np.where(prices["close"] > 0, prices["close"], np.nan), prices["close"]
        if fifth.any() and np.all((fifth == 0) | ((fifth >= prices["low"]) & (fifth <= prices["high"]))):
            fields["volume"] = columns[5]  # Kraken puts the average price first
        elif _typical(ratio[1:], ratio[:-1]) < _typical(close[1:], close[:-1]) / 10 < np.inf:
            fields["adj_close"], fields["volume"] = columns[4:6]  # as Yahoo has them
    return fields


def _share_misfit(prices: dict[str, Floats]) -> float:
    top, bottom = np.maximum(prices["open"], prices["close"]), np.minimum(prices["open"], prices["close"])
    return float(np.mean((prices["high"] < top) | (prices["low"] > bottom)))


def _typical(values: Floats, others: Floats | float = 1.0) -> float:
    """The median distance between two series, as the log of their ratio."""
    with np.errstate(all="ignore"):
        distances = np.abs(np.log(values / others))
    distances = distances[np.isfinite(distances)]
    return float(np.median(distances)) if len(distances) else np.inf
