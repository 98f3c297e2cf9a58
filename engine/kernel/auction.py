"""Orders that trade at one price per symbol: the open, or a close. Exposure falls before it grows."""

from typing import Final

from engine.kernel.accounting import closing_equity, equity
from engine.kernel.book import (
    ASKS,
    BIDS,
    BUY_STOPS,
    EXPIRIES,
    GROWS,
    IN_GAP,
    NEXT_OPEN,
    QUEUED,
    REVERSES,
    SECOND_TRY,
    SELL_STOPS,
    SHRINKS,
    SKIPPED,
    THIS_CLOSE,
    approach,
    end,
    enqueue,
    level,
    note_change,
    rest,
    shelve,
    target_id,
    waiting,
)
from engine.kernel.execution import execute, is_marketable, is_trading, reaches, release_legs
from engine.kernel.heap import is_empty, push, remove, top
from engine.kernel.instrument import SLACK
from engine.kernel.margin import enforce_at_marks, stop_if_wiped_out
from engine.kernel.sizing import aim, goal_of, wanted
from engine.kernel.state import (
    AT_CLOSE,
    BUY,
    OPEN,
    OWN,
    REJECTED,
    SCALED,
    TARGET_WEIGHT,
    WOULD_TAKE,
    Asset,
    Order,
    State,
    is_target,
)

_AFTER_REDUCERS: Final = 2**62


def gather_at_open(state: State, asset: Asset) -> None:
    """Put the orders that the open reaches into the auction, and let the other new ones rest."""
    heaps = asset.book.heaps
    if not (
        is_empty(state, heaps + BIDS)
        & is_empty(state, heaps + SELL_STOPS)
        & is_empty(state, heaps + ASKS)
        & is_empty(state, heaps + BUY_STOPS)
    ):
        _gather_resting(state, asset)
    while not is_empty(state, heaps + NEXT_OPEN):
        order = state.orders[waiting(state, asset, NEXT_OPEN)]
        if order.delayed and asset.columns.times[asset.bar.row] < state.settings.not_before:
            _delay(state, asset, order)
            continue
        order.delayed = False
        if order.post_only and not order.rested and is_marketable(state, order, asset.bar.open):
            end(state, order, REJECTED, WOULD_TAKE)
        elif order.is_market:
            _join(state, asset, order)
        elif _trades_at_open(state, asset, order):
            _join_at_open(state, asset, order)
        else:
            rest(state, asset, order)


def _gather_resting(state: State, asset: Asset) -> None:
    for heap in range(BUY_STOPS + 1):
        while waiting(state, asset, heap) and _trades_at_open(state, asset, state.orders[waiting(state, asset, heap)]):
            _join_at_open(state, asset, state.orders[waiting(state, asset, heap)])


def _delay(state: State, asset: Asset, order: Order) -> None:
    shelve(state, asset, order, SKIPPED)
    if order.expiry_node and not order.for_day:
        order.expires += 1  # it has not met this bar
        remove(state, order.expiry_node)
        order.expiry_node = push(state, asset.book.heaps + EXPIRIES, float(order.expires), order.id, order.id)


def _is_maker(asset: Asset, order: Order) -> bool:
    return order.limit != 0.0 and not order.armed and (order.rested or asset.instrument.always_pays_limit)


def _trades_at_open(state: State, asset: Asset, order: Order) -> bool:
    bar = asset.bar
    if not is_marketable(state, order, bar.open):
        return False
    return not _is_maker(asset, order) or reaches(state, order, bar.low if order.side > 0 else bar.high)


def _join_at_open(state: State, asset: Asset, order: Order) -> None:
    bar = asset.bar
    if is_marketable(state, order, bar.previous_close) or not bar.previous_close:
        _join(state, asset, order)
    else:
        along = approach(order) * (level(state, order) - bar.previous_close) / abs(bar.open - bar.previous_close)
        enqueue(state, order, IN_GAP, along, order.id)


def _join(state: State, asset: Asset, order: Order) -> None:
    # One bar's targets go by symbol, so that the order of the calls changes nothing.
    rebalances = is_target(order) and not order.queued and order.role == OWN
    rank = (order.step + 1) * 2**32 + (2**31 + order.slot if rebalances else order.id)
    enqueue(state, order, _turn(state, asset, order), 0.0, rank)


def _turn(state: State, asset: Asset, order: Order) -> int:
    position = asset.position
    if order.queued:
        return QUEUED
    if not position.qty:
        return GROWS
    if is_target(order):
        aim(state.account, asset, order, position.mark)
    grows = (order.side == BUY) == (position.qty > 0.0)
    may_reverse = not is_target(order) or order.amount * position.qty < 0.0
    if may_reverse and not grows:
        is_larger = wanted(state, asset, order, position.mark, position.mark, False) > 2.0 * abs(position.qty)
        return REVERSES if is_larger else SHRINKS
    return GROWS if grows else SHRINKS


def prepare_auction(state: State) -> None:
    """Once the positions are marked, and before any order joins."""
    account = state.account
    account.target_equity = equity(account)
    if account.new_weight_count > 1:
        _scale_basket(state)
    account.new_weight_count = 0


def _scale_basket(state: State) -> None:
    """Target weights that together need more margin than there is all shrink alike, or the first would take it all."""
    for at_close in range(2 if state.timeline.ends_session else 1):
        needed, count = 0.0, 0
        for slot in range(state.asset_count):
            asset = state.assets[slot]
            target = state.orders[target_id(asset, at_close > 0)]
            if _is_open_weight(asset, target):
                needed += abs(target.amount) * asset.instrument.initial_margin
                count += 1
        if count > 1 and needed > 1.0 + SLACK:
            for slot in range(state.asset_count):
                target = state.orders[target_id(state.assets[slot], at_close > 0)]
                if _is_open_weight(state.assets[slot], target):
                    target.amount /= needed
                    target.cause = SCALED
                    note_change(state, target)


def _is_open_weight(asset: Asset, target: Order) -> bool:
    """Whether it is an open target for a weight that the symbol may hold."""
    if target.status != OPEN or target.sizing != TARGET_WEIGHT:
        return False
    return target.amount > 0.0 or (target.amount < 0.0 and asset.instrument.may_short)


def hold_auction(state: State) -> None:
    """Each turn's orders trade before the next turn's."""
    account = state.account
    turn, saw_queued = _next_turn(state, SHRINKS), False
    sales_are_done = False
    while turn <= IN_GAP:
        if SHRINKS < turn < IN_GAP and not sales_are_done:
            sales_are_done = True
            enforce_at_marks(state)
            account.target_equity = equity(account)
            account.awaits_sales = account.target_count > 1 and _has_open_sales(state)
        elif turn == SECOND_TRY and saw_queued:
            account.awaits_sales = account.awaits_sales and account.target_count > 1 and _has_open_sales(state)
        saw_queued |= turn == QUEUED
        while not is_empty(state, turn):
            _take_turn(state, turn, saw_queued)
        turn = _next_turn(state, turn + 1)
    account.awaits_sales = False
    release_legs(state)


def _next_turn(state: State, turn: int) -> int:
    while turn <= IN_GAP and is_empty(state, turn):
        turn += 1
    return turn


def _take_turn(state: State, turn: int, saw_queued: bool) -> None:
    account, node = state.account, top(state, turn)
    order = state.orders[node.item]
    asset = state.assets[order.slot]
    if turn == IN_GAP and node.rank < _AFTER_REDUCERS and order.side * asset.position.qty >= 0.0:
        enqueue(state, order, IN_GAP, node.key, _AFTER_REDUCERS + order.id)  # at one price, reducers go first
    elif (order.queued and asset.position.stalled_step == account.step) or (turn == SECOND_TRY and not saw_queued):
        shelve(state, asset, order, NEXT_OPEN)
    else:
        _trade(state, asset, order)
        if account.awaits_sales and order.status == OPEN and is_target(order) and turn < SECOND_TRY:
            enqueue(state, order, SECOND_TRY, 0.0, order.slot)  # a queued sale may yet bring the cash


def _trade(state: State, asset: Asset, order: Order) -> None:
    maker = state.account.phase != AT_CLOSE and _is_maker(asset, order)
    is_auction = asset.instrument.auction_from <= state.account.step < asset.instrument.auction_until
    quote = order.limit if maker and not is_auction else asset.position.mark
    execute(state, asset, order, quote, maker)


def _has_open_sales(state: State) -> bool:
    account = state.account
    state.work += state.asset_count
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        target, position = state.orders[asset.book.target_id], asset.position
        is_held_up = not is_trading(state, asset) or position.stalled_step == account.step or target.queued
        is_waiting = is_held_up and target.status == OPEN
        if is_waiting and position.qty and abs(goal_of(account, asset, target, position.mark)) < abs(position.qty):
            return True
    return False


def match_close(state: State) -> None:
    """Fill the market orders in THIS_CLOSE at the close just seen. A symbol that is not trading waits for its open."""
    if not top(state, THIS_CLOSE).item:
        return
    state.account.phase = AT_CLOSE
    closing_equity(state)
    prepare_auction(state)
    while top(state, THIS_CLOSE).item:
        order = state.orders[top(state, THIS_CLOSE).item]
        asset = state.assets[order.slot]
        if is_trading(state, asset):
            _join(state, asset, order)
        else:
            shelve(state, asset, order, NEXT_OPEN)
    hold_auction(state)
    enforce_at_marks(state)
    stop_if_wiped_out(state)
