"""Finds the table in a text file: its separator, its header, and the lines above and below that are not bars."""

import csv
import re
from collections import Counter

import msgspec

from engine.data.names import role_of
from engine.data.table import looks_like_date, looks_like_number, looks_like_time
from engine.errors import UserError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_TICKER_ROWS = ("ticker", "tickers", "symbol", "symbols")
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|summe|average|mean|count)\b"


class Head(msgspec.Struct, kw_only=True):
    names: list[str] | None
    tickers: list[str] | None = None
    title: str
    lines: int  # how many come before the first bar
    width: int  # of most rows
    time_cell: int


def split_line(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_separator(lines: list[str]) -> str | None:
    """The one that leaves the most cells looking like times and numbers."""
    lines = [line for line in lines if line.strip()][-20:]
    present = [mark for mark in SEPARATORS if sum(mark in line for line in lines) * 3 >= len(lines)]
    if len(present) <= 1:
        return present[0] if present else None

    def values(separator: str) -> int:
        cells = (cell for line in lines for cell in split_line(line, separator))
        return sum(looks_like_number(cell) or looks_like_date(cell) for cell in cells)

    return max(present, key=values)


def find_head(name: str, lines: list[str], separator: str) -> Head:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    for cells in reader:
        rows.append([cell.strip() for cell in cells])
        ends.append(reader.line_num)
    tickers = _take_ticker_row(rows)
    width = Counter(len(row) for row in rows[-40:][::-1] if any(row)).most_common(1)
    start = next((at for at, row in enumerate(rows) if width and _is_bar(row, width[0][0])), None)
    known = [len({role_of(cell)[0] for cell in row} - {""}) for row in rows[:start]]
    if known and max(known) >= 2:
        header: int | None = max(range(len(known)), key=lambda at: (known[at], at))
    elif start is None:
        raise UserError(f"{name}: no rows of bars were found; it starts {''.join(lines[:2])[:120]!r}")
    else:
        header = _unknown_header(rows[:start], len(rows[start]))
    if header is not None:
        # Rows of units or tickers may follow the header. A damaged first bar is left for the checks to name.
        start = next((at for at in range(header + 1, len(rows)) if _has_values(rows[at])), len(rows))
    assert start is not None
    if start == len(rows):
        raise UserError(f"{name}: there is a header, but no bars")
    head = Head(
        names=None,
        tickers=tickers,
        title=" ".join(cell for row in rows[: start if header is None else header] for cell in row),
        lines=ends[start],
        width=Counter(len(row) for row in rows[start:] if any(row)).most_common(1)[0][0],
        time_cell=next((at for at, cell in enumerate(rows[start]) if looks_like_date(cell)), -1),
    )
    if head.time_cell < 0:
        head.time_cell = next((at for at, cell in enumerate(rows[start]) if looks_like_time(cell)), 0)
    if header is not None:
        _name_columns(head, rows[header], rows[max(0, header - 1) : header] + rows[header + 1 : start], rows[start])
    return head


def is_footer(cells: list[str], head: Head) -> bool:
    """Whether a line at the end is a total or a remark, and not a bar, even a damaged one."""
    time = cells[head.time_cell] if head.time_cell < len(cells) else ""
    if any(re.match(_TOTALS, cell) for cell in cells) and not (len(cells) == head.width and looks_like_time(time)):
        return True
    if looks_like_time(time) or time[:1].isdecimal():
        return False
    return sum(map(looks_like_number, cells)) < min(2, head.width - 1)


def _is_bar(row: list[str], width: int) -> bool:
    if _is_numbering(row):
        return False
    numbers = sum(map(looks_like_number, row))
    timed = any(map(looks_like_date, row)) or (numbers >= 2 and any(map(looks_like_time, row)))
    return numbers >= 4 or (timed and numbers >= 1 and sum(map(bool, row)) * 2 > min(width, 6))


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


def _is_numbering(row: list[str]) -> bool:
    """The 0,1,2,... that pandas writes over columns with no names."""
    cells = [cell for cell in row if cell]
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _unknown_header(above: list[list[str]], width: int) -> int | None:
    """The first of the full rows just above the bars: a header in another language, say."""
    full = [at for at, row in enumerate(above) if sum(map(bool, row)) >= max(2, min(width - 1, 5))]
    full = [at for at in full if not _has_values(above[at])]
    return max(full, key=lambda at: (len(set(above[at])), at)) if full else None


def _name_columns(head: Head, names: list[str], others: list[list[str]], first_bar: list[str]) -> None:
    filled = max(at for at, cell in enumerate(first_bar) if cell) + 1
    if filled == len(names) + 1 and names[0] and role_of(names[0])[0] not in ("time", "symbol"):
        names = ["", *names]  # R leaves the row names' column without a header
    others = [row for row in others if len(row) == len(names)]
    closes = [at for at, name in enumerate(names) if role_of(name)[0] == "close" and at != head.time_cell]
    for row in others:
        if len({row[at] for at in closes} - {""}) > 1 and len({names[at] for at in closes}) == 1:
            head.tickers = ["" if at == head.time_cell else cell for at, cell in enumerate(row)]
        elif head.time_cell < len(row) and role_of(row[head.time_cell])[0] == "time" and sum(map(bool, row)) == 1:
            names[head.time_cell] = row[head.time_cell]  # yfinance names the dates two rows down
    head.names = names
