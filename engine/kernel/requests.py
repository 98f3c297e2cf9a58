"""A strategy's calls: check what `State.request` asks for, and do it.

Each returns the id of an order, 0 for none, or a negative mistake. `engine.core.broker` puts mistakes into words.
"""

import math
from typing import Final

from engine.kernel.accounting import best_price, closing_equity, strategy_row
from engine.kernel.auction import match_close
from engine.kernel.book import (
    NEXT_OPEN,
    SESSION_CLOSE,
    THIS_CLOSE,
    admit,
    end,
    enqueue,
    new_order,
    newest_open,
    note_change,
    older_open,
    refile_trail,
    set_reserved,
    shelve,
    target_id,
    waiting,
)
from engine.kernel.carry import is_delisted
from engine.kernel.instrument import SLACK, round_limit
from engine.kernel.legs import new_leg, record_move, tighten, trail_start
from engine.kernel.sizing import cost_to_reserve, side_to_goal, wanted
from engine.kernel.state import (
    ABSENT,
    ALL_CASH,
    BUY,
    CANCELLED,
    CANNOT_RESERVE,
    DELISTED,
    FORCED_EXIT,
    LEG_UNITS,
    NEVER,
    NO_CAUSE,
    OPEN,
    PAUSED,
    REJECTED,
    REPLACED,
    STOP_LOSS,
    TAKE_PROFIT,
    TARGET_UNITS,
    TARGET_WEIGHT,
    TRAIL,
    UNITS,
    UNPROTECTED,
    WEIGHT,
    WHOLE_POSITION,
    WIPED_OUT,
    Asset,
    Order,
    Request,
    State,
    is_leg,
    is_target,
)

NEEDS_ROOM: Final = -1  # no mistake: enlarge the tables, and call again
NOT_POSITIVE: Final = -2
QTY_AND_WEIGHT: Final = -3
BAD_TARGET: Final = -4
BAD_GOOD_FOR: Final = -5
BAD_FRACTION: Final = -6
PRICE_AND_FRACTION: Final = -7
FRACTION_AS_STOP_LOSS: Final = -8
FRACTION_AS_TAKE_PROFIT: Final = -9
LEGS_CROSSED: Final = -10
LEGS_ON_AN_EXIT: Final = -11
POST_ONLY_NEEDS_LIMIT: Final = -12
CLOSE_NEEDS_MARKET: Final = -13
ONLY_WATCHED: Final = -14
NOTHING_TO_PROTECT: Final = -15
TRAIL_AFTER_NEEDS_TRAIL: Final = -16
NO_SUCH_PRICE: Final = -17
QTY_IS_FIXED: Final = -18
FRACTION_AS_LEG: Final = -19

MOST_BARS: Final = 10**9


def _is_bad(value: float) -> bool:
    return not (value == ABSENT or 0.0 < value < math.inf)


def _or_zero(value: float) -> float:
    return 0.0 if value == ABSENT else value


def submit(state: State, asset: Asset, side: int) -> int:
    request = state.request
    mistake = _check_order(asset, request)
    if mistake:
        return mistake
    if request.qty != ABSENT:
        sizing, amount = UNITS, request.qty
    elif request.weight != ABSENT:
        sizing, amount = WEIGHT, request.weight
    else:
        sizing, amount = ALL_CASH if side == BUY and not request.reduce_only else WHOLE_POSITION, 0.0
    order = new_order(state, asset, side, sizing, amount)
    order.armed = request.stop != ABSENT
    order.is_market = request.limit == ABSENT and not order.armed
    order.stop = _or_zero(request.stop)
    if request.limit != ABSENT:
        order.limit = round_limit(asset.instrument, side, request.limit)
    if request.good_for != ABSENT:
        order.expires = strategy_row(state, asset) + int(request.good_for)
    order.tag = request.tag
    order.group = request.group
    order.for_day = request.for_day
    order.at_close = request.at_close
    order.reduce_only = request.reduce_only
    order.post_only = request.post_only
    if _asks_for_legs(request):
        mistake = _add_legs(state, asset, order)
        if mistake:
            state.account.order_count -= 1
            return mistake
    if order.is_market:
        order.queued = state.orders[target_id(asset, order.at_close)].status == OPEN
    _place(state, asset, order)
    if state.settings.fills_at_close and order.is_market:
        match_close(state)
    return order.id


def _check_order(asset: Asset, request: Request) -> int:
    if asset.instrument.is_watched:
        return ONLY_WATCHED
    if _is_bad(request.qty) or _is_bad(request.weight) or _is_bad(request.limit) or _is_bad(request.stop):
        return NOT_POSITIVE
    if request.qty != ABSENT and request.weight != ABSENT:
        return QTY_AND_WEIGHT
    bars = request.good_for
    if bars != ABSENT and not (1.0 <= bars <= MOST_BARS and bars == int(bars)):
        return BAD_GOOD_FOR
    if request.post_only and (request.limit == ABSENT or request.stop != ABSENT):
        return POST_ONLY_NEEDS_LIMIT
    if request.trail_after != ABSENT:
        return TRAIL_AFTER_NEEDS_TRAIL
    if request.at_close and (request.limit != ABSENT or request.stop != ABSENT):
        return CLOSE_NEEDS_MARKET
    return 0


def _asks_for_legs(request: Request) -> bool:
    prices = request.stop_loss != ABSENT or request.take_profit != ABSENT
    return prices or request.trail != ABSENT or request.stop_loss_frac != ABSENT or request.take_profit_frac != ABSENT


def _add_legs(state: State, asset: Asset, order: Order) -> int:
    request = state.request
    mistake = _check_legs(asset, request, order.side)
    if mistake:
        return mistake
    if order.sizing == WHOLE_POSITION or order.reduce_only or _only_reduces(state, asset, order):
        return LEGS_ON_AN_EXIT
    order.has_legs = True
    order.stop_loss_is_frac = request.stop_loss_frac != ABSENT
    order.take_profit_is_frac = request.take_profit_frac != ABSENT
    order.stop_loss = request.stop_loss_frac if order.stop_loss_is_frac else _or_zero(request.stop_loss)
    order.take_profit = request.take_profit_frac if order.take_profit_is_frac else _or_zero(request.take_profit)
    order.trail = _or_zero(request.trail)
    return 0


def _check_legs(asset: Asset, request: Request, side: int) -> int:
    """`side` is that of the position which they would guard."""
    stop_loss, take_profit = request.stop_loss, request.take_profit
    if _is_bad(stop_loss) or _is_bad(take_profit) or _is_bad(request.trail) or _is_bad(request.trail_after):
        return NOT_POSITIVE
    if _is_bad(request.stop_loss_frac) or _is_bad(request.take_profit_frac):
        return NOT_POSITIVE
    if max(request.trail, request.stop_loss_frac) >= 1.0 or (side != BUY and request.take_profit_frac >= 1.0):
        return BAD_FRACTION
    if min(stop_loss, request.stop_loss_frac) != ABSENT or min(take_profit, request.take_profit_frac) != ABSENT:
        return PRICE_AND_FRACTION
    if _is_fraction(asset, stop_loss):
        return FRACTION_AS_STOP_LOSS
    if _is_fraction(asset, take_profit):
        return FRACTION_AS_TAKE_PROFIT
    if min(stop_loss, take_profit) != ABSENT and side * (take_profit - stop_loss) <= 0.0:
        return LEGS_CROSSED
    return 0


def _is_fraction(asset: Asset, price: float) -> bool:
    return 0.0 < price < min(1.0, asset.bar.close / 10.0)


def _only_reduces(state: State, asset: Asset, order: Order) -> bool:
    """Whether a market order can open nothing. Behind other market orders, it may meet another position."""
    held, close = -order.side * asset.position.qty, asset.bar.close
    behind_others = asset.book.market_count > 0 or state.orders[asset.book.target_id].status == OPEN
    if not order.is_market or held <= 0.0 or behind_others:
        return False
    closing_equity(state)
    cannot_reverse = order.side != BUY and not asset.instrument.may_short
    return cannot_reverse or wanted(state, asset, order, close, close, False) <= held * (1.0 + SLACK)


def _place(state: State, asset: Asset, order: Order) -> None:
    admit(state, asset, order)
    state.work += 10
    cause = NO_CAUSE
    if state.account.wiped_out_step != NEVER:
        cause = WIPED_OUT
    elif is_delisted(state, asset):
        cause = DELISTED
    elif asset.book.is_paused and _only_grows(asset, order):
        cause = PAUSED
    if cause != NO_CAUSE:
        end(state, order, REJECTED, cause)
    elif not order.is_market:
        _reserve(state, asset, order)
    elif state.settings.fills_at_close and not order.at_close:
        enqueue(state, order, THIS_CLOSE, 0.0, order.id)


def _only_grows(asset: Asset, order: Order) -> bool:
    exits = is_target(order) or order.reduce_only or order.sizing == WHOLE_POSITION
    return not exits and order.side * asset.position.qty >= 0.0


def _reserve(state: State, asset: Asset, order: Order) -> None:
    if state.settings.reserves and not order.reduce_only:
        closing_equity(state)
        cost = cost_to_reserve(state, asset, order)
        if cost < 0.0:
            end(state, order, REJECTED, CANNOT_RESERVE)
        else:
            set_reserved(state, order, cost)


def request_target(state: State, asset: Asset) -> int:
    request = state.request
    by_weight = request.qty == ABSENT
    amount = request.weight if by_weight else request.qty
    if asset.instrument.is_watched:
        return ONLY_WATCHED
    if by_weight == (request.weight == ABSENT) or not abs(amount) < math.inf:
        return BAD_TARGET
    order_id = target(state, asset, TARGET_WEIGHT if by_weight else TARGET_UNITS, amount, request.at_close)
    if order_id and request.tag and state.orders[order_id].step == state.account.step:
        state.orders[order_id].tag = request.tag
    return order_id


def target(state: State, asset: Asset, sizing: int, amount: float, at_close: bool) -> int:
    """Replace the symbol's open target. The new one counts the market orders that are still to fill."""
    account, book = state.account, asset.book
    alone = at_close or not book.market_count
    old = state.orders[target_id(asset, at_close)]
    if old.status == OPEN:
        if alone and old.sizing == sizing and old.amount == amount:
            return old.id
        end(state, old, CANCELLED, REPLACED)
    is_there = amount == asset.position.qty and (sizing == TARGET_UNITS or not amount)
    if is_there and (not book.open_count if at_close else alone):
        return 0
    if sizing == TARGET_WEIGHT:
        account.target_equity = closing_equity(state)
        account.new_weight_count += 1
    order = new_order(state, asset, BUY, sizing, amount)
    order.is_market = True
    order.at_close = at_close
    order.queued = waiting(state, asset, SESSION_CLOSE) != 0 if at_close else not alone
    order.side = side_to_goal(account, asset, order, asset.bar.close if asset.bar.close else 1.0)
    if at_close:
        book.closing_target_id = order.id
    else:
        book.target_id = order.id
    _place(state, asset, order)
    return order.id


def cancel(state: State, order: Order) -> int:
    if order.status == OPEN and order.role != FORCED_EXIT:
        end(state, order, CANCELLED, state.request.cause)
    return 0


def amend(state: State, order: Order) -> int:
    """An order that has ended stays as it is."""
    request, asset = state.request, state.assets[order.slot]
    if _is_bad(request.qty) or _is_bad(request.limit) or _is_bad(request.stop):
        return NOT_POSITIVE
    if order.status != OPEN:
        return order.id
    if (request.limit != ABSENT and not order.limit) or (request.stop != ABSENT and not order.armed):
        return NO_SUCH_PRICE
    if is_leg(order) and (_is_fraction(asset, request.limit) or _is_fraction(asset, request.stop)):
        return FRACTION_AS_LEG
    if request.qty != ABSENT:
        if is_target(order) or request.qty <= order.filled:
            return QTY_IS_FIXED
        order.sizing = LEG_UNITS if is_leg(order) else UNITS
        order.amount = request.qty - order.filled
        note_change(state, order)
    limit = order.limit if request.limit == ABSENT else round_limit(asset.instrument, order.side, request.limit)
    if request.stop != ABSENT and request.stop != order.stop and order.role == TRAIL:
        order.role = STOP_LOSS
    _reprice(state, asset, order, limit, order.stop if request.stop == ABSENT else request.stop)
    if order.limit or order.armed:  # what is left of a triggered stop has no price
        _reserve(state, asset, order)
    return order.id


def _reprice(state: State, asset: Asset, order: Order, limit: float, stop: float) -> None:
    """A new price meets only later bars, as a new order would."""
    if limit == order.limit and stop == order.stop:
        return
    if order.step != state.account.step or order.rested:
        record_move(state, order, order.limit, order.stop)
    order.limit = limit
    order.stop = stop
    order.rested = False
    shelve(state, asset, order, NEXT_OPEN)
    note_change(state, order)
    state.work += 10


def protect(state: State, asset: Asset) -> int:
    """Give the whole position these exits, and no others. The legs of an earlier call are moved, not replaced."""
    request, position = state.request, asset.position
    if not position.qty:
        return NOTHING_TO_PROTECT
    mistake = _check_legs(asset, request, BUY if position.qty > 0.0 else -BUY)
    if mistake:
        return mistake
    if request.trail_after != ABSENT and request.trail == ABSENT:
        return TRAIL_AFTER_NEEDS_TRAIL
    position.trail_after = _or_zero(request.trail_after)
    has_stop = request.stop_loss != ABSENT or request.trail != ABSENT
    position.stop_id = _position_leg(state, asset, position.stop_id, STOP_LOSS) if has_stop else 0
    has_target = request.take_profit != ABSENT
    position.take_profit_id = _position_leg(state, asset, position.take_profit_id, TAKE_PROFIT) if has_target else 0
    order_id = newest_open(state, asset)
    while order_id:
        order = state.orders[order_id]
        if order_id == position.stop_id:
            order.sibling_id = position.take_profit_id
            _set_stop(state, asset, order)
        elif order_id == position.take_profit_id:
            order.sibling_id = position.stop_id
            _reprice(state, asset, order, round_limit(asset.instrument, order.side, request.take_profit), 0.0)
        elif is_leg(order):
            end(state, order, CANCELLED, UNPROTECTED)
        order_id = older_open(state, order)
    return 0


def _position_leg(state: State, asset: Asset, leg_id: int, role: int) -> int:
    leg = state.orders[leg_id]
    if leg.status != OPEN or leg.sizing != WHOLE_POSITION:
        leg = new_leg(state, asset, asset.position.entry_id, role, WHOLE_POSITION, 0.0)
        admit(state, asset, leg)
    return leg.id


def _set_stop(state: State, asset: Asset, leg: Order) -> None:
    if not leg.armed:
        return  # it has triggered, and the volume cap is working it off
    before = leg.stop
    leg.role = STOP_LOSS
    leg.stop = _or_zero(state.request.stop_loss)
    leg.trail = _or_zero(state.request.trail)
    if leg.trail:
        best = best_price(asset, asset.bar.row)
        leg.best = trail_start(asset)
        if not asset.position.trail_after or leg.side * (leg.best - best) > 0.0:
            tighten(leg, best)
    refile_trail(state, asset, leg)
    stop, leg.stop = leg.stop, before
    _reprice(state, asset, leg, 0.0, stop)
