"""Trades an account's journaled bars again, as a backtest does, and holds the outcome against the journal.

That is how a strategy's state comes back without being stored, and how a run is verified.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import get_args

from msgspec.structs import astuple, replace

from engine.core.feed import FeedStopped
from engine.live import tapes
from engine.live.accounts import Account, Halt, Maker
from engine.live.earlier_rules import keep_fills
from engine.live.journal import Checkpoint, Journal, Start
from engine.live.messages import (
    CommandMessage,
    EquityMessage,
    FillMessage,
    HaltMessage,
    OrderMessage,
    Outcome,
    PaymentMessage,
    SegmentMessage,
)
from engine.market.series import as_datetime
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND

_STEPS_BETWEEN_STOP_CHECKS = 16_384


class Difference(Exception):
    """The first thing that the journal and the backtest disagree on."""


@dataclass(frozen=True)
class Replay:
    """Of the journal up to message `through`, whose bars are `tape`, under the settings of `segment`."""

    journal: Journal
    segment: SegmentMessage
    tape: Tape
    through: int
    stop: threading.Event
    stack: ExitStack  # which closes the accounts

    def resumed(self, name: str, make: Maker, start: Start, stored: Checkpoint | None) -> Account:
        """The account as the journal left it. A checksum decides if it agrees; otherwise every message does."""
        if tapes.time_ms(self.tape, len(self.tape) - 1) > max(start.after_ms, start.kept_ms):
            account, halt = self._started(name, make, start, in_bulk=True)
            for until in self._stretches(account, halt):
                account.advance(until)
            account.skip_reports()
            if account.halt == halt and account.checkpoint() == stored:
                account.trader.is_replaying = False
                return account
            account.close()
        return self.compared(name, make, start)

    def compared(self, name: str, make: Maker, start: Start) -> Account:
        """The same account, with each order, fill, payment and equity compared on the way. Raises `Difference`."""
        account, halt = self._started(name, make, start, in_bulk=False)
        sides = (_comparable(side, start) for side in (self._journaled(name, start), self._outcomes(account, halt)))
        try:
            for was, now in zip_longest(*sides):
                if was is None or now is None or _first_unequal_field(was, now, start):
                    raise Difference(_describe(was, now, start))
        except Difference:
            account.close()
            raise
        account.trader.is_replaying = False
        return account

    def _journaled(self, name: str, start: Start) -> Iterator[Outcome]:
        return self.journal.messages(get_args(Outcome), start.seq, self.through, name)

    def _started(self, name: str, make: Maker, start: Start, in_bulk: bool) -> tuple[Account, Halt | None]:
        halts = self.journal.read(HaltMessage, start.seq, self.through, name)
        halt = Halt(halts[0].bars, halts[0].error) if halts else None
        # An indicator may fail on the bars after a halt, so those are given later.
        tape = self.tape.between(0, tapes.step_after(self.tape, start.after_ms) + halt.bars) if halt else self.tape
        account = Account(name, make(), tape, self.segment.broker, start)
        self.stack.callback(account.close)
        account.halt_is_journaled, account.trader.is_replaying = bool(halt), True
        for command in self.journal.read(CommandMessage, start.seq, self.through):
            account.receive(command)
        if start.keeps_fills:
            keep_fills(account.broker, self._journaled(name, start), start.kept_ms)
        account.begin(in_bulk)
        return account, halt

    def _stretches(self, account: Account, halt: Halt | None) -> Iterator[int]:
        """Steps for the caller to trade up to. In between, the strategy is halted where the journal halted it."""
        yield from self._up_to_the_end(account)
        if halt:
            account.silence(halt)
            tapes.append(account.tape, self.tape.between(len(account.tape), len(self.tape)))
            account.take_bars()
            yield from self._up_to_the_end(account)

    def _up_to_the_end(self, account: Account) -> Iterator[int]:
        yield account.until  # for the commands that are due before any bar
        while account.until < len(account.tape):
            if self.stop.is_set():
                raise FeedStopped
            yield min(account.until + _STEPS_BETWEEN_STOP_CHECKS, len(account.tape))

    def _outcomes(self, account: Account, halt: Halt | None) -> Iterator[Outcome]:
        seqs = count()
        for until in self._stretches(account, halt):
            told = account.obey(seqs)
            while True:
                if account.halt and not (halt and halt.bars == account.halt.bars):
                    raise Difference(f"{account.name} now raises {account.halt.error}")
                yield from told
                if account.until == until:
                    break
                told = account.step(seqs, late=False)


def _comparable(outcomes: Iterable[Outcome], start: Start) -> Iterator[Outcome]:
    """Version 0.1 journaled no payments, worded its reasons otherwise, and could repeat an unchanged order."""
    orders: dict[int, tuple[object, ...]] = {}
    for outcome in outcomes:
        if outcome.time_ms > start.kept_ms or isinstance(outcome, FillMessage | EquityMessage):
            yield outcome
        elif isinstance(outcome, OrderMessage):
            order = replace(outcome, reason="")
            if orders.get(order.order_id) != (facts := astuple(order)[2:]):
                orders[order.order_id] = facts
                yield order


def _first_unequal_field(was: Outcome, now: Outcome, start: Start) -> str | None:
    if type(was) is not type(now):
        return "type"
    if astuple(was)[1:] == astuple(now)[1:]:
        return None
    for name, old, new in zip(was.__struct_fields__, astuple(was), astuple(now), strict=True):
        is_rounding = was.time_ms <= start.kept_ms and type(old) is type(new) is float and _is_close(old, new)
        if old != new and name not in ("seq", "late") and not is_rounding:
            return name
    return None


def _is_close(old: float, new: float) -> bool:
    return math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-8)


def _describe(was: Outcome | None, now: Outcome | None, start: Start) -> str:
    first = min((one for one in (was, now) if one), key=lambda one: one.time_ms)
    where = f"{first.strategy} at the bar of {as_datetime(first.time_ms * MILLISECOND):%Y-%m-%d %H:%M:%S} UTC"
    if was and now and (name := _first_unequal_field(was, now, start)) and name not in ("type", "time_ms"):
        what = "the account" if isinstance(was, EquityMessage) else _name(was)
        values = f"{getattr(was, name)!r} in the journal and {getattr(now, name)!r} in the backtest"
        return f"{where}: {what} has {name} {values}"
    if isinstance(first, EquityMessage) and None in (was, now):
        return f"{where}: only the {'journal' if was else 'backtest'} has the account's equity ({first.equity!r})"
    return f"{where}: the journal has {_name(was)} where the backtest has {_name(now)}"


def _name(message: Outcome | None) -> str:
    if message is None:
        return "nothing"
    if isinstance(message, EquityMessage):
        return f"no further order or fill (equity {message.equity!r})"
    if isinstance(message, PaymentMessage):
        return f"a {message.kind} payment" + f" in {message.symbol}" * bool(message.symbol)
    kind = "a fill of order" if isinstance(message, FillMessage) else "order"
    return f"{kind} {message.order_id} ({message.side} {message.symbol})"
