"""Cash, positions and equity at every close, laid out from the ledger."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.ledger import Ledger
from engine.kernel.instrument import worth
from engine.market.tape import Tape

Curve = NDArray[np.float64]


@dataclass(frozen=True)
class Exposure:
    """The positions' value at each close."""

    net: Curve
    gross: Curve


def equity_curve(tape: Tape, ledger: Ledger) -> Curve:
    equity: Any = None
    for slot, fills in fills_by_slot(ledger).items():
        value = _value_curve(tape, ledger, slot, fills)
        equity = value if equity is None else np.add(equity, value, out=equity)
    cash = cash_curve(ledger)
    return cash if equity is None else np.add(equity, cash, out=cash)


def exposure_curves(tape: Tape, ledger: Ledger) -> Exposure:
    net, gross = np.zeros((2, ledger.last_step + 1 - ledger.first_step))
    for slot, fills in fills_by_slot(ledger).items():
        value = _value_curve(tape, ledger, slot, fills)
        net += value
        gross += np.abs(value, out=value)
    return Exposure(net, gross)


def cash_curve(ledger: Ledger) -> Curve:
    return _held_between(ledger, ledger.opening_cash, ledger.entries["step"], ledger.entries["cash"])


def position_curve(ledger: Ledger, slot: int, fills: NDArray[np.void]) -> Curve:
    return _held_between(ledger, ledger.opening_positions.get(slot, (0.0, 0.0))[0], fills["step"], fills["position"])


def close_curve(tape: Tape, ledger: Ledger, slot: int) -> Curve:
    """A symbol's latest close at each step; its first close before it lists, when nothing can be held."""
    series, steps = tape.series[slot], slice(ledger.first_step, ledger.last_step + 1)
    if len(series) == len(tape):
        return series.close[steps]
    return series.close[np.maximum(series.times.searchsorted(tape.times[steps], "right") - 1, 0)]


def fills_by_slot(ledger: Ledger) -> dict[int, NDArray[np.void]]:
    """The fills of each symbol that was ever held, in the order of the symbols."""
    fills, slots = ledger.fills, ledger.fills["slot"]
    groups = dict.fromkeys(ledger.opening_positions, fills[:0])
    if len(fills) and slots.min() == slots.max():
        groups[int(slots[0])] = fills
    elif len(fills):
        fills = fills[np.argsort(slots, kind="stable")]
        groups |= {int(part["slot"][0]): part for part in np.split(fills, np.flatnonzero(np.diff(fills["slot"])) + 1)}
    return dict(sorted(groups.items()))


def _value_curve(tape: Tape, ledger: Ledger, slot: int, fills: NDArray[np.void]) -> Curve:
    value: Any = worth(1.0, position_curve(ledger, slot, fills), close_curve(tape, ledger, slot))
    return np.asarray(value)


def _held_between(ledger: Ledger, opening: float, steps: NDArray[np.int64], values: Curve) -> Curve:
    edges = np.concatenate([[ledger.first_step], np.maximum(steps, ledger.first_step), [ledger.last_step + 1]])
    return np.repeat(np.concatenate([[opening], values]), np.diff(edges))
