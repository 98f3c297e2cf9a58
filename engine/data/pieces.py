"""Turns a table into checked bars, one piece for each symbol in it."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.data import checks
from engine.data.checks import Findings
from engine.data.guesses import needs_columns
from engine.data.layout import find_layout
from engine.data.names import FIELDS, PRICES, role_of
from engine.data.numbers import find_decimal, parse_numbers
from engine.data.settings import DataSettings
from engine.data.stamps import read_stamps
from engine.data.symbols import rows_by_symbol
from engine.data.table import Floats, Ints, Mask, Table, as_text, is_missing, show_time
from engine.data.times import opening_times
from engine.data.zones import NO_TIME
from engine.errors import UserError
from engine.market.timeframes import MILLISECOND

T = TypeVar("T", bound=np.generic)


class Piece(msgspec.Struct, kw_only=True):
    """One symbol's valid bars from one table, still in the table's order."""

    times: Ints
    values: dict[str, Floats]
    rows: Ints  # where each is in the table
    place: Callable[[int], str]  # names a row, without keeping the table's cells in memory
    findings: Findings


class Reading:
    """A table whose columns, times and decimal mark have been settled."""

    def __init__(self, table: Table, settings: DataSettings) -> None:
        if not len(table):
            raise UserError(f"{table.name}: there are no bars in it")
        self.table, self.settings = table, settings
        self.layout = layout = find_layout(table, settings.columns)
        self.stamps = read_stamps(table, layout.time, layout.clock, settings.dayfirst)
        self.time_name = table.names[layout.time] if table.names else ""
        says_utc = re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[+-])", f"{self.time_name} {table.title}".lower())
        if says_utc and self.stamps.utc is None and settings.timezone is None:
            self.stamps.utc = self.stamps.wall
        self.decimal = settings.decimal or find_decimal(table, layout.used, self.stamps.dayfirst)
        self._numbers: dict[int, Floats] = {}
        self._nameless: Ints = np.arange(0)

    def symbols(self) -> Iterator[tuple[str, dict[str, int], Ints]]:
        """Each symbol ("" if the table names none), the column of each of its fields, and its rows."""
        if self.layout.symbol is None or len(self.layout.series) > 1:
            for ticker, fields in self.layout.series.items():
                yield ticker, fields, np.arange(len(self.table))
            return
        [fields] = self.layout.series.values()
        groups = rows_by_symbol(self.table.columns[self.layout.symbol], self.stamps.wall)
        if "" in groups and len(groups) > 1:
            # These rows go with the first symbol. Where there are others, they must turn out to be empty.
            nameless, first = groups.pop(""), next(iter(groups))
            groups[first] = np.union1d(groups[first], nameless)
            self._nameless = nameless if len(groups) > 1 else self._nameless
        for symbol, rows in groups.items():
            yield symbol, fields, rows

    def piece(self, fields: dict[str, int], rows: Ints) -> Piece:
        table = self.table
        findings = Findings(self.settings.on_bad_rows == "drop", notes=list(table.notes))
        fields = self._fields_in_use(fields, rows, findings.notes)
        rows = self._readable_rows(fields, rows, findings)
        times = self._times(rows, findings) if len(rows) else rows
        skipped = times == NO_TIME
        findings.reject(rows[skipped], lambda row: f"{self._stamp(row)} never came in {self.settings.timezone}")
        wanted = ~skipped & within(times, self.settings)
        if not wanted.all():
            rows, times = rows[wanted], times[wanted]
        values = {field: self._column(field, column, rows) for field, column in fields.items()}
        values.setdefault("volume", np.zeros(len(rows)))
        if "publisher_id" in (table.names or ()) and (values["close"] >= 1e6).any():  # Databento's fixed-point prices
            values |= {field: values[field] / 1e9 for field in PRICES}
            findings.notes.append("Prices were written in billionths, and were divided by 1,000,000,000.")
        piece = Piece(
            times=times,
            values=values,
            rows=rows,
            place=msgspec.structs.replace(table, columns=[]).place,
            findings=findings,
        )
        if "adj_close" in values or not checks.all_valid(*(values[field] for field in FIELDS)):
            self._mend(piece, fields)
        if self.layout.guessed and fields["open"] != fields["close"]:
            _refuse_swapped(table, piece)
        return piece

    def facts(self) -> dict[str, str]:
        """How the table was read, for `check`."""
        table, layout = self.table, self.layout
        clock = "" if layout.clock is None else f" and {table.label(layout.clock)}"
        columns = next(iter(layout.series.values())) | ({} if layout.symbol is None else {"symbol": layout.symbol})
        return table.facts | {
            "time": f"{table.label(layout.time)}{clock}: {self.stamps.spelling}",
            "columns": ", ".join(f"{field} = {table.label(column)}" for field, column in columns.items()),
            "decimal mark": repr(self.decimal),
        }

    def _column(self, field: str, column: int, rows: Ints) -> Floats:
        if column not in self._numbers:
            self._numbers[column] = parse_numbers(self.table.columns[column], self.decimal, field == "volume")
        return _take(self._numbers[column], rows)

    def _fields_in_use(self, fields: dict[str, int], rows: Ints, notes: list[str]) -> dict[str, int]:
        if self.layout.guessed:
            order = ", ".join(sorted(fields, key=fields.__getitem__))
            notes.append(f"There is no header; the columns after the time were read as {order}.")
        if "open" not in fields:
            notes.append("There is only a close, so the bars are flat: open, high and low equal it.")
        if "volume" not in fields:
            notes.append("There is no volume column, so the volume is 0.")
        used = dict.fromkeys(PRICES, fields["close"]) | fields
        if "adj_close" in used and (
            not self.settings.adjust or np.isnan(self._column("adj_close", used["adj_close"], rows)).all()
        ):
            del used["adj_close"]
        return used

    def _readable_rows(self, fields: dict[str, int], rows: Ints, findings: Findings) -> Ints:
        """Without the empty rows, and those that have no time, no symbol or the wrong number of cells."""
        table = self.table
        empty = np.isnan(self._column("close", fields["close"], rows))
        if empty.any():
            for field in PRICES:
                empty &= np.isnan(self._column(field, fields[field], rows))
            # Text in place of the time is not emptiness.
            timeless = empty & (_take(self.stamps.wall, rows) == NO_TIME)
            empty[timeless] = is_missing(as_text(table.columns[self.layout.time].take(rows[timeless]))).to_numpy()
            findings.counts["empty"] += int(np.count_nonzero(empty))
            rows = rows[~empty]
        needed, width = max(self.layout.time, *fields.values()) + 1, len(table.columns)
        ragged = [row for row, cells in table.widths.items() if not needed <= cells <= width]
        faults: list[tuple[Ints, Callable[[int], str]]] = [
            (
                np.array(ragged, dtype=np.int64),
                lambda row: f"{table.place(row)}: it has {table.widths[row]} cells, not {width}",
            ),
            (np.flatnonzero(self.stamps.wall == NO_TIME), lambda row: f"{self._stamp(row)} is not a date or a time"),
            (self._nameless, lambda row: f"{table.place(row)}: the symbol is missing"),
        ]
        for bad, describe in faults:
            if len(bad):
                own = np.isin(rows, bad)
                findings.reject(rows[own], describe)
                rows = rows[~own]
        return rows

    def _times(self, rows: Ints, findings: Findings) -> Ints:
        whole = self.stamps
        wall = _take(whole.wall, rows)
        utc = wall if whole.utc is whole.wall else None if whole.utc is None else _take(whole.utc, rows)
        at_close = role_of(self.time_name)[0] == "close_time"
        stamps = msgspec.structs.replace(whole, wall=wall, utc=utc)
        return opening_times(stamps, self.settings, self.table.name, at_close, findings.notes)

    def _stamp(self, row: int) -> str:
        columns = (column for column in (self.layout.time, self.layout.clock) if column is not None)
        written = " ".join(self.table.cell(column, row) for column in columns)[:60]
        order = {True: " (day first)", False: " (month first)", None: ""}[self.stamps.dayfirst]
        return f"{self.table.place(row)}: {written!r}{order}"

    def _mend(self, piece: Piece, fields: dict[str, int]) -> None:
        values, findings = piece.values, piece.findings

        def describe(at: int) -> str:
            row = int(piece.rows[at])
            bar = {field: float(column[at]) for field, column in values.items()}
            problem = checks.describe_bad(bar, lambda field: self.table.cell(fields[field], row))
            return f"{self.table.place(row)} ({show_time(piece.times[at])}): {problem}"

        bad = checks.find_bad(values)
        findings.reject(np.flatnonzero(bad), describe)
        if bad.any():
            piece.times, piece.rows = piece.times[~bad], piece.rows[~bad]
            piece.values = values = {field: column[~bad] for field, column in values.items()}
        blank = np.isnan(values["volume"])
        values["volume"] = np.where(blank, 0.0, values["volume"])
        findings.counts.update({"no volume": int(np.count_nonzero(blank)), "widened": checks.widen(values)})
        adjusted = values.pop("adj_close", None)
        if adjusted is not None and not np.array_equal(adjusted, values["close"]):
            checks.adjust(values, adjusted)
            label = self.table.label(fields["adj_close"])
            findings.notes.append(f"Prices and volume were adjusted by {label}; adjust = false leaves them as written.")


def within(times: Ints, settings: DataSettings) -> Mask:
    start, end = settings.start_ms, settings.end_ms
    wanted = np.ones(len(times), dtype=bool) if start is None else times >= start * MILLISECOND
    return wanted if end is None else wanted & (times < end * MILLISECOND)


def _take(values: NDArray[T], rows: Ints) -> NDArray[T]:
    return values if len(rows) == len(values) else values[rows]


def _refuse_swapped(table: Table, piece: Piece) -> None:
    """A bar opens near the close before it. If these close near the open before, the two were mixed up."""
    order = np.argsort(piece.times[:1000], kind="stable")
    first, last = piece.values["open"][order], piece.values["close"][order]
    if len(order) >= 10 and 2 * np.abs(last[1:] - first[:-1]).sum() < np.abs(first[1:] - last[:-1]).sum():
        raise needs_columns(table, "the column in the open's place behaves like the close")
