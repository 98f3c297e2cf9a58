"""CSV and its kin, as a grid of text cells in which each row knows its line."""

import csv
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from engine.data.table import Table
from engine.errors import UserError

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SAMPLED_LINES, _SAMPLED_BYTES = 120, 2**17
_FEW_SLICES = 100


def read_delimited(name: str, data: bytes) -> Table:
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n")  # Python's csv writer on Windows, when misused
    try:
        separator = _find_separator(_sample(data)[-20:])
        table = Table(name=name, columns=[], is_grid=True, unit="line", separator=separator or "\t")
        table.format = f"text separated by {_SEPARATORS.get(separator, 'spaces')}"
        if not separator:
            data = re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +", b"", data))
        elif b'"' in data and f'{separator} "'.encode() in data:
            data = data.replace(f'{separator} "'.encode(), f'{separator}"'.encode())  # else the quote would be text
        _read_cells(table, data)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise UserError(f"{name}: it cannot be read as CSV ({error!s:.200})") from None
    return table


def _sample(data: bytes) -> list[str]:
    """The last of these lines are past any title."""
    lines = data[:_SAMPLED_BYTES].splitlines()[:_SAMPLED_LINES]
    return [line.decode(errors="replace") for line in lines if line.strip()]


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_separator(lines: list[str]) -> str:
    """The one that leaves the most cells with digits and no other separator, commas aside; "" for spaces."""

    def values(separator: str) -> int:
        cells = (cell for line in lines for cell in _split(line, separator))
        return sum(bool(re.search(r"\d", cell)) and not re.search(r"[\t;|]", cell) for cell in cells)

    present = [mark for mark in _SEPARATORS if sum(mark in line for line in lines) * 3 >= len(lines)]
    return max(present, key=values) if len(present) > 1 else "".join(present)


def _read_cells(table: Table, data: bytes) -> None:
    def set_aside(row: Any) -> str:
        table.ragged[row.number - 1] = _split(row.text, table.separator)
        return "skip"

    widths = Counter(len(_split(line, table.separator)) for line in _sample(data)[-40:])
    keys = [str(column) for column in range(max(widths, key=lambda width: width**2 * widths[width], default=1))]
    quoted = data.find(b'"', data.find(b"\n") + 1) >= 0
    cells = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=keys, use_threads=False),  # only one thread can number the rows
        arrow_csv.ParseOptions(
            delimiter=table.separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    table.columns = (_put_back(cells, table.ragged) if table.ragged else cells).columns
    if quoted:
        _count_line_breaks(table)


def _put_back(cells: Any, ragged: dict[int, list[str]]) -> Any:
    """Rows with more or fewer cells than most return to their places, cut or padded. Comments return blank."""
    rows = [[] if row and row[0].startswith("#") else row for row in ragged.values()]
    added = {key: [row[at] if at < len(row) else "" for row in rows] for at, key in enumerate(cells.column_names)}
    both = pa.concat_tables([cells, pa.table(added)])
    order = np.insert(np.arange(len(cells)), list(ragged) - np.arange(len(rows)), np.arange(len(cells), len(both)))
    cuts = np.flatnonzero(np.diff(order) != 1) + 1
    if len(cuts) > _FEW_SLICES:
        return both.take(order)
    return pa.concat_tables(both.slice(run[0], len(run)) for run in np.split(order, cuts))  # with no copy


def _count_line_breaks(table: Table) -> None:
    """A quoted cell may span lines. One that has swallowed whole rows is a quote left open."""
    spanning = [
        column for column in table.columns if any(b"\n" in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
    ]
    if not spanning:
        return
    breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in spanning)
    table.numbers = table.first + np.arange(len(table)) + np.cumsum(breaks) - breaks
    for column in spanning:
        swallowed = pc.match_substring_regex(column, rf"\n([^\n]*[{table.separator}]){{{len(table.columns) - 1}}}")
        if (row := pc.index(swallowed, True).as_py()) >= 0:
            raise UserError(f"{table.place(row)}: a quote opens here and is not closed; remove it")
