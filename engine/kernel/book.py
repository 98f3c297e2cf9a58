"""Where open orders wait, so that a bar costs only the orders that it reaches; and how a trial's changes are undone.

Each open order is in exactly one heap, which says what it waits for. It may also be in a heap of expiries, and in one
of trailing stops.
"""

from typing import Final

from engine.kernel.heap import move, push, remove, top
from engine.kernel.records import clear, prefetch
from engine.kernel.state import (
    BUY,
    FOREVER,
    NEVER,
    ON_REJECT,
    OPEN,
    REJECTED,
    Asset,
    Order,
    State,
    is_leg,
    is_target,
)

# A symbol's heaps, counted from `OrderBook.heaps`. In the first four, a key is the order's price with the sign of the
# move that reaches it, so the least key is reached first.
BIDS: Final = 0
SELL_STOPS: Final = 1
ASKS: Final = 2
BUY_STOPS: Final = 3
NEXT_OPEN: Final = 4  # tried at the next open, whatever its price
SKIPPED: Final = 5  # out of this bar
SESSION_CLOSE: Final = 6
DORMANT: Final = 7  # a stop that has no price until its trail starts
EXPIRIES: Final = 8
TRAILS: Final = 9
HEAPS_PER_BOOK: Final = 10

# The account's heaps.
NEW_LEGS: Final = 1
THIS_CLOSE: Final = 2  # to fill at the close just seen
DAY_ORDERS: Final = 3
WALKS: Final = 4  # of symbols, not orders
SET_ASIDE: Final = 5
# The turns of an auction.
SHRINKS: Final = 6
REVERSES: Final = 7
GROWS: Final = 8
QUEUED: Final = 9
SECOND_TRY: Final = 10
IN_GAP: Final = 11  # keyed by how far along the gap each order is
FIRST_BOOK_HEAP: Final = 12


def heaps_before(slot: int) -> int:
    """The account's and the earlier symbols'. Their header nodes come first in the table."""
    return FIRST_BOOK_HEAP + HEAPS_PER_BOOK * slot


def new_order(state: State, asset: Asset, side: int, sizing: int, amount: float) -> Order:
    """The next row of the table. Fill it in, then `admit` it."""
    account = state.account
    account.order_count += 1
    prefetch(state.orders, account.order_count + 2)
    order = state.orders[account.order_count]
    clear(order)
    order.id = account.order_count
    order.slot = asset.slot
    order.step = account.step
    order.end_step = NEVER
    order.expires = FOREVER
    order.status = OPEN
    order.side = side
    order.sizing = sizing
    order.amount = amount
    return order


def admit(state: State, asset: Asset, order: Order) -> None:
    """Make a new order open. It waits for the next open, or for the session's close."""
    order.heap = SESSION_CLOSE if order.at_close else NEXT_OPEN
    if order.reduce_only:
        order.older_exit = asset.position.exits
        asset.position.exits = order.id
    if order.group:
        order.older_in_group = state.groups[order.group]
        state.groups[order.group] = order.id
    if not state.trial.is_running:
        order.older = asset.book.newest
        asset.book.newest = order.id
    _enter(state, asset, order)
    note_change(state, order)


def end(state: State, order: Order, status: int, cause: int) -> None:
    end_inline(state, state.assets[order.slot], order, status, cause)


def end_inline(state: State, asset: Asset, order: Order, status: int, cause: int) -> None:
    """Compiled, this is copied into its caller, where `end` stays a call. That is worth it for a fill."""
    save(state, order)
    account = state.account
    _leave(state, asset, order)
    if order.reserved:
        set_reserved(state, order, 0.0)
    order.status = status
    order.cause = cause
    order.end_step = account.step
    note_change(state, order)
    if status == REJECTED:
        notify(state, ON_REJECT, order)


def set_reserved(state: State, order: Order, money: float) -> None:
    account = state.account
    account.reserved += money - order.reserved
    if account.reserved < 1e-9 * order.reserved:
        account.reserved = 0.0  # only rounding is left
    order.reserved = money


def notify(state: State, kind: int, order: Order) -> None:
    if state.settings.listens_for & kind and not state.trial.is_running:
        account = state.account
        notice = state.notices[account.notice_count]
        account.notice_count += 1
        notice.kind = kind
        notice.order_id = order.id
        notice.entry = account.entry_count - 1


def drop_notices(state: State, count: int) -> None:
    """The oldest, once they are delivered."""
    state.account.notice_count -= count
    for place in range(state.account.notice_count):
        state.notices[place] = state.notices[place + count]


def note_change(state: State, order: Order) -> None:
    if state.settings.tracks_changes and not order.changed_before and not state.trial.is_running:
        order.changed_before = state.account.changed if state.account.changed else -1
        state.account.changed = order.id


def take_change(state: State) -> int:
    """The id of an order that has changed since it was last taken, or 0."""
    order = state.orders[state.account.changed]
    state.account.changed = max(order.changed_before, 0)
    order.changed_before = 0
    return order.id


def newest_open(state: State, asset: Asset) -> int:
    """The id of the symbol's newest open order, or 0. `older_open` leads on from it."""
    asset.book.newest = _first_open(state, asset.book.newest)
    return asset.book.newest


def older_open(state: State, order: Order) -> int:
    order.older = _first_open(state, order.older)
    return order.older


def _first_open(state: State, order_id: int) -> int:
    while order_id and state.orders[order_id].status != OPEN:
        order_id = state.orders[order_id].older
    return order_id


def forget_history(state: State) -> None:
    """Start the tables afresh, for a driver that keeps no ledger. No order may be open."""
    account = state.account
    account.order_count = account.entry_count = account.move_count = 0
    state.free_node, state.node_count = 0, heaps_before(state.asset_count)
    for slot in range(state.asset_count):
        book, position = state.assets[slot].book, state.assets[slot].position
        book.newest = book.target_id = book.closing_target_id = 0
        position.exits = position.entry_id = position.stop_id = position.take_profit_id = position.forced_id = 0


def target_id(asset: Asset, at_close: bool) -> int:
    return asset.book.closing_target_id if at_close else asset.book.target_id


def waiting(state: State, asset: Asset, heap: int) -> int:
    """The id of the first order in one of a symbol's heaps, or 0."""
    return top(state, asset.book.heaps + heap).item


def level(state: State, order: Order) -> float:
    """The price that reaches an order: a stop on a touch, a limit once it is passed."""
    if order.armed:
        return order.stop
    return order.limit * (state.settings.depth_down if order.side == BUY else state.settings.depth_up)


def approach(order: Order) -> int:
    """The direction in which the price must move to reach an order."""
    return order.side if order.armed else -order.side


def rest(state: State, asset: Asset, order: Order) -> None:
    """Let an order wait for its price."""
    order.rested = True
    if not order.armed:
        shelve(state, asset, order, BIDS if order.side == BUY else ASKS)
    elif order.stop:
        shelve(state, asset, order, BUY_STOPS if order.side == BUY else SELL_STOPS)
    else:
        shelve(state, asset, order, DORMANT)


def shelve(state: State, asset: Asset, order: Order, heap: int) -> None:
    """Move an order to another of its symbol's heaps."""
    remove(state, order.node)
    order.heap = heap
    _file(state, asset, order)


def enqueue(state: State, order: Order, heap: int, key: float, rank: int) -> None:
    """Move an order to one of the account's heaps."""
    move(state, order.node, heap, key, rank)


def refile_trail(state: State, asset: Asset, order: Order) -> None:
    """After a change to a stop's `trail` or `best`."""
    state.account.quiet_until = state.account.step
    if order.trail_node:
        remove(state, order.trail_node)
        order.trail_node = 0
    if order.trail:
        order.trail_node = push(state, asset.book.heaps + TRAILS, -order.side * order.best, order.id, order.id)


def _file(state: State, asset: Asset, order: Order) -> None:
    state.account.filed_step = state.account.quiet_until = state.account.step
    key = approach(order) * level(state, order) if order.heap <= BUY_STOPS else 0.0
    order.node = push(state, asset.book.heaps + order.heap, key, order.id, order.id)


def _enter(state: State, asset: Asset, order: Order) -> None:
    _count(state, asset, order, 1)
    _file(state, asset, order)
    order.expiry_node = order.trail_node = 0
    if order.for_day:
        order.expiry_node = push(state, DAY_ORDERS, 0.0, order.id, order.id)
    elif order.expires != FOREVER:
        order.expiry_node = push(state, asset.book.heaps + EXPIRIES, float(order.expires), order.id, order.id)
    if is_leg(order):
        refile_trail(state, asset, order)


def _leave(state: State, asset: Asset, order: Order) -> None:
    _count(state, asset, order, -1)
    remove(state, order.node)
    if order.expiry_node:
        remove(state, order.expiry_node)
    if order.trail_node:
        remove(state, order.trail_node)


def _count(state: State, asset: Asset, order: Order, change: int) -> None:
    book = asset.book
    book.open_count += change
    state.account.open_count += change
    if is_target(order):
        state.account.target_count += change
    elif order.is_market and not order.at_close:
        book.market_count += change
    if order.has_legs:
        book.bracket_count += change


def begin_trial(state: State, asset: Asset) -> None:
    """Until `undo_trial`, call `save` before changing an order. Only this symbol may trade."""
    trial = state.trial
    trial.is_running = True
    trial.saved_count = 0
    trial.account = state.account
    trial.position = asset.position
    trial.path = asset.path


def save(state: State, order: Order) -> None:
    trial = state.trial
    if trial.is_running and not order.saved and order.id <= trial.account.order_count:
        trial.saved[trial.saved_count] = order
        trial.saved_count += 1
        order.saved = True


def undo_trial(state: State, asset: Asset) -> None:
    trial = state.trial
    for order_id in range(trial.account.order_count + 1, state.account.order_count + 1):
        if state.orders[order_id].status == OPEN:
            _leave(state, asset, state.orders[order_id])
    for place in range(trial.saved_count):
        before = trial.saved[place]
        order, owner = state.orders[before.id], state.assets[before.slot]
        if order.status == OPEN:
            _leave(state, owner, order)
        state.orders[before.id] = before
        _enter(state, owner, order)
    state.account = trial.account
    asset.position = trial.position
    asset.path = trial.path
    trial.is_running = False
