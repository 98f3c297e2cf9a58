"""Matching inside a bar's range, where the order of prices is unknown and the worse one is assumed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from engine.core.orders import Order
from engine.kernel.crossing import cross_after_entry, range_price, reached_in_range, trades_through
from engine.kernel.execution import execute
from engine.kernel.margin import margin_breach, stop_comes_first
from engine.kernel.marks import note_ambiguity
from engine.kernel.phases import fill_in_auction
from engine.kernel.state import NO_CAUSE, OPEN, REJECTED

if TYPE_CHECKING:
    from engine.core.broker import Broker


def match_guards(broker: Broker) -> None:
    """Find the orders that the range reaches, and fill the reducing stops that come before any forced exit."""
    account, lanes = broker.account, broker.lanes
    if broker.new_legs:
        _open_legs(broker)
    reached = [
        order for order in broker.due if order.state == OPEN and reached_in_range(account, lanes[order.slot], order)
    ]
    if len(reached) > 1:
        reached.sort(key=lambda order: (not _reduces(broker, order), not order.armed, order.id))
    broker.due = reached
    for order in reached:
        if not (order.armed and order.state == OPEN and _reduces(broker, order)):
            continue
        if stop_comes_first(account, lanes, order):
            _fill(broker, order)


def match_range(broker: Broker) -> None:
    account, lanes = broker.account, broker.lanes
    refused = []
    for order in broker.due:
        if order.state != OPEN:
            if order.limit_price and not order.filled:
                note_ambiguity(account)  # a stop or a forced exit took the position from a target also in range
        elif reached_in_range(account, lanes[order.slot], order) and not _fill(broker, order, final=False):
            refused.append(order)
    # An order that a later fill would have made possible waits for the next bar, and is not rejected.
    for order in refused:
        _fill(broker, order)


def _open_legs(broker: Broker) -> None:
    """The legs of entries at the open are live from that same open."""
    account = broker.account
    legs, broker.new_legs = broker.new_legs, []
    account.in_range = False
    for leg in legs:
        if leg.state == OPEN:
            fill_in_auction(account, broker.lanes[leg.slot], leg, broker, True)
    account.in_range = True
    broker.due += legs


def _fill(broker: Broker, order: Order, final: bool = True) -> bool:
    """Try an order that the range reaches. Unless `final`, a rejection is taken back and reported as False."""
    account, lane = broker.account, broker.lanes[order.slot]
    quote, maker = range_price(account, lane, order)
    if not quote:
        return True
    qty, price, fee = execute(account, lane, order, quote, maker)
    if order.state == REJECTED:
        if not final:
            order.state, order.cause = OPEN, NO_CAUSE
            return False
        if maker and broker.fills and broker.fills[-1][:2] == (account.step, lane.slot):
            note_ambiguity(account)  # it might have filled first
    broker.record(order, qty, price, fee, maker)
    if broker.new_legs:
        _guard_entry(broker, quote, by_stop=not maker)
    return True


def _guard_entry(broker: Broker, entry: float, by_stop: bool) -> None:
    account = broker.account
    legs, broker.new_legs = broker.new_legs, []
    for leg in legs:
        lane = broker.lanes[leg.slot]
        if not by_stop:
            leg.dormant_step = account.step
        if leg.state != OPEN:
            if trades_through(account, leg, lane.bar.low, lane.bar.high):
                note_ambiguity(account)  # the stop won, with the target in range too
            continue
        quote = cross_after_entry(account, lane, leg, entry, by_stop)
        maker = not leg.armed
        escapes = margin_breach(account, broker.lanes) > 1 if maker else stop_comes_first(account, broker.lanes, leg)
        if quote and escapes:
            broker.record(leg, *execute(account, lane, leg, quote, maker), maker)


def _reduces(broker: Broker, order: Order) -> bool:
    return order.direction * broker.lanes[order.slot].position < 0
