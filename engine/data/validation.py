"""What makes a bar valid, and what is done about one that is not."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from engine.core import runtime
from engine.core.tables import address_of
from engine.data.names import PRICES
from engine.data.table import Floats, Ints, Mask, show_time
from engine.errors import UserError
from engine.kernel.bars import is_valid
from engine.terminal import counted

WIDEN_LIMIT = 0.001  # how far a high or low may miss the open or close, as a share of that price
OR_DROP = 'or set on_bad_rows = "drop" to go on without'
_BLOCK = 32_768  # rows: all five columns of a block stay in the processor's cache
_FAULTS_KEPT = 20

_COUNTED = {
    "empty": ("Dropped {}.", "empty row"),
    "duplicate": ("Dropped {}.", "exact duplicate"),
    "widened": ("Widened the high or low of {} to reach the open and close (by 0.1% at most).", "bar"),
    "no volume": ("The volume is blank on {} and was set to 0.", "bar"),
}


class Findings(msgspec.Struct):
    """What had to be done to one symbol's rows."""

    drop: bool
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    faults: list[str] = []  # the first few bad rows
    notes: list[str] = []
    zone: str = ""  # of intraday bars, where it is named
    offsets: dict[int, int] = {}  # otherwise, their offset from UTC at some times, among them each change
    day_offset: int = 0  # how long after the time that they were given daily bars really open

    def add(self, other: "Findings") -> None:
        self.counts.update(other.counts)
        self.faults += other.faults
        self.notes += other.notes
        self.offsets |= other.offsets
        self.zone, self.day_offset = self.zone or other.zone, self.day_offset or other.day_offset

    def reject(self, bad: Ints, describe: Callable[[int], str]) -> None:
        """Stop at the first of these bad rows, or count them if they are to be dropped."""
        if len(bad) and not self.drop:
            others = f" ({len(bad) - 1:,} more like it)" if len(bad) > 1 else ""
            raise UserError(f"{describe(int(bad[0]))}{others}; mend it, {OR_DROP}")
        self.counts["bad"] += len(bad)
        self.faults += [describe(int(at)) for at in bad[: _FAULTS_KEPT - len(self.faults)]]

    def sentences(self) -> list[str]:
        said = [text.format(counted(n, noun)) for key, (text, noun) in _COUNTED.items() if (n := self.counts[key])]
        said += [f"Dropped {counted(self.counts['bad'], 'bad row')}, such as {fault}." for fault in self.faults[:1]]
        return list(dict.fromkeys(self.notes + said))


class Events(msgspec.Struct):
    """The dividends and splits that a symbol's rows list, and what the columns say about its prices."""

    by_time: dict[str, dict[int, float]] = {}  # for each of the two fields that has a column
    from_yahoo: set[str] = set()  # the fields whose columns have Yahoo's names
    has_own_adjustment: bool | None = None  # whether the adjusted close differs from the close; None if there is none

    def add(self, other: "Events") -> None:
        self.by_time = {
            key: self.by_time.get(key, {}) | other.by_time.get(key, {}) for key in self.by_time | other.by_time
        }
        self.from_yahoo |= other.from_yahoo
        self.has_own_adjustment = self.has_own_adjustment or other.has_own_adjustment


class Piece(msgspec.Struct, kw_only=True):
    """One symbol's bars from one table, still in the table's order."""

    rows: Ints  # where each is in the table
    times: Ints
    values: dict[str, Floats]
    kept: dict[Any, Any]  # the other columns, for every row of the table
    place: Callable[[int], str]  # names a row, without keeping the table's cells in memory
    findings: Findings
    events: Events = msgspec.field(default_factory=Events)

    def drop(self, unwanted: Mask) -> int:
        if count := int(np.count_nonzero(unwanted)):
            self.rows, self.times = self.rows[~unwanted], self.times[~unwanted]
            self.values = {field: values[~unwanted] for field, values in self.values.items()}
        return count

    def reject(self, bad: Mask, describe: Callable[[int], str]) -> None:
        """`describe` is given a row of the table, and says what is wrong with it."""
        if bad.any():
            self.findings.reject(self.rows[bad], lambda row: f"{self.place(row)}{describe(row)}")
            self.drop(bad)


def all_valid(*columns: Floats) -> bool:
    """Whether no bar needs any mending. The columns are those of `FIELDS`."""
    rows = len(columns[0])
    are_plain = (one.flags.c_contiguous and one.flags.aligned and one.dtype == np.float64 for one in columns)
    if runtime.is_loaded() and all(are_plain):
        return runtime.compiled_kernel().count_valid(rows, *map(address_of, columns)) == rows
    return all(np.all(is_valid(*(one[first : first + _BLOCK] for one in columns))) for first in range(0, rows, _BLOCK))


def mend(piece: Piece, cell: Callable[[str, int], str]) -> None:
    """Rejects the bad bars, and mends near misses and blank volumes. `cell` gives a row's field as it was written."""

    def describe(row: int) -> str:
        at = piece.rows.searchsorted(row)
        bar = {field: float(column[at]) for field, column in piece.values.items()}
        return f" ({show_time(piece.times[at])}): {_describe_bad(bar, lambda field: cell(field, row))}"

    if "adj_close" in piece.values and (negative := piece.rows[piece.values["adj_close"] < 0]).size:
        # Some vendors subtract dividends, so every early price is wrong, and not only these.
        row = int(negative[0])
        raise UserError(f"{piece.place(row)}{describe(row)}; set adjust = false to use the prices as they traded")
    piece.reject(_find_bad(piece.values), describe)
    blank = np.isnan(piece.values["volume"])
    piece.values["volume"] = np.where(blank, 0.0, piece.values["volume"])
    piece.findings.counts.update({"no volume": int(np.count_nonzero(blank)), "widened": widen(piece.values)})


def _find_bad(values: Mapping[str, Floats]) -> Mask:
    top, bottom = np.maximum(values["open"], values["close"]), np.minimum(values["open"], values["close"])
    slack = WIDEN_LIMIT * (1 + 1e-9)  # so that a miss of exactly the limit passes
    good = (values["high"] >= values["low"]) & (values["high"] >= top * (1 - slack))
    good &= (values["low"] <= bottom * (1 + slack)) & ~(values["volume"] < 0) & ~np.isinf(values["volume"])
    for field in values.keys() - {"volume"}:
        good &= (values[field] > 0) & (values[field] < np.inf)
    return ~good


def _describe_bad(bar: Mapping[str, float], cell: Callable[[str], str]) -> str:
    for field, value in bar.items():
        name = field.replace("adj_", "adjusted ")
        if np.isinf(value):
            return f"the {name} is {cell(field)[:40]!r}, which is not a number"
        if np.isnan(value) and field != "volume":
            return f"the {name} is missing"
        if value < 0 or (value == 0 and field != "volume"):
            return f"the {name} is {value:g}, but must be {'zero or more' if field == 'volume' else 'above zero'}"
    first, high, low, last = (bar[field] for field in PRICES)
    if high < low:
        return f"the high {high!r} is below the low {low!r}"
    if high < max(first, last) * (1 - WIDEN_LIMIT):
        return f"the high {high!r} is over 0.1% below the {'open' if first > last else 'close'} {max(first, last)!r}"
    return f"the low {low!r} is over 0.1% above the {'open' if first < last else 'close'} {min(first, last)!r}"


def widen(values: dict[str, Floats]) -> int:
    """Stretch each high and low to the open and close, and count the bars that changed."""
    high = np.maximum(values["high"], np.maximum(values["open"], values["close"]))
    low = np.minimum(values["low"], np.minimum(values["open"], values["close"]))
    changed = np.count_nonzero((high != values["high"]) | (low != values["low"]))
    values["high"], values["low"] = high, low
    return int(changed)
