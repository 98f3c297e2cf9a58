"""The env's compiled loops. They place orders and move through the bars; the kernel fills and values them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from engine.compiled.jit import OPTIONS, jitable
from engine.compiled.kernel import call, states_at
from engine.compiled.records import pointer_at
from engine.kernel import state as kernel
from engine.kernel import step
from engine.kernel.accounting import closing_equity
from engine.kernel.book import forget_history
from engine.rl import actions
from engine.rl.actions import is_allowed, limit_price
from engine.rl.observation import copy_into, write_observation

EPISODE = np.dtype(
    [
        ("row", "i8"),
        ("last_row", "i8"),
        ("slot", "i8"),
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
    positions: Any
    entries: Any  # the prices of its purchases, oldest first
    observations: Any
    choices: Any
    thetas: Any
    # Shared.
    instruments: Any  # by slot
    features: Any  # flat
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


_accounts_at, _positions_at, _instruments_at = map(pointer_at, (kernel.Account, kernel.Position, kernel.Instrument))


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


def step_markets(markets: Any, address: int) -> int:
    """Take each running episode's action, and move it one bar on. Returns how many episodes are over.

    No order outlives a step, so the episodes take turns at one broker's state, which is at `address`.
    """
    features, by_unit = markets.features, markets.by_unit
    columns, window = markets.columns, markets.columns * markets.obs_length
    state = states_at(address)[0]
    asset, request = state.assets[0], state.request
    accounts, positions = _accounts_at(markets.accounts.ctypes.data), _positions_at(markets.positions.ctypes.data)
    over = 0
    for number in range(len(markets.episodes)):
        episode = markets.episodes[number]
        if episode.terminated or episode.truncated:
            over += 1
            continue
        state.account = accounts[number]
        asset.position = positions[number]
        asset.instrument = _instruments_at(markets.instruments.ctypes.data)[episode.slot]
        asset.bar.row = -1
        step.turn_to(state, episode.row)
        choice = markets.choices[number]
        episode.qty = episode.price = episode.fee = 0.0
        episode.entry_price = markets.entries[number, episode.sold] if episode.bought else 0.0

        if is_allowed(choice, asset.position.qty, by_unit):
            request.good_for = 1.0
            if by_unit:
                request.qty = 1.0 if choice == actions.BUY else min(asset.position.qty, 1.0)
            if markets.by_limit:
                request.limit = limit_price(asset.bar.close, markets.thetas[number])
            call(state, step.PLACE_BUY if choice == actions.BUY else step.PLACE_SELL, episode.row, 0)
        episode.row += 1
        call(state, step.STEP, episode.row, 0)
        for row in range(state.account.entry_count):
            _note_fill(episode, state.entries[row].qty, state.entries[row].price, state.entries[row].fee)
        equity, holding = closing_equity(state), asset.position
        forget_history(state)
        accounts[number] = state.account
        positions[number] = holding
        episode.log_return = math.log(equity / episode.equity)
        episode.equity, episode.position = equity, holding.qty
        if episode.qty:
            _track_entries(episode, markets.entries[number], by_unit)

        end = (episode.row + 1) * columns
        write_observation(markets.observations[number], features[end - window : end], holding.qty)
        episode.terminated = markets.end_on_sale and episode.qty < 0 and not holding.qty
        episode.truncated = episode.row == episode.last_row and not episode.terminated
        over += episode.terminated or episode.truncated
    return over


def restart_markets(
    markets: Any, new_account: Any, new_position: Any, spans: Any, length: int, numbers: Any, draws: Any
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
        markets.positions[number] = new_position[0]
        episode.slot, episode.equity = spans[span, 0], new_account[0].cash
        episode.bought = episode.sold = 0
        episode.log_return = episode.position = episode.qty = episode.price = episode.fee = episode.entry_price = 0.0
        episode.terminated = episode.truncated = False
        end = (episode.row + 1) * markets.columns
        window = markets.features[end - markets.columns * markets.obs_length : end]
        write_observation(markets.observations[number], window, 0.0)
