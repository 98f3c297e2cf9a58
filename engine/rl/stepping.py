"""The env's compiled loops. They place orders and move through the bars; the kernel fills and values them.

No order outlives its step, so between steps an episode is only an account and its positions. Each market therefore has
one broker, which the episodes borrow in turn.
"""

import math
from typing import Any, Final

from engine.compiled.jit import jitable
from engine.compiled.kernel import call
from engine.compiled.records import copy_items
from engine.kernel.accounting import closing_equity
from engine.kernel.book import end, forget_history, newest_open
from engine.kernel.carry import is_delisted
from engine.kernel.instrument import value_of
from engine.kernel.records import Pointer, Record, prefetch, record
from engine.kernel.state import BY_STRATEGY, CANCELLED, FILL, NEVER, Account, Asset, LatestBar, Position, State
from engine.kernel.step import FOLLOW, PLACE_BUY, PLACE_SELL, STEP, turn_to
from engine.rl.actions import BUY, fit_weights, is_allowed, limit_price, share_of

LEAST_LEFT: Final = 1e-6  # the share of equity that a wiped-out account is taken to keep, so that it has a logarithm


@record
class Moment(Record):
    """A timestamp at which the policy decides."""

    step: int  # on its market's tape
    time: int
    volatility: float
    market_return: float  # since the moment before


@record
class Market(Record):
    """One symbol or, for target weights, all of them."""

    state: Pointer[State]
    new_account: Account
    first: int  # its moments
    last: int
    first_rows: Pointer[int]  # by slot: where the symbol's features begin


@record
class Episode(Record):
    account: Account
    next_event: int
    market: int
    first: int  # its moments
    now: int
    last: int
    bought: int  # how many of its unit prices are in use
    sold: int
    # The rest describe the latest step.
    time: int
    volatility: float
    market_return: float
    equity: float
    log_return: float
    fee: float
    is_first: bool
    terminated: bool
    truncated: bool


@record
class Holding(Record):
    """One symbol of an episode."""

    bar: LatestBar
    kept: Position
    position: float
    qty: float
    price: float
    entry_price: float
    is_ready: bool  # to be observed


@record
class Batch(Record):
    count: int
    width: int  # symbols in each episode
    length: int  # of an episode; 0 for a pass over all the bars
    places: int  # at which one can start, counting on through the markets
    group: int  # neighbouring episodes that run on the same bars
    most_units: int  # 0 unless it trades by the unit
    columns: int
    obs_length: int
    warmup: int
    observes_position: bool
    by_limit: bool
    by_weights: bool
    end_on_sale: bool
    blank: Holding
    choices: Pointer[int]  # by episode, unless the actions are weights
    thetas: Pointer[float]
    markets: Pointer[Market]
    moments: Pointer[Moment]
    episodes: Pointer[Episode]
    holdings: Pointer[Holding]
    unit_prices: Pointer[float]  # for each episode, the prices of its purchases, oldest first


def step_all(batch: Batch, weights: Any, bounds: Any, features: Any, observations: Any) -> int:
    """Take each running episode's action, and move it one moment on. Returns how many episodes are over."""
    over = 0
    for number in range(batch.count):
        episode = batch.episodes[number]
        if not (episode.terminated or episode.truncated):
            state = _borrow(batch, number)
            if batch.by_weights:
                _set_targets(batch, state, weights[number], bounds)
            else:
                _place_order(batch, state, batch.choices[number], batch.thetas[number] * episode.volatility)
            episode.is_first = episode.now == episode.first
            episode.now += 1
            before = episode.equity
            _move(batch, state, episode)
            episode.log_return = math.log(max(episode.equity / before, LEAST_LEFT))
            _read_fills(batch, state, number)
            is_forced = _give_back(batch, state, number)
            sold_out = batch.end_on_sale and batch.holdings[number].qty < 0 and not batch.holdings[number].position
            episode.terminated = sold_out or is_forced or episode.account.wiped_out_step != NEVER
            episode.truncated = episode.now == episode.last and not episode.terminated
        over += episode.terminated or episode.truncated
    for number in range(batch.count):  # apart, since these copies would make the kernel wait for memory
        _observe(batch, number, features, observations[number])
    return over


def restart_some(batch: Batch, chosen: Any, draws: Any, features: Any, observations: Any) -> int:
    """Start afresh the `chosen` episodes that are over, each where its draw from 0 to 1 says. Returns how many."""
    count, group, draw = 0, -1, 0.0
    for number in range(batch.count):
        episode = batch.episodes[number]
        if chosen[number] and (episode.terminated or episode.truncated):
            if number // batch.group != group:
                group, draw = number // batch.group, draws[count]
            count += 1
            _place(batch, episode, int(draw * batch.places))
            episode.account = batch.markets[episode.market].new_account
            episode.next_event = episode.bought = episode.sold = 0
            episode.log_return = episode.fee = 0.0
            episode.is_first = episode.terminated = episode.truncated = False
            for slot in range(batch.width):
                batch.holdings[number * batch.width + slot] = batch.blank
            state = _borrow(batch, number)
            turn_to(state, batch.moments[episode.now].step)  # not through the steps before, on which cash may earn
            _move(batch, state, episode)
            _give_back(batch, state, number)
            _observe(batch, number, features, observations[number])
    return count


@jitable
def _place(batch: Batch, episode: Episode, place: int) -> None:
    """An episode may hang over either end of its market, and is cut short there, so all bars are equally likely."""
    overhang, episode.market = max(batch.length - 1, 0), 0
    market = batch.markets[0]
    while place >= market.last - market.first + overhang:
        place -= market.last - market.first + overhang
        episode.market += 1
        market = batch.markets[episode.market]
    start = market.first + place - overhang if batch.length else market.first
    episode.first = episode.now = max(start, market.first)
    episode.last = min(start + batch.length, market.last) if batch.length else market.last


@jitable
def _borrow(batch: Batch, number: int) -> State:
    episode = batch.episodes[number]
    state = batch.markets[episode.market].state[0]
    state.account = episode.account
    state.timeline.next_event = episode.next_event
    for slot in range(batch.width):
        asset, holding = state.assets[slot], batch.holdings[number * batch.width + slot]
        asset.bar = holding.bar
        asset.position = holding.kept
        holding.entry_price = holding.kept.entry_price if holding.kept.qty else 0.0
    return state


@jitable
def _give_back(batch: Batch, state: State, number: int) -> bool:
    """Leave the broker with no orders and an empty ledger. Returns whether a forced exit was still under way."""
    episode, is_forced = batch.episodes[number], False
    for slot in range(batch.width):
        asset = state.assets[slot]
        while asset.book.open_count:
            order = state.orders[newest_open(state, asset)]
            is_forced |= order.id == asset.position.forced_id
            end(state, order, CANCELLED, BY_STRATEGY)
    forget_history(state)
    for slot in range(batch.width):
        asset, holding = state.assets[slot], batch.holdings[number * batch.width + slot]
        holding.bar = asset.bar
        holding.kept = asset.position
        holding.position = asset.position.qty
        holding.is_ready = not batch.by_weights or _is_ready(batch, state, asset)
    episode.account = state.account
    episode.next_event = state.timeline.next_event
    return is_forced


@jitable
def _place_order(batch: Batch, state: State, choice: int, theta: float) -> None:
    asset, request = state.assets[0], state.request
    if is_allowed(choice, asset.position.qty, batch.most_units > 0):
        request.good_for = 1.0
        if batch.most_units:
            request.qty = 1.0 if choice == BUY else min(asset.position.qty, 1.0)
        if batch.by_limit:
            request.limit = limit_price(asset.bar.close, theta)
        call(state, PLACE_BUY if choice == BUY else PLACE_SELL, state.account.step, 0)


@jitable
def _set_targets(batch: Batch, state: State, weights: Any, bounds: Any) -> None:
    for slot in range(batch.width):
        if not _is_ready(batch, state, state.assets[slot]):
            weights[slot] = 0.0
    fit_weights(weights, bounds)
    plan = state.plan
    plan.count = plan.done = 0
    for slot in range(batch.width):
        if weights[slot] or state.assets[slot].position.qty:
            target = plan.targets[plan.count]
            target.step, target.slot, target.amount = state.account.step, slot, weights[slot]
            plan.count += 1
    call(state, FOLLOW, state.account.step, 0)


@jitable
def _is_ready(batch: Batch, state: State, asset: Asset) -> bool:
    return asset.bar.row >= batch.warmup and not is_delisted(state, asset)


@jitable
def _move(batch: Batch, state: State, episode: Episode) -> None:
    moment = batch.moments[episode.now]
    prefetch(batch.moments, episode.now + 3)  # the processor cannot follow so many episodes by itself
    if call(state, STEP, moment.step, 0) < 0:
        raise MemoryError("the env's broker has run out of room")
    episode.equity = closing_equity(state)
    episode.time = moment.time
    episode.volatility = moment.volatility
    episode.market_return = moment.market_return


@jitable
def _read_fills(batch: Batch, state: State, number: int) -> None:
    episode = batch.episodes[number]
    episode.fee = 0.0
    for slot in range(batch.width):
        holding = batch.holdings[number * batch.width + slot]
        holding.qty = holding.price = 0.0
    for row in range(state.account.entry_count):
        entry = state.entries[row]
        if entry.kind == FILL:
            holding = batch.holdings[number * batch.width + entry.slot]
            total = holding.qty + entry.qty
            # The volume cap can split an order between a close and the next open.
            in_parts = holding.qty * entry.qty > 0.0
            holding.price = (holding.qty * holding.price + entry.qty * entry.price) / total if in_parts else entry.price
            holding.qty = total
            episode.fee += entry.fee
    if batch.most_units:
        _track_units(batch, number, state.assets[0].position.qty)


@jitable
def _track_units(batch: Batch, number: int, position: float) -> None:
    """Units are sold oldest first, where the kernel keeps only their average price."""
    episode, holding, first = batch.episodes[number], batch.holdings[number], number * batch.most_units
    holding.entry_price = batch.unit_prices[first + episode.sold] if episode.bought else 0.0
    if holding.qty > 0:
        batch.unit_prices[first + episode.bought] = holding.price
        episode.bought += 1
    elif not position:
        episode.bought = episode.sold = 0
    elif holding.qty and episode.sold + 1 < episode.bought:
        episode.sold += 1


@jitable
def _observe(batch: Batch, number: int, features: Any, observation: Any) -> None:
    """As `Agent` does in a backtest."""
    episode = batch.episodes[number]
    window, market = batch.obs_length * batch.columns, batch.markets[episode.market]
    for slot in range(batch.width):
        holding = batch.holdings[number * batch.width + slot]
        part = observation[slot * (window + batch.observes_position) :]
        if holding.is_ready:
            last = (market.first_rows[slot] + holding.bar.row + 1) * batch.columns
            copy_items(part, features[last - window :], window)
            prefetch(features, last + 8 * batch.columns)
        else:
            for place in range(window):
                part[place] = 0.0
        if batch.by_weights:
            value = value_of(market.state[0].assets[slot].instrument, holding.position, holding.bar.close)
            part[window] = share_of(value, episode.equity)
        elif batch.observes_position:
            part[window] = holding.position > 0


for _function in (is_allowed, limit_price, fit_weights, share_of):
    jitable(_function)
