"""Cash, positions and the ledger: what the account is worth, what it may still buy, and what a fill does to it."""

from typing import Final

from engine.kernel.instrument import NOISE, SLACK, nearest_lot, value_of
from engine.kernel.state import (
    AT_CLOSE,
    FILL,
    FILLED,
    IN_RANGE,
    LEG_UNITS,
    NEVER,
    OPEN,
    WHOLE_POSITION,
    Account,
    Asset,
    Entry,
    Order,
    State,
    is_leg,
)

_OVERSPEND: Final = 2 * SLACK


def basis(asset: Asset) -> float:
    """A spot position has been paid for, so all of its price counts. A derivative is worth only its profit."""
    return asset.position.entry_price if asset.instrument.is_derivative else 0.0


def position_value(asset: Asset, price: float) -> float:
    return value_of(asset.instrument, asset.position.qty, price - basis(asset))


def exposure(asset: Asset, price: float) -> float:
    return value_of(asset.instrument, abs(asset.position.qty), price)


def mark(state: State, at_open: bool) -> None:
    """Value the positions at this timestamp's opens or closes. A symbol with no bar now keeps its last close."""
    account = state.account
    account.value = account.margin = account.maintenance = 0.0
    for slot in range(state.asset_count):
        asset = state.assets[slot]
        bar = asset.bar
        asset.position.mark = asset.path.price = bar.open if at_open and bar.step == account.step else bar.close
        _count_in(account, asset, 1.0)
    account.marked_step = NEVER if at_open else account.step
    state.work += state.asset_count


def _count_in(account: Account, asset: Asset, sign: float) -> None:
    position = asset.position
    if position.qty:
        exposed = sign * exposure(asset, position.mark)
        account.value += sign * position_value(asset, position.mark)
        account.margin += exposed * asset.instrument.initial_margin
        account.maintenance += exposed * asset.instrument.maintenance_margin


def equity(account: Account) -> float:
    """At the marks."""
    return account.cash + account.value


def closing_equity(state: State) -> float:
    """Mark the positions at the latest closes, unless they are already, and return the equity."""
    if state.account.marked_step != state.account.step:
        mark(state, False)
    return equity(state.account)


def equity_at(account: Account, asset: Asset, quote: float) -> float:
    """With one symbol at `quote` and the others at their marks."""
    return equity(account) + value_of(asset.instrument, asset.position.qty, quote - asset.position.mark)


def free_cash(account: Account) -> float:
    return account.cash - account.reserved


def free_margin(account: Account) -> float:
    return equity(account) - account.margin - account.reserved


def buying_power(state: State, asset: Asset, order: Order, quote: float) -> float:
    """How far `order` may grow the exposure to its symbol, with that symbol at `quote`."""
    account, leverage = state.account, asset.instrument.leverage
    if state.settings.cash_only:
        power = account.cash
    else:
        move = quote - asset.position.mark
        value = account.value + value_of(asset.instrument, asset.position.qty, move)
        # Grouped so that it is exactly the cash when nothing is borrowed.
        power = leverage * account.cash + (leverage * value - (leverage * account.margin + exposure(asset, move)))
    if account.withheld:
        power -= leverage * (account.withheld - (asset.path.gained - asset.path.least_gained))
    if account.reserved:
        power = max(power - leverage * (account.reserved - order.reserved), min(power, leverage * order.reserved))
    return power


def borrows(state: State) -> bool:
    account = state.account
    return not state.settings.cash_only and (account.on_margin_count > 0 or account.cash < 0.0)


def strategy_row(state: State, asset: Asset) -> int:
    """The row of the latest of the strategy's bars of this symbol."""
    return asset.book.period if state.settings.has_periods else asset.bar.row


def settle(state: State, asset: Asset, order: Order, qty: float, price: float, fee: float, maker: bool) -> None:
    """Move the cash and the position by a fill of `qty` signed units."""
    account, position, instrument = state.account, asset.position, asset.instrument
    before = position.qty
    after = nearest_lot(instrument, before + qty)
    if instrument.is_derivative:
        closed = 0.0 if before * qty >= 0.0 else (before if before * after <= 0.0 else -qty)
        account.cash += value_of(instrument, closed, price - position.entry_price) - fee
    else:
        paid = value_of(instrument, qty, price)
        cash = account.cash - paid - fee
        # Spending all the cash leaves exactly none, whatever the division and the lot's slack left over.
        account.cash = 0.0 if -_OVERSPEND * abs(paid) < cash < NOISE * abs(paid) else cash

    _count_in(account, asset, -1.0)
    if before * after <= 0.0:
        set_position(account, asset, after)
        _start_trade(state, asset, order, price, maker)
    else:
        position.qty = after
        if before * qty > 0.0:
            position.entry_price += (price - position.entry_price) * (qty / after)
    _count_in(account, asset, 1.0)

    entry = add_entry(state, asset, FILL, qty, price, fee)
    entry.order_id = order.id
    entry.maker = maker


def set_position(account: Account, asset: Asset, qty: float) -> None:
    position, is_derivative = asset.position, asset.instrument.is_derivative
    account.held_count += int(qty != 0.0) - int(position.qty != 0.0)
    account.on_margin_count += int(_is_on_margin(qty, is_derivative)) - int(_is_on_margin(position.qty, is_derivative))
    position.qty = qty


def _is_on_margin(qty: float, is_derivative: bool) -> bool:
    return qty != 0.0 if is_derivative else qty < 0.0


def _start_trade(state: State, asset: Asset, order: Order, price: float, maker: bool) -> None:
    account, position, bar = state.account, asset.position, asset.bar
    position.entry_price = position.best_price = price
    position.entry_step = account.step
    position.entry_id = order.id
    period_is_under_way = state.settings.has_periods and asset.book.period_step != account.step
    position.entry_bar = strategy_row(state, asset) + int(period_is_under_way)
    position.best_row = bar.row - 1
    if only_close_follows(account, maker):
        position.best_row = bar.row
        position.best_price = max(price, bar.close) if position.qty > 0.0 else min(price, bar.close)


def only_close_follows(account: Account, maker: bool) -> bool:
    """Whether the bar's best price may have come before an entry that fills now."""
    return account.phase == AT_CLOSE or (account.phase == IN_RANGE and maker)


def best_price(asset: Asset, last_row: int) -> float:
    """The highest price since a long's entry, or the lowest since a short's."""
    position, columns = asset.position, asset.columns
    while position.best_row < last_row:
        position.best_row += 1
        if position.qty > 0.0:
            position.best_price = max(position.best_price, columns.high[position.best_row])
        else:
            position.best_price = min(position.best_price, columns.low[position.best_row])
    return position.best_price


def open_profit(asset: Asset) -> float:
    """At the latest close, as a fraction of the entry price."""
    gain = asset.bar.close / asset.position.entry_price - 1.0
    return gain if asset.position.qty > 0.0 else -gain


def bars_held(state: State, asset: Asset) -> int:
    return max(strategy_row(state, asset) - asset.position.entry_bar, 0)


def order_qty(state: State, order: Order) -> float:
    """The units ordered, or 0 while they depend on the fill price."""
    if order.status == FILLED:
        return order.filled
    if order.sizing == WHOLE_POSITION and is_leg(order) and order.status == OPEN:
        return order.filled + abs(state.assets[order.slot].position.qty)
    return order.filled + order.amount if order.sizing <= LEG_UNITS else 0.0


def add_entry(state: State, asset: Asset, kind: int, qty: float, price: float, fee: float) -> Entry:
    """Write down a change that has just been made."""
    account = state.account
    entry = state.entries[account.entry_count]
    account.entry_count += 1
    entry.step = account.step
    entry.slot = asset.slot
    entry.order_id = 0
    entry.kind = kind
    entry.maker = False
    entry.qty = qty
    entry.price = price
    entry.fee = fee
    entry.cash = account.cash
    entry.position = asset.position.qty
    entry.basis = basis(asset)
    return entry


def note_ambiguity(account: Account) -> None:
    """Count this timestamp as one whose outcome hung on the unknown order of its prices."""
    if account.ambiguous_step != account.step:
        account.ambiguous_step = account.step
        account.ambiguous_bars += 1
