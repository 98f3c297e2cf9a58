"""Orders that are tied to others: protective legs, trailing stops and oco groups."""

from typing import Final

from engine.kernel.accounting import only_close_follows
from engine.kernel.book import (
    NEW_LEGS,
    SET_ASIDE,
    TRAILS,
    admit,
    end,
    enqueue,
    new_order,
    note_change,
    refile_trail,
    rest,
    save,
)
from engine.kernel.heap import pop, push, remove, top
from engine.kernel.instrument import NOISE, SLACK, nearest_lot, round_limit, round_to_lot
from engine.kernel.state import (
    CANCELLED,
    GROUP_FILLED,
    LEG_UNITS,
    OPEN,
    OTHER_LEG_FILLED,
    POSITION_CLOSED,
    STOP_LOSS,
    TAKE_PROFIT,
    TRAIL,
    Asset,
    Order,
    State,
)

# Past this many open orders in a symbol, the moves of trailing stops are not recorded: they could fill the memory.
MOST_TRAILS_RECORDED: Final = 100


def follow_fill(state: State, asset: Asset, order: Order, before: float, price: float, maker: bool) -> None:
    """Keep the other orders in step with a fill that changed the position from `before`."""
    position = asset.position
    if order.parent_id:
        _follow_leg(state, asset, order)
    if order.group:
        _cancel_group(state, order)
    if before and before * position.qty <= 0.0:
        while position.exits:
            exit_order = state.orders[position.exits]
            position.exits = exit_order.older_exit
            _cancel(state, exit_order, POSITION_CLOSED)
    if order.side * position.qty > 0.0:
        if position.trail_after:
            _delay_trail(state, asset)
        if order.has_legs:
            opened = min(abs(state.entries[state.account.entry_count - 1].qty), abs(position.qty))
            _attach_legs(state, asset, order, nearest_lot(asset.instrument, opened), price, maker)


def _cancel(state: State, order: Order, cause: int) -> None:
    if order.status == OPEN:
        end(state, order, CANCELLED, cause)


def _follow_leg(state: State, asset: Asset, leg: Order) -> None:
    """The other leg guards what this one has left, even if this one was amended to trade only a part."""
    sibling, traded = state.orders[leg.sibling_id], abs(state.entries[state.account.entry_count - 1].qty)
    left = nearest_lot(asset.instrument, sibling.amount - traded)
    has_own_size = sibling.sizing == LEG_UNITS
    if not asset.position.qty or (has_own_size and round_to_lot(asset.instrument, left) <= SLACK * traded):
        _cancel(state, sibling, OTHER_LEG_FILLED)
    elif has_own_size and sibling.status == OPEN:
        save(state, sibling)
        sibling.amount = left
    if leg.parent_id != leg.id:
        _cancel(state, state.orders[leg.parent_id], POSITION_CLOSED)  # what the volume cap has left of the entry


def _cancel_group(state: State, filled: Order) -> None:
    order_id = state.groups[filled.group]
    while order_id:
        order = state.orders[order_id]
        order_id = order.older_in_group
        if order.id != filled.id:
            _cancel(state, order, GROUP_FILLED)
    if not state.trial.is_running:
        state.groups[filled.group] = filled.id
        filled.older_in_group = 0


def new_leg(state: State, asset: Asset, entry_id: int, role: int, sizing: int, qty: float) -> Order:
    """An order that reduces the position, with no price yet."""
    leg = new_order(state, asset, -1 if asset.position.qty > 0.0 else 1, sizing, qty)
    leg.parent_id = entry_id if entry_id else leg.id  # a position carried from another run has no entry in this one
    leg.tag = state.orders[entry_id].tag
    leg.role = role
    leg.armed = role == STOP_LOSS
    leg.reduce_only = True
    return leg


def _attach_legs(state: State, asset: Asset, entry: Order, qty: float, price: float, maker: bool) -> None:
    stop_id = 0
    if entry.stop_loss or entry.trail:
        stop = new_leg(state, asset, entry.id, STOP_LOSS, LEG_UNITS, qty)
        stop.stop = price * (1.0 - entry.side * entry.stop_loss) if entry.stop_loss_is_frac else entry.stop_loss
        stop.trail = entry.trail
        stop.maker = only_close_follows(state.account, maker)
        if stop.trail:
            tighten(stop, price)
        _admit_leg(state, asset, stop)
        stop_id = stop.id
    if entry.take_profit:
        target = new_leg(state, asset, entry.id, TAKE_PROFIT, LEG_UNITS, qty)
        limit = price * (1.0 + entry.side * entry.take_profit) if entry.take_profit_is_frac else entry.take_profit
        target.limit = round_limit(asset.instrument, target.side, limit)
        _admit_leg(state, asset, target)
        if stop_id:
            target.sibling_id = stop_id
            state.orders[stop_id].sibling_id = target.id


def _admit_leg(state: State, asset: Asset, leg: Order) -> None:
    admit(state, asset, leg)
    enqueue(state, leg, NEW_LEGS, 0.0, leg.id)


def trail_start(asset: Asset) -> float:
    """The price just short of the profit at which protect()'s trail starts."""
    position = asset.position
    side = 1.0 if position.qty > 0.0 else -1.0
    return position.entry_price * (1.0 + side * position.trail_after) * (1.0 - side * NOISE)


def _delay_trail(state: State, asset: Asset) -> None:
    """The average entry price has moved, and with it the start of a trail that is still to come."""
    stop = state.orders[asset.position.stop_id]
    if stop.status == OPEN and stop.role != TRAIL:
        save(state, stop)
        stop.best = trail_start(asset)
        refile_trail(state, asset, stop)


def tighten(stop: Order, best: float) -> None:
    """Put a trailing stop at its distance from the best price, unless that would loosen it."""
    stop.best = best
    level = best * (1.0 + stop.side * stop.trail)
    if not stop.stop or stop.side * (stop.stop - level) > 0.0:
        stop.stop = level
        stop.role = TRAIL


def move_trailing_stops(state: State, asset: Asset) -> None:
    """After a bar, move the stops for which it set a new best price."""
    bar, heap = asset.bar, asset.book.heaps + TRAILS
    # Legs guard only the side that is held.
    side, extreme = (1.0, bar.high) if asset.position.qty > 0.0 else (-1.0, bar.low)
    while top(state, heap).key < side * extreme:
        stop = state.orders[top(state, heap).item]
        remove(state, stop.trail_node)
        stop.trail_node = 0
        if stop.armed:
            push(state, SET_ASIDE, 0.0, stop.id, stop.id)
    stop_id = pop(state, SET_ASIDE)
    while stop_id:
        stop = state.orders[stop_id]
        # After a limit entry inside the range, only the close is known to have come later.
        best = bar.close if stop.maker and stop.step == state.account.step else extreme
        if side * best > side * stop.best:
            before = stop.stop
            tighten(stop, best)
            if stop.stop != before:
                if asset.book.open_count <= MOST_TRAILS_RECORDED:
                    record_move(state, stop, 0.0, before)
                note_change(state, stop)
                rest(state, asset, stop)
        refile_trail(state, asset, stop)
        state.work += 5
        stop_id = pop(state, SET_ASIDE)


def record_move(state: State, order: Order, limit: float, stop: float) -> None:
    account = state.account
    move = state.moves[account.move_count]
    account.move_count += 1
    move.step = account.step
    move.order_id = order.id
    move.limit = limit
    move.stop = stop
