"""The env's compiled loops. They place orders and move through the bars; the kernel fills and values them.

Each episode has its own copy of its market's `State` and assets. No order outlives its step, so the copies can all
share that market's tables of orders and fills.
"""

import math
from typing import Any, Final

from engine.compiled.functions import helper
from engine.compiled.kernel import call
from engine.compiled.records import copy_items
from engine.kernel.accounting import closing_equity
from engine.kernel.book import end, forget_history, newest_open
from engine.kernel.carry import is_delisted
from engine.kernel.instrument import value_of
from engine.kernel.records import Pointer, Record, clear, prefetch, record
from engine.kernel.state import BY_STRATEGY, CANCELLED, FILL, NEVER, Asset, State
from engine.kernel.step import FOLLOW, PLACE_BUY, PLACE_SELL, STEP, turn_to
from engine.rl.actions import BUY, fit_weights, is_allowed, limit_price, share_of

LEAST_LEFT: Final = 1e-6  # the share of equity that a wiped-out account is taken to keep, so that it has a logarithm
LINES: Final = 4
_PLACES_ORDER: Final = 2  # a bit of a line's number; the other says that a position is held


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

    state: Pointer[State]  # as an episode begins
    first: int  # its moments
    last: int
    first_rows: Pointer[int]  # by slot: where the symbol's features begin


@record
class Episode(Record):
    market: int
    first: int  # its moments
    now: int
    last: int
    bought: int  # how many of its unit prices are in use
    sold: int
    next_in_line: int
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

    position: float
    qty: float
    price: float
    entry_price: float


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
    choices: Pointer[int]  # by episode, unless the actions are weights
    thetas: Pointer[float]
    markets: Pointer[Market]
    moments: Pointer[Moment]
    episodes: Pointer[Episode]
    states: Pointer[State]
    assets: Pointer[Asset]  # `width` for each episode, like the holdings
    holdings: Pointer[Holding]
    lines: Pointer[int]  # the first episode in each
    unit_prices: Pointer[float]  # for each episode, the prices of its purchases, oldest first


def step_orders(batch: Batch, features: Any, observations: Any) -> int:
    """Place each running episode's order, and move it one moment on. Returns how many episodes are over."""
    _line_up(batch)
    over = batch.count
    for line in range(LINES):
        number = batch.lines[line]
        while number >= 0:
            episode = batch.episodes[number]
            if line & _PLACES_ORDER:
                theta = batch.thetas[number] * episode.volatility
                _place_order(batch, batch.states[number], batch.choices[number], theta)
            _step(batch, number, 1, episode.next_in_line)  # a constant width spares the loops over symbols
            _observe(batch, number, 1, features, observations)
            over -= not (episode.terminated or episode.truncated)
            number = episode.next_in_line
    return over


def step_weights(batch: Batch, weights: Any, bounds: Any, features: Any, observations: Any) -> int:
    """The same for target weights."""
    over = 0
    for number in range(batch.count):
        episode = batch.episodes[number]
        if not (episode.terminated or episode.truncated):
            _set_targets(batch, batch.states[number], weights[number], bounds)
            _step(batch, number, batch.width, number + 1)
        over += episode.terminated or episode.truncated
    for number in range(batch.count):  # apart, since so many copies would make the kernel wait for memory
        _observe(batch, number, batch.width, features, observations)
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
            clear(episode)
            _place(batch, episode, int(draw * batch.places))
            new = batch.states[number] = batch.markets[episode.market].state[0]
            state = batch.states[number]
            state.assets = batch.assets[number * batch.width]  # type: ignore[assignment]  # it takes the address
            for slot in range(batch.width):
                state.assets[slot] = new.assets[slot]
                clear(batch.holdings[number * batch.width + slot])
            turn_to(state, batch.moments[episode.now].step)  # not through the steps before, on which cash may earn
            _move(batch, state, episode)
            _observe(batch, number, batch.width, features, observations)
    return count


@helper
def _line_up(batch: Batch) -> None:
    """Link the running episodes that will do alike, so that the processor foresees most of the kernel's branches."""
    for line in range(LINES):
        batch.lines[line] = -1
    for number in range(batch.count - 1, -1, -1):
        episode, position = batch.episodes[number], batch.holdings[number].position
        if not (episode.terminated or episode.truncated):
            places_order = is_allowed(batch.choices[number], position, batch.most_units > 0)
            line = _PLACES_ORDER * places_order + (position > 0)
            episode.next_in_line, batch.lines[line] = batch.lines[line], number


@helper
def _step(batch: Batch, number: int, width: int, following: int) -> None:
    """The episode `following` is fetched meanwhile, since a batch outgrows the processor's nearest cache."""
    episode, state, first = batch.episodes[number], batch.states[number], number * width
    for slot in range(width):
        holding, position = batch.holdings[first + slot], state.assets[slot].position
        holding.entry_price = position.entry_price if position.qty else 0.0
        holding.qty = holding.price = 0.0
    episode.is_first = episode.now == episode.first
    episode.now += 1
    before = episode.equity
    _move(batch, state, episode)
    episode.log_return = math.log(max(episode.equity / before, LEAST_LEFT))
    _read_fills(batch, state, episode, first)
    is_forced = False
    for slot in range(width):
        batch.holdings[first + slot].position = state.assets[slot].position.qty
        is_forced |= _cancel_orders(state, state.assets[slot])
        prefetch(batch.assets, following * width + slot)
    prefetch(batch.episodes, following)
    forget_history(state)
    if batch.most_units:
        _track_units(batch, number)
    sold_out = batch.end_on_sale and batch.holdings[first].qty < 0 and not batch.holdings[first].position
    episode.terminated = sold_out or is_forced or state.account.wiped_out_step != NEVER
    episode.truncated = episode.now == episode.last and not episode.terminated


@helper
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


@helper
def _cancel_orders(state: State, asset: Asset) -> bool:
    """Returns whether a forced exit was still under way."""
    is_forced = False
    while asset.book.open_count:
        order = state.orders[newest_open(state, asset)]
        is_forced |= order.id == asset.position.forced_id
        end(state, order, CANCELLED, BY_STRATEGY)
    return is_forced


@helper
def _place_order(batch: Batch, state: State, choice: int, theta: float) -> None:
    asset, request = state.assets[0], state.request
    request.good_for = 1.0
    if batch.most_units:
        request.qty = 1.0 if choice == BUY else min(asset.position.qty, 1.0)
    if batch.by_limit:
        request.limit = limit_price(asset.bar.close, theta)
    call(state, PLACE_BUY if choice == BUY else PLACE_SELL, state.account.step, 0)


@helper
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


@helper
def _is_ready(batch: Batch, state: State, asset: Asset) -> bool:
    return asset.bar.row >= batch.warmup and not is_delisted(state, asset)


@helper
def _move(batch: Batch, state: State, episode: Episode) -> None:
    moment = batch.moments[episode.now]
    prefetch(batch.moments, episode.now + 3)  # the processor cannot follow so many episodes by itself
    if call(state, STEP, moment.step, 0) < 0:
        raise MemoryError("the env's broker has run out of room")
    episode.equity = closing_equity(state)
    episode.time = moment.time
    episode.volatility = moment.volatility
    episode.market_return = moment.market_return


@helper
def _read_fills(batch: Batch, state: State, episode: Episode, first_holding: int) -> None:
    episode.fee = 0.0
    for row in range(state.account.entry_count):
        entry = state.entries[row]
        if entry.kind == FILL:
            holding = batch.holdings[first_holding + entry.slot]
            total = holding.qty + entry.qty
            # The volume cap can split an order between a close and the next open.
            in_parts = holding.qty * entry.qty > 0.0
            holding.price = (holding.qty * holding.price + entry.qty * entry.price) / total if in_parts else entry.price
            holding.qty = total
            episode.fee += entry.fee


@helper
def _track_units(batch: Batch, number: int) -> None:
    """Units are sold oldest first, where the kernel keeps only their average price."""
    episode, holding, first = batch.episodes[number], batch.holdings[number], number * batch.most_units
    holding.entry_price = batch.unit_prices[first + episode.sold] if episode.bought else 0.0
    if holding.qty > 0:
        batch.unit_prices[first + episode.bought] = holding.price
        episode.bought += 1
    elif not holding.position:
        episode.bought = episode.sold = 0
    elif holding.qty and episode.sold + 1 < episode.bought:
        episode.sold += 1


@helper
def _observe(batch: Batch, number: int, width: int, features: Any, observations: Any) -> None:
    """As `Agent` does in a backtest. `observations` are flat."""
    episode, state, window = batch.episodes[number], batch.states[number], batch.obs_length * batch.columns
    for slot in range(width):
        asset, first = state.assets[slot], (number * width + slot) * (window + batch.observes_position)
        if not batch.by_weights or _is_ready(batch, state, asset):
            last = (batch.markets[episode.market].first_rows[slot] + asset.bar.row + 1) * batch.columns
            copy_items(observations, first, features, last - window, window)
            prefetch(features, last + 8 * batch.columns)
        else:
            for place in range(window):
                observations[first + place] = 0.0
        if batch.by_weights:
            value = value_of(asset.instrument, asset.position.qty, asset.bar.close)
            observations[first + window] = share_of(value, episode.equity)
        elif batch.observes_position:
            observations[first + window] = asset.position.qty > 0


for _function in (is_allowed, limit_price, fit_weights, share_of):
    helper(_function)
