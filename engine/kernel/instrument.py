"""What a quantity is worth, what trading it costs, how much money can buy, and the ticks and lots."""

import math
from typing import Any, Final

from engine.kernel.state import Instrument

SLACK: Final = 1e-9  # a share of a step or a position that is floating-point error, not intent
NOISE: Final = 1e-13  # the relative error of a few operations
LEAST_PRICE: Final = 1e-300
WHOLE_ABOVE: Final = 2.0**53


def worth(multiplier: Any, qty: Any, price: Any) -> Any:
    """The money in `qty` units at `price`, or in a move of that size. It takes numpy arrays too."""
    return qty * multiplier * price


def value_of(instrument: Instrument, qty: float, price: float) -> float:
    value: float = worth(instrument.multiplier, qty, price)
    return value


def units_worth(instrument: Instrument, money: float, price: float) -> float:
    return money / value_of(instrument, 1.0, price)


def fee_on(instrument: Instrument, qty: float, value: float, maker: bool) -> float:
    """The fee for one order of `qty` units that are worth `value`. Both are positive."""
    fee = value * (instrument.maker_fee if maker else instrument.taker_fee) + qty * instrument.fee_per_unit
    if not instrument.has_fee_bounds:
        return fee
    if instrument.min_fee:
        fee = max(fee, instrument.min_fee)
    return min(fee, value * instrument.max_fee_share) if instrument.max_fee_share else fee


def affordable(instrument: Instrument, money: float, price: float, maker: bool, leverage: float) -> float:
    """The most units whose value and `leverage` times their fee fit in `money`."""
    unit = value_of(instrument, 1.0, price)
    rate = instrument.maker_fee if maker else instrument.taker_fee
    qty = money / (unit * (1.0 + leverage * rate) + leverage * instrument.fee_per_unit)
    if not instrument.has_fee_bounds:
        return qty
    if instrument.min_fee:
        qty = min(qty, (money - leverage * instrument.min_fee) / unit)
    if instrument.max_fee_share:
        qty = max(qty, money / (unit * (1.0 + leverage * instrument.max_fee_share)))
    return qty


def round_down(value: float, step: float, scale: float) -> float:
    """`value` rounded down to a multiple of step / scale. A value already on one stays there."""
    steps = value * scale / step
    if abs(steps) >= WHOLE_ABOVE:
        return value
    whole = float(math.floor(steps + 0.5))
    if whole - steps > SLACK + NOISE * abs(steps):
        whole -= 1.0
    return whole * step / scale


def round_to_lot(instrument: Instrument, qty: float) -> float:
    return round_down(qty, instrument.lot, instrument.lot_scale) if instrument.has_lot else qty


def nearest_lot(instrument: Instrument, qty: float) -> float:
    """Clears the error from a sum or difference of whole lots, and leaves any other quantity alone."""
    if not instrument.has_lot:
        return qty
    size = instrument.lot / instrument.lot_scale
    nearest = round_down(qty + size / 2, instrument.lot, instrument.lot_scale)
    return nearest if abs(nearest - qty) < size * 1e-3 else qty


def round_limit(instrument: Instrument, side: int, price: float) -> float:
    """A buy's limit rounded down to the tick, a sell's up."""
    if not instrument.tick:
        return price
    # A bid under one tick must not become 0, which means "no limit".
    rounded = side * round_down(side * price, instrument.tick, instrument.tick_scale)
    return rounded if rounded else LEAST_PRICE
