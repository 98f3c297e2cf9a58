"""Cash, positions and equity at every close, laid out from the ledger."""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve
from engine.core.ledger import Carried, Ledger
from engine.kernel.instrument import worth
from engine.market.tape import Tape


class Values(NamedTuple):
    """At each close. The exposures count futures and perpetuals at their notional value."""

    equity: Curve
    net: Curve
    gross: Curve


class Curves:
    """A row is one of the ledger's closes, counted from its first."""

    def __init__(self, tape: Tape, ledger: Ledger) -> None:
        self._tape, self._ledger = tape, ledger
        self.all_rows = slice(0, ledger.last_step + 1 - ledger.first_step)
        self.entries = _entries_by_slot(ledger)  # of each symbol that was ever held
        self._cash = _Staircase(ledger, ledger.entries, "cash", ledger.opening_cash)
        self._positions, self._bases = {}, {}
        for slot, entries in self.entries.items():
            carried = self.carried(slot)
            self._positions[slot] = _Staircase(ledger, entries, "position", carried.qty)
            if carried.basis or entries["basis"].any():
                self._bases[slot] = _Staircase(ledger, entries, "basis", carried.basis)

    def equity(self, rows: slice) -> Curve:
        return self._with_cash(rows, (self._value(slot, rows) for slot in self.entries))

    def values(self, rows: slice) -> Values:
        """Without shorts the gross exposure is the net, and without derivatives the net is what is held."""
        net = gross = None
        for _, notional in self.notionals(rows):
            net = _plus(net, notional)
            if self._has_shorts:
                gross = _plus(gross, np.abs(notional))
        net = np.zeros(rows.stop - rows.start) if net is None else net
        equity = self.equity(rows) if self._bases else self._with_cash(rows, [net])
        return Values(equity, net, net if gross is None else gross)

    @cached_property
    def _has_shorts(self) -> bool:
        return any(staircase.values.min() < 0 for staircase in self._positions.values())

    def notionals(self, rows: slice) -> Iterator[tuple[int, Curve]]:
        """Each held symbol's slot, and its position's signed value at these closes."""
        for slot in self.entries:
            yield slot, self._worth(slot, rows, self.closes(slot, rows))

    def positions(self, slot: int, rows: slice) -> Curve:
        return self._positions[slot][rows]

    def closes(self, slot: int, rows: slice) -> Curve:
        """A symbol's latest close at each row; its first close before it lists, when nothing can be held."""
        series, first = self._tape.series[slot], self._ledger.first_step
        steps = slice(first + rows.start, first + rows.stop)
        if len(series) == len(self._tape):
            return series.close[steps]
        return series.close[np.maximum(series.times.searchsorted(self._tape.times[steps], "right") - 1, 0)]

    def carried(self, slot: int) -> Carried:
        return self._ledger.opening_positions.get(slot, Carried(0.0, 0.0, 0.0))

    def _with_cash(self, rows: slice, values: Iterable[Curve]) -> Curve:
        """Added in the broker's order, so that the last close is its final equity to the bit."""
        held, cash = reduce(_plus, values, None), self._cash[rows]
        return cash if held is None else np.add(cash, held, out=cash)

    def _value(self, slot: int, rows: slice) -> Curve:
        """A derivative is worth only its profit."""
        closes = self.closes(slot, rows)
        return self._worth(slot, rows, closes - self._bases[slot][rows] if slot in self._bases else closes)

    def _worth(self, slot: int, rows: slice, prices: Curve) -> Curve:
        positions, lengths = self._positions[slot].stairs(rows)
        per_point: Curve = worth(self._ledger.multipliers[slot], positions, 1.0).repeat(lengths)
        return np.multiply(per_point, prices, out=per_point)


def _plus(total: Curve | None, values: Curve) -> Curve:
    return values if total is None else total + values


class _Staircase:
    """A field of the ledger's entries at each close: `opening` until the first entry, then what the latest left."""

    def __init__(self, ledger: Ledger, entries: NDArray[np.void], field: str, opening: float) -> None:
        rows = np.maximum(entries["step"] - ledger.first_step, 0)
        self._edges = np.concatenate([[0], rows, [ledger.last_step + 1 - ledger.first_step]])
        self.values = np.concatenate([[opening], entries[field]])

    def __getitem__(self, rows: slice) -> Curve:
        values, lengths = self.stairs(rows)
        return values.repeat(lengths)

    def stairs(self, rows: slice) -> tuple[Curve, NDArray[np.intp]]:
        """The values, and for how many of these rows each holds."""
        first, last = self._edges[:-1].searchsorted([rows.start + 1, max(rows.stop, rows.start + 1)])
        edges = self._edges[first - 1 : last + 1].copy()
        edges[0], edges[-1] = rows.start, rows.stop
        return self.values[first - 1 : last], edges[1:] - edges[:-1]


def _entries_by_slot(ledger: Ledger) -> dict[int, NDArray[np.void]]:
    entries, slots = ledger.entries, np.ascontiguousarray(ledger.entries["slot"])
    groups = dict.fromkeys(ledger.opening_positions, entries[:0])
    if len(slots) and slots.min() == slots.max():
        groups[int(slots[0])] = entries
    elif len(slots):
        order = np.argsort(slots, kind="stable")
        parts = np.split(entries.take(order), np.flatnonzero(np.diff(slots[order])) + 1)
        groups |= {int(part["slot"][0]): part for part in parts}
    return {slot: groups[slot] for slot in sorted(groups) if slot >= 0}  # interest belongs to no symbol
