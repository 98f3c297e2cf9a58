"""One account, traded by one strategy after another. Nothing changes hands at a seam except through an order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import msgspec
import numpy as np

from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.opening import snapshot
from engine.core.orders import Order
from engine.core.settings import BrokerSettings, settle
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.kernel.state import NEVER, OPEN, TARGET_UNITS
from engine.market.series import Bar
from engine.market.tape import Tape
from engine.result import Result


class Shift(NamedTuple):
    strategy: Strategy | None  # None to stay out of the market
    end: int


class _Idle(Strategy):
    def on_bar(self, bar: Bar) -> None:
        pass


def trade_in_shifts(
    name: str, shifts: Sequence[Shift], tape: Tape, settings: BrokerSettings, first_step: int, carry: bool
) -> Result:
    """With `carry`, each strategy inherits the positions and open orders; without, they are closed out first."""
    ledgers: list[Ledger] = []
    notes = list(tape.notes)
    before: Broker | None = None
    for (strategy, end), following in zip(shifts, [*shifts[1:], None], strict=True):
        step = before.account.step + 1 if before else first_step
        opening = snapshot(before) if before else None
        trader = Trader(strategy or _Idle(), tape.until(end), settings, step, opening=opening)
        if before and before.account.wiped_out_step != NEVER:
            trader.broker.account.wiped_out_step = before.account.wiped_out_step
        trader.start()
        trader.advance()
        trader.stop()
        if following and not (carry and following.strategy):
            _close_out(trader.broker)
        ledgers.append(trader.ledger())
        notes += trader.notes
        before = trader.broker
    return Result(name, tape, settle(settings, tape), _joined(ledgers), {}, list(dict.fromkeys(notes)))


def _close_out(broker: Broker) -> None:
    for lane in broker.lanes:
        for order in list(lane.open.values()):
            broker.cancel(order)
        if lane.position and (closing := broker.target(lane, TARGET_UNITS, 0.0)):
            closing.tag = "end of fold"
    broker.match_close()


def _joined(ledgers: list[Ledger]) -> Ledger:
    """An order that stays open over a seam is one order, though each broker has its own number for it."""
    orders: list[Order] = []
    fills = []
    carried: list[int] = []
    for ledger in ledgers:
        own = cast(list[Order], ledger.orders)
        ids = [0, *carried, *range(len(orders) + 1, len(orders) + 1 + len(own) - len(carried))]
        for order in own:
            renumbered = msgspec.structs.replace(
                order, id=ids[order.id], parent_id=ids[order.parent_id], sibling_id=ids[order.sibling_id]
            )
            if order.id > len(carried):
                orders.append(renumbered)
            else:
                placed = orders[renumbered.id - 1]
                orders[renumbered.id - 1] = msgspec.structs.replace(
                    renumbered, step=placed.step, parent_id=placed.parent_id
                )
        fills.append(ledger.fills.copy())
        fills[-1]["order_id"] = np.take(ids, ledger.fills["order_id"])
        carried = [ids[order.id] for order in own if order.state == OPEN]
    return replace(
        ledgers[-1],
        first_step=ledgers[0].first_step,
        opening_cash=ledgers[0].opening_cash,
        opening_positions={},
        orders=orders,
        fills=np.concatenate(fills),
        interest_rows=[row for ledger in ledgers for row in ledger.interest_rows],
        ambiguous_bars=sum(ledger.ambiguous_bars for ledger in ledgers),
    )
