"""An account carried from the end of one run into the start of another."""

import msgspec

from engine.core.broker import Broker
from engine.core.orders import NO_EXPIRY, Order
from engine.errors import UserError
from engine.kernel.margin import close_books
from engine.kernel.state import MARGIN_CALL, NEVER


class Opening(msgspec.Struct, frozen=True):
    cash: float
    positions: dict[str, float] = {}
    orders: list[Order] = []  # the open ones, with `expires` counted from now


def snapshot(broker: Broker) -> Opening:
    orders = [
        msgspec.structs.replace(order, expires=NO_EXPIRY if order.expires == NO_EXPIRY else order.expires - lane.row)
        for lane in broker.lanes
        for order in lane.open.values()
    ]
    positions = {lane.symbol: lane.position for lane in broker.lanes if lane.position}
    return Opening(broker.account.cash, positions, sorted(orders, key=lambda order: order.id))


def restore(broker: Broker, opening: Opening) -> None:
    """Put `opening` into a new broker. Its orders are numbered anew from 1."""
    account = broker.account
    for symbol in [*opening.positions, *(order.symbol for order in opening.orders)]:
        if symbol not in broker.lane_of or broker.lane_of[symbol].step == NEVER:
            raise UserError(
                f"the account has a position or an order in {symbol}, but this run has no earlier bar of it"
            )
    account.cash = opening.cash
    for symbol, position in opening.positions.items():
        broker.lane_of[symbol].position = position
    if opening.cash < 0 or min(opening.positions.values(), default=0) < 0:
        account.cash_only = False  # what is already borrowed stays under the margin rules

    new_id = {order.id: number for number, order in enumerate(opening.orders, 1)}
    for old in opening.orders:
        lane = broker.lane_of[old.symbol]
        order = msgspec.structs.replace(
            old,
            id=new_id[old.id],
            slot=lane.slot,
            step=account.step,
            dormant_step=NEVER,
            expires=NO_EXPIRY if old.expires == NO_EXPIRY else old.expires + lane.row,
            sibling_id=new_id.get(old.sibling_id, 0),
            parent_id=new_id.get(old.parent_id, new_id[old.id]) if old.parent_id else 0,
        )
        broker.admit(lane, order)
        if order.rested:
            lane.older[order.id] = order
            lane.parked = True
            lane.schedule_expiry(order)
        elif order.not_before:
            lane.delay(order)
        if order.parent_id:
            lane.legs[order.id] = order
        if order.trail:
            lane.trailing[order.id] = order
        if order.cause == MARGIN_CALL:
            lane.forced_id = order.id
        elif order.is_target:
            lane.target_id = order.id
        elif order.is_market:
            lane.market[order.id] = order
    if not account.cash_only:
        close_books(account, broker.lanes, broker.orders, broker)
