"""Ticks and lots."""

import math
from typing import Final

from engine.kernel.state import Holding

SLACK: Final = 1e-9  # a share of a step or a position that is floating-point error, not intent
NOISE: Final = 1e-13  # the relative error of a few operations
LEAST_PRICE: Final = 1e-300
WHOLE_ABOVE: Final = 2.0**53


def round_down(value: float, step: float, scale: float) -> float:
    """`value` rounded down to a multiple of step / scale. A value already on one stays there."""
    steps = value * scale / step
    if abs(steps) >= WHOLE_ABOVE:
        return value
    whole = float(math.floor(steps + 0.5))
    if whole - steps > SLACK + NOISE * abs(steps):
        whole -= 1.0
    return whole * step / scale


def round_to_lot(holding: Holding, qty: float) -> float:
    return round_down(qty, holding.lot, holding.lot_scale) if holding.lot else qty


def nearest_lot(holding: Holding, qty: float) -> float:
    """Clears the error from a sum or difference of whole lots, and leaves any other quantity alone."""
    if not holding.lot:
        return qty
    size = holding.lot / holding.lot_scale
    nearest = round_down(qty + size / 2, holding.lot, holding.lot_scale)
    return nearest if abs(nearest - qty) < size * 1e-3 else qty


def round_limit(holding: Holding, direction: float, price: float) -> float:
    """A buy's limit rounded down to the tick, a sell's up."""
    if not holding.tick:
        return price
    # A bid under one tick must not become 0, which means "no limit".
    rounded = direction * round_down(direction * price, holding.tick, holding.tick_scale)
    return rounded if rounded else LEAST_PRICE
