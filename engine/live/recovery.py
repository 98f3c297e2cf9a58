"""Trades a segment's journaled bars again, as a backtest does, and holds the outcome against the journal.

That is how a strategy's state comes back without being stored, and how a run is verified.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest

import msgspec

from engine.core.feed import FeedStopped
from engine.core.strategy import Strategy
from engine.live import tapes
from engine.live.account import Halt
from engine.live.desk import Desk
from engine.live.journal import Journal, Segment
from engine.live.messages import EquityMessage, FillMessage, HaltMessage, OrderMessage, Outcome, topic_of
from engine.market.series import as_datetime
from engine.market.timeframes import MILLISECOND

Strategies = Callable[[], Mapping[str, Strategy]]  # makes new instances

_STEPS_BETWEEN_STOP_CHECKS = 16_384
_NOT_COMPARED = ("seq", "late")


class Difference(Exception):
    """The first thing that the journal and the backtest disagree on."""


class Rerun:
    def __init__(
        self, journal: Journal, segment: Segment, through: int, strategies: Strategies, stop: threading.Event
    ) -> None:
        self._journal = journal
        self._segment = segment
        self._span = (segment.recipe.first_seq, through)
        self._strategies = strategies
        self._stop = stop
        self.tape = journal.tape(segment, through)
        self._halts = {halt.strategy: Halt(halt.bars, halt.error) for halt in journal.read(HaltMessage, *self._span)}

    def resumed(self) -> Desk:
        """The desk as the journal left it. Checksums decide if they agree; otherwise every message does."""
        if len(self.tape) > self._segment.recipe.first_step:
            desk = self._new_desk()
            for until in self._stretches(desk):
                desk.until = until
                for account in desk.accounts:
                    account.advance(until)
            for account in desk.accounts:
                account.skip_reports()
            stored = self._journal.checkpoints()
            if all(
                account.halt == self._halts.get(account.name) and account.checkpoint() == stored.get(account.name)
                for account in desk.accounts
            ):
                return desk
        return self.compared()

    def compared(self) -> Desk:
        """The same desk, with each order, fill and equity compared on the way. Raises `Difference`."""
        desk = self._new_desk()
        journaled = self._journal.messages((OrderMessage, FillMessage, EquityMessage), *self._span)
        for was, now in zip_longest(journaled, self._outcomes(desk)):
            if was is None or now is None or _facts(was) != _facts(now):
                raise Difference(_describe(was, now))
        return desk

    def _new_desk(self) -> Desk:
        desk = Desk(self._segment, tapes.cut(self.tape, 0, self._ends()[0]), self._strategies())
        desk.halts_told = set(self._halts)
        return desk

    def _ends(self) -> list[int]:
        """The tape is given in pieces that end at each halt, since an indicator may fail on the bars after it."""
        first_step = self._segment.recipe.first_step
        return sorted({len(self.tape), *(first_step + halt.bars for halt in self._halts.values())})

    def _stretches(self, desk: Desk) -> Iterator[int]:
        """Steps for the caller to trade up to. In between, strategies are halted where the journal halted them."""
        for end in self._ends():
            if end > len(desk.tape):
                desk.extend(tapes.cut(self.tape, len(desk.tape), end))
            while desk.until < end:
                if self._stop.is_set():
                    raise FeedStopped
                yield min(desk.until + _STEPS_BETWEEN_STOP_CHECKS, end)
            for account in desk.accounts:
                halt = self._halts.get(account.name)
                if halt and desk.first_step + halt.bars == end:
                    account.silence(halt)

    def _outcomes(self, desk: Desk) -> Iterator[Outcome]:
        self._check_halts(desk)
        for until in self._stretches(desk):
            while desk.until < until:
                told = desk.step(late=False)
                self._check_halts(desk)
                yield from told

    def _check_halts(self, desk: Desk) -> None:
        for account in desk.accounts:
            if account.halt:
                journaled = self._halts.get(account.name)
                if not journaled or journaled.bars != account.halt.bars:
                    raise Difference(f"{account.name} now raises {account.halt.error}")


def _facts(message: Outcome) -> tuple[object, ...]:
    values = msgspec.structs.astuple(message)
    return values[1:-1] if type(message) is FillMessage else values[1:]


def _describe(was: Outcome | None, now: Outcome | None) -> str:
    first = min((one for one in (was, now) if one), key=lambda one: one.time_ms)
    where = f"{first.strategy} at the bar of {as_datetime(first.time_ms * MILLISECOND):%Y-%m-%d %H:%M:%S} UTC"
    if was and now and type(was) is type(now) and (was.time_ms, was.strategy) == (now.time_ms, now.strategy):
        name = next(
            name
            for name in was.__struct_fields__
            if name not in _NOT_COMPARED and getattr(was, name) != getattr(now, name)
        )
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
    kind = "a fill of order" if isinstance(message, FillMessage) else topic_of(type(message))
    return f"{kind} {message.order_id} ({message.side} {message.symbol})"
