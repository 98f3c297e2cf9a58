"""What makes a bar valid, and what is done about one that is not."""

from collections import Counter
from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from engine.data.names import PRICES
from engine.data.table import Floats, Ints, Mask
from engine.errors import UserError

WIDEN_LIMIT = 0.001  # how far a high or low may miss the open or close, as a share of that price
_BLOCK = 32_768  # rows: all five columns of a block stay in the processor's cache
_FAULTS_KEPT = 20

_COUNTED = {
    "empty": "Dropped {} empty row{}.",
    "duplicate": "Dropped {} exact duplicate{}.",
    "widened": "Widened the high or low of {} bar{} to reach the open and close (by 0.1% at most).",
    "no volume": "The volume is blank on {} bar{} and was set to 0.",
}


class Findings(msgspec.Struct):
    """What had to be done to one symbol's rows."""

    drop: bool
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    faults: list[str] = []  # the first few bad rows
    notes: list[str] = []

    def reject(self, rows: Ints, describe: Callable[[int], str]) -> None:
        """Stop at the first of these bad rows, or count them if they are to be dropped."""
        if len(rows) and not self.drop:
            others = f" ({len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
            raise UserError(f'{describe(int(rows[0]))}{others}; mend it, or set on_bad_rows = "drop" to go on without')
        self.counts["bad"] += len(rows)
        self.faults += [describe(int(row)) for row in rows[: _FAULTS_KEPT - len(self.faults)]]

    def sentences(self) -> list[str]:
        counts = [(text, self.counts[key]) for key, text in _COUNTED.items()]
        if self.faults:
            counts.append(("Dropped {} bad row{}, such as ", self.counts["bad"]))
        said = [text.format(f"{count:,}", "s" * (count > 1)) for text, count in counts if count]
        if self.faults:
            said[-1] += f"{self.faults[0]}."
        return list(dict.fromkeys(self.notes + said))


def all_valid(opens: Floats, highs: Floats, lows: Floats, closes: Floats, volumes: Floats) -> bool:
    """Whether no bar needs any mending. NaN fails every comparison, and so fails here."""
    for start in range(0, len(closes), _BLOCK):
        rows = slice(start, start + _BLOCK)
        first, high, low, last, volume = opens[rows], highs[rows], lows[rows], closes[rows], volumes[rows]
        bracketed = (low <= first) & (first <= high) & (low <= last) & (last <= high)
        if not (
            bracketed.all() and low.min() > 0 and high.max() < np.inf and 0 <= volume.min() <= volume.max() < np.inf
        ):
            return False
    return True


def find_bad(values: Mapping[str, Floats]) -> Mask:
    top, bottom = np.maximum(values["open"], values["close"]), np.minimum(values["open"], values["close"])
    slack = WIDEN_LIMIT * (1 + 1e-9)  # so that a miss of exactly the limit passes
    good = (values["high"] >= values["low"]) & (values["high"] >= top * (1 - slack))
    good &= (values["low"] <= bottom * (1 + slack)) & ~(values["volume"] < 0) & ~np.isinf(values["volume"])
    for field in values.keys() - {"volume"}:
        good &= (values[field] > 0) & (values[field] < np.inf)
    return ~good


def describe_bad(bar: Mapping[str, float], cell: Callable[[str], str]) -> str:
    """Why `find_bad` marked this bar. `cell` gives a field as it was written."""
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


def adjust(values: dict[str, Floats], adjusted: Floats) -> None:
    """Scale each bar to its adjusted close. The volume goes the other way, so the money traded stays the same."""
    close = values["close"]
    factor = adjusted / close
    for field in PRICES:
        values[field] = np.where(values[field] == close, adjusted, values[field] * factor)
    values["volume"] = values["volume"] / factor
    widen(values)  # rounding can leave a high one bit short
