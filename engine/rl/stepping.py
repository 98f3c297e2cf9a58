"""The env's compiled loops. They place orders and move through the bars; the kernel fills and values them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from engine.compiled.jit import OPTIONS, compile_loop, jitable
from engine.kernel import state
from engine.kernel.execution import execute, match_alone
from engine.kernel.marks import mark
from engine.kernel.rounding import round_limit
from engine.rl import actions, observation
from engine.rl.actions import is_allowed, limit_price
from engine.rl.observation import copy_into, write_observation

EPISODE = np.dtype(
    [
        ("row", "i8"),
        ("last_row", "i8"),
        ("bought", "i8"),  # how many of its `entries` are in use
        ("sold", "i8"),
        # The rest describe the latest step.
        ("equity", "f8"),
        ("log_return", "f8"),
        ("position", "f8"),
        ("qty", "f8"),
        ("price", "f8"),
        ("fee", "f8"),
        ("entry_price", "f8"),
        ("terminated", "?"),
        ("truncated", "?"),
    ],
    align=True,
)


class Markets(NamedTuple):
    # One of each for every episode.
    episodes: Any
    accounts: Any
    holdings: Any
    entries: Any  # the prices of its purchases, oldest first
    observations: Any
    choices: Any
    thetas: Any
    # Shared.
    prices: Any
    features: Any  # flat
    tickets: Any  # a blank one, and the one in use
    columns: int
    obs_length: int
    by_limit: bool
    by_unit: bool
    end_on_sale: bool


@overload(copy_into, jit_options=OPTIONS)  # type: ignore[arg-type]
def _copy_by_loop(target: Any, source: Any) -> Any:
    def copy(target: Any, source: Any) -> None:  # numba's slice assignment allocates
        for place in range(len(source)):
            target[place] = source[place]

    return copy


for _function in (is_allowed, limit_price, write_observation):
    jitable(_function)


@jitable
def _turn_to(account: Any, holding: Any, prices: Any, row: int) -> None:
    account.step = holding.step = row
    bar = holding.bar
    bar.open, bar.high, bar.low = prices[row, 0], prices[row, 1], prices[row, 2]
    bar.close, bar.volume = prices[row, 3], prices[row, 4]


@jitable
def _note_fill(episode: Any, qty: float, price: float, fee: float) -> None:
    if qty:
        # The volume cap can split an order between a close and the next open.
        episode.price = (episode.qty * episode.price + qty * price) / (episode.qty + qty) if episode.qty else price
        episode.qty += qty
        episode.fee += fee


@jitable
def _track_entries(episode: Any, entries: Any, by_unit: bool) -> None:
    if episode.qty > 0:
        entries[episode.bought] = episode.price
        episode.bought += 1
    elif not episode.position:
        episode.bought = episode.sold = 0
    elif by_unit and episode.sold + 1 < episode.bought:
        episode.sold += 1


def _step_loop(markets: Any) -> int:
    """Take each running episode's action, and move it one bar on. Returns how many episodes are over."""
    prices, features, tickets, by_unit = markets.prices, markets.features, markets.tickets, markets.by_unit
    columns, window = markets.columns, markets.columns * markets.obs_length
    over = 0
    for number in range(len(markets.episodes)):
        episode = markets.episodes[number]
        if episode.terminated or episode.truncated:
            over += 1
            continue
        account, holdings = markets.accounts[number], markets.holdings[number : number + 1]
        holding, order, choice = holdings[0], tickets[1], markets.choices[number]
        episode.qty = episode.price = episode.fee = 0.0
        episode.entry_price = markets.entries[number, episode.sold] if episode.bought else 0.0

        placed = is_allowed(choice, holding.position, by_unit)
        if placed:
            tickets[1] = tickets[0]
            order.step = episode.row
            order.direction = state.BUY if choice == actions.BUY else state.SELL
            if by_unit:
                order.sizing, order.amount = state.UNITS, 1.0 if choice == actions.BUY else min(holding.position, 1.0)
            else:
                order.sizing = state.ALL_CASH if choice == actions.BUY else state.WHOLE_LONG
            if markets.by_limit:
                limit = limit_price(holding.bar.close, markets.thetas[number])
                order.limit_price = round_limit(holding, order.direction, limit)
            elif account.fills_at_close:
                qty, price, fee = execute(account, holding, order, holding.bar.close, False)
                _note_fill(episode, qty, price, fee)

        episode.row += 1
        _turn_to(account, holding, prices, episode.row)
        if placed and order.state == state.OPEN:
            qty, price, fee, _ = match_alone(account, holdings, order)
            _note_fill(episode, qty, price, fee)
        equity = mark(account, holdings, False)
        episode.log_return = math.log(equity / episode.equity)
        episode.equity, episode.position = equity, holding.position
        if episode.qty:
            _track_entries(episode, markets.entries[number], by_unit)

        end = (episode.row + 1) * columns
        write_observation(markets.observations[number], features[end - window : end], holding.position)
        episode.terminated = markets.end_on_sale and episode.qty < 0 and not holding.position
        episode.truncated = episode.row == episode.last_row and not episode.terminated
        over += episode.terminated or episode.truncated
    return over


def _restart_loop(
    markets: Any, new_account: Any, new_holdings: Any, spans: Any, length: int, numbers: Any, draws: Any
) -> None:
    """Start these episodes afresh, each at the place that its draw, from 0 to 1, picks.

    An episode may hang over either end of its symbol's bars and is cut short there, so all bars are drawn equally.
    """
    overhang = max(length - 1, 0)
    places = 0
    for span in range(len(spans)):
        places += spans[span, 2] - spans[span, 1] + overhang
    for turn, number in enumerate(numbers):
        episode = markets.episodes[number]
        place, span = int(draws[turn] * places), 0
        while span + 1 < len(spans) and place >= spans[span, 2] - spans[span, 1] + overhang:
            place -= spans[span, 2] - spans[span, 1] + overhang
            span += 1
        episode.row, episode.last_row = spans[span, 1], spans[span, 2]
        if length:
            start = episode.row + place - overhang
            episode.row, episode.last_row = max(start, episode.row), min(start + length, episode.last_row)

        markets.accounts[number] = new_account[0]
        markets.holdings[number] = new_holdings[spans[span, 0]]
        account, holdings = markets.accounts[number], markets.holdings[number : number + 1]
        _turn_to(account, holdings[0], markets.prices, episode.row)
        episode.equity = mark(account, holdings, False)
        episode.bought = episode.sold = 0
        episode.log_return = episode.position = episode.qty = episode.price = episode.fee = episode.entry_price = 0.0
        episode.terminated = episode.truncated = False
        end = (episode.row + 1) * markets.columns
        window = markets.features[end - markets.columns * markets.obs_length : end]
        write_observation(markets.observations[number], window, 0.0)


step_markets = compile_loop(_step_loop, actions, observation)
restart_markets = compile_loop(_restart_loop, actions, observation)
