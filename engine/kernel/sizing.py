"""How many units an order trades at a price, or why it may not.

`quote` is the market's price, and `price` is the same after slippage. `held` is the position with the sign that makes
it positive when the order reduces it.
"""

from engine.kernel.accounting import buying_power, equity, equity_at
from engine.kernel.instrument import (
    NOISE,
    SLACK,
    affordable,
    fee_on,
    nearest_lot,
    round_to_lot,
    units_worth,
    value_of,
)
from engine.kernel.state import (
    ALL_CASH,
    AT_TARGET,
    BELOW_LOT,
    BELOW_MIN_NOTIONAL,
    BELOW_MIN_QTY,
    BUY,
    CANNOT_AFFORD,
    CAPPED,
    LEG_UNITS,
    NO_CAUSE,
    NOTHING_HELD,
    OWN,
    PAUSED,
    SELL,
    TARGET_UNITS,
    TARGET_WEIGHT,
    UNITS,
    VALUE,
    WEIGHT,
    WHOLE_POSITION,
    WOULD_GO_SHORT,
    Account,
    Asset,
    Order,
    State,
    is_target,
)


def goal_of(account: Account, asset: Asset, order: Order, quote: float) -> float:
    """The position that a target is after, before fees and rounding."""
    if order.sizing == TARGET_UNITS:
        return order.amount
    return units_worth(asset.instrument, order.amount * max(account.target_equity, 0.0), quote)


def side_to_goal(account: Account, asset: Asset, order: Order, quote: float) -> int:
    """The way that a target must trade, from where the position is now."""
    goal, held = order.amount, asset.position.qty
    if order.sizing == TARGET_WEIGHT:  # compared as money, which takes no division
        goal, held = goal * max(account.target_equity, 0.0), value_of(asset.instrument, held, quote)
    return BUY if goal > held else SELL


def aim(account: Account, asset: Asset, order: Order, quote: float) -> None:
    """Turn a target round if the price has passed its goal. That is rare, so what follows need not wait for it."""
    if side_to_goal(account, asset, order, quote) != order.side:
        order.side = -order.side


def slipped(asset: Asset, order: Order, quote: float, maker: bool) -> float:
    if maker or not asset.instrument.slippage:
        return quote
    price = quote * (1.0 + order.side * asset.instrument.slippage)
    return order.limit if order.limit and order.side * (price - order.limit) > 0.0 else price


def budget(account: Account, asset: Asset, order: Order, quote: float) -> float:
    """The money that a `weight` order is to trade."""
    return order.amount * equity_at(account, asset, quote) if order.sizing == WEIGHT else order.amount


def wanted(state: State, asset: Asset, order: Order, quote: float, price: float, maker: bool) -> float:
    """The units that an order asks for, before rounding."""
    held = -order.side * asset.position.qty
    if order.sizing <= LEG_UNITS:
        qty = order.amount
    elif order.sizing == WHOLE_POSITION:
        qty = held
    else:
        qty = _units_for_money(state, asset, order, quote, price, maker)
    return min(qty, held) if order.reduce_only else qty


def _units_for_money(state: State, asset: Asset, order: Order, quote: float, price: float, maker: bool) -> float:
    account, instrument = state.account, asset.instrument
    held = -order.side * asset.position.qty
    if is_target(order):
        qty = _distance_to_target(account, asset, order, quote, price, maker)
        return nearest_lot(instrument, qty) if qty > SLACK * abs(held) else 0.0
    if order.sizing == ALL_CASH:
        return affordable(instrument, account.cash - (account.reserved - order.reserved), price, maker, 1.0)
    money = budget(account, asset, order, quote)
    closing = min(max(held, 0.0), units_worth(instrument, money, quote))
    return closing + max(affordable(instrument, money - value_of(instrument, closing, quote), price, maker, 1.0), 0.0)


def _distance_to_target(account: Account, asset: Asset, order: Order, quote: float, price: float, maker: bool) -> float:
    instrument = asset.instrument
    held = -order.side * asset.position.qty
    reduces = order.side * order.amount <= 0.0
    if order.sizing == TARGET_UNITS:
        goal = round_to_lot(instrument, abs(order.amount))
        return held - goal if reduces else held + goal
    money = abs(order.amount) * max(account.target_equity, 0.0)
    if reduces:
        # What is kept rounds down, so that a rebalance's sales always fund its purchases.
        return held - round_to_lot(instrument, units_worth(instrument, money, quote))
    if held > 0.0:
        money -= fee_on(instrument, held, value_of(instrument, held, price), maker)
        return held + max(affordable(instrument, money, price, maker, 1.0), 0.0)
    return affordable(instrument, money + value_of(instrument, held, quote), price, maker, 1.0)


def _most_opened(
    state: State, asset: Asset, order: Order, closing: float, quote: float, price: float, maker: bool
) -> float:
    """The most units that can be opened, fee included, by an order that first closes `closing` units."""
    instrument, account = asset.instrument, state.account
    power = buying_power(state, asset, order, quote)
    if closing > 0.0:
        cost = value_of(instrument, closing, abs(price - quote))
        cost += fee_on(instrument, closing, value_of(instrument, closing, price), maker)
        power += value_of(instrument, closing, quote) - instrument.leverage * cost
    if power <= NOISE * instrument.leverage * (account.margin + account.withheld + account.reserved):
        return closing
    # A reversal into a position no larger than the old one does not add to gross exposure.
    return max(affordable(instrument, power, price, maker, instrument.leverage), closing)


def size(state: State, asset: Asset, order: Order, quote: float, price: float, maker: bool) -> tuple[float, int]:
    """The units to trade, and the cause of a cap or, with 0 units, of the refusal."""
    instrument, sizing = asset.instrument, order.sizing
    held = -order.side * asset.position.qty
    qty = wanted(state, asset, order, quote, price, maker)
    if held > 0.0 and abs(qty - held) <= SLACK * held:
        return held, NO_CAUSE  # closing a whole position is never refused
    qty = round_to_lot(instrument, qty)
    if qty <= 0.0:
        return 0.0, _why_nothing(state.account, order, held)
    if order.role != OWN:
        return qty, NO_CAUSE

    cause = NO_CAUSE
    if qty > held:
        closing = max(held, 0.0)
        if order.side == SELL and not instrument.may_short:
            return (closing, CAPPED) if closing and (sizing == WEIGHT or sizing == VALUE) else (0.0, WOULD_GO_SHORT)
        if asset.book.is_paused:
            return closing, PAUSED
        most = closing + _most_opened(state, asset, order, closing, quote, price, maker)
        if qty > most * (1.0 + NOISE):
            if sizing == UNITS or sizing == TARGET_UNITS:
                return 0.0, CANNOT_AFFORD
            qty, cause = round_to_lot(instrument, most), CAPPED
    refusal = NO_CAUSE
    if not qty:
        refusal = CANNOT_AFFORD
    elif instrument.has_minimum and not order.filled:  # the rest of an order was large enough as a whole
        if value_of(instrument, qty, price) < instrument.min_notional * (1.0 - NOISE):
            refusal = BELOW_MIN_NOTIONAL
        elif qty < instrument.min_qty * (1.0 - NOISE):
            refusal = BELOW_MIN_QTY
    if refusal == NO_CAUSE:
        return qty, cause
    # A top-up that the fees of a rebalance left nothing for is no failure.
    return 0.0, CAPPED if cause == CAPPED and sizing == TARGET_WEIGHT and held < 0.0 else refusal


def _why_nothing(account: Account, order: Order, held: float) -> int:
    if is_target(order):
        return AT_TARGET
    if held <= 0.0 and (order.sizing == WHOLE_POSITION or order.reduce_only):
        return NOTHING_HELD
    if order.sizing == ALL_CASH or (order.sizing == WEIGHT and equity(account) <= 0.0):
        return CANNOT_AFFORD
    return BELOW_LOT


def cost_to_reserve(state: State, asset: Asset, order: Order) -> float:
    """The margin and fee for the part of a resting order that would grow the position; -1 if they are not there."""
    instrument = asset.instrument
    maker = not order.armed
    quote = order.stop if order.armed else order.limit
    price = slipped(asset, order, quote, maker)
    qty = round_to_lot(instrument, wanted(state, asset, order, quote, price, maker))
    closing = max(-order.side * asset.position.qty, 0.0)
    if order.sizing == ALL_CASH and not qty > 0.0:
        return -1.0
    if qty <= closing * (1.0 + SLACK) or (order.side == SELL and not instrument.may_short):
        return 0.0
    qty -= closing
    most = _most_opened(state, asset, order, closing, quote, price, maker)
    if qty > most * (1.0 + NOISE):
        qty = 0.0 if order.sizing == UNITS else round_to_lot(instrument, most)
        if not qty:
            return -1.0
    value = value_of(instrument, qty, price)
    return value * instrument.initial_margin + max(fee_on(instrument, qty, value, maker), 0.0)
