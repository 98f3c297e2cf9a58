"""Cash, positions and equity at every close, laid out from the ledger."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve, blocks
from engine.core.ledger import Carried, Ledger
from engine.kernel.instrument import worth
from engine.market.tape import Tape


class Exposure(NamedTuple):
    """What the positions control at each close: for futures and perpetuals, their notional value."""

    net: Curve
    gross: Curve


class Curves:
    """A row is one of the ledger's closes, counted from its first."""

    def __init__(self, tape: Tape, ledger: Ledger) -> None:
        self._tape, self._ledger = tape, ledger
        self.all_rows = slice(0, ledger.last_step + 1 - ledger.first_step)
        self.entries = _entries_by_slot(ledger)  # of each symbol that was ever held

    def equity(self) -> Curve:
        ledger, equity = self._ledger, np.empty(self.all_rows.stop)
        cash = _Staircase(ledger, ledger.entries, "cash", ledger.opening_cash)
        bases = {
            slot: _Staircase(ledger, entries, "basis", self.carried(slot).basis)
            for slot, entries in self.entries.items()
            if self.carried(slot).basis or entries["basis"].any()
        }
        for rows in blocks(len(equity)):
            total: Any = None
            for slot in self.entries:
                prices = self.closes(slot, rows) - bases[slot][rows] if slot in bases else self.closes(slot, rows)
                value = worth(ledger.multipliers[slot], self.positions(slot, rows), prices)
                total = value if total is None else np.add(total, value, out=total)
            np.add(cash[rows], 0.0 if total is None else total, out=equity[rows])
        return equity

    def notionals(self, rows: slice) -> Iterator[tuple[int, Curve]]:
        """Each held symbol's slot, and its position's signed value at these closes."""
        for slot in self.entries:
            yield slot, worth(self._ledger.multipliers[slot], self.positions(slot, rows), self.closes(slot, rows))

    def exposure(self, rows: slice) -> Exposure:
        values = (value for _, value in self.notionals(rows))
        net = next(values) if self.entries else np.zeros(rows.stop - rows.start)
        gross = np.abs(net)
        for value in values:
            net += value
            gross += np.abs(value, out=value)
        return Exposure(net, gross)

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

    @cached_property
    def _positions(self) -> "dict[int, _Staircase]":
        held = self.entries.items()
        return {slot: _Staircase(self._ledger, entries, "position", self.carried(slot).qty) for slot, entries in held}


class _Staircase:
    """A field of the ledger's entries at each close: `opening` until the first entry, then what the latest left."""

    def __init__(self, ledger: Ledger, entries: NDArray[np.void], field: str, opening: float) -> None:
        rows = np.maximum(entries["step"] - ledger.first_step, 0)
        self._edges = np.concatenate([[0], rows, [ledger.last_step + 1 - ledger.first_step]])
        self._values = np.concatenate([[opening], entries[field]])

    def __getitem__(self, rows: slice) -> Curve:
        first, last = self._edges[:-1].searchsorted([rows.start + 1, max(rows.stop, rows.start + 1)])
        edges = self._edges[first - 1 : last + 1].copy()
        edges[0], edges[-1] = rows.start, rows.stop
        return self._values[first - 1 : last].repeat(edges[1:] - edges[:-1])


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
