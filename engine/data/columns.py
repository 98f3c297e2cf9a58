"""Decides which column holds what: from the `columns` option, then the header, then the values."""

import re
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import pyarrow.compute as pc

from engine.data.names import CLOCK_NAMES, EVENTS, PRICES, YAHOO_EVENTS, role_of, split_family, words
from engine.data.numbers import parse_event, sample_numbers
from engine.data.table import (
    UNKNOWN_LETTER,
    Floats,
    Table,
    looks_like_clock,
    looks_like_date,
    looks_like_number,
    looks_like_time,
)
from engine.errors import UserError, did_you_mean
from engine.market.series import FIELDS

Named = Mapping[str, str | int | Sequence[str | int]] | Sequence[str]

_KEYS = ("time", "clock", *FIELDS, "adj_close", "adj_volume", *EVENTS, "symbol")
_QUOTE_SIDES = {"bid", "ask", "mid", "adj", "adjusted", "raw", "price", "mark", "index"}
# The usual order first; then KuCoin's and Bitfinex's, Coinbase's, and that of old Yahoo downloads.
_ORDERS = (PRICES, ("open", "close", "high", "low"), ("low", "high", "open", "close"), ("high", "low", "open", "close"))


class Layout(msgspec.Struct, kw_only=True):
    time: int
    clock: int | None  # the time of day, where it has a column of its own
    symbol: int | None
    series: dict[str, dict[str, int]]  # the column of each field, by ticker; "" when the header names none
    yahoo_events: set[int]  # the columns of dividends and splits that were found under Yahoo's names
    guessed: bool  # the prices were told apart by position

    @property
    def used(self) -> list[int]:
        return sorted({column for fields in self.series.values() for column in fields.values()})


def find_layout(table: Table, named: Named | None) -> Layout:
    chosen = _chosen_columns(table, named or {})
    time, clock = _find_times(table, chosen)
    free = [column for column in range(len(table.columns)) if column not in (time, clock, *chosen.values())]
    symbol = chosen.pop("symbol") if "symbol" in chosen else _find_symbol(table, time, free)
    free = [column for column in free if column != symbol]
    if guessed := table.names is None and not chosen.keys() & set(PRICES):
        after = [column for column in free if column > time]
        after += [column for column in chosen.values() if after[3:] and column > after[3]]
        fields = _fields_by_position(table, sorted(after))
        series = {"": {field: column for field, column in fields.items() if column not in chosen.values()} | chosen}
    else:
        series = _find_series(table, free, chosen)
    yahoo = {column for column in free if words(table.heading(column)) in YAHOO_EVENTS}
    return Layout(time=time, clock=clock, symbol=symbol, series=series, yahoo_events=yahoo, guessed=guessed)


def find_series_columns(table: Table, named: str | int | None, usual: Sequence[str]) -> tuple[int, int | None, int]:
    """The time, the time of day and the values in a table of one series. `usual` are their likely names."""
    chosen = {} if named is None else {"value": _column_called(table, named)}
    time, clock = _find_times(table, chosen)
    if chosen:
        return time, clock, chosen["value"]
    free = [column for column in range(len(table.columns)) if column not in (time, clock)]
    names = {column: name for column in free if (name := table.heading(column))}
    numeric = [column for column in names or free if any(map(looks_like_number, table.sample(column)))]
    if table.names is None and len(numeric) >= len(PRICES):
        names = {column: field for field, column in _fields_by_position(table, numeric).items()}
    for wanted in usual:
        for column in sorted(names, key=lambda column: role_of(names[column])):
            if words(names[column]) == words(wanted) or role_of(names[column])[0] == wanted:
                return time, clock, column
    if len(only := numeric or free) != 1:
        raise UserError(f"{table.name}: which of {table.names} holds the values? Name it with the column option")
    return time, clock, only[0]


def needs_columns(table: Table, problem: str) -> UserError:
    if table.names is None:
        found = f"there is no header, and the first row is {[column[0].as_py() for column in table.columns[:12]]}"
        example = "by number, as in columns = {time = 0, open = 1, high = 2, low = 3, close = 4, volume = 5}"
    else:
        found = f"the header is {table.names[:20]}"
        example = 'as in columns = {open = "...", high = "...", low = "...", close = "...", volume = "..."}'
    if UNKNOWN_LETTER in "".join(table.names or ()):
        found = f'it is not UTF-8, so set encoding, such as "cp1252", "cp1251" or "gbk"; {found}'
    return UserError(f"{table.name}: {problem}; {found:.400}; name them with the columns option, {example}")


def _chosen_columns(table: Table, named: Named) -> dict[str, int]:
    if not isinstance(named, Mapping):
        named = {key: column for column, key in enumerate(named) if key not in ("", "-")}
    elif not all(_key(key) for key in named) and all(_key(str(value)) for value in named.values()):
        named = {str(value): key for key, value in named.items()}  # written as for DataFrame.rename
    chosen: dict[str, int] = {}
    for given, value in named.items():
        if not (key := _key(given)):
            raise UserError(f"columns: {given!r} is not a part of a bar; {did_you_mean(given, _KEYS)}")
        if given.lower() == "time" and "date" in map(str.lower, named):
            key = "clock"
        if isinstance(value, str | int):
            chosen[key] = _column_called(table, value)
        elif key == "time" and len(value) == 2:
            chosen["time"], chosen["clock"] = (_column_called(table, part) for part in value)
        else:
            raise UserError(f"columns.{given} is {value!r}; only time takes a list, of its date and its clock column")
    return chosen


def _key(name: str) -> str:
    role = name if name in _KEYS else role_of(name)[0]
    return role if role in _KEYS else ""


def _column_called(table: Table, name: str | int) -> int:
    if isinstance(name, int):
        if not 0 <= name < len(table.columns):
            raise UserError(f"{table.name}: columns asks for column {name}, but they run 0 to {len(table.columns) - 1}")
        return name
    if table.names is None:
        raise UserError(f"{table.name} has no header, so columns must give {name!r} as a number, counted from 0")
    if name in table.names:
        return table.names.index(name)
    spellings = (words(name), words(re.sub(r"[^ -~]", UNKNOWN_LETTER, name)))
    matches = [column for column, other in enumerate(table.names) if words(other) and words(other) in spellings]
    if len(matches) == 1:
        return matches[0]
    raise UserError(f"{table.name}: columns asks for {name!r}, which is not there; {did_you_mean(name, table.names)}")


def _find_times(table: Table, chosen: dict[str, int]) -> tuple[int, int | None]:
    """The columns of the time and of the time of day, which are taken out of `chosen`."""
    time, clock = chosen.pop("time", table.time_column), chosen.pop("clock", None)
    if time is not None:
        return time, clock
    time = _find_time(table, set(chosen.values()))
    return time, _find_clock(table, time) if clock is None else clock


def _find_time(table: Table, taken: set[int]) -> int:
    roles = {column: role_of(name) for column, name in enumerate(table.names or []) if column not in taken}
    for wanted in ("time", "close_time"):
        named = [column for column, (role, _) in roles.items() if role == wanted]
        if len(named) > 1:
            return _best_time(table, sorted(named, key=roles.__getitem__))
        if named and not _holds_clock(table, named[0]):
            return named[0]
    for test, columns in ((looks_like_date, range(len(table.columns))), (looks_like_time, range(2))):
        for column in (column for column in columns if column < len(table.columns) and column not in taken):
            cells = table.sample(column)[:20]
            is_number = test is looks_like_time and roles.get(column, ("",))[0] in ("volume", *PRICES[:3])
            if not is_number and sum(map(test, cells)) * 2 > len(cells):
                return column
    if 0 not in taken and (_starts_with_serials(table) or _holds_clock(table, 0)):
        return 0
    raise needs_columns(table, "no column of dates was found to be the time")


def _best_time(table: Table, ranked: list[int]) -> int:
    """The column that tells the most rows apart. Among equals, a calendar date, and then the surest name."""

    def merit(column: int) -> tuple[bool, bool, int, bool]:
        cells = table.sample(column)
        is_clock = _holds_clock(table, column) or (_named_clock(table, column) and all(len(c) <= 6 for c in cells))
        is_date = all(re.fullmatch(r"\d{4}-\d\d-\d\d", cell) for cell in cells)
        return not is_clock, any(map(looks_like_time, cells)), len(set(cells)), is_date

    return max(ranked, key=merit)


def _starts_with_serials(table: Table) -> bool:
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


def _find_clock(table: Table, time: int) -> int | None:
    for column in range(len(table.columns)):
        named = _named_clock(table, column)
        if column == time or not (named or column == time + 1):
            continue
        if _holds_clock(table, column):
            return column
        if named or table.names is None:
            cells, dates = table.sample(column), table.sample(time)
            digits = bool(cells) and all(cell.isdecimal() and len(cell) <= 6 for cell in cells)
            # Without a name, 0930 could be a price, unless one date has several rows.
            if digits and (named or len(set(dates)) * 2 <= len(dates) or not any(map(int, cells))):
                return column
    return None


def _holds_clock(table: Table, column: int) -> bool:
    return looks_like_clock(table.cell(column, 0))


def _named_clock(table: Table, column: int) -> bool:
    return table.names is not None and "".join(words(table.names[column])[:1]) in CLOCK_NAMES.split()


def _find_symbol(table: Table, time: int, free: list[int]) -> int | None:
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


def _find_series(table: Table, free: list[int], chosen: dict[str, int]) -> dict[str, dict[str, int]]:
    roles = {column: role_of(table.names[column]) for column in free} if table.names else {}
    if table.tickers and len({table.tickers[column] for column in chosen.values()}) <= 1:
        tickers = {column: table.tickers[column] for column in roles if roles[column][0] and table.tickers[column]}
        if len(set(tickers.values())) > 1 and not chosen:
            return {
                ticker: _pick_fields(table, {c: roles[c] for c in tickers if tickers[c] == ticker}, {})
                for ticker in dict.fromkeys(tickers.values())
            }
        if ticker := next((table.tickers[column] for column in (*chosen.values(), *tickers)), ""):
            own = {column: role for column, role in roles.items() if table.tickers[column] in (ticker, "")}
            return {ticker: _pick_fields(table, own, chosen)}
    found = {role for role, _ in roles.values()}
    if not chosen and not found >= set(PRICES) and (families := _families(table, roles)):
        return families
    if len(table.columns) == 2 and len(free) == 1 and found <= {"", "time"}:
        if "funding" in words(table.heading(free[0])):
            raise UserError(f"{table.name} holds funding rates, not bars; give it as the funding option of the candles")
        return {"": {"close": free[0]}}
    return {"": _pick_fields(table, roles, chosen)}


def _families(table: Table, roles: dict[int, tuple[str, int]]) -> dict[str, dict[str, int]]:
    """Sets of columns that share a prefix or a suffix, such as AAPL.Open, AAPL.High and so on."""
    assert table.names is not None
    families: dict[str, dict[str, int]] = {}
    for column in roles:
        if split := split_family(table.names[column]):
            families.setdefault(split[1], {})[split[0]] = column
    families = {name: fields for name, fields in families.items() if fields.keys() >= set(PRICES)}
    if len(families) == 1:
        [(name, fields)] = families.items()
        shared = {column: role for column, role in roles.items() if column not in fields.values()}
        is_ticker = name.isupper() and name.lower() not in _QUOTE_SIDES
        return {name if is_ticker else "": _pick_fields(table, shared, fields)}
    if any(_QUOTE_SIDES.intersection(words(name)) for name in families):
        raise needs_columns(table, f"there are several sets of prices ({', '.join(map(repr, families))})")
    return families


def _pick_fields(table: Table, roles: dict[int, tuple[str, int]], chosen: dict[str, int]) -> dict[str, int]:
    fields = dict(chosen)
    roles = {column: role for column, role in roles.items() if role[0] not in EVENTS or _holds_events(table, column)}
    for field in (*PRICES, "adj_close", "adj_volume", *EVENTS):
        ranked = sorted((rank, column) for column, (role, rank) in roles.items() if role == field)
        if field in fields or not ranked:
            continue
        (rank, best), *rivals = ranked
        if any(other == rank and not table.columns[column].equals(table.columns[best]) for other, column in rivals):
            raise needs_columns(table, f"more than one column could be the {field}")
        fields[field] = best
    if "close" not in fields and "adj_close" in fields and not fields.keys() & set(PRICES):
        fields["close"] = fields.pop("adj_close")
    missing = [field for field in PRICES if field not in fields]
    if missing and missing != ["open", "high", "low"]:
        raise needs_columns(table, f"no column is named as the {' or '.join(missing)}")
    unknown = [column for column, (role, _) in roles.items() if not role]
    if missing and "close" not in chosen and _has_range_columns(table, fields["close"], unknown):
        raise needs_columns(table, "there seem to be highs and lows, but no column is named as one")
    volumes = sorted((column for column in roles if roles[column][0] == "volume"), key=roles.__getitem__)
    if volumes and "volume" not in fields:
        # Beside a column called volume, "amount" is the units at some exchanges and the money at others.
        volumes += [column for column in unknown if table.names and table.names[column].strip().lower() == "amount"]
        fields["volume"] = _best_volume(table, volumes, fields["close"])
    return fields


def _holds_events(table: Table, column: int) -> bool:
    """A plain "split" may divide training from test rows, and a "dividend" be the yearly rate, given on every row."""
    if words(name := table.heading(column)) not in (["split"], ["splits"], ["dividend"]):
        return True
    values = parse_event(role_of(name)[0], table.columns[column], ".")
    given = values > 0
    return not (given[2:] & given[1:-1] & given[:-2]).any()


def _best_volume(table: Table, ranked: list[int], close: int) -> int:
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


def _has_range_columns(table: Table, close: int, unknown: list[int]) -> bool:
    """Whether three of the `unknown` columns could be the open, the high and the low."""
    if len(unknown) < 3:
        return False
    price = sample_numbers(table, close)
    near = [values for column in unknown if _typical(values := sample_numbers(table, column), price) < 0.2]
    above = any(np.mean(values >= price) > 0.95 for values in near)
    return len(near) >= 3 and above and any(np.mean(values <= price) > 0.95 for values in near)


def _fields_by_position(table: Table, columns: list[int]) -> dict[str, int]:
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
