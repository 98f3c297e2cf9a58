"""What holding brings without a trade: interest, funding, dividends, splits and delistings."""

from typing import Final

from engine.kernel.accounting import add_entry, best_price, exposure, strategy_row
from engine.kernel.book import BUY_STOPS, end, newest_open, note_change, older_open, refile_trail, shelve
from engine.kernel.execution import book_fill
from engine.kernel.instrument import nearest_lot, round_limit, value_of
from engine.kernel.legs import record_move
from engine.kernel.margin import cancel_all, exit_order, is_being_forced
from engine.kernel.state import (
    CANCELLED,
    CASH_INTEREST,
    DELISTED,
    DELISTING,
    DIVIDEND,
    FUNDING,
    INTEREST,
    LEG_UNITS,
    NEVER,
    SPLIT,
    TARGET_UNITS,
    Asset,
    Order,
    State,
    is_leg,
)

_YEAR: Final = 365 * 24 * 3600 * 1e6  # in microseconds


def yearly_interest(state: State) -> tuple[float, float]:
    """What the account owes and earns in a year, as it stands at the latest closes."""
    account = state.account
    if account.wiped_out_step != NEVER:
        return 0.0, 0.0
    longs = on_longs = shorts = owed = 0.0
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        if asset.position.qty and not asset.instrument.is_derivative:
            value = exposure(asset, asset.bar.close)
            if asset.position.qty < 0.0:
                shorts += value
                owed += value * asset.instrument.borrow_rate
            else:
                longs += value
                on_longs += value * asset.instrument.borrow_rate
    if account.cash < 0.0 and longs and not state.settings.cash_only:
        owed -= account.cash * (on_longs / longs)  # a loan costs the rates of what it has bought
    rates = state.timeline.cash_rate
    # The proceeds of a short are the lender's collateral, so they are not idle.
    return owed, max(account.cash - shorts, 0.0) * rates[account.step] if rates else 0.0


def pay_interest(state: State, owed: float, earned: float) -> None:
    """For the time since the previous timestamp."""
    step, times = state.account.step, state.timeline.times
    years = float(times[step] - times[step - 1]) / _YEAR
    _pay_on_cash(state, INTEREST, owed * years)
    _pay_on_cash(state, CASH_INTEREST, -earned * years)


def _pay_on_cash(state: State, kind: int, cost: float) -> None:
    if cost:
        state.account.cash -= cost
        entry = add_entry(state, state.assets[0], kind, 0.0, 0.0, cost)
        entry.slot = -1
        entry.position = entry.basis = 0.0


def apply_events(state: State, asset: Asset) -> None:
    """At the open, before any fill, to the position that came into the bar."""
    bar, columns, qty = asset.bar, asset.columns, asset.position.qty
    if columns.delisting_step == state.account.step:
        _delist(state, asset)
    elif bar.step == state.account.step:
        # A comparison with NaN is false, so NaN is no event.
        if qty and columns.funding and abs(columns.funding[bar.row]) > 0.0:
            price = columns.mark[bar.row] if columns.mark and columns.mark[bar.row] > 0.0 else bar.open
            _pay(state, asset, FUNDING, price, value_of(asset.instrument, qty, price) * columns.funding[bar.row])
        if qty and columns.cash_dividend and abs(columns.cash_dividend[bar.row]) > 0.0:
            dividend = columns.cash_dividend[bar.row]
            _pay(state, asset, DIVIDEND, dividend, -value_of(asset.instrument, qty, dividend))
        if columns.split_ratio and columns.split_ratio[bar.row] > 0.0 and columns.split_ratio[bar.row] != 1.0:
            _split(state, asset, columns.split_ratio[bar.row])


def _pay(state: State, asset: Asset, kind: int, price: float, cost: float) -> None:
    state.account.cash -= cost
    add_entry(state, asset, kind, asset.position.qty, price, cost)


def _split(state: State, asset: Asset, ratio: float) -> None:
    position = asset.position
    asset.bar.previous_close /= ratio
    if position.qty:
        before = position.qty
        position.best_price = best_price(asset, asset.bar.row - 1) / ratio
        position.entry_price /= ratio
        position.qty = nearest_lot(asset.instrument, before * ratio)
        add_entry(state, asset, SPLIT, before, ratio, 0.0)
    order_id = newest_open(state, asset)
    while order_id:
        _restate(state, asset, state.orders[order_id], ratio)
        order_id = older_open(state, state.orders[order_id])


def _restate(state: State, asset: Asset, order: Order, ratio: float) -> None:
    if not order.is_market:
        record_move(state, order, order.limit, order.stop)
        state.moves[state.account.move_count - 1].step -= 1  # the old prices met no part of this bar
    if order.sizing <= LEG_UNITS or order.sizing == TARGET_UNITS:
        order.amount = nearest_lot(asset.instrument, order.amount * ratio)
    order.filled *= ratio
    if order.limit:
        order.limit = round_limit(asset.instrument, order.side, order.limit / ratio)
    order.stop /= ratio
    order.best /= ratio
    if not order.stop_loss_is_frac:
        order.stop_loss /= ratio
    if not order.take_profit_is_frac:
        order.take_profit /= ratio
    if order.heap <= BUY_STOPS:
        shelve(state, asset, order, order.heap)
    if is_leg(order):
        refile_trail(state, asset, order)
    note_change(state, order)


def _delist(state: State, asset: Asset) -> None:
    cancel_all(state, asset, DELISTED)
    if is_being_forced(state, asset):
        end(state, state.orders[asset.position.forced_id], CANCELLED, DELISTED)
    if asset.position.qty:
        price = asset.bar.close * asset.instrument.delist_recovery
        order = exit_order(state, asset, DELISTING, DELISTED)
        book_fill(state, asset, order, abs(asset.position.qty), price, 0.0, False, True)


def is_delisted(state: State, asset: Asset) -> bool:
    """In a paper run, a symbol's bars may resume after all. It can then be traded again."""
    step, bar = asset.columns.delisting_step, asset.bar
    return 0 <= step <= state.account.step and asset.columns.times[bar.row] < state.timeline.times[step]


def is_listed(state: State, asset: Asset) -> bool:
    """Whether the strategy has seen a bar of it, and can trade it."""
    return strategy_row(state, asset) >= 0 and not asset.instrument.is_watched and not is_delisted(state, asset)
