"""Protective legs: `stop_loss`, `take_profit` and `trail`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from engine.core.lane import Lane
from engine.core.orders import Order, Protection
from engine.kernel.crossing import follow
from engine.kernel.rounding import nearest_lot, round_limit
from engine.kernel.state import FILLED, OPEN, OTHER_LEG_FILLED, POSITION_CLOSED, PROTECTED_UNITS

if TYPE_CHECKING:
    from engine.core.broker import Broker


def follow_fill(broker: Broker, lane: Lane, order: Order, qty: float, price: float) -> None:
    """Keep the symbol's legs in step with a fill of `qty` signed units."""
    if order.sibling_id and (sibling := broker.orders[order.sibling_id - 1]).state == OPEN:
        if order.state == FILLED:
            broker.withdraw(sibling, OTHER_LEG_FILLED)
        else:
            sibling.amount = order.amount
    if order.parent_id and (entry := broker.orders[order.parent_id - 1]).state == OPEN and entry is not order:
        broker.withdraw(entry, POSITION_CLOSED)  # what the volume cap has left of it
    # All legs guard one side, so the first tells whether that side is still held.
    if lane.legs and next(iter(lane.legs.values())).direction * lane.position >= 0:
        for leg in list(lane.legs.values()):
            broker.withdraw(leg, POSITION_CLOSED)
    if order.protection and qty * lane.position > 0:
        _attach(broker, lane, order, order.protection, nearest_lot(lane, min(abs(qty), abs(lane.position))), price)


def move_trailing_stops(broker: Broker, lane: Lane) -> None:
    account, bar = broker.account, lane.bar
    for stop in lane.trailing.values():
        if not stop.armed:
            continue
        before = stop.stop_price
        best = bar.high if stop.direction < 0 else bar.low
        # After a limit entry inside the range, only the close is known to have come later.
        follow(stop, stop.trail, bar.close if stop.dormant_step == account.step else best)
        if broker.on_change and stop.stop_price != before:
            broker.on_change(stop)


def _attach(broker: Broker, lane: Lane, entry: Order, protection: Protection, qty: float, price: float) -> None:
    def add_leg() -> Order:
        leg = Order(len(broker.orders) + 1, lane.slot, broker.account.step, -entry.direction, PROTECTED_UNITS, qty)
        leg.symbol, leg.tag, leg.parent_id, leg.rested = lane.symbol, entry.tag, entry.id, True
        lane.legs[leg.id] = leg
        broker.admit(lane, leg)
        broker.new_legs.append(leg)
        return leg

    stop = None
    if protection.stop_loss or protection.trail:
        stop = add_leg()
        stop.armed, stop.stop_price, stop.trail = True, protection.stop_loss, protection.trail
        if stop.trail:
            follow(stop, stop.trail, price)
            lane.trailing[stop.id] = stop
    if protection.take_profit:
        target = add_leg()
        target.limit_price = round_limit(lane, target.direction, protection.take_profit)
        if stop:
            stop.sibling_id, target.sibling_id = target.id, stop.id
