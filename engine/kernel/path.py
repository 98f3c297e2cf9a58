"""Inside a bar's range, orders fill in the order that the price reaches them.

A bar has two paths: open, low, high, close; and open, high, low, close. If their fills differ, the worse is kept.
The symbols whose orders the timestamp reaches are linked by `Path.next_slot`, from `first_slot`.
"""

import math
from typing import Final

from engine.kernel.accounting import borrows, exposure, free_margin, note_ambiguity, position_value
from engine.kernel.book import ASKS, BIDS, BUY_STOPS, SELL_STOPS, SKIPPED, WALKS, begin_trial, undo_trial, waiting
from engine.kernel.execution import execute, is_trading, release_legs, review_skipped
from engine.kernel.heap import pop, push, top
from engine.kernel.instrument import NOISE, fee_on, value_of
from engine.kernel.margin import breach, force_all, force_exit, forced_exit_price, is_being_forced, part_way
from engine.kernel.state import IN_RANGE, Asset, State

UP: Final = 1
DOWN: Final = -1
_FORCED: Final = -1  # in place of an order's id
_ROUNDING: Final = 10 * NOISE


def match_range(state: State, first_slot: int) -> None:
    account = state.account
    account.phase = IN_RANGE
    # A lone position's forced exit is one more trigger on its path. Several can only be tested together.
    alone = first_slot >= 0 and state.assets[first_slot].path.next_slot < 0
    tests_together = not state.settings.cash_only and not (
        alone and account.held_count == int(state.assets[first_slot].position.qty != 0.0)
    )
    forces = not state.settings.cash_only and not tests_together
    if tests_together:
        _test_margin_together(state)

    slot = first_slot
    while slot >= 0:
        asset = state.assets[slot]
        _choose_path(state, asset, forces)
        slot = asset.path.next_slot
    if alone:
        _walk(state, state.assets[first_slot], forces)
    else:
        _walk_together(state, first_slot)

    if tests_together:
        _test_margin_together(state)
    slot = first_slot
    while slot >= 0:
        asset = state.assets[slot]
        if waiting(state, asset, SKIPPED) and review_skipped(state, asset) and not alone:
            note_ambiguity(account)  # the cash may have come in time
        slot = asset.path.next_slot


def first_reached(state: State, asset: Asset, direction: int, price: float) -> int:
    """The id of the first resting order that a move in `direction` as far as `price` reaches, or 0."""
    limit = top(state, asset.book.heaps + (ASKS if direction == UP else BIDS))
    stop = top(state, asset.book.heaps + (BUY_STOPS if direction == UP else SELL_STOPS))
    if stop.key > direction * price:
        return limit.item if limit.key < direction * price else 0
    if limit.key >= direction * price or stop.key < limit.key:
        return stop.item
    if limit.key < stop.key:
        return limit.item
    # At one price, the order that reduces the position goes first, and then the older.
    if asset.position.qty:
        return stop.item if direction * asset.position.qty < 0.0 else limit.item
    return min(stop.item, limit.item)


def _next_trigger(state: State, asset: Asset, forces: bool) -> int:
    """Move along the path to the next order, or to the forced exit. 0 once the bar has closed."""
    path, bar = asset.path, asset.bar
    while path.move < path.moves:
        direction = -path.first if path.move == 1 else path.first
        price = bar.close if path.move == 2 else (bar.high if direction == UP else bar.low)
        trigger = 0
        if forces and _may_be_forced(state, asset):
            forced = forced_exit_price(state, asset)
            if forced == path.price:
                return _FORCED
            if direction * asset.position.qty < 0.0 and direction * (price - forced) >= 0.0:
                price, trigger = forced, _FORCED
        order_id = first_reached(state, asset, direction, price)
        if order_id or trigger:
            return order_id if order_id else trigger
        path.move += 1
    return 0


def _may_be_forced(state: State, asset: Asset) -> bool:
    return asset.position.qty != 0.0 and borrows(state) and not is_being_forced(state, asset)


def _fire(state: State, asset: Asset, trigger: int) -> None:
    if trigger == _FORCED:
        force_exit(state, asset, forced_exit_price(state, asset))
        return
    order = state.orders[trigger]
    entries, quote = state.account.entry_count, order.stop if order.armed else order.limit
    execute(state, asset, order, quote, not order.armed)
    if state.account.entry_count > entries:
        asset.path.price = quote
        release_legs(state)


def _walk(state: State, asset: Asset, forces: bool) -> int:
    """Walk the rest of the path. Returns the move in which the last trigger fired, or -1."""
    last_move = -1
    trigger = _next_trigger(state, asset, forces)
    while trigger:
        last_move = asset.path.move
        _fire(state, asset, trigger)
        trigger = _next_trigger(state, asset, forces)
    return last_move


def _choose_path(state: State, asset: Asset, forces: bool) -> None:
    bar, path = asset.bar, asset.path
    falls, rises = first_reached(state, asset, DOWN, bar.low) != 0, first_reached(state, asset, UP, bar.high) != 0
    if forces and _may_be_forced(state, asset):
        forced = forced_exit_price(state, asset)
        falls |= asset.position.qty > 0.0 and forced >= bar.low
        rises |= asset.position.qty < 0.0 and forced <= bar.high
    # With triggers on one side only, and none that their fills can add, the way there makes no difference.
    if (falls and rises) or ((falls or rises) and (asset.book.bracket_count or forces)):
        path.first = _worse_path(state, asset, forces, falls, rises)
        path.moves = 3
    else:
        path.first = UP if rises else DOWN
        path.moves = int(falls or rises)
    path.move = 0


def _worse_path(state: State, asset: Asset, forces: bool, falls: bool, rises: bool) -> int:
    """The direction of its first move."""
    bar = asset.bar
    toward = DOWN if falls else UP
    last_move, fills, traded, equity = _try_path(state, asset, toward, forces)
    if falls != rises and last_move <= 0:
        return toward  # nor does it if they added none that the rest of the bar reaches
    _, other_fills, other_traded, other_equity = _try_path(state, asset, -toward, forces)
    error = _ROUNDING * (abs(equity) + abs(traded) + exposure(asset, bar.close))
    if abs(equity - other_equity) > error:
        note_ambiguity(state.account)
        return toward if equity < other_equity else -toward
    if fills != other_fills or abs(traded - other_traded) > error:
        note_ambiguity(state.account)
    return DOWN


def _try_path(state: State, asset: Asset, first: int, forces: bool) -> tuple[int, int, float, float]:
    """The last move with a trigger, the count and value of the fills, and the equity if the position were closed."""
    account, close = state.account, asset.bar.close
    begin_trial(state, asset)
    asset.path.first = first
    asset.path.move = 0
    asset.path.moves = 3
    last_move = _walk(state, asset, forces)
    traded = 0.0
    for row in range(state.trial.account.entry_count, account.entry_count):
        traded += value_of(asset.instrument, abs(state.entries[row].qty), state.entries[row].price)
    fills = account.entry_count - state.trial.account.entry_count
    equity = account.cash + position_value(asset, close)
    if asset.position.qty:
        equity -= fee_on(asset.instrument, abs(asset.position.qty), exposure(asset, close), False)
    undo_trial(state, asset)
    return last_move, fills, traded, equity


def _walk_together(state: State, first_slot: int) -> None:
    """The oldest order goes first, so it wins the last of the cash. What one symbol frees cannot serve another."""
    account = state.account
    slot = first_slot
    while slot >= 0:
        asset = state.assets[slot]
        asset.path.gained = asset.path.least_gained = 0.0
        _queue_walk(state, asset)
        slot = asset.path.next_slot
    slot = pop(state, WALKS) - 1
    while slot >= 0:
        asset = state.assets[slot]
        path, trigger = asset.path, _next_trigger(state, asset, False)
        if trigger:  # unless another symbol's fill has cancelled it
            free, withheld = free_margin(account), path.gained - path.least_gained
            _fire(state, asset, trigger)
            path.gained += free_margin(account) - free
            path.least_gained = min(path.least_gained, path.gained)
            account.withheld += (path.gained - path.least_gained) - withheld
            _queue_walk(state, asset)
        slot = pop(state, WALKS) - 1
    account.withheld = 0.0


def _queue_walk(state: State, asset: Asset) -> None:
    trigger = _next_trigger(state, asset, False)
    if trigger:
        push(state, WALKS, 0.0, trigger, asset.slot + 1)


def _test_margin_together(state: State) -> None:
    """Take all symbols toward their lows, and all toward their highs. Orders on the way may avert the forced exit."""
    while borrows(state) and state.account.held_count:
        if breach(state, 0) == math.inf:
            return  # it holds even with each position at its own worst price
        falling, rising = breach(state, DOWN), breach(state, UP)
        direction, share = (DOWN, falling) if falling <= rising else (UP, rising)
        if share == math.inf:
            note_ambiguity(state.account)
            return
        if not _walk_part_way(state, direction, share):
            force_all(state, direction, share)
            return


def _walk_part_way(state: State, direction: int, share: float) -> bool:
    """Tells whether any order was reached."""
    reached = False
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        if asset.book.open_count and is_trading(state, asset):
            price = part_way(state, asset, direction, share)
            while first_reached(state, asset, direction, price):
                _fire(state, asset, first_reached(state, asset, direction, price))
                reached = True
    return reached
