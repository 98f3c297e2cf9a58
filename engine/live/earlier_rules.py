"""Lets an account that traded under other rules be replayed to the present, so that its strategy keeps its state.

Under other settings, it is replayed with those, which are then changed. Version 0.1's fill rule is gone, so where
today's differs, the journal says what each bar did and the kernel only books it.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from engine.core.broker import Broker
from engine.core.settings import BrokerSettings, account_rules, instrument, settle
from engine.core.trader import Trader
from engine.kernel import book, state
from engine.kernel.accounting import borrows, mark
from engine.kernel.carry import pay_interest, yearly_interest
from engine.kernel.execution import book_fill, keep_remainder, reaches
from engine.kernel.heap import top
from engine.kernel.legs import move_trailing_stops
from engine.kernel.margin import exit_order, stop_if_wiped_out
from engine.kernel.sizing import size
from engine.kernel.step import has_room, turn_to
from engine.live import tapes
from engine.live.messages import FillMessage, OrderMessage, Outcome
from engine.market.series import EVENTS

_KEPT_RULES = ("not_before", "interest_from", "listens_for", "tracks_changes", "has_periods")
# The strategy's calls and the booking of fills end these orders again by themselves.
_FOLLOWING_CAUSES = (state.BY_STRATEGY, state.REPLACED, state.POSITION_CLOSED, state.OTHER_LEG_FILLED)


def can_change(old: BrokerSettings, new: BrokerSettings, symbols: Iterable[str]) -> bool:
    """Not if a position would be of another instrument afterwards."""
    return all(old.of(key, one) == new.of(key, one) for one in symbols for key in ("kind", "multiplier"))


def change_settings(trader: Trader, settings: BrokerSettings) -> None:
    broker, kernel = trader.broker, trader.broker.state
    trader.settings = broker.settings = settle(settings, trader.tape)
    instruments = [instrument(broker.settings, symbol) for symbol in trader.tape.symbols]
    rules = account_rules(broker.settings, instruments)
    for name in _KEPT_RULES:
        setattr(rules, name, getattr(kernel.settings, name))
    rules.cash_only = rules.cash_only and not borrows(kernel)
    kernel.settings = rules
    for slot, own in enumerate(instruments):
        own.is_watched = kernel.assets[slot].instrument.is_watched
        kernel.assets[slot].instrument = own
    for order in (one.record for one in broker.all_orders()):
        book.shelve(kernel, kernel.assets[order.slot], order, order.heap)  # its place depends on `epsilon`
    kernel.account.marked_step = state.NEVER
    kernel.timeline.cash_rate = None  # type: ignore[assignment]
    for name in EVENTS:  # another `kind` reads other columns
        broker.tables.assets["columns"][name] = 0
    broker.take_bars()


def keep_fills(broker: Broker, journaled: Iterator[Outcome], through_ms: int) -> None:
    """Up to `through_ms`, the broker matches no order itself, and does what the `journaled` outcomes say."""
    timestamps = groupby(journaled, lambda outcome: outcome.time_ms)
    own_match = broker.match

    def match() -> None:
        account = broker.account
        while account.step < broker.now and tapes.time_ms(broker.tape, account.step + 1) <= through_ms:
            _repeat_timestamp(broker, list(next(timestamps, (0, ()))[1]))
        if tapes.time_ms(broker.tape, account.step) >= through_ms:
            del broker.match
            own_match()

    broker.match = match  # type: ignore[method-assign]


def _repeat_timestamp(broker: Broker, outcomes: list[Outcome]) -> None:
    kernel = broker.state
    if not has_room(kernel):
        broker.make_room()
    interest = yearly_interest(kernel)
    turn_to(kernel, kernel.account.step + 1)
    if kernel.settings.charges_interest and kernel.account.step > kernel.settings.interest_from:
        pay_interest(kernel, *interest)
    mark(kernel, True)

    orders = {one.order_id: one for one in outcomes if isinstance(one, OrderMessage)}
    fills = [one for one in outcomes if isinstance(one, FillMessage)]
    last_fills = {fill.order_id: fill for fill in fills}
    _end_orders(broker, [one for one in orders.values() if one.status == "rejected" and one.order_id not in last_fills])
    for fill in fills:
        if told := orders.get(fill.order_id):
            _add_forced_exits(broker, orders, fill.order_id)
            if fill.order_id > kernel.account.order_count:
                break  # the strategy is yet to place it, and it will fill at the close
            _repeat_fill(kernel, fill, told, told.status == "filled" and fill is last_fills[fill.order_id])
    _add_forced_exits(broker, orders, max(orders, default=0))
    _end_orders(
        broker, [one for one in orders.values() if one.status != "open" and _cause(one) not in _FOLLOWING_CAUSES]
    )

    for order in (one.record for one in broker.all_orders()):
        asset = kernel.assets[order.slot]
        if asset.bar.step == kernel.account.step and not order.is_market:
            _carry_over(kernel, asset, order)
    for slot in broker.active_slots():
        if kernel.assets[slot].bar.step == kernel.account.step:
            move_trailing_stops(kernel, kernel.assets[slot])
    stop_if_wiped_out(kernel)


def _end_orders(broker: Broker, ended: list[OrderMessage]) -> None:
    """Those that are open now. The others were placed later in the timestamp, or ended with a fill."""
    for told in ended:
        if told.order_id <= broker.account.order_count and broker.order(told.order_id).status == "open":
            order = broker.state.orders[told.order_id]
            _aim(order, told.side)
            book.end(broker.state, order, state.STATUSES.index(told.status), _cause(told))


def _add_forced_exits(broker: Broker, orders: dict[int, OrderMessage], through_id: int) -> None:
    kernel = broker.state
    while (told := orders.get(kernel.account.order_count + 1)) and told.order_id <= through_id:
        if _cause(told) != state.MARGIN_CALL:
            return
        asset = kernel.assets[broker.slots[told.symbol]]
        asset.position.forced_id = exit_order(kernel, asset, state.FORCED_EXIT, state.MARGIN_CALL).id


def _repeat_fill(kernel: state.State, fill: FillMessage, told: OrderMessage, done: bool) -> None:
    order = kernel.orders[fill.order_id]
    asset = kernel.assets[order.slot]
    if order.status != state.OPEN:
        return  # the strategy has done otherwise, which the comparison will show
    at_open = order.is_market or fill.price == asset.bar.open or reaches(kernel, order, asset.bar.open)
    kernel.account.phase = state.AT_OPEN if at_open else state.IN_RANGE
    maker = fill.liquidity == "maker"
    _aim(order, fill.side)
    if done:
        order.cause = _cause(told)
    else:
        order.armed = False
        quote = fill.price if maker else fill.price / (1.0 + order.side * asset.instrument.slippage)
        qty, cause = size(kernel, asset, order, quote, fill.price, maker)
        order.cause = cause or order.cause
        keep_remainder(kernel, asset, order, max(qty, fill.qty), fill.qty, quote)
    book_fill(kernel, asset, order, fill.qty, fill.price, fill.fee, maker, done)
    while leg_id := top(kernel, book.NEW_LEGS).item:
        book.rest(kernel, asset, kernel.orders[leg_id])


def _carry_over(kernel: state.State, asset: state.Asset, order: state.Order) -> None:
    """An order with a price that has met the bar, and is still open."""
    is_reached = reaches(kernel, order, asset.bar.low) or reaches(kernel, order, asset.bar.high)
    if is_reached and order.step < kernel.account.step and (order.limit or kernel.settings.max_volume_share):
        order.armed = False
    if order.armed or order.limit:
        book.rest(kernel, asset, order)
    else:
        book.shelve(kernel, asset, order, book.NEXT_OPEN)  # what the volume cap has left of a stop


def _aim(order: state.Order, side: str) -> None:
    if state.is_target(order):
        order.side = state.BUY if side == "buy" else state.SELL


def _cause(told: OrderMessage) -> int:
    return state.REASONS.index(told.reason) if told.reason in state.REASONS else state.NOTHING_HELD  # reworded since
