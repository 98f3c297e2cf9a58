"""Takes one table through the steps in order: find its columns, parse its times and numbers, and validate its bars."""

from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.data.adjustments import scale_to
from engine.data.bar_times import opening_times
from engine.data.columns import find_layout, needs_columns
from engine.data.names import EVENTS, PRICES, role_of
from engine.data.numbers import find_decimal, parse_event, parse_numbers
from engine.data.other_columns import keep_columns
from engine.data.settings import DataSettings
from engine.data.symbols import rows_by_symbol
from engine.data.table import SAMPLED_ROWS, Floats, Ints, Mask, Table, as_text, is_missing
from engine.data.timestamps import parse_times
from engine.data.timezones import NO_TIME
from engine.data.validation import Findings, Piece, all_valid, mend
from engine.errors import UserError
from engine.market.series import FIELDS
from engine.market.timeframes import MILLISECOND


class Reading:
    """A table whose columns, times and decimal mark have been settled."""

    def __init__(self, table: Table, settings: DataSettings) -> None:
        if not len(table):
            raise UserError(f"{table.name}: there are no bars in it")
        self.table, self.settings = table, settings
        self.layout = layout = find_layout(table, settings.columns)
        self.stamps = parse_times(table, layout.time, layout.clock, settings)
        self.decimal = settings.decimal or find_decimal(table, layout.used, self.stamps.dayfirst)
        self._kept = keep_columns(table, layout, settings, self.decimal)
        self._parsed: dict[int, Floats] = {}
        self._nameless = np.zeros(len(table), bool)
        self._cell_counts = np.full(len(table), len(table.columns), np.int32)
        for row, cells in table.ragged.items():
            if len(cells) < len(table.columns) or any(cells[len(table.columns) :]):
                self._cell_counts[row] = len(cells)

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
            self._nameless[nameless] = len(groups) > 1
        for symbol, rows in groups.items():
            yield symbol, fields, rows

    def piece(self, symbol: str, fields: dict[str, int], rows: Ints) -> Piece:
        """The valid bars of one of `symbols()`."""
        table, settings = self.table, self.settings
        kept = self._kept.get(symbol) or next(iter(self._kept.values()))
        findings = Findings(settings.on_bad_rows == "drop", notes=table.notes + self._assumptions(fields) + kept.notes)
        fields = dict.fromkeys(PRICES, fields["close"]) | fields
        if "adj_close" in fields and np.isnan(_take(self._numbers("adj_close", fields["adj_close"]), rows)).all():
            del fields["adj_close"]
        if (adjusted := fields.pop("adj_volume", None)) is not None and settings.adjust and "adj_close" in fields:
            fields["volume"] = adjusted
        values = {field: _take(self._numbers(field, column), rows) for field, column in fields.items()}
        piece = Piece(
            rows=rows,
            times=_take(self.stamps.wall, rows),
            values=values if "volume" in values else values | {"volume": np.zeros(len(rows))},
            kept=kept.values,
            place=Table(name=table.name, columns=[], unit=table.unit, first=table.first, numbers=table.numbers).place,
            findings=findings,
        )
        self._drop_unreadable(piece, fields)
        if len(piece.rows):
            self._set_times(piece)
        self._take_events(piece, fields)
        for column, unreadable in kept.unreadable.items():
            piece.reject(unreadable[piece.rows], partial(self._not_a, "number", column))
        self._scale(piece)
        if "adj_close" in piece.values or not all_valid(*(piece.values[field] for field in FIELDS)):
            mend(piece, lambda field, row: table.cell(fields[field], row))
        if (close := piece.values.pop("adj_close", None)) is not None and piece.events.has_own_adjustment:
            scale_to(piece.values, close)
            label = table.label(fields["adj_close"])
            findings.notes.append(f"Prices were adjusted by {label}; adjust = false leaves them as written.")
        if self.layout.guessed and _open_is_the_close(piece):
            raise needs_columns(table, "the column in the open's place behaves like the close")
        return piece

    def facts(self) -> dict[str, str]:
        """How the table was read, for `check`."""
        table, layout = self.table, self.layout
        clock = "" if layout.clock is None else f" and {table.label(layout.clock)}"
        columns = next(iter(layout.series.values())) | ({} if layout.symbol is None else {"symbol": layout.symbol})
        return {
            "format": table.format,
            "time": f"{table.label(layout.time)}{clock}: {self.stamps.spelling}",
            "columns": ", ".join(f"{field} = {table.label(column)}" for field, column in columns.items()),
            "decimal mark": repr(self.decimal),
        }

    def _numbers(self, field: str, column: int) -> Floats:
        if column not in self._parsed:
            cells = self.table.columns[column]
            if field in EVENTS:
                self._parsed[column] = parse_event(field, cells, self.decimal)
            else:
                self._parsed[column] = parse_numbers(cells, self.decimal, multiples="volume" in field)
        return self._parsed[column]

    def _assumptions(self, fields: dict[str, int]) -> list[str]:
        order = ", ".join(sorted(fields, key=fields.__getitem__))
        notes = {
            f"There is no header; the columns after the time were read as {order}.": self.layout.guessed,
            "There is only a close, so the bars are flat: open, high and low equal it.": "open" not in fields,
            "There is no volume column, so the volume is 0.": "volume" not in fields,
        }
        return [note for note, applies in notes.items() if applies]

    def _drop_unreadable(self, piece: Piece, fields: dict[str, int]) -> None:
        """The empty rows, and those that have no time, no symbol, or too few or too many cells."""
        table, width = self.table, len(self.table.columns)
        if (empty := _lacks_prices(piece)).any():
            for field in piece.values.keys() & set(EVENTS):
                empty &= piece.values[field] == 0
            # Text in place of the time is not emptiness.
            timeless = empty & (piece.times == NO_TIME)
            empty[timeless] = is_missing(as_text(table.columns[self.layout.time].take(piece.rows[timeless]))).to_numpy()
            piece.findings.counts["empty"] += piece.drop(empty)
        counts = _take(self._cell_counts, piece.rows)
        needed = max(self.layout.time, *(column for field, column in fields.items() if field not in EVENTS)) + 1
        ragged = (counts < needed) | (counts > width)
        piece.reject(ragged, lambda row: f": it has {self._cell_counts[row]} cells, not {width}")
        piece.reject(piece.times == NO_TIME, lambda row: f": {self._stamp(row)} is not a date or a time")
        piece.reject(_take(self._nameless, piece.rows), lambda _: ": the symbol is missing")

    def _not_a(self, kind: str, column: int, row: int) -> str:
        return f": {self.table.label(column)} is {self.table.cell(column, row)[:40]!r}, which is not a {kind}"

    def _take_events(self, piece: Piece, fields: dict[str, int]) -> None:
        """They are set apart from the bars, so that none is lost with a row that is dropped."""
        events = piece.events
        for field in (field for field in EVENTS if field in fields):
            bad = (piece.values[field] < 0) | np.isinf(piece.values[field])
            piece.reject(bad, partial(self._not_a, field.replace("_", " "), fields[field]))
            values = piece.values.pop(field)
            events.by_time[field] = dict(
                zip(piece.times[values > 0].tolist(), values[values > 0].tolist(), strict=True)
            )
            events.from_yahoo |= {field} if fields[field] in self.layout.yahoo_events else set()
        if events.by_time:
            piece.findings.counts["empty"] += piece.drop(_lacks_prices(piece))
        if "adj_close" in piece.values:
            events.has_own_adjustment = not np.array_equal(piece.values["adj_close"], piece.values["close"])
            if not self.settings.adjust:
                del piece.values["adj_close"]

    def _scale(self, piece: Piece) -> None:
        scale, closes, notes = self.settings.price_scale, piece.values["close"][:SAMPLED_ROWS], piece.findings.notes
        if scale is None and "publisher_id" in (self.table.names or ()) and (closes >= 1e6).any():  # Databento's
            scale = 1e-9
            notes.append("Prices were written in billionths, and were divided by 1,000,000,000.")
        if scale is not None:
            # As the decimal that was typed: 973100 × 0.0001 is not 97.31, but 973100 / 10000 is.
            top, bottom = map(float, Decimal(repr(scale)).as_integer_ratio())
            piece.values |= {key: values * top / bottom for key, values in piece.values.items() if key != "volume"}
        elif self.layout.guessed and len(closes) and closes.min() >= 10_000 and (closes == closes.round()).all():
            notes.append("The prices are large whole numbers; if they count fractions of a unit, set price_scale.")

    def _set_times(self, piece: Piece) -> None:
        settings, stamps = self.settings, self.stamps.change(lambda times: _take(times, piece.rows))
        at_close = role_of(self.table.heading(self.layout.time))[0] == "close_time"
        piece.times = opening_times(stamps, settings, self.table.name, at_close, piece.findings)
        piece.reject(piece.times == NO_TIME, lambda row: f": {self._stamp(row)} never came in {settings.timezone}")
        if settings.start_ms is not None:
            piece.drop(piece.times < settings.start_ms * MILLISECOND)
        if settings.end_ms is not None:
            piece.drop(piece.times >= settings.end_ms * MILLISECOND)

    def _stamp(self, row: int) -> str:
        columns = (column for column in (self.layout.time, self.layout.clock) if column is not None)
        written = " ".join(self.table.cell(column, row) for column in columns)[:60]
        return repr(written) + {True: " (day first)", False: " (month first)", None: ""}[self.stamps.dayfirst]


def _take(values: NDArray[Any], rows: Ints) -> NDArray[Any]:
    return values if len(rows) == len(values) else values[rows]


def _lacks_prices(piece: Piece) -> Mask:
    if (blank := np.isnan(piece.values["close"])).any():
        blank &= np.isnan([piece.values[field] for field in PRICES]).all(axis=0)
    return blank


def _open_is_the_close(piece: Piece) -> bool:
    """A bar opens near the close before it. If these close near the open before, the two were mixed up."""
    order = np.argsort(piece.times[:1000], kind="stable")
    first, last = piece.values["open"][order], piece.values["close"][order]
    return len(order) >= 10 and bool(2 * np.abs(last[1:] - first[:-1]).sum() < np.abs(first[1:] - last[:-1]).sum())
