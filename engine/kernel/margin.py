"""The maintenance margin: where it is met, the forced exit, and the end of an account with nothing left."""

import math

from engine.kernel.accounting import basis, borrows, closing_equity, equity, exposure, note_ambiguity, position_value
from engine.kernel.book import admit, end, new_order, newest_open, older_open
from engine.kernel.execution import execute, is_trading
from engine.kernel.instrument import value_of
from engine.kernel.state import (
    BUY,
    CANCELLED,
    FORCED_EXIT,
    MARGIN_CALL,
    NEVER,
    OPEN,
    SELL,
    TARGET_UNITS,
    WIPED_OUT,
    Asset,
    Order,
    State,
)


def _cushion(asset: Asset, price: float) -> float:
    """What a position adds to the equity that the account has above its maintenance margin."""
    return position_value(asset, price) - asset.instrument.maintenance_margin * exposure(asset, price)


def is_being_forced(state: State, asset: Asset) -> bool:
    return state.orders[asset.position.forced_id].status == OPEN


def margin_price(state: State, asset: Asset) -> float:
    """Where the account's only position meets the margin."""
    instrument, qty = asset.instrument, asset.position.qty
    per_point = value_of(instrument, qty - instrument.maintenance_margin * abs(qty), 1.0)
    return (value_of(instrument, qty, basis(asset)) - state.account.cash) / per_point


def forced_exit_price(state: State, asset: Asset) -> float:
    """The same, or the price that its path is at if that is already past it."""
    is_past = state.account.cash + _cushion(asset, asset.path.price) <= 0.0
    return asset.path.price if is_past else margin_price(state, asset)


def extreme(state: State, asset: Asset, direction: int) -> float:
    """The bar's high (1), its low (-1), or whichever is worse for the position (0)."""
    if not is_trading(state, asset):
        return asset.path.price
    return asset.bar.high if direction > 0 or (direction == 0 and asset.position.qty < 0.0) else asset.bar.low


def breach(state: State, direction: int) -> float:
    """How far, from 0 to 1, all prices must go toward that extreme to meet the margin; infinite if they never do."""
    now = at_extreme = state.account.cash
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        if asset.position.qty:
            now += _cushion(asset, asset.path.price)
            at_extreme += _cushion(asset, extreme(state, asset, direction))
    state.work += state.asset_count
    if at_extreme > 0.0:
        return math.inf
    return now / (now - at_extreme) if now > 0.0 else 0.0


def part_way(state: State, asset: Asset, direction: int, share: float) -> float:
    return asset.path.price + share * (extreme(state, asset, direction) - asset.path.price)


def exit_order(state: State, asset: Asset, role: int, cause: int) -> Order:
    """An order of the broker's own that closes the position."""
    order = new_order(state, asset, SELL if asset.position.qty > 0.0 else BUY, TARGET_UNITS, 0.0)
    order.role = role
    order.cause = cause
    order.is_market = True
    admit(state, asset, order)
    return order


def force_exit(state: State, asset: Asset, quote: float) -> None:
    order = exit_order(state, asset, FORCED_EXIT, MARGIN_CALL)
    asset.position.forced_id = order.id
    if is_trading(state, asset):
        asset.path.price = quote
        execute(state, asset, order, quote, False)


def force_all(state: State, direction: int, share: float) -> None:
    """Close every position, with the prices `share` of the way to that extreme."""
    closed = 0
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        if asset.position.qty and not is_being_forced(state, asset):
            force_exit(state, asset, part_way(state, asset, direction, share))
            closed += 1
    if closed > 1 and share:
        note_ambiguity(state.account)  # the symbols may not have been at their extremes together


def enforce_at_marks(state: State) -> None:
    account = state.account
    if borrows(state) and account.held_count and equity(account) <= account.maintenance:
        force_all(state, 0, 0.0)


def stop_if_wiped_out(state: State) -> None:
    account = state.account
    if not borrows(state) or account.wiped_out_step != NEVER or closing_equity(state) > 0.0:
        return
    account.wiped_out_step = account.step
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        cancel_all(state, asset, WIPED_OUT)
        if is_being_forced(state, asset) and is_trading(state, asset):
            execute(state, asset, state.orders[asset.position.forced_id], asset.bar.close, False)


def cancel_all(state: State, asset: Asset, cause: int) -> None:
    """All of a symbol's orders but a forced exit."""
    order_id = newest_open(state, asset)
    while order_id:
        order = state.orders[order_id]
        if order.role != FORCED_EXIT:
            end(state, order, CANCELLED, cause)
        order_id = older_open(state, order)
