"""CSV and its kin, read as text cells that each know their line."""

import csv
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from engine.data.names import FIELDS, role_of
from engine.data.table import Table, as_text
from engine.errors import UserError

from .header import SEPARATORS, Head, find_head, find_separator, is_footer, split_line

_HEAD_LINES = 120
_SAMPLED_BYTES = 2**20
_FOOTER_LINES = 30


def read_delimited(name: str, data: bytes) -> Table:
    try:
        return _read(name, data)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise UserError(f"{name}: it cannot be read as CSV ({error!s:.200})") from None


def _read(name: str, data: bytes) -> Table:
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n")  # Python's csv writer on Windows, when misused
    separator = find_separator(_first_lines(data))
    described = SEPARATORS.get(separator or "", "spaces")
    if separator is None:
        separator, data = "\t", re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +", b"", data))
    elif b'"' in data and f'{separator} "'.encode() in data:
        data = data.replace(f'{separator} "'.encode(), f'{separator}"'.encode())  # else the quote would be text
    lines = _first_lines(data)
    head = find_head(name, lines, separator)
    start = sum(len(line.encode()) for line in lines[: head.lines])
    end, footer = _find_end(data, start, separator, head)
    table = Table(name=name, columns=[], unit="line", first=head.lines + 1, title=head.title, separator=separator)
    _read_body(table, pa.py_buffer(data)[start:end], separator, head, quoted=data.find(b'"', start, end) >= 0)
    _fit_header(table, head)
    if footer:
        table.notes.append(f"Left out the text below the bars, from {footer[:60]!r}.")
    header = "" if head.names else "no header, "
    table.facts["format"] = f"text separated by {described}, {header}bars from line {table.first}"
    return table


def _first_lines(data: bytes) -> list[str]:
    for size in (2**14, _SAMPLED_BYTES):
        lines = data[:size].splitlines(keepends=True)
        if len(lines) > _HEAD_LINES or len(data) <= size:
            break
    return [line.decode(errors="replace") for line in lines[:_HEAD_LINES]]


def _find_end(data: bytes, start: int, separator: str, head: Head) -> tuple[int, str]:
    """Where the bars end, and the first line of any text below them."""
    end, at, footer = len(data), len(data), ""
    for line in data[max(start, end - 2**13) :].splitlines(keepends=True)[:0:-1][:_FOOTER_LINES]:
        cells = split_line(line.decode().rstrip("\r\n"), separator)
        at -= len(line)
        if any(cells) and not is_footer(cells, head):
            break
        if any(cells):
            end, footer = at, line.decode().strip()
        elif not line.strip() and at + len(line) == end:
            end = at
    return end, footer


def _read_body(table: Table, body: Any, separator: str, head: Head, quoted: bool) -> None:
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    keys = [str(column) for column in range(head.width)]
    cells = arrow_csv.read_csv(
        pa.BufferReader(body),
        # Only one thread can number the rows.
        arrow_csv.ReadOptions(column_names=keys, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    table.columns = cells.columns
    if ragged:
        _put_back(table, {row: split_line(text, separator) for row, text in ragged.items()})
    if quoted:
        _count_line_breaks(table, separator)


def _put_back(table: Table, ragged: dict[int, list[str]]) -> None:
    """Rows with more or fewer cells than most return to their places, cut or padded, for the checks to judge."""
    width, count = len(table.columns), len(table)
    order = np.empty(count + len(ragged), dtype=np.int64)
    is_ragged = np.zeros(len(order), dtype=bool)
    is_ragged[list(ragged)] = True
    order[~is_ragged], order[is_ragged] = np.arange(count), np.arange(count, len(order))
    rows = [[] if cells and cells[0].startswith("#") else cells for cells in ragged.values()]
    for at, column in enumerate(table.columns):
        added = pa.array([cells[at] if at < len(cells) else "" for cells in rows], pa.string())
        table.columns[at] = pa.chunked_array([*column.chunks, added]).take(order)
    table.widths = {row: len(cells) for row, cells in ragged.items() if len(cells) < width or any(cells[width:])}


def _count_line_breaks(table: Table, separator: str) -> None:
    """A quoted cell may span lines. One that has swallowed whole bars is a quote left open."""
    spanning = [column for column in table.columns if any(b"\n" in _bytes(chunk) for chunk in column.chunks)]
    if not spanning:
        return
    breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in spanning)
    table.numbers = table.first + np.arange(len(table)) + np.cumsum(breaks) - breaks
    for column in spanning:
        swallowed = pc.match_substring_regex(column, rf"\n([^\n]*[{separator}]){{{len(table.columns) - 1}}}")
        if (row := pc.index(swallowed, True).as_py()) >= 0:
            raise UserError(f"{table.place(row)}: a quote opens here and is not closed; remove it")


def _bytes(chunk: Any) -> bytes:
    values = chunk.buffers()[2]
    return bytes(values.to_pybytes()) if values else b""


def _fit_header(table: Table, head: Head) -> None:
    if head.names is None:
        return
    width = len(head.names)
    for column in table.columns[width:]:  # cells beyond the header may only be empty
        filled = pc.not_equal(as_text(column), "").to_numpy()
        table.widths |= dict.fromkeys(np.flatnonzero(filled).tolist(), head.width)
    if len(table.columns) < width and any(role_of(name)[0] in FIELDS for name in head.names[len(table.columns) :]):
        raise UserError(f"{table.place(0)}: the rows have {head.width} cells, but the header has {width} names")
    del table.columns[width:]
    table.names = head.names[: len(table.columns)]
    table.tickers = head.tickers and head.tickers[: len(table.columns)]
    _drop_repeated_headers(table)


def _drop_repeated_headers(table: Table) -> None:
    """Files joined end to end bring their headers along."""
    assert table.names is not None
    repeated = pc.match_substring(table.columns[-1], table.names[-1]) if table.names[-1] else None
    if repeated is not None and not pc.any(repeated).as_py():
        return
    for column, name in list(zip(table.columns, table.names, strict=True))[1:]:  # the first may have a byte-order mark
        same = pc.equal(as_text(column), name)
        repeated = same if repeated is None else pc.and_(repeated, same)
    if repeated is not None and pc.any(repeated).as_py():
        table.columns = [pc.if_else(repeated, "", column) for column in table.columns]
