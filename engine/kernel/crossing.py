"""Whether a bar reaches an order, and at what price. A price of 0 means that it does not."""

from engine.kernel.marks import note_ambiguity
from engine.kernel.state import GAP_LIMIT, GAP_OPEN, Account, Holding, Prices, Ticket


def trades_through(account: Account, order: Ticket, low: float, high: float) -> bool:
    """The high/low rule: a touch of the limit is not a fill."""
    if order.direction > 0.0:
        return low < order.limit_price * account.depth_down
    return high > order.limit_price * account.depth_up


def touches_stop(order: Ticket, bar: Prices) -> bool:
    return bar.high >= order.stop_price if order.direction > 0.0 else bar.low <= order.stop_price


def cross_at_open(account: Account, holding: Holding, order: Ticket) -> tuple[float, bool]:
    """The price, and whether the order is the maker."""
    bar = holding.bar
    if order.armed:
        if order.direction * (bar.open - order.stop_price) < 0.0:
            return 0.0, False
        return trigger(account, holding, order, bar.open), False
    if order.limit_price == 0.0:
        return bar.open, False
    if order.direction * (order.limit_price - bar.open) <= 0.0:
        return 0.0, False
    if not order.rested and holding.gap_fill != GAP_LIMIT:
        return bar.open, False
    if not trades_through(account, order, bar.low, bar.high):
        return 0.0, False
    return (bar.open if holding.gap_fill == GAP_OPEN else order.limit_price), True


def reached_in_range(account: Account, holding: Holding, order: Ticket) -> bool:
    if order.armed:
        return touches_stop(order, holding.bar)
    if order.limit_price == 0.0 or order.dormant_step == account.step:
        return False
    return trades_through(account, order, holding.bar.low, holding.bar.high)


def range_price(account: Account, holding: Holding, order: Ticket) -> tuple[float, bool]:
    """The price of an order that the range reaches, and whether it is the maker."""
    if order.armed:
        return trigger(account, holding, order, order.stop_price), False
    return order.limit_price, True


def trigger(account: Account, holding: Holding, order: Ticket, price: float) -> float:
    """A stop trades at `price`. If that is past its limit, it becomes a resting limit from the next bar."""
    if not order.limit_price or order.direction * (order.limit_price - price) >= 0.0:
        return price
    order.armed = False
    order.dormant_step = account.step
    if trades_through(account, order, holding.bar.low, holding.bar.high):
        note_ambiguity(account)
    return 0.0


def cross_after_entry(account: Account, holding: Holding, leg: Ticket, entry: float, by_stop: bool) -> float:
    """The price of a protective leg on the bar inside whose range its entry filled.

    The stop is live. The target fills only if the close proves that the price went there after the entry.
    """
    bar = holding.bar
    if leg.armed:
        if not touches_stop(leg, bar):
            return 0.0
        if by_stop and leg.direction * (bar.close - leg.stop_price) < 0.0:
            note_ambiguity(account)  # the extreme may have come before the breakout
        return max(entry, leg.stop_price) if leg.direction > 0.0 else min(entry, leg.stop_price)
    if trades_through(account, leg, bar.close, bar.close):
        return leg.limit_price
    if trades_through(account, leg, bar.low, bar.high):
        note_ambiguity(account)
    return 0.0


def follow(stop: Ticket, trail: float, best: float) -> None:
    """Move a trailing stop to `trail` from the best price, if that tightens it."""
    level = best * (1.0 + stop.direction * trail)
    if not stop.stop_price or stop.direction * (stop.stop_price - level) > 0.0:
        stop.stop_price = level
