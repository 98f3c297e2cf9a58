"""How many units an order trades at a price, or why it may not.

`quote` is the market's price, `price` is the same after slippage, and `rate` is the fee. `held` is the position
with the sign that makes it positive when the order reduces it.
"""

from engine.kernel.marks import buying_power, equity_at
from engine.kernel.rounding import NOISE, SLACK, nearest_lot, round_to_lot
from engine.kernel.state import (
    ALL_CASH,
    AT_TARGET,
    BELOW_LOT,
    BELOW_MINIMUM,
    BUY,
    CANNOT_AFFORD,
    CAPPED,
    MARGIN_CALL,
    NO_CAUSE,
    NOTHING_HELD,
    PROTECTED_UNITS,
    SELL,
    TARGET_UNITS,
    TARGET_WEIGHT,
    UNITS,
    VALUE,
    WEIGHT,
    WHOLE_LONG,
    WOULD_GO_SHORT,
    Account,
    Holding,
    Ticket,
)


def goal_of(account: Account, order: Ticket, quote: float) -> float:
    """The position that a target order is after, before fees and rounding."""
    return order.amount if order.sizing == TARGET_UNITS else order.amount * max(account.target_equity, 0.0) / quote


def aim(account: Account, holding: Holding, order: Ticket, quote: float) -> None:
    """Point a target order at its target from where the position is now."""
    order.direction = BUY if goal_of(account, order, quote) > holding.position else SELL


def aim_at_close(account: Account, holding: Holding, order: Ticket) -> None:
    """Give a new target the side that it shows until a fill settles it."""
    aim(account, holding, order, holding.bar.close if holding.bar.close else 1.0)


def budget(account: Account, holding: Holding, order: Ticket, quote: float) -> float:
    """The money that a `weight` order is to trade."""
    return order.amount * equity_at(account, holding, quote) if order.sizing == WEIGHT else order.amount


def wanted(
    account: Account, holding: Holding, order: Ticket, held: float, quote: float, price: float, rate: float
) -> float:
    """The units that the order asks for, before rounding."""
    sizing = order.sizing
    if sizing == UNITS:
        return order.amount
    if sizing == PROTECTED_UNITS:
        return min(order.amount, held)
    if sizing == WHOLE_LONG:
        return held
    if sizing == ALL_CASH:
        return account.cash / (price * (1.0 + rate))
    if sizing >= TARGET_UNITS:
        return distance_to_target(account, holding, order, held, quote, price, rate)
    money = budget(account, holding, order, quote)
    closing = min(max(held, 0.0), money / quote)
    return closing + (money - closing * quote) / (price * (1.0 + rate))


def distance_to_target(
    account: Account, holding: Holding, order: Ticket, held: float, quote: float, price: float, rate: float
) -> float:
    reduces = order.direction * order.amount <= 0.0
    if order.sizing == TARGET_UNITS:
        goal = round_to_lot(holding, abs(order.amount))
        qty = held - goal if reduces else held + goal
    else:
        money = abs(order.amount) * max(account.target_equity, 0.0)
        if reduces:
            # What is kept rounds down, so that a rebalance's sales always fund its purchases.
            qty = held - round_to_lot(holding, money / quote)
        elif held > 0.0:
            qty = held + max(money - held * price * rate, 0.0) / (price * (1.0 + rate))
        else:
            qty = (money + held * quote) / (price * (1.0 + rate))
    return nearest_lot(holding, qty) if qty > SLACK * abs(held) else 0.0


def affordable(
    account: Account, holding: Holding, closing: float, quote: float, price: float, rate: float, withheld: float
) -> float:
    """The most units that can be opened, fee included, by an order that first closes `closing` units."""
    power = (account.cash if account.cash_only else buying_power(account, holding, quote)) - withheld
    if closing > 0.0:
        power += closing * (quote - account.leverage * (abs(price - quote) + price * rate))
    units = power / (price * (1.0 + account.leverage * rate)) if power > NOISE * (account.gross + withheld) else 0.0
    # A reversal into a position no larger than the old one does not add to gross exposure.
    return units if units > closing else closing


def size(
    account: Account, holding: Holding, order: Ticket, quote: float, price: float, rate: float, strict: bool
) -> tuple[float, int]:
    """The units to trade, and the cause of a cap or, with 0 units, of the refusal.

    `strict` leaves out the cash and units that other fills inside this bar's range brought.
    """
    sizing = order.sizing
    held = -order.direction * holding.position
    qty = order.amount if sizing == UNITS else wanted(account, holding, order, held, quote, price, rate)
    if held > 0.0 and (qty == held or abs(qty - held) <= SLACK * held):
        qty = held
    elif holding.lot > 0.0:
        qty = round_to_lot(holding, qty)
    if qty <= 0.0:
        return 0.0, why_nothing(account, order)
    closable = held - holding.arrived if strict and held > 0.0 else held
    if qty == closable or sizing == PROTECTED_UNITS or order.cause == MARGIN_CALL:
        return qty, NO_CAUSE

    cause = NO_CAUSE
    if qty > closable:
        if closable < 0.0:
            closable = 0.0
        if order.direction == SELL and not account.allow_short:
            if not closable or (sizing != WEIGHT and sizing != VALUE):
                return 0.0, WOULD_GO_SHORT
            return closable, CAPPED
        withheld = account.withheld if strict else 0.0
        most = closable + affordable(account, holding, closable, quote, price, rate, withheld)
        if qty > most and qty > most * (1.0 + NOISE):
            if sizing == UNITS or sizing == TARGET_UNITS:
                return 0.0, CANNOT_AFFORD
            qty, cause = round_to_lot(holding, most), CAPPED
    # The rest of a partly filled order was large enough as a whole.
    minimum = holding.min_notional
    if qty == 0.0 or (minimum > 0.0 and qty * price < minimum * (1.0 - NOISE) and not order.filled):
        if cause == CAPPED and sizing == TARGET_WEIGHT and held < 0.0:
            return 0.0, CAPPED  # a top-up that the fees of a rebalance left nothing for
        return 0.0, BELOW_MINIMUM if qty else CANNOT_AFFORD
    return qty, cause


def why_nothing(account: Account, order: Ticket) -> int:
    if order.sizing >= TARGET_UNITS:
        return AT_TARGET
    if order.sizing == WHOLE_LONG or order.sizing == PROTECTED_UNITS:
        return NOTHING_HELD
    if order.sizing == ALL_CASH or (order.sizing == WEIGHT and account.cash + account.net <= 0.0):
        return CANNOT_AFFORD
    return BELOW_LOT
