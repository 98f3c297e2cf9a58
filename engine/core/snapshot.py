"""An account carried from the end of one run into the start of another. Paper journals store these structs."""

import math

import msgspec
from msgspec import field

from engine.core.broker import Broker
from engine.errors import UserError
from engine.kernel import book, state
from engine.kernel.accounting import bars_held, set_position, strategy_row
from engine.kernel.margin import stop_if_wiped_out
from engine.kernel.step import STEP, UPDATE_TRADE, has_room

NO_EXPIRY = 2**30 - 1


class Protection(msgspec.Struct, frozen=True, omit_defaults=True):
    """The legs that an entry's fills get. 0 for none."""

    stop_loss: float
    take_profit: float
    trail: float
    stop_loss_is_frac: bool = False
    take_profit_is_frac: bool = False


class OpenOrder(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The lasting fields of `engine.kernel.state.Order`. Some keep the first journal format's names."""

    id: int
    symbol: str
    side: float = field(name="direction")
    sizing: int
    amount: float
    limit: float = field(default=0.0, name="limit_price")
    stop: float = field(default=0.0, name="stop_price")
    filled: float = 0.0
    filled_value: float = 0.0
    fees: float = 0.0
    reserved: float = 0.0
    trail: float = 0.0
    best: float = 0.0
    protection: Protection | None = None
    expires: int = NO_EXPIRY  # in the strategy's bars from now
    not_before: float = 0.0  # seconds since 1970: it meets no bar that opened earlier
    tag: str = ""
    oco: str = ""
    parent_id: int = 0
    sibling_id: int = 0
    role: int = state.OWN
    cause: int = state.NO_CAUSE
    armed: bool = False
    rested: bool = False
    queued: bool = False
    at_close: bool = False
    for_day: bool = False
    reduce_only: bool = False
    post_only: bool = False


class OpenTrade(msgspec.Struct, frozen=True):
    entry_price: float
    entry_time: int  # in microseconds
    bars: int
    best_price: float
    trail_after: float = 0.0


class Opening(msgspec.Struct, frozen=True):
    cash: float
    positions: dict[str, float] = {}
    orders: list[OpenOrder] = []
    trades: dict[str, OpenTrade] = {}  # a position without one counts as entered at the last close


_COPIED = [name for name in OpenOrder.__struct_fields__ if hasattr(state.Order, name)]
_AS_THEY_ARE = sorted(set(_COPIED) - {"id", "side", "expires", "tag", "parent_id", "sibling_id", "reserved"})


def snapshot(broker: Broker) -> Opening:
    broker.call(STEP)
    positions = broker.positions()
    trades = {symbol: _open_trade(broker, broker.slots[symbol]) for symbol in positions}
    orders = [_open_order(broker, order.record) for order in broker.all_orders()]
    return Opening(broker.account.cash, positions, orders, trades)


def _open_trade(broker: Broker, slot: int) -> OpenTrade:
    broker.call(UPDATE_TRADE, slot)
    asset = broker.state.assets[slot]
    position = asset.position
    entry_time = int(broker.tape.times[max(position.entry_step, 0)])
    bars = bars_held(broker.state, asset)
    return OpenTrade(position.entry_price, entry_time, bars, position.best_price, position.trail_after)


def _open_order(broker: Broker, order: state.Order) -> OpenOrder:
    values = {name: getattr(order, name) for name in _COPIED}
    values["side"] = float(order.side)
    bars_left = order.expires - strategy_row(broker.state, broker.state.assets[order.slot])
    values["expires"] = NO_EXPIRY if order.expires == state.FOREVER else bars_left
    values["tag"], values["oco"] = broker.tables.labels[order.tag], broker.tables.labels[order.group]
    values["not_before"] = broker.state.settings.not_before / 1e6 if order.delayed else 0.0
    if order.has_legs:
        values["protection"] = Protection(*(getattr(order, name) for name in Protection.__struct_fields__))
    return OpenOrder(symbol=broker.tape.symbols[order.slot], **values)


def restore(broker: Broker, opening: Opening) -> None:
    """Put `opening` into a new broker. Its orders are numbered anew from 1."""
    for symbol in [*opening.positions, *(order.symbol for order in opening.orders)]:
        if symbol not in broker.slots or broker.state.assets[broker.slots[symbol]].bar.row < 0:
            raise UserError(
                f"the account has a position or an order in {symbol}, but this run has no earlier bar of it"
            )
    broker.account.cash = opening.cash
    for symbol, qty in opening.positions.items():
        _restore_position(broker, broker.state.assets[broker.slots[symbol]], qty, opening.trades.get(symbol))
    if opening.cash < 0 or min(opening.positions.values(), default=0) < 0:
        broker.state.settings.cash_only = False  # what is already borrowed stays under the margin rules
    broker.state.settings.interest_from = broker.now
    new_ids = {order.id: number for number, order in enumerate(opening.orders, 1)}
    for order in opening.orders:
        if not has_room(broker.state):
            broker.make_room()
        _restore_order(broker, order, new_ids)
    broker.make_room()
    stop_if_wiped_out(broker.state)
    broker.open_books()


def _restore_position(broker: Broker, asset: state.Asset, qty: float, trade: OpenTrade | None) -> None:
    position, close = asset.position, asset.bar.close
    trade = trade or OpenTrade(close, int(broker.tape.times[broker.now]), 0, close)
    set_position(broker.account, asset, qty)
    position.entry_price, position.best_price, position.best_row = trade.entry_price, trade.best_price, asset.bar.row
    position.entry_step = int(broker.tape.times.searchsorted(trade.entry_time))
    position.entry_bar = strategy_row(broker.state, asset) - trade.bars
    position.trail_after = trade.trail_after


def _restore_order(broker: Broker, old: OpenOrder, new_ids: dict[int, int]) -> None:
    kernel, asset = broker.state, broker.state.assets[broker.slots[old.symbol]]
    group, tag = broker.tables.number(old.oco), broker.tables.number(old.tag)
    order = book.new_order(kernel, asset, int(old.side), old.sizing, old.amount)
    for name in _AS_THEY_ARE:
        setattr(order, name, getattr(old, name))
    order.tag, order.group = tag, group
    order.is_market = not (old.limit or old.stop or old.armed)
    if old.expires != NO_EXPIRY:
        order.expires = old.expires + strategy_row(kernel, asset)
    if old.not_before:
        order.delayed = True
        kernel.settings.not_before = max(kernel.settings.not_before, math.ceil(old.not_before * 1e6))
    if old.protection:
        order.has_legs = True
        for name, value in msgspec.structs.asdict(old.protection).items():
            setattr(order, name, value)
    if old.parent_id:
        _restore_leg(asset, order, old, new_ids)
    elif old.cause == state.MARGIN_CALL:
        order.role, asset.position.forced_id = state.FORCED_EXIT, order.id
    elif state.is_target(order):
        setattr(asset.book, "closing_target_id" if old.at_close else "target_id", order.id)
    if old.at_close or old.for_day:
        broker.use_sessions()
    book.admit(kernel, asset, order)
    book.set_reserved(kernel, order, old.reserved)


def _restore_leg(asset: state.Asset, leg: state.Order, old: OpenOrder, new_ids: dict[int, int]) -> None:
    leg.parent_id = new_ids.get(old.parent_id, leg.id)  # an entry that has ended has no number in this run
    leg.sibling_id = new_ids.get(old.sibling_id, 0)
    leg.reduce_only = True
    # The first journal format stored neither of these.
    leg.role = old.role or (state.TAKE_PROFIT if old.limit else state.TRAIL if old.trail else state.STOP_LOSS)
    leg.best = old.best or old.stop / (1.0 + old.side * old.trail)
    if old.sizing == state.WHOLE_POSITION:
        setattr(asset.position, "take_profit_id" if old.limit else "stop_id", leg.id)
