"""One account, traded by one strategy after another. Nothing changes hands at a seam except through an order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings, settle
from engine.core.snapshot import snapshot
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.kernel.state import NEVER, OPEN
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
        step = before.now + 1 if before else first_step
        opening = snapshot(before) if before else None
        trader = Trader(strategy or _Idle(), tape.until(end), settings, step, opening=opening)
        if before and before.account.wiped_out_step != NEVER:
            trader.broker.account.wiped_out_step = before.account.wiped_out_step
        trader.start()
        trader.advance()
        trader.stop()
        if following and not (carry and following.strategy):
            _close_out(trader.broker)
        ledgers.append(trader.broker.ledger())
        notes += trader.notes
        before = trader.broker
    return Result(name, tape, settle(settings, tape), _joined(ledgers), {}, list(dict.fromkeys(notes)))


def _close_out(broker: Broker) -> None:
    for slot in sorted(broker.active_slots()):
        broker.cancel_all(slot)
        broker.target(slot, qty=0.0, tag="end of fold")
    broker.match_close()


def _joined(ledgers: list[Ledger]) -> Ledger:
    """An order that stays open over a seam is one order, though each broker has its own number for it."""
    orders, labels = ledgers[0].orders[:0], [""]
    entries: list[Any] = []
    moves: list[Any] = []
    for ledger in ledgers:
        carried = orders[orders["status"] == OPEN]
        added = len(ledger.orders) - len(carried)
        ids = np.concatenate([[0], carried["id"], len(orders) + 1 + np.arange(added)])
        own = ledger.orders.copy()
        for link in ("id", "parent_id", "sibling_id"):
            own[link] = ids[own[link]]
        for label in ("tag", "group"):
            own[label] += (own[label] > 0) * (len(labels) - 1)
        labels += ledger.labels[1:]
        for kept in ("step", "parent_id"):
            own[kept][: len(carried)] = carried[kept]
        orders = np.concatenate([orders, own[len(carried) :]], dtype=own.dtype)
        orders[carried["id"] - 1] = own[: len(carried)]
        for table, parts in ((ledger.entries, entries), (ledger.moves, moves)):
            parts.append(table.copy())
            parts[-1]["order_id"] = ids[table["order_id"]]
    return replace(
        ledgers[-1],
        first_step=ledgers[0].first_step,
        opening_cash=ledgers[0].opening_cash,
        opening_equity=ledgers[0].opening_equity,
        opening_positions={},
        orders=orders,
        labels=labels,
        entries=np.concatenate(entries),
        moves=np.concatenate(moves),
        ambiguous_bars=sum(ledger.ambiguous_bars for ledger in ledgers),
    )
