"""Finds the bars in a decoded file: which of its tables hold them, the header, and the titles and totals around."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc

from engine.data.columns import find_layout
from engine.data.names import PRICES, role_of
from engine.data.settings import DataSettings
from engine.data.table import Table, as_text, looks_like_clock, looks_like_date, looks_like_number, looks_like_time
from engine.errors import UserError
from engine.market.series import FIELDS
from engine.plugins import load_adapter

_HEAD_ROWS, _FOOTER_ROWS = 120, 30
_TICKER_ROWS = ("ticker", "tickers", "symbol", "symbols")
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|summe|average|mean|count)\b"


def find_tables(path: Path, settings: DataSettings) -> Iterator[Table]:
    """A file may hold several tables, as a workbook does. Those with the most prices count as files of their own."""
    for tables in load_adapter("files").read_files(path, settings.encoding):
        if len(tables) > 1:
            counts = {key: _count_prices(table, settings) for key, table in tables.items()}
            best = [key for key, count in counts.items() if count == max(counts.values()) > 0]
            tables = {key: tables[key] for key in best or [max(tables, key=lambda key: len(tables[key]))]}
        for key, table in tables.items():
            table.name += f"/{key}" * (len(tables) > 1)
            yield _find_header(table)


def _count_prices(table: Table, settings: DataSettings) -> int:
    if not len(table):
        return 0
    try:
        layout = find_layout(_find_header(table), settings.columns)
    except UserError:
        return 0
    return sum(field in PRICES for field in next(iter(layout.series.values())))


def _find_header(grid: Table) -> Table:
    """The grid's rows of bars, with the header as their names."""
    if not grid.is_grid:
        return grid
    rows = _rows(grid, 0, _HEAD_ROWS)
    tickers = _take_ticker_row(rows)
    header, start = _find_start(grid, rows)
    times = (at for test in (looks_like_date, looks_like_time) for at, cell in enumerate(rows[start]) if test(cell))
    time = next(times, 0)
    end, footer = _find_end(grid, start, time)
    table = msgspec.structs.replace(
        grid,
        columns=[column[start:end] for column in grid.columns],
        tickers=tickers,
        title=" ".join(cell for row in rows[: start if header is None else header] for cell in row),
        first=grid.first + start,
        numbers=None if grid.numbers is None else grid.numbers[start:end],
        ragged={row - start: cells for row, cells in grid.ragged.items() if start <= row < end},
        notes=[f"Left out the text below the bars, from {footer[:60]!r}."] if footer else [],
    )
    table.format += f"{', no header' * (header is None)}, bars from {table.unit} {table.first}"
    if header is not None:
        others = rows[max(0, header - 1) : header] + rows[header + 1 : start]
        _fit_header(table, _name_columns(table, rows[header], others, rows[start], time))
    return table


def _rows(grid: Table, first: int, last: int) -> list[list[str]]:
    rows = zip(*(as_text(column[first:last]).to_pylist() for column in grid.columns), strict=True)
    return [grid.ragged.get(at, list(row)) for at, row in enumerate(rows, first)]


def _find_start(grid: Table, rows: list[list[str]]) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first bar's."""
    start = next((at for at, row in enumerate(rows) if _is_bar(row, len(grid.columns))), None)
    known = [len({role_of(cell)[0] for cell in row} - {""}) for row in rows[:start]]
    if known and max(known) >= 2:
        header = max(range(len(known)), key=lambda at: (known[at], at))
    elif start is None:
        raise UserError(f"{grid.name}: no rows of bars were found; it starts {rows[:2]!s:.120}")
    else:
        # Names that are not known are the fullest row of words above the bars.
        least = max(2, min(len(rows[start]) - 1, 5))
        full = [at for at, row in enumerate(rows[:start]) if sum(map(bool, row)) >= least and not _has_values(row)]
        if not full:
            return None, start
        header = max(full, key=lambda at: (len(set(rows[at])), at))
    # Rows of units or tickers may follow the header. A damaged first bar is left for validation to name.
    start = next((at for at in range(header + 1, len(rows)) if _has_values(rows[at])), None)
    if start is None:
        raise UserError(f"{grid.name}: there is a header, but no bars")
    return header, start


def _find_end(grid: Table, start: int, time: int) -> tuple[int, str]:
    """The row after the last bar, and the first of any text from there on."""
    end, footer = len(grid), ""
    for row in reversed(_rows(grid, max(start + 1, end - _FOOTER_ROWS), end)):
        if any(row) and not _is_footer(row, time, len(grid.columns)):
            break
        end, footer = end - 1, " ".join(filter(None, row)) or footer
    return end, footer


def _is_footer(row: list[str], time_column: int, width: int) -> bool:
    """Whether a row at the end is a total or a remark, and not a bar, even a damaged one."""
    time = row[time_column] if time_column < len(row) else ""
    if any(re.match(_TOTALS, cell) for cell in row) and not (len(row) == width and looks_like_time(time)):
        return True
    return not (looks_like_time(time) or time[:1].isdecimal()) and sum(map(looks_like_number, row)) < min(2, width - 1)


def _is_bar(row: list[str], width: int) -> bool:
    cells = list(filter(None, row))
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
        return False  # what pandas writes over columns with no names
    numbers = sum(map(looks_like_number, cells))
    timed = any(map(looks_like_date, cells)) or (numbers >= 2 and any(map(looks_like_time, cells)))
    return numbers >= 4 or (timed and numbers >= 1 and len(cells) * 2 > min(width, 6))


def _has_values(row: list[str]) -> bool:
    return any(looks_like_number(cell) or looks_like_date(cell) for cell in row)


def _take_ticker_row(rows: list[list[str]]) -> list[str] | None:
    """Blanks and returns yfinance's row of tickers, which could pass for a header (C, O, LOW) or a bar (7203)."""
    for at, row in enumerate(rows):
        if row and row[0].lower() in _TICKER_ROWS:
            neighbours = rows[max(0, at - 1) : at] + rows[at + 1 : at + 2]
            if any(len(other) == len(row) and "close" in map(str.lower, other) for other in neighbours):
                rows[at] = []
                return ["", *row[1:]]
    return None


def _name_columns(table: Table, names: list[str], others: list[list[str]], bar: list[str], time: int) -> list[str]:
    """`others` are the rows around the header, and `bar` is the first."""
    if max(at for at, cell in enumerate(bar) if cell) == len(names):  # the header is one name short
        roles = [role_of(name)[0] for name in names]
        if roles[time:].count("time") == 1 and roles[time] == "time" and looks_like_clock(bar[time + 1]):
            names = [*names[: time + 1], "", *names[time + 1 :]]  # one name serves the date and the time of day
        elif names[0] and roles[0] not in ("time", "symbol"):
            names = ["", *names]  # R leaves the row names' column without one
    closes = [at for at, name in enumerate(names) if role_of(name)[0] == "close" and at != time]
    for row in (row for row in others if len(row) == len(names)):
        if len({row[at] for at in closes} - {""}) > 1 and len({names[at] for at in closes}) == 1:
            table.tickers = ["" if at == time else cell for at, cell in enumerate(row)]
        elif time < len(row) and role_of(row[time])[0] == "time" and sum(map(bool, row)) == 1:
            names[time] = row[time]  # yfinance names the dates two rows down
    return names


def _fit_header(table: Table, names: list[str]) -> None:
    width = len(table.columns)
    if any(role_of(name)[0] in FIELDS for name in names[width:]):
        raise UserError(f"{table.place(0)}: the rows have {width} cells, but the header has {len(names)} names")
    for column in table.columns[len(names) :]:  # cells beyond the header may only be empty
        table.ragged |= dict.fromkeys(np.flatnonzero(pc.not_equal(as_text(column), "")).tolist(), ["?"] * width)
    del table.columns[len(names) :]
    table.names, table.tickers = names[:width], table.tickers and table.tickers[:width]
    # Files joined end to end bring their headers along. The first cell may have a byte-order mark.
    repeated = pc.match_substring(table.columns[-1], table.names[-1])
    for column, name in list(zip(table.columns, table.names, strict=True))[1:]:
        if not pc.any(repeated).as_py():
            return
        repeated = pc.and_(repeated, pc.equal(as_text(column), name))
    table.columns = [pc.if_else(repeated, "", column) for column in table.columns]
