"""Round trips, first in first out."""

import numpy as np
from numpy.typing import NDArray

from engine.analysis.curves import close_curve, fills_by_slot
from engine.core.ledger import Ledger
from engine.market.tape import Tape

# `qty` is signed. A lot still open is "closed" at the last close, with no exit fee and `exit_order` 0.
LOT = np.dtype(
    [
        *((name, "i8") for name in ("slot", "entry_step", "exit_step", "entry_order", "exit_order")),
        *((name, "f8") for name in ("qty", "entry_price", "exit_price", "fees", "pnl")),
    ]
)
_NOISE = 1e-14


def match_lots(tape: Tape, ledger: Ledger) -> NDArray[np.void]:
    """Every piece of every entry beside the exit that ended it, in the order of the exits."""
    parts = [_match(_bracketed(tape, ledger, slot, fills)) for slot, fills in fills_by_slot(ledger).items()]
    if len(parts) == 1:
        return parts[0]
    lots = np.concatenate(parts) if parts else np.empty(0, LOT)
    return lots[np.argsort(lots["exit_step"], kind="stable")]


def _bracketed(tape: Tape, ledger: Ledger, slot: int, fills: NDArray[np.void]) -> NDArray[np.void]:
    """The fills, between a free one that opens any position carried in and a free one that closes what is left."""
    carried, price, _ = ledger.opening_positions.get(slot, (0.0, 0.0, 0.0))
    left = fills["position"][-1] if len(fills) else carried
    closes = close_curve(tape, ledger, slot)
    rows = np.zeros(len(fills) + 2, fills.dtype)
    rows[1:-1] = fills
    rows[0] = (max(ledger.first_step - 1, 0), slot, 0, 0, False, carried, price, 0.0, 0.0, carried, 0.0)
    rows[-1] = (ledger.last_step, slot, 0, 0, False, -left, closes[-1] if len(closes) else price, 0.0, 0.0, 0.0, 0.0)
    return rows[0 if carried else 1 : None if left else -1]


def _match(fills: NDArray[np.void]) -> NDArray[np.void]:
    """Lay the units opened along one line and the units closed along another: the nth closed is the nth opened."""
    size, after = np.abs(fills["qty"]), fills["position"]
    before = np.concatenate([[0.0], after[:-1]])
    reduces = before * fills["qty"] < 0
    reverses = before * after < 0
    closed = np.where(reverses, np.abs(before), size * reduces)
    opened = np.where(reverses, np.abs(after), size * ~reduces)
    entries, exits = np.flatnonzero(opened), np.flatnonzero(closed)
    # Each stay in the market gets its own unit, a power of two, so that large ones do not drown later small ones.
    begins = (before == 0) | reverses
    scales = np.ldexp(1.0, -np.frexp(np.add.reduceat(opened, np.flatnonzero(begins)))[1])
    scale = scales[np.cumsum(begins) - 1]
    opened_to = np.cumsum(opened * scale)
    # Taken from the position, so that the two lines meet exactly whenever it is flat.
    closed_to = np.where(reverses, np.concatenate([[0.0], opened_to[:-1]]), opened_to - np.abs(after) * scale)
    opened_to, closed_to = opened_to[entries], np.maximum.accumulate(closed_to[exits])

    ends = np.sort(np.concatenate([opened_to, closed_to]), kind="stable")
    lengths = np.diff(ends, prepend=0.0)
    real = lengths > ends * _NOISE
    ends, lengths = ends[real], lengths[real]
    entry, exit_ = entries[opened_to.searchsorted(ends)], exits[closed_to.searchsorted(ends)]
    whole = np.minimum(opened[entry], closed[exit_])
    is_whole = np.abs(whole * scale[entry] - lengths) <= 2 * _NOISE * ends
    units = np.where(is_whole, whole, lengths / scale[entry])

    lots = np.empty(len(units), LOT)
    lots["slot"] = fills["slot"][entry]
    for end, rows in (("entry", entry), ("exit", exit_)):
        lots[f"{end}_step"] = fills["step"][rows]
        lots[f"{end}_order"] = fills["order_id"][rows]
        lots[f"{end}_price"] = fills["price"][rows]
    lots["qty"] = np.copysign(units, fills["qty"][entry])
    lots["fees"] = fills["fee"][entry] * (units / size[entry]) + fills["fee"][exit_] * (units / size[exit_])
    lots["pnl"] = lots["qty"] * (lots["exit_price"] - lots["entry_price"]) - lots["fees"]
    return lots
