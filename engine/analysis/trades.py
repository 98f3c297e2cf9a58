"""Pairs entries with exits in two ways: as round trips, and as lots matched first in first out."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis.curves import Curves
from engine.analysis.metrics import Curve
from engine.core.ledger import Ledger
from engine.kernel.instrument import SLACK, worth
from engine.kernel.state import DIVIDEND, FILL, FUNDING, LEG_UNITS, SPLIT

Rows = NDArray[np.intp]
# A round trip or a lot. `qty` is signed, and it and the prices are in the shares of the exit, after any split.
# One that is still open is "closed" at the last close, with no exit fee and `exit_order` 0.
TRADE = np.dtype(
    [
        *((name, "i8") for name in ("slot", "entry_step", "exit_step", "entry_order", "exit_order")),
        *((name, "f8") for name in ("qty", "entry_price", "exit_price", "fees", "carry", "pnl")),
    ]
)
_NOISE = 1e-14


class _Fills(NamedTuple):
    """Columns, symbol after symbol. Quantities and prices are in each symbol's shares at the end of the run."""

    slot: Rows
    step: Rows
    order: Rows
    qty: Curve
    price: Curve
    fee: Curve
    position: Curve  # that it left
    later_splits: Curve  # how many shares one of that time has become
    unit_carry: Curve  # the funding and dividends that one unit has received so far

    def take(self, rows: Any) -> "_Fills":
        return _Fills(*(column[rows] for column in self))


class Trades:
    """A stay lasts from flat to flat. Every fill here either opens or closes, and every stay ends."""

    def __init__(self, ledger: Ledger, curves: Curves) -> None:
        self._ledger = ledger
        none = _Fills(*np.empty((3, 0), np.intp), *np.empty((6, 0)))
        parts = [none, *(part for slot in curves.entries for part in _fills_of(slot, ledger, curves))]
        self._fills = fills = _split_reversals(_Fills(*map(np.concatenate, zip(*parts, strict=True))))
        self._values = worth(ledger.multipliers[fills.slot], fills.qty, fills.price)
        self._stay_ends = np.flatnonzero(fills.position == 0)
        self._stay = np.repeat(np.arange(len(self._stay_ends)), np.diff(self._stay_ends, prepend=-1))

    @property
    def value_traded(self) -> float:
        return float(np.abs(self._values[self._fills.order > 0]).sum())

    def profits(self) -> tuple[float, float]:
        """Of the closed lots and of the open ones. Only a stay that is still open needs matching."""
        is_open = (self._fills.order[self._stay_ends] == 0)[self._stay]
        lots = self._match(self._fills.take(np.flatnonzero(is_open)))
        closed = lots["exit_order"] > 0
        realized = lots["pnl"][closed].sum() - (self._values + self._fills.fee)[~is_open].sum()
        return float(realized), float(lots["pnl"][~closed].sum())

    def closed_round_trip_profits(self) -> Curve:
        trip, last = self._trips
        return self._trip_profits(trip)[self._fills.order[last] > 0]

    def round_trips(self) -> NDArray[np.void]:
        """In the order of their exits, the open ones last."""
        fills, (trip, last) = self._fills, self._trips
        opens, first = _opens(fills), np.unique(trip, return_index=True)[1]
        trips = self._between(fills, first, last)
        units = np.bincount(trip, fills.qty * opens)
        trips["qty"] = units / fills.later_splits[last]
        for name, weights in (("entry_price", fills.qty * opens), ("exit_price", -fills.qty * ~opens)):
            trips[name] = np.bincount(trip, fills.price * (weights / units[trip])) * fills.later_splits[last]
        trips["fees"] = np.bincount(trip, fills.fee)
        trips["carry"] = np.bincount(trip, -fills.qty * fills.unit_carry)
        trips["pnl"] = self._trip_profits(trip)
        return trips[np.lexsort((trips["exit_step"], trips["exit_order"] == 0))]

    def lots(self) -> NDArray[np.void]:
        """Every piece of every entry beside the exit that ended it, in the order of the exits."""
        lots = self._match(self._fills)
        return lots[np.argsort(lots["exit_step"], kind="stable")]

    @cached_property
    def _trips(self) -> tuple[Rows, Rows]:
        """Each fill's round trip, and each trip's last fill. An entry that its own legs closed leaves its stay."""
        fills, orders = self._fills, self._ledger.orders
        is_own_leg = orders["sizing"] == LEG_UNITS  # those from protect() guard the whole position
        if not is_own_leg.any():
            return self._stay, self._stay_ends
        parents = np.append(0, orders["parent_id"] * is_own_leg)
        entry = np.where(_opens(fills), fills.order, parents[fills.order])
        group = np.unique(self._stay * len(parents) + entry, return_inverse=True)[1]
        is_whole = np.abs(np.bincount(group, fills.qty)) <= SLACK * np.bincount(group, np.abs(fills.qty))
        keys = np.where(is_whole[group] & (entry > 0), -1 - group, self._stay)
        _, from_end, trip = np.unique(keys[::-1], return_index=True, return_inverse=True)
        last = len(keys) - 1 - from_end
        in_time = np.argsort(last)
        return np.argsort(in_time)[trip[::-1]], last[in_time]

    def _trip_profits(self, trip: Rows) -> Curve:
        fills = self._fills
        return np.asarray(0.0 - np.bincount(trip, self._values + fills.fee + fills.qty * fills.unit_carry))

    def _match(self, fills: _Fills) -> NDArray[np.void]:
        """Lay the units opened along one line and the units closed along another: the nth closed is the nth opened."""
        size, opens = np.abs(fills.qty), _opens(fills)
        entries, exits = np.flatnonzero(opens), np.flatnonzero(~opens)
        # Each stay gets its own unit, a power of two, so that large ones do not drown later small ones.
        is_flat = fills.position == 0
        stay = np.cumsum(is_flat) - is_flat
        scale = np.ldexp(1.0, -np.frexp(np.bincount(stay, size * opens))[1])[stay]
        opened_to = np.cumsum(size * opens * scale)
        # Taken from the position, so that the two lines meet exactly whenever it is flat.
        closed_to = np.maximum.accumulate((opened_to - np.abs(fills.position) * scale)[exits])
        opened_to = opened_to[entries]

        ends = np.sort(np.concatenate([opened_to, closed_to]), kind="stable")
        lengths = np.diff(ends, prepend=0.0)
        real = lengths > ends * _NOISE
        ends, lengths = ends[real], lengths[real]
        entry, exit_ = entries[opened_to.searchsorted(ends)], exits[closed_to.searchsorted(ends)]
        whole = np.minimum(size[entry], size[exit_])
        is_whole = np.abs(whole * scale[entry] - lengths) <= 2 * _NOISE * ends
        units = np.where(is_whole, whole, lengths / scale[entry])

        lots, splits = self._between(fills, entry, exit_), fills.later_splits[exit_]
        lots["qty"] = np.copysign(units, fills.qty[entry]) / splits
        lots["entry_price"], lots["exit_price"] = fills.price[entry] * splits, fills.price[exit_] * splits
        lots["fees"] = fills.fee[entry] * (units / size[entry]) + fills.fee[exit_] * (units / size[exit_])
        move = lots["exit_price"] - lots["entry_price"]
        lots["pnl"] = worth(self._ledger.multipliers[lots["slot"]], lots["qty"], move) - lots["fees"]
        return lots

    @staticmethod
    def _between(fills: _Fills, entries: Rows, exits: Rows) -> NDArray[np.void]:
        trades = np.zeros(len(entries), TRADE)
        trades["slot"] = fills.slot[entries]
        for end, rows in (("entry", entries), ("exit", exits)):
            trades[f"{end}_step"], trades[f"{end}_order"] = fills.step[rows], fills.order[rows]
        return trades


def _fills_of(slot: int, ledger: Ledger, curves: Curves) -> Iterator[_Fills]:
    """A symbol's fills, between free ones that open any position carried in and close what is left."""
    entries, carried = curves.entries[slot], curves.carried(slot)
    slots, steps, orders, qty, price, fee, position = (
        entries[name] for name in ("slot", "step", "order_id", "qty", "price", "fee", "position")
    )
    fills = _Fills(slots, steps, orders, qty, price, fee, position, np.ones(len(qty)), np.zeros(len(qty)))
    all_splits, all_carry, kinds = 1.0, 0.0, entries["kind"]
    if kinds.any():
        ratios = np.divide(position, qty, out=np.ones(len(qty)), where=kinds == SPLIT)
        splits = np.cumprod(ratios[::-1])[::-1]
        qty, is_carry = qty * splits, (kinds == FUNDING) | (kinds == DIVIDEND)
        carry = np.cumsum(np.divide(-fee, qty, out=np.zeros(len(qty)), where=is_carry))
        fills = _Fills(slots, steps, orders, qty, price / splits, fee, position * splits, splits, carry)
        fills, all_splits, all_carry = fills.take(kinds == FILL), splits[0], carry[-1]

    def free(*values: float) -> _Fills:
        return _Fills(*(np.array([value]) for value in (slot, *values)))

    if held := carried.qty * all_splits:
        yield free(max(ledger.first_step - 1, 0), 0, held, carried.price / all_splits, 0.0, held, all_splits, 0.0)
    yield fills
    if left := position[-1] if len(position) else held:
        closes = curves.closes(slot, slice(max(curves.all_rows.stop - 1, 0), curves.all_rows.stop))
        yield free(ledger.last_step, 0, -left, closes[0] if len(closes) else carried.price, 0.0, 0.0, 1.0, all_carry)


def _split_reversals(fills: _Fills) -> _Fills:
    """A fill that takes a position through zero becomes two."""
    reverses = np.append(False, fills.position[:-1] * fills.position[1:] < 0)[: len(fills.qty)]
    if not reverses.any():
        return fills
    rows = np.repeat(np.arange(len(reverses)), 1 + reverses)
    split, halves = fills.take(rows), np.flatnonzero(reverses[rows])
    split.qty[halves[::2]], split.qty[halves[1::2]] = -split.position[halves[::2] - 1], fills.position[reverses]
    split.position[halves[::2]] = 0.0
    split.fee[halves] *= split.qty[halves] / fills.qty[rows[halves]]
    return split


def _opens(fills: _Fills) -> NDArray[np.bool_]:
    return np.asarray(fills.position * fills.qty > 0)
