"""Decides which column holds what, from the `columns` option, then the header, then the values."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from engine.data import guesses
from engine.data.names import FIELDS, PRICES, role_of, split_family, words
from engine.data.table import Table, looks_like_date, looks_like_time
from engine.data.text import UNKNOWN_LETTER
from engine.errors import UserError, did_you_mean

Named = Mapping[str, str | int | Sequence[str | int]] | Sequence[str]

_KEYS = ("time", "clock", *FIELDS, "adj_close", "symbol")
_QUOTE_SIDES = {"bid", "ask", "mid", "adj", "adjusted", "raw", "price", "mark", "index"}


class Layout(msgspec.Struct, kw_only=True):
    time: int
    clock: int | None  # the time of day, where it has a column of its own
    symbol: int | None
    series: dict[str, dict[str, int]]  # the column of each field, by ticker; "" when the header names none
    guessed: bool = False  # the prices were told apart by position

    @property
    def used(self) -> list[int]:
        return sorted({column for fields in self.series.values() for column in fields.values()})


def find_layout(table: Table, named: Named | None) -> Layout:
    chosen = _chosen_columns(table, named or {})
    time, clock = chosen.pop("time", table.time_column), chosen.pop("clock", None)
    if time is None:
        time = _find_time(table, set(chosen.values()))
        clock = guesses.find_clock(table, time) if clock is None else clock
    symbol = chosen.pop("symbol", None)
    free = [column for column in range(len(table.columns)) if column not in (time, clock, symbol, *chosen.values())]
    if symbol is None:
        symbol = guesses.find_symbol(table, time, free)
    free = [column for column in free if column != symbol]
    layout = Layout(time=time, clock=clock, symbol=symbol, series={})
    if table.names is None and not chosen:
        layout.series[""] = guesses.fields_by_position(table, [column for column in free if column > time])
        layout.guessed = True
    else:
        layout.series = _find_series(table, free, chosen)
    return layout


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


def _find_time(table: Table, taken: set[int]) -> int:
    roles = {column: role_of(name) for column, name in enumerate(table.names or []) if column not in taken}
    for wanted in ("time", "close_time"):
        named = [column for column, (role, _) in roles.items() if role == wanted]
        if len(named) > 1:
            return guesses.best_time(table, sorted(named, key=roles.__getitem__))
        if named and not guesses.holds_clock(table, named[0]):
            return named[0]
    for test, columns in ((looks_like_date, range(len(table.columns))), (looks_like_time, range(2))):
        for column in (column for column in columns if column < len(table.columns) and column not in taken):
            cells = table.sample(column)[:20]
            is_number = test is looks_like_time and roles.get(column, ("",))[0] in ("volume", *PRICES[:3])
            if not is_number and sum(map(test, cells)) * 2 > len(cells):
                return column
    if 0 not in taken and guesses.starts_with_serials(table):
        return 0
    raise guesses.needs_columns(table, "no column of dates was found to be the time")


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
    if len(table.columns) == 2 and len(free) == 1 and not any(found):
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
        raise guesses.needs_columns(table, f"there are several sets of prices ({', '.join(map(repr, families))})")
    return families


def _pick_fields(table: Table, roles: dict[int, tuple[str, int]], chosen: dict[str, int]) -> dict[str, int]:
    fields = dict(chosen)
    for field in (*PRICES, "adj_close"):
        ranked = sorted((rank, column) for column, (role, rank) in roles.items() if role == field)
        if field in fields or not ranked:
            continue
        (rank, best), *rivals = ranked
        if any(other == rank and not table.columns[column].equals(table.columns[best]) for other, column in rivals):
            raise guesses.needs_columns(table, f"more than one column could be the {field}")
        fields[field] = best
    if "close" not in fields and "adj_close" in fields and not fields.keys() & set(PRICES):
        fields["close"] = fields.pop("adj_close")
    missing = [field for field in PRICES if field not in fields]
    if missing and missing != ["open", "high", "low"]:
        raise guesses.needs_columns(table, f"no column is named as the {' or '.join(missing)}")
    unknown = [column for column, (role, _) in roles.items() if not role]
    if missing and "close" not in chosen and guesses.has_range_columns(table, fields["close"], unknown):
        raise guesses.needs_columns(table, "there seem to be highs and lows, but no column is named as one")
    volumes = sorted((column for column in roles if roles[column][0] == "volume"), key=roles.__getitem__)
    if volumes and "volume" not in fields:
        # Beside a column called volume, "amount" is the units at some exchanges and the money at others.
        volumes += [column for column in unknown if table.names and table.names[column].strip().lower() == "amount"]
        fields["volume"] = guesses.best_volume(table, volumes, fields["close"])
    return fields
