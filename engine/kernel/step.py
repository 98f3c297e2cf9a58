"""One timestamp, from its interest to its close, and `call`, the door through which every driver enters."""

from typing import Final

from engine.kernel.accounting import best_price, borrows, closing_equity, mark
from engine.kernel.auction import gather_at_open, hold_auction, match_close, prepare_auction
from engine.kernel.book import (
    ASKS,
    BIDS,
    BUY_STOPS,
    DAY_ORDERS,
    EXPIRIES,
    NEXT_OPEN,
    SELL_STOPS,
    SESSION_CLOSE,
    THIS_CLOSE,
    TRAILS,
    end,
    enqueue,
    shelve,
    waiting,
)
from engine.kernel.carry import apply_events, pay_interest, yearly_interest
from engine.kernel.execution import is_trading
from engine.kernel.heap import is_empty, top
from engine.kernel.instrument import SLACK
from engine.kernel.legs import move_trailing_stops
from engine.kernel.margin import cancel_all, enforce_at_marks, margin_price, stop_if_wiped_out
from engine.kernel.path import DOWN, UP, first_reached, match_range
from engine.kernel.records import prefetch
from engine.kernel.requests import NEEDS_ROOM, amend, cancel, protect, request_target, submit, target
from engine.kernel.state import AT_OPEN, BUY, EXPIRED, FOREVER, NEVER, SELL, TIME_RAN_OUT, Asset, Columns, State

# What `call` can do. STEP and FOLLOW return the next step that has something to do, or the tape's length.
STEP: Final = 0  # match every timestamp through `now`
FOLLOW: Final = 1  # the same, setting the plan's targets on the way
PLACE_BUY: Final = 2
PLACE_SELL: Final = 3
SET_TARGET: Final = 4
CANCEL: Final = 5
CANCEL_ALL: Final = 6
AMEND: Final = 7
PROTECT: Final = 8
MATCH_CLOSE: Final = 9  # with `market_fill = "close"`, once a timestamp's calls are over
END_PERIOD: Final = 10  # one of the strategy's longer bars has finished
END_SESSION: Final = 11  # the next timestamp shows that the session is over
MARK: Final = 12
UPDATE_TRADE: Final = 13

# How early prices are fetched from memory.
_ROWS_AHEAD: Final = 12
_TARGETS_AHEAD: Final = 4


def call(state: State, action: int, now: int, slot: int) -> int:
    """Bring the account to step `now`, and do one thing there for the symbol in `slot`."""
    if action == FOLLOW and not follow_plan(state, now):
        return NEEDS_ROOM
    if state.account.step < now and not advance(state, now):
        return NEEDS_ROOM
    if action <= FOLLOW:
        return min(next_busy_step(state), state.timeline.length)
    if not has_room(state):
        return NEEDS_ROOM
    asset = state.assets[slot]
    if action == PLACE_BUY or action == PLACE_SELL:
        outcome = submit(state, asset, BUY if action == PLACE_BUY else SELL)
    else:
        outcome = _manage(state, action, asset)
    if outcome < 0:
        state.refused = state.request
    state.request = state.blank_request
    return outcome


def _manage(state: State, action: int, asset: Asset) -> int:
    if action == SET_TARGET:
        return request_target(state, asset)
    if action == CANCEL:
        return cancel(state, state.orders[state.request.order_id])
    if action == AMEND:
        return amend(state, state.orders[state.request.order_id])
    if action == PROTECT:
        return protect(state, asset)
    if action == CANCEL_ALL:
        cancel_all(state, asset, state.request.cause)
    elif action == MATCH_CLOSE:
        match_close(state)
    elif action == END_PERIOD:
        state.listing_changes += int(asset.book.period < 0)
        asset.book.period += 1
        asset.book.period_step = state.account.step
        _expire(state, asset, asset.book.period)
    elif action == END_SESSION:
        _end_session_late(state, state.account.step + 1)
        if not state.timeline.session_ends:  # the first day order may come now, and belongs to the next session
            state.account.session_end_step = state.account.step
    elif action == MARK:
        closing_equity(state)
    else:
        best_price(asset, asset.bar.row)
    return 0


def has_room(state: State) -> bool:
    """Whether the tables can take all that one step or call might add to them."""
    account = state.account
    most = room_needed(state)
    return (
        account.order_count + most < state.order_room
        and account.entry_count + most < state.entry_room
        and account.move_count + most < state.move_room
        and account.notice_count + most < state.notice_room
        and state.node_count + most < state.node_room
    )


def room_needed(state: State) -> int:
    """Each open order can fill twice and make two legs, each leg has three nodes, and each symbol has its events."""
    return 8 * (state.account.open_count + state.asset_count + 1)


def next_busy_step(state: State) -> int:
    """Timestamps before this one have nothing to match, pay or test."""
    account, timeline = state.account, state.timeline
    if timeline.cash_rate or (account.open_count and (account.filed_step == account.step or timeline.ends_session)):
        return account.step + 1
    on_margin = borrows(state)
    if on_margin and (account.held_count != 1 or state.settings.charges_interest):
        return account.step + 1
    event = timeline.event_steps[timeline.next_event] if account.held_count or account.open_count else FOREVER
    if not (account.open_count or on_margin):
        return event
    if account.quiet_until <= account.step:
        # It looks only as far ahead as the orders have stood, so that a strategy which soon moves them wastes little.
        count = min(8 * (account.step - account.filed_step), min(timeline.length, event) - 1 - account.step)
        for slot in range(state.asset_count):
            asset = state.assets[slot]
            if count and (asset.book.open_count or (on_margin and asset.position.qty)):
                count = _quiet_bars(state, asset, count)
        account.quiet_until = account.step + 1 + count
    return min(account.quiet_until, event)


def _quiet_bars(state: State, asset: Asset, most: int) -> int:
    """How many of the symbol's next bars, up to `most`, reach, trail, expire and force nothing."""
    heaps, columns, first = asset.book.heaps, asset.columns, asset.bar.row + 1
    if not is_empty(state, heaps + NEXT_OPEN):
        return 0
    floor = -min(top(state, heaps + BIDS).key, top(state, heaps + SELL_STOPS).key)
    ceiling = min(top(state, heaps + ASKS).key, top(state, heaps + BUY_STOPS).key)
    forced = margin_price(state, asset) if asset.position.qty and borrows(state) else 0.0
    if asset.position.qty > 0.0:
        floor, ceiling = max(floor, forced * (1.0 + SLACK)), min(ceiling, top(state, heaps + TRAILS).key)
    else:
        floor = max(floor, -top(state, heaps + TRAILS).key)
        ceiling = min(ceiling, forced * (1.0 - SLACK)) if asset.position.qty else ceiling
    if not state.settings.has_periods:
        most = int(min(float(most), top(state, heaps + EXPIRIES).key - first))
    row, last = first, min(first + most, columns.rows)
    while row < last and columns.low[row] > floor and columns.high[row] < ceiling:
        row += 1
    expect_bar(columns, row)
    state.work += 5 + row - first
    return max(most, 0) if row >= last else row - first


def advance(state: State, now: int) -> bool:
    """Take the busy steps through `now`, and jump over the others. False if the tables ran out of room."""
    while state.account.step < now:
        busy = next_busy_step(state)
        if busy > now:
            turn_to(state, now)
        elif has_room(state):
            step(state, busy)
        else:
            return False
    return True


def follow_plan(state: State, now: int) -> bool:
    plan = state.plan
    while plan.done < plan.count and plan.targets[plan.done].step <= now:
        due, coming = plan.targets[plan.done].step, plan.targets[min(plan.done + _TARGETS_AHEAD, plan.count - 1)]
        if coming.step > due:
            later = state.assets[coming.slot]
            expect_bar(later.columns, later.bar.row + coming.step - state.account.step)
        if not ((state.account.step >= due or advance(state, due)) and has_room(state)):
            return False
        last = min(plan.done + state.asset_count, plan.count)  # the room is enough for a target in each symbol
        while plan.done < last and plan.targets[plan.done].step == due:
            wanted = plan.targets[plan.done]
            target(state, state.assets[wanted.slot], plan.sizing, wanted.amount, False)
            plan.done += 1
        if state.settings.fills_at_close and (plan.done == plan.count or plan.targets[plan.done].step != due):
            match_close(state)
    return True


def step(state: State, now: int) -> None:
    account, timeline = state.account, state.timeline
    if state.settings.fills_at_close:
        _miss_the_close(state)
    if timeline.ends_session:
        _end_session_late(state, now)
    if state.settings.charges_interest and now > state.settings.interest_from:
        owed, earned = yearly_interest(state)
        turn_to(state, now)
        pay_interest(state, owed, earned)
    else:
        turn_to(state, now)
    account.phase = AT_OPEN
    account.quiet_until = now
    if timeline.next_event and timeline.event_steps[timeline.next_event - 1] == now:
        for slot in range(state.asset_count):
            apply_events(state, state.assets[slot])

    first_slot = _open_bars(state)
    if first_slot >= 0:
        hold_auction(state)
    if borrows(state) or (first_slot >= 0 and account.open_count):
        enforce_at_marks(state)
        match_range(state, first_slot)

    if account.open_count:
        _close_bars(state)
    if timeline.ends_session and timeline.ends_session[now]:
        _end_session(state, True)
    stop_if_wiped_out(state)


def _miss_the_close(state: State) -> None:
    """Targets that were set outside any timestamp's calls, as in `on_start`, trade at the next open."""
    while top(state, THIS_CLOSE).item:
        order = state.orders[top(state, THIS_CLOSE).item]
        shelve(state, state.assets[order.slot], order, NEXT_OPEN)


def turn_to(state: State, now: int) -> None:
    """Give each symbol its latest bar as of step `now`."""
    account, timeline = state.account, state.timeline
    jump = now - account.step
    account.step = now
    while timeline.event_steps[timeline.next_event] <= now:
        timeline.next_event += 1
        state.listing_changes += 1
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        bar, columns = asset.bar, asset.columns
        row = now if columns.rows == timeline.length else _last_row(asset, timeline.times[now], jump)
        if row > bar.row:
            if bar.row < 0 or 0 <= columns.delisting_step <= now:
                state.listing_changes += 1
            bar.step = now if columns.rows == timeline.length or columns.times[row] == timeline.times[now] else NEVER
            bar.row = row
            bar.previous_close = columns.close[row - 1] if row else 0.0
            bar.open = columns.open[row]
            bar.high = columns.high[row]
            bar.low = columns.low[row]
            bar.close = columns.close[row]
            expect_bar(columns, row + _ROWS_AHEAD)
    state.work += 2 * state.asset_count + 2


def expect_bar(columns: Columns, row: int) -> None:
    """Waiting for a bar's prices to come from memory would take longer than filling an order."""
    prefetch(columns.open, row)
    prefetch(columns.high, row)
    prefetch(columns.low, row)
    prefetch(columns.close, row)


def _last_row(asset: Asset, time: int, jump: int) -> int:
    low, high = asset.bar.row, min(asset.bar.row + jump, asset.columns.rows - 1)
    while low < high:
        middle = (low + high + 1) // 2
        if asset.columns.times[middle] <= time:
            low = middle
        else:
            high = middle - 1
    return low


def _open_bars(state: State) -> int:
    """Link the symbols in which this timestamp can fill something, and gather their orders for the open.

    Returns the first one's slot, or -1. They are taken last first, which is the order that a heap sorts quickest.
    """
    first_slot, slot, is_marked = -1, state.asset_count, False
    while slot:
        slot -= 1
        asset = state.assets[slot]
        is_reached = _is_reached(state, asset) and is_trading(state, asset)
        if not is_marked and (is_reached or borrows(state)):
            mark(state, True)
            prepare_auction(state)
            is_marked = True
        if is_reached:
            gather_at_open(state, asset)
            asset.path.next_slot = first_slot
            first_slot = slot
    return first_slot


def _is_reached(state: State, asset: Asset) -> bool:
    if asset.book.open_count and (
        not is_empty(state, asset.book.heaps + NEXT_OPEN)
        or first_reached(state, asset, DOWN, asset.bar.low)
        or first_reached(state, asset, UP, asset.bar.high)
    ):
        return True
    return asset.position.qty != 0.0 and state.account.held_count == 1 and borrows(state)  # its forced exit may be


def _close_bars(state: State) -> None:
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        if asset.book.open_count and asset.bar.step == state.account.step:
            if not state.settings.has_periods:
                _expire(state, asset, asset.bar.row)
            if not is_empty(state, asset.book.heaps + TRAILS):
                move_trailing_stops(state, asset)


def _expire(state: State, asset: Asset, row: int) -> None:
    while top(state, asset.book.heaps + EXPIRIES).key <= row:
        end(state, state.orders[waiting(state, asset, EXPIRIES)], EXPIRED, TIME_RAN_OUT)


def _end_session_late(state: State, now: int) -> None:
    """A session whose last bar never came is over once a later one begins."""
    timeline = state.timeline
    ends = timeline.session_ends
    if ends and now > 0 and not timeline.ends_session[now - 1] and ends[now] != ends[now - 1]:
        _end_session(state, False)


def _end_session(state: State, on_time: bool) -> None:
    account = state.account
    if account.session_end_step == account.step:
        return
    account.session_end_step = account.step
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        while waiting(state, asset, SESSION_CLOSE) and _has_met_a_bar(state, asset):
            order = state.orders[waiting(state, asset, SESSION_CLOSE)]
            if on_time:
                enqueue(state, order, THIS_CLOSE, 0.0, order.id)
            else:
                shelve(state, asset, order, NEXT_OPEN)  # nobody knew that close for the last
    match_close(state)
    while top(state, DAY_ORDERS).item:
        end(state, state.orders[top(state, DAY_ORDERS).item], EXPIRED, TIME_RAN_OUT)


def _has_met_a_bar(state: State, asset: Asset) -> bool:
    """Whether the symbol has had a bar since its oldest order for the close was placed."""
    placed = state.orders[waiting(state, asset, SESSION_CLOSE)].step
    return asset.bar.row >= 0 and (placed < 0 or asset.columns.times[asset.bar.row] > state.timeline.times[placed])
