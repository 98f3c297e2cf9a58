"""Round trips: from flat to flat, or from an entry to its own stop-loss, take-profit or trail."""

import numpy as np
from numpy.typing import NDArray

from engine.analysis.curves import fills_by_slot
from engine.analysis.trades import _bracketed
from engine.core.ledger import Ledger
from engine.market.tape import Tape

TRIP = np.dtype(
    [
        *((name, "i8") for name in ("slot", "entry_step", "exit_step", "entry_order", "exit_order")),
        *((name, "f8") for name in ("qty", "entry_price", "exit_price", "fees", "carry", "pnl")),
    ]
)


def find_round_trips(tape: Tape, ledger: Ledger, parents: NDArray[np.int64]) -> NDArray[np.void]:
    parts = [_bracketed(tape, ledger, slot, fills) for slot, fills in fills_by_slot(ledger).items()]
    fills = np.concatenate(parts) if parts else ledger.fills[:0]
    after = fills["position"]
    before = np.concatenate([[0.0], after])[:-1]
    reverses = before * after < 0
    rows = np.repeat(np.arange(len(fills)), 1 + reverses)
    qty = fills["qty"][rows]
    halves = np.flatnonzero(reverses[rows])
    qty[halves[::2]], qty[halves[1::2]] = -before[reverses], after[reverses]
    held = before[rows]
    held[halves[1::2]] = 0
    opens, orders = held * qty >= 0, fills["order_id"][rows]
    trip = np.cumsum(held == 0) - 1
    entry = np.where(opens, orders, parents[orders])
    if entry[~opens].any():
        group = np.unique(trip * len(parents) + entry, return_inverse=True)[1]
        own = (np.abs(np.bincount(group, qty)) <= 1e-9 * np.bincount(group, np.abs(qty)))[group] & (entry > 0)
        trip = np.unique(np.where(own, -1 - group, trip), return_inverse=True)[1]
    trips = np.zeros(trip.max(initial=-1) + 1, TRIP)
    first, last = np.full(len(trips), len(fills)), np.zeros(len(trips), np.intp)
    np.minimum.at(first, trip, rows)
    np.maximum.at(last, trip, rows)
    trips["slot"] = fills["slot"][first]
    trips["qty"] = np.bincount(trip, qty * opens)
    value = qty * fills["price"][rows]
    for end, at, part in (("entry", first, value * opens), ("exit", last, -value * ~opens)):
        trips[f"{end}_step"], trips[f"{end}_order"] = fills["step"][at], fills["order_id"][at]
        trips[f"{end}_price"] = np.bincount(trip, part) / trips["qty"]
    trips["fees"] = np.bincount(trip, fills["fee"][rows] * qty / fills["qty"][rows])
    trips["pnl"] = -np.bincount(trip, value) - trips["fees"]
    return trips[np.lexsort((trips["entry_step"], trips["exit_step"], trips["exit_order"] == 0))]
