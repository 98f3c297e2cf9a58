"""The life of an order on a bar: cross, slip, size, check, charge, settle.

A fill is (signed units, price, fee). With 0 units nothing traded, and the order's state says whether it lives on.
"""

from collections.abc import Sequence

from engine.kernel.crossing import cross_at_open, range_price, reached_in_range
from engine.kernel.marks import buying_power, mark, note_ambiguity
from engine.kernel.rounding import NOISE, SLACK, nearest_lot, round_to_lot
from engine.kernel.sizing import aim, budget, size
from engine.kernel.state import (
    ALL_CASH,
    AT_TARGET,
    BELOW_MINIMUM,
    CANCELLED,
    CANNOT_AFFORD,
    CAPPED,
    FILLED,
    NEVER,
    NO_CAUSE,
    OPEN,
    PROTECTED_UNITS,
    REJECTED,
    SHRINKS,
    TARGET_UNITS,
    VALUE,
    WEIGHT,
    Account,
    Holding,
    Ticket,
)

_OVERSPEND = 2 * SLACK


def match_alone(account: Account, holdings: Sequence[Holding], order: Ticket) -> tuple[float, float, float, bool]:
    """Match the only order that this timestamp reaches, in an account that cannot borrow.

    Returns the fill and whether it was the maker.
    """
    holding = holdings[order.slot]
    quote, maker = cross_at_open(account, holding, order)
    if quote == 0.0:
        if not reached_in_range(account, holding, order):
            return 0.0, 0.0, 0.0, False
        quote, maker = range_price(account, holding, order)
        if quote == 0.0:
            return 0.0, 0.0, 0.0, False
    if order.sizing >= ALL_CASH:
        account.awaits_sales = False
        mark(account, holdings, True)  # the smaller sizings need only the cash and the position
    qty, price, fee = execute(account, holding, order, quote, maker)
    return qty, price, fee, maker


def execute(account: Account, holding: Holding, order: Ticket, quote: float, maker: bool) -> tuple[float, float, float]:
    """Trade an order that the market has reached at `quote`."""
    if order.sizing >= TARGET_UNITS:
        aim(account, holding, order, quote)
    price = quote
    rate = holding.maker_fee if maker else holding.taker_fee
    if account.slippage > 0.0 and not maker:
        price = quote * (1.0 + order.direction * account.slippage)
        if order.limit_price and order.direction * (price - order.limit_price) > 0.0:
            price = order.limit_price

    qty, cause = size(account, holding, order, quote, price, rate, False)
    if account.in_range and qty > 0.0 and size(account, holding, order, quote, price, rate, True)[0] != qty:
        note_ambiguity(account)  # it needs what another fill freed, which may have come later in the bar
        return 0.0, 0.0, 0.0
    if cause == NO_CAUSE and account.max_volume_share == 0.0:
        order.state = FILLED
    else:
        qty = trade_what_can(account, holding, order, qty, cause, quote)
        if qty == 0.0:
            return 0.0, 0.0, 0.0
    order.filled = qty if order.filled == 0.0 else order.filled + qty
    units, notional = order.direction * qty, qty * price
    fee = notional * rate
    if account.in_range:
        settle_in_range(account, holding, units, price, notional, fee)
    else:
        settle(account, holding, units, notional, fee)
    return units, price, fee


def trade_what_can(account: Account, holding: Holding, order: Ticket, qty: float, cause: int, quote: float) -> float:
    """The units to trade now of an order that is refused, capped or under the volume cap. Sets its state."""
    waits = awaits_funds(account, order, cause)
    if qty == 0.0:
        if not waits:
            refuse(order, cause)
        return 0.0
    if cause != NO_CAUSE and not waits:
        order.cause = cause
    allowed = claim_volume(account, holding, qty) if account.max_volume_share > 0.0 else qty
    if allowed == qty:
        order.state = OPEN if waits else FILLED
    else:
        order.armed = False  # what is left of a stop is a market order, or a limit
        holding.stalled_step = order.dormant_step = account.step
        keep_remainder(account, holding, order, qty, allowed, quote)
    return allowed


def awaits_funds(account: Account, order: Ticket, cause: int) -> bool:
    """A target that is short of cash stays open while another symbol's sale may still bring it."""
    short = cause == CAPPED or cause == CANNOT_AFFORD or cause == BELOW_MINIMUM
    return short and account.awaits_sales and order.sizing >= TARGET_UNITS and order.turn != SHRINKS


def refuse(order: Ticket, cause: int) -> None:
    if order.filled and order.sizing >= ALL_CASH:
        order.state = FILLED  # it was to trade what it could, and has
        return
    order.state = CANCELLED if cause == AT_TARGET or cause == CAPPED else REJECTED
    order.cause = cause


def claim_volume(account: Account, holding: Holding, qty: float) -> float:
    """As much of `qty` as the cap still allows on this bar."""
    if account.wiped_out_step != NEVER:
        return qty  # or an account with nothing left could ride its positions back up
    if holding.volume_step != account.step:
        holding.volume_step = account.step
        holding.volume_used = 0.0
    cap = account.max_volume_share * holding.bar.volume
    left = cap - holding.volume_used
    if qty > left + SLACK * cap:
        qty = round_to_lot(holding, left) if left > SLACK * cap else 0.0
    holding.volume_used += qty
    return qty


def keep_remainder(account: Account, holding: Holding, order: Ticket, qty: float, traded: float, quote: float) -> None:
    if order.sizing <= PROTECTED_UNITS:
        order.amount = nearest_lot(holding, qty - traded)
    elif traded and (order.sizing == WEIGHT or order.sizing == VALUE):
        money = budget(account, holding, order, quote)
        order.amount = money * (1.0 - traded / qty) if order.cause != CAPPED else money - traded * quote
        order.sizing = VALUE


def settle(account: Account, holding: Holding, units: float, notional: float, fee: float) -> None:
    """Move the cash and the position by a fill of `units`, which is signed. Nothing else changes a position."""
    before = holding.position
    holding.position = after = nearest_lot(holding, before + units) if holding.lot > 0.0 else before + units
    cash = (account.cash - notional if units > 0.0 else account.cash + notional) - fee
    # Spending all the cash leaves exactly none, whatever the division and the lot's slack left over.
    account.cash = 0.0 if cash < NOISE * notional and cash > -_OVERSPEND * notional else cash
    change = (after - before) * holding.mark
    account.net += change
    account.gross += change if before >= 0.0 and after >= 0.0 else (abs(after) - abs(before)) * holding.mark


def settle_in_range(
    account: Account, holding: Holding, units: float, price: float, notional: float, fee: float
) -> None:
    """Settle, and note what the fill brought that other orders may not use on this bar."""
    power, reduces = buying_power(account, holding, holding.mark), holding.position * units < 0.0
    settle(account, holding, units, notional, fee)
    if reduces:
        account.withheld += max(buying_power(account, holding, holding.mark) - power, 0.0)
    if holding.position * units > 0.0:
        holding.arrived = min(holding.arrived + abs(units), abs(holding.position))
        holding.path_start = price
