"""Opens a run's accounts: a first segment, the journal's last one resumed, or a new one after a change.

In a new segment, a strategy that still places the journal's orders keeps its state. Any other starts afresh, with the
account that its name had.
"""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec.structs import asdict, replace

from engine.config import make_strategies
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.core.snapshot import Opening
from engine.errors import UserError
from engine.live import tapes, warmup
from engine.live.accounts import Account, Accounts, strategy_makers
from engine.live.earlier_rules import can_change
from engine.live.journal import Checkpoint, Journal, Recipe, Segment, SettingsChange, Start
from engine.live.messages import BEFORE_ANY_BAR, REPLAY, Message, SegmentMessage
from engine.live.outputs import result_folder
from engine.live.plan import Plan
from engine.live.recovery import Difference, Replay
from engine.live.refit import refuse_unfitting_models
from engine.live.sources import Source, journaled_tape
from engine.market.tape import Tape

log = structlog.get_logger()


@contextmanager
def open_accounts(plan: Plan, source: Source, journal: Journal, stop: threading.Event) -> Iterator[Accounts]:
    with ExitStack() as stack:
        yield _Opener(plan, source, journal, stop, stack).open()


class _Opener:
    def __init__(self, plan: Plan, source: Source, journal: Journal, stop: threading.Event, stack: ExitStack) -> None:
        self.stack = stack
        self.plan = plan
        self.source = source
        self.journal = journal
        self.stop = stop
        self.last = journal.last_segment()
        self.last_ms = journal.last_ms()
        self.stored = journal.checkpoints()
        self.makers = strategy_makers(plan.config.strategies, plan.path.parent)
        self.strategies = make_strategies(plan.path, plan.config)  # for those that start afresh

    def open(self) -> Accounts:
        plan, last, now = self.plan, self.last, self.source.market
        if last is None:
            return self._on_new_bars()
        was = last.message.market
        if not was.has_bars_of(now) and REPLAY in (was.source, now.source):
            raise UserError(f"{plan.folder} holds a run on {was}, and this one is on {now}; choose another --out")
        has_traded = any(start.after_ms < self.last_ms for start in last.recipe.starts.values())
        try:
            if not was.has_bars_of(now):
                raise Difference(f"it was on {was}, and is now on {now}")
            if not plan.choices.new_segment:
                return self._upgraded(last) if self._is_upgrade(last) else self._resumed(last)
        except Difference as difference:
            if has_traded and not plan.choices.new_segment:
                raise UserError(
                    f"this run no longer reproduces the journal in {plan.folder}: {difference}. "
                    "The strategy or the config has changed, or the strategy depends on more than its bars, such as "
                    "unseeded random numbers or the clock. Undo the change; or add --new-segment to keep the accounts "
                    "and go on from here; or choose another --out. No bar, order or fill in the journal was changed"
                ) from None
        return self._on_the_same_bars(last) if was.has_bars_of(now) else self._on_new_bars()

    @cached_property
    def tape(self) -> Tape:
        assert self.last
        return journaled_tape(self.plan, self.source, self.journal, self.last)

    def _resumed(self, last: Segment) -> Accounts:
        was, names = last.message, tuple(self.makers)
        if was.strategies != names:
            raise Difference(f"its strategies were {', '.join(was.strategies)}, and are now {', '.join(names)}")
        segment = self._redefined(last)
        replay = Replay(self.journal, segment.message, self.tape, self.journal.last_seq, self.stop, self.stack)
        try:
            if segment.message.broker.cash != was.broker.cash:
                raise Difference("its accounts were opened with the first")
            accounts = [
                replay.resumed(name, make, last.recipe.starts[name], self.stored.get(name))
                for name, make in self.makers.items()
            ]
        except Difference as difference:
            raise Difference("; ".join([*_changes(last, segment), str(difference)])) from None
        if changes := _changes(last, segment):
            log.warning("the changed config still reproduces the journal, and is now in force", changes=changes)
        return self._go_on(last, segment, accounts)

    def _is_upgrade(self, last: Segment) -> bool:
        """An earlier release traded the last bar, and the user has changed nothing. The release itself may have."""
        typed = [f"broker.{key} " for key in self.plan.config.broker]
        changes = _changes(last, self._redefined(last))
        own = [one for one in changes if not one.startswith("broker.") or one.startswith(tuple(typed))]
        is_untouched = self.plan.is_shipped or not own
        return (
            is_untouched
            and self.last_ms != BEFORE_ANY_BAR
            and all(start.kept_ms == self.last_ms for start in last.recipe.starts.values())
        )

    def _upgraded(self, last: Segment) -> Accounts:
        segment = self._redefined(last)
        unchanged = self._unchanged(last, segment.message, self.tape, with_halted=True)
        if tuple(unchanged) == tuple(self.makers) == last.message.strategies:
            return self._go_on(last, segment, list(unchanged.values()))
        log.warning("this release trades some strategies otherwise, so a new segment begins; the old one is kept")
        return self._new_segment(replace(segment.message, **self._next()), self.tape, last.recipe.bars_seq, unchanged)

    def _redefined(self, last: Segment) -> Segment:
        """With the present config, and the market's rules as they were journaled."""
        settings = self._settings(last.message.rules, self.tape)
        message = replace(last.message, market=self.source.market, broker=settings)
        return Segment(message, replace(last.recipe, **self._origin()))

    def _go_on(self, last: Segment, segment: Segment, accounts: list[Account]) -> Accounts:
        segment = replace(segment, recipe=replace(segment.recipe, starts={one.name: one.start for one in accounts}))
        if msgspec.msgpack.encode(segment) != msgspec.msgpack.encode(last):
            self.journal.commit([replace(segment.message, seq=self.journal.last_seq + 1)], {}, segment.recipe)
        opened = Accounts(segment, self.tape, accounts, count(self.journal.last_seq + 1))
        log.info("resumed", segment=segment.message.number, bars=opened.bars)
        return opened

    def _on_new_bars(self) -> Accounts:
        market, rules = self.source.market, self.source.feed.broker_defaults()
        if market.source == REPLAY:
            tape = tapes.of_batch(self.source.feed.history(0), market)
        else:
            tape = self._history(broker_settings(self.plan.broker_keys(market), rules, market.symbols))
        return self._new_segment(self._message(rules, tape), tape, None, {})

    def _on_the_same_bars(self, last: Segment) -> Accounts:
        tape = self.tape
        message = self._message(self.source.feed.broker_defaults(), tape)
        unchanged = self._unchanged(last, message, tape)
        if message.market.source != REPLAY and any(
            warmup.shortage(name, make, tape, message.broker)
            for name, make in self.makers.items()
            if name not in unchanged
        ):
            # More history is taken only if it changes nothing for the strategies that go on.
            history = self._history(message.broker)
            longer = history.between(0, tapes.step_after(history, tapes.time_ms(tape, 0) - 1) if len(tape) else 0)
            tapes.append(longer, tape)
            longer.pin_delistings(tape.delistings)
            if len(longer) > len(tape) and (still := self._unchanged(last, message, longer)).keys() == unchanged.keys():
                return self._new_segment(message, longer, None, still)
        return self._new_segment(message, tape, last.recipe.bars_seq, unchanged)

    def _unchanged(
        self, last: Segment, message: SegmentMessage, tape: Tape, with_halted: bool = False
    ) -> dict[str, Account]:
        """The accounts whose strategies still place the journal's orders, under the rules that they had then."""
        replay = Replay(self.journal, message, tape, self.journal.last_seq, self.stop, self.stack)
        before, accounts = replace(last.message.broker, cash=message.broker.cash), {}
        for name, make in self.makers.items():
            start = last.recipe.starts.get(name)
            if not start or start.after_ms == self.last_ms or not can_change(before, message.broker, tape.symbols):
                continue
            if before != message.broker:
                change = SettingsChange(self.journal.last_seq + 1, self.last_ms, before)
                start = replace(start, changes=(*start.changes, change))
            stored, is_upgrade = self.stored.get(name), start.kept_ms == self.last_ms
            for keeps_fills in (False, True) if is_upgrade else (start.keeps_fills,):
                with suppress(Difference):
                    account = replay.resumed(name, make, replace(start, keeps_fills=keeps_fills), stored)
                    is_whole = not is_upgrade or (
                        stored and _holds_the_same(account.checkpoint().opening, stored.opening)
                    )
                    if is_whole and (with_halted or not account.halt):
                        accounts[name] = account
                        break
                    account.close()
        return accounts

    def _new_segment(
        self, message: SegmentMessage, tape: Tape, bars_seq: int | None, unchanged: Mapping[str, Account]
    ) -> Accounts:
        """Without `bars_seq`, the tape is journaled as history. A crash leaves the whole segment or none."""
        seqs = count(message.seq + 1)
        message = replace(message, strategies=tuple(self.makers))
        fresh = {name: strategy for name, strategy in self.strategies.items() if name not in unchanged}
        refuse_unfitting_models(fresh, self.plan, message, tape)
        started = {
            name: Account(name, strategy, tape, message.broker, self._start(name, message, tape))
            for name, strategy in fresh.items()
        }
        for account in started.values():
            self.stack.callback(account.close)
            account.begin()
        accounts = [unchanged.get(name) or started[name] for name in self.makers]
        starts = {account.name: account.start for account in accounts}
        recipe = Recipe(**self._origin(), first_seq=message.seq, bars_seq=bars_seq or message.seq, starts=starts)
        opened = Accounts(Segment(message, recipe), tape, accounts, seqs)
        told: list[Message] = [] if bars_seq else opened.history_messages()
        checkpoints = {}
        for account in started.values():
            if outcomes := account.obey(seqs):  # a command that was waiting for a bar which is now skipped
                told, checkpoints[account.name] = [*told, *outcomes], account.checkpoint()
        if self.last:
            result_folder(self.plan).move_to(self.plan.folder / f"segment-{self.last.message.number}")
        self.journal.commit([message, *told, *opened.new_halts()], checkpoints, recipe)
        facts = {"history": len(tape), "unchanged": list(unchanged), "afresh": list(started)}
        log.info("segment opened", segment=message.number, market=str(message.market), **facts)
        if self.last:
            self._warn_of_changes(self.last.message, message, started)
        return opened

    def _start(self, name: str, message: SegmentMessage, tape: Tape) -> Start:
        carried, cash, market = self.stored.get(name), message.broker.cash, message.market
        if carried and self.last:
            _check_symbols(name, carried, message)
            starts = [one.recipe.starts[name] for one in self.journal.segments() if name in one.recipe.starts]
            cash = starts[-1].cash
            if (was := self.last.message.market).bar_ms != market.bar_ms:
                # On longer bars, the first may have opened before a carried order was placed, and must not fill it.
                placed = (self.last_ms + was.bar_ms) / 1000
                orders = [replace(order, not_before=placed, rested=False) for order in carried.opening.orders]
                carried = replace(carried, opening=replace(carried.opening, orders=orders))
        after_ms = tapes.time_ms(tape, len(tape) - 1)
        return Start(segment=message.number, seq=message.seq, after_ms=after_ms, cash=cash, carried=carried)

    def _warn_of_changes(self, old: SegmentMessage, new: SegmentMessage, started: Mapping[str, Account]) -> None:
        for name, stored in self.stored.items():
            account = stored.opening
            facts = {"cash": account.cash, "positions": account.positions, "open_orders": len(account.orders)}
            if name in old.strategies and name not in new.strategies:
                hint = "it is not valued, and its orders do not fill, until a new segment has a strategy of this name"
                log.warning("account set aside", strategy=name, **facts, hint=hint)
            elif name in started and account.orders:
                hint = "the strategy does not remember placing them; `candlebus control DIR cancel` removes them"
                log.warning("strategy starts afresh with open orders", strategy=name, **facts, hint=hint)
            if name in new.strategies and old.broker.cash != new.broker.cash:
                log.warning("broker.cash is for new accounts; this one keeps its own", strategy=name, cash=account.cash)

    def _history(self, settings: BrokerSettings) -> Tape:
        feed, market = self.source.feed, self.source.market
        return warmup.load_history(feed, market, self.makers, settings, self.plan.config.paper.warmup)

    def _message(self, rules: dict[str, Any], tape: Tape) -> SegmentMessage:
        return SegmentMessage(
            **self._next(),
            market=self.source.market,
            rules=rules,
            broker=self._settings(rules, tape),
            strategies=tuple(self.makers),
            fee_source=self.source.feed.status.fee_source,
        )

    def _next(self) -> dict[str, Any]:
        return {"seq": self.journal.last_seq + 1, "number": self.last.message.number + 1 if self.last else 1}

    def _settings(self, rules: Mapping[str, Any], tape: Tape) -> BrokerSettings:
        market = self.source.market
        settings = broker_settings(self.plan.broker_keys(market), rules, market.symbols)
        settle(settings, self.source.file or tape)  # only for its checks
        return settings

    def _origin(self) -> dict[str, Any]:
        base = str(self.plan.path.resolve().parent) if self.plan.choices.config else None
        return {"strategies": self.plan.config.strategies, "base": base, "workdir": str(Path.cwd())}


def _holds_the_same(now: Opening, stored: Opening) -> bool:
    """Version 0.1's messages do not show all of an order, such as what is left of a weight that is partly filled."""

    def facts(opening: Opening) -> list[float]:
        return [number for one in opening.orders for number in (one.id, one.sizing, one.amount, one.armed, one.expires)]

    return len(now.orders) == len(stored.orders) and all(map(math.isclose, facts(now), facts(stored)))


def _check_symbols(name: str, carried: Checkpoint, message: SegmentMessage) -> None:
    market = message.market
    for symbol in [*carried.opening.positions, *(order.symbol for order in carried.opening.orders)]:
        if symbol not in market.symbols or symbol in market.watch:
            raise UserError(
                f"{name} has a position or an order in {symbol}, which this run does not trade; keep that symbol, "
                "or choose another --out for new accounts"
            )


def _changes(old: Segment, new: Segment) -> list[str]:
    def keys(segment: Segment) -> dict[str, object]:
        market = segment.message.market
        found = {f"broker.{key}": value for key, value in asdict(segment.message.broker).items()}
        found |= {"watch": market.watch, "calendar": market.calendar.name, "day_start": market.calendar.day_start}
        for entry in segment.recipe.strategies:
            found[f"{entry.label}.use"] = entry.use
            found |= {f"{entry.label}.{key}": value for key, value in entry.params.items()}
        return dict(msgspec.json.decode(msgspec.json.encode(found)))

    was, now = keys(old), keys(new)
    return [
        f"{key} was {was.get(key, 'unset')} and is now {now.get(key, 'unset')}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
