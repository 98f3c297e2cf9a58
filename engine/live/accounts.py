"""Paper accounts. Each is the backtest's trader, reported on, shielded from the others, and open to commands."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from engine.config import StrategyEntry
from engine.core.feed import Batch
from engine.core.orders import Order
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings
from engine.core.snapshot import snapshot
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.errors import UserError
from engine.kernel import state
from engine.kernel.instrument import value_of
from engine.live import tapes
from engine.live.earlier_rules import change_settings
from engine.live.journal import Checkpoint, Segment, SettingsChange, Start
from engine.live.messages import (
    AccountView,
    CommandMessage,
    DelistingMessage,
    EquityMessage,
    FillMessage,
    HaltMessage,
    Message,
    OrderMessage,
    Outcome,
    PaymentMessage,
    PositionView,
)
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND
from engine.plugins import make_strategy
from engine.terminal import printable

Maker = Callable[[], Strategy]  # each call gives a new instance

FAILURES = (Exception, SystemExit)

_PAYMENTS = {
    state.INTEREST: "interest",
    state.CASH_INTEREST: "interest",
    state.FUNDING: "funding",
    state.DIVIDEND: "dividend",
    state.SPLIT: "split",
}
_SUMMED_FIELDS = ["tag", "id", "slot", "step", "side", "amount", "limit", "stop", "filled", "status", "end_step"]
_SHOWN_ORDERS = 100
_encode = msgspec.msgpack.Encoder().encode


def strategy_makers(entries: Iterable[StrategyEntry], base: Path) -> dict[str, Maker]:
    return {entry.label: partial(make_strategy, entry.use, entry.params, base) for entry in entries}


class Halt(msgspec.Struct, frozen=True):
    bars: int  # how many traded timestamps the strategy was told of
    error: str


class NamedTrader(Trader):
    """Two accounts may have strategies of one class, so the log and the watchdog go by the account's name."""

    name = ""

    def log(self, event: str, fields: dict[str, Any]) -> None:
        super().log(event, {"strategy": self.name} | fields)


class Account:
    """It trades `tape` from its `start` on. Close it, so that the strategy's class is left clean for another run."""

    def __init__(self, name: str, strategy: Strategy, tape: Tape, settings: BrokerSettings, start: Start) -> None:
        self.name = name
        self.tape = tape
        self.start = start
        self.first_step = self.until = tapes.step_after(tape, start.after_ms)  # the steps before `until` are done
        self.last_ms = start.after_ms
        self.halt: Halt | None = None
        self.traceback = ""
        self.halt_is_journaled = False
        self.paused: list[str] = []
        self._waiting: list[CommandMessage | SettingsChange] = [*start.changes]
        self._settings = [*(change.before for change in start.changes), settings]
        self._payments: dict[str, float] = {}
        self._open_orders: dict[int, OrderMessage] = {}
        self.fills = self._entries_told = self._moves_told = self._entries_crc = self._moves_crc = self._orders_sum = 0

        carried = start.carried
        opening = carried.opening if carried else None
        self.trader = NamedTrader(strategy, tape, self._next_settings(), self.first_step, opening=opening)
        self.trader.name = name
        self.broker = self.trader.broker
        if carried:
            self._pause(carried.paused, True)
            for command in carried.waiting:
                self.receive(command)
        stack = ExitStack()
        stack.enter_context(as_new(strategy))
        self.close = stack.close

    def begin(self, in_bulk: bool = False) -> None:
        """A mistake that the user can mend, such as an unfitting model, is refused. Any other exception halts."""
        if not in_bulk:
            self.trader.watch_orders()
            self.trader.changed_orders.update(range(1, self.broker.account.order_count + 1))  # the carried ones
        try:
            self.trader.start()
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None
        except FAILURES as error:
            self._fail(error)

    def take_bars(self) -> None:
        """Compute the indicators of the tape's new bars. If one fails, the strategy sees none of those bars."""
        self._shielded(self.trader.take_bars)

    def stop(self) -> None:
        self._shielded(self.trader.stop)

    def silence(self, halt: Halt) -> None:
        """The strategy hears no more. Its open orders keep working, as they would on an exchange."""
        self.halt = halt
        self.trader.halt()

    def step(self, seqs: Iterator[int], late: bool) -> list[Outcome]:
        """Trade the next timestamp, and tell all that it did to the account."""
        self._trade(self.until + 1)
        told = self._report(seqs, late)
        told.append(EquityMessage(next(seqs), self.last_ms, self.name, self.broker.equity(), self.broker.account.cash))
        return told + self.obey(seqs) if self._waiting else told

    def advance(self, until: int) -> None:
        """Trade in bulk what the journal already holds. Call `skip_reports` afterwards."""
        while True:
            for due in self._take_due():
                self._carry_out(due)
            if self.until >= until:
                return
            next_due = [tapes.step_after(self.tape, one.after_ms - 1) + 1 for one in self._waiting]
            self._trade(min([until, *next_due]))

    def skip_reports(self) -> None:
        self.trader.watch_orders()
        entries = self.broker.tables.entries[: self.broker.account.entry_count]
        self.fills = int(np.count_nonzero(entries["kind"] == state.FILL))
        for kind, fee in entries[entries["kind"] != state.FILL][["kind", "fee"]].tolist():
            self._add_payment(kind, fee)
        self._add_to_checksum(slice(1, self.broker.account.order_count + 1))
        self._open_orders = {order.id: self._order_message(order, 0) for order in self.broker.all_orders()}

    def receive(self, command: CommandMessage) -> None:
        if command.strategy in ("", self.name):
            self._waiting.append(command)

    def obey(self, seqs: Iterator[int]) -> list[Outcome]:
        """Carry out the commands that are due, and tell what each did."""
        told = []
        for due in self._take_due():
            self._carry_out(due)
            told += self._report(seqs, late=False) if isinstance(due, CommandMessage) else []
        return told

    def checkpoint(self) -> Checkpoint:
        checksum = self._orders_sum + self._entries_crc + self._moves_crc
        return Checkpoint(snapshot(self.broker), checksum, self.paused, self._commands_waiting())

    def view(self, latest_fills: list[FillMessage]) -> AccountView:
        broker = self.broker
        return AccountView(
            strategy=self.name,
            equity=broker.equity(),
            starting_equity=broker.opening_equity,
            cash=broker.account.cash,
            positions={symbol: self._position_view(symbol) for symbol in broker.positions()},
            fills=self.fills,
            latest_fills=latest_fills,
            open_orders=len(self._open_orders),
            orders=list(islice(self._open_orders.values(), _SHOWN_ORDERS)),
            payments=dict(self._payments),
            decision=self._decision(),
            notes=list(self.trader.notes),
            halted=self.halt.error if self.halt else "",
            paused=self.paused,
            waiting=self._commands_waiting(),
        )

    def _position_view(self, symbol: str) -> PositionView:
        asset = self.broker.state.assets[self.broker.slots[symbol]]
        qty, entry_price = asset.position.qty, asset.position.entry_price
        return PositionView(qty, entry_price, value_of(asset.instrument, qty, asset.bar.close - entry_price))

    def _decision(self) -> str:
        try:
            line = "" if self.halt else getattr(self.trader.strategy, "latest_decision", "")
            return printable(line)[:200] if isinstance(line, str) else ""
        except FAILURES as error:  # only the view asks, so it is no reason to halt
            return f"latest_decision raised {type(error).__name__}"

    def _trade(self, until: int) -> None:
        try:
            self.trader.advance(until)
        except FAILURES as error:
            if self.halt:
                raise
            self._fail(error, until)
            self.trader.advance(until)
        self.until, self.last_ms = until, tapes.time_ms(self.tape, until - 1)

    def _take_due(self) -> list[CommandMessage | SettingsChange]:
        due = sorted((one for one in self._waiting if one.after_ms <= self.last_ms), key=lambda one: one.seq)
        self._waiting = [one for one in self._waiting if one.after_ms > self.last_ms]
        return due

    def _commands_waiting(self) -> list[CommandMessage]:
        return [one for one in self._waiting if isinstance(one, CommandMessage)]

    def _carry_out(self, due: CommandMessage | SettingsChange) -> None:
        broker = self.broker
        broker.match()
        if isinstance(due, SettingsChange):
            change_settings(self.trader, self._next_settings())
            return
        symbols = [one for one in self.tape.symbols if due.symbol in ("", one) and one not in self.tape.watched]
        if due.action in ("pause", "resume"):
            self._pause(symbols, due.action == "pause")
            return
        for slot in sorted(broker.active_slots().intersection(map(broker.slots.__getitem__, symbols))):
            if due.action == "cancel":
                broker.cancel_all(slot, state.BY_OPERATOR)
            else:
                broker.target(slot, qty=0.0, tag="control")
        if broker.state.settings.fills_at_close:
            broker.match_close()

    def _pause(self, symbols: list[str], is_paused: bool) -> None:
        flags = self.broker.tables.assets["book"]["is_paused"]
        flags[np.isin(self.tape.symbols, symbols)] = is_paused
        self.paused = [self.tape.symbols[slot] for slot in np.flatnonzero(flags)]

    def _next_settings(self) -> BrokerSettings:
        return msgspec.structs.replace(self._settings.pop(0), cash=self.start.cash)

    def _report(self, seqs: Iterator[int], late: bool) -> list[Outcome]:
        broker = self.broker
        changed = sorted(self.trader.take_changed_orders())
        told: list[Outcome] = []
        for order_id in changed:
            told.append(message := self._order_message(broker.order(order_id), next(seqs)))
            self._open_orders[order_id] = message
            if message.status != "open":
                del self._open_orders[order_id]
        for row in range(self._entries_told, broker.account.entry_count):
            told.append(self._entry_message(row, next(seqs), late))
        if told:
            self._add_to_checksum(changed)
        return told

    def _order_message(self, order: Order, seq: int) -> OrderMessage:
        weight = order.record.amount if order.record.sizing in (state.WEIGHT, state.TARGET_WEIGHT) else None
        terms = (order.symbol, order.side, order.qty, weight, order.limit, order.stop)
        return OrderMessage(
            seq, self.last_ms, self.name, order.id, *terms, order.filled, order.status, order.reason, order.tag
        )

    def _entry_message(self, row: int, seq: int, late: bool) -> FillMessage | PaymentMessage:
        entry = self.broker.state.entries[row]
        if entry.kind == state.FILL:
            self.fills += 1
            fill = self.broker.fill(row)
            facts = (fill.side, fill.qty, fill.price, fill.fee, fill.liquidity, entry.position, fill.tag, late)
            return FillMessage(seq, self.last_ms, self.name, fill.order_id, fill.symbol, *facts)
        self._add_payment(entry.kind, entry.fee)
        symbol = self.tape.symbols[entry.slot] if entry.slot >= 0 else ""
        kind, amount = _PAYMENTS[entry.kind], 0.0 - entry.fee
        return PaymentMessage(seq, self.last_ms, self.name, kind, symbol, amount, entry.position)

    def _add_payment(self, kind: int, cost: float) -> None:
        self._payments[_PAYMENTS[kind]] = self._payments.get(_PAYMENTS[kind], 0.0) - cost

    def _add_to_checksum(self, order_ids: list[int] | slice) -> None:
        """It comes out the same bar by bar as in bulk. Orders end in any order, so theirs is a sum."""
        tables, account = self.broker.tables, self.broker.account
        for tag, *facts in tables.orders[order_ids][_SUMMED_FIELDS].tolist():
            if facts[-2] != state.OPEN:
                self._orders_sum += crc32(_encode((tables.labels[tag], facts)))
        for entry in tables.entries[self._entries_told : account.entry_count].tolist():
            self._entries_crc = crc32(_encode(entry), self._entries_crc)
        for move in tables.moves[self._moves_told : account.move_count].tolist():
            self._moves_crc = crc32(_encode(move), self._moves_crc)
        self._entries_told, self._moves_told = account.entry_count, account.move_count

    def _shielded(self, call: Callable[[], None]) -> None:
        try:
            call()
        except FAILURES as error:
            self._fail(error)

    def _fail(self, error: BaseException, until: int | None = None) -> None:
        steps = self.trader.step + 1
        if until is not None and self.trader.bus.aggregator:
            steps = until  # a period that ends in a gap is shown just before the next timestamp is matched
        notes = [f"({note})" for note in getattr(error, "__notes__", ())]
        summary = " ".join([f"{type(error).__name__}: {error}", *notes])
        self.traceback = "".join(traceback.format_exception(error))
        # The journal takes only valid text.
        self.silence(Halt(steps - self.first_step, summary.encode(errors="backslashreplace").decode()))


class Accounts:
    """A segment's accounts, in step on `tape`. `seqs` numbers their messages."""

    def __init__(self, segment: Segment, tape: Tape, accounts: list[Account], seqs: Iterator[int]) -> None:
        self.segment = segment
        self.tape = tape
        self.seqs = seqs
        self._accounts = accounts
        self._tapes = list({id(one): one for one in (tape, *(account.tape for account in accounts))}.values())
        self._delistings: dict[str, int] = {}  # those that are due, and not yet journaled

    def __iter__(self) -> Iterator[Account]:
        return iter(self._accounts)

    @property
    def until(self) -> int:
        return self._accounts[0].until

    @property
    def last_ms(self) -> int:
        return self._accounts[0].last_ms

    @property
    def bars(self) -> int:
        """Traded by the oldest of them."""
        return self.until - min(account.first_step for account in self)

    def prices(self) -> dict[str, float]:
        closes = self._accounts[0].broker.tables.assets["bar"]["close"].tolist()
        return {symbol: close for symbol, close in zip(self.tape.symbols, closes, strict=True) if close}

    def history_messages(self) -> list[Message]:
        """The tape so far, for a segment that has bars of its own."""
        told: list[Message] = []
        for bars in tapes.timestamps(self.tape):
            told += tapes.bar_messages(bars, self.seqs, warmup=True, late=False)
        for symbol, time in self.tape.delistings.items():
            told.append(DelistingMessage(next(self.seqs), time // MILLISECOND, symbol))
        return told

    def extend(self, batch: Batch) -> None:
        columns = tapes.batch_columns(batch, self.segment.message.market)
        for tape in self._tapes:  # an account that had halted before the restart has its own
            tape.extend(columns)
        if due := tapes.delistings_from(self.tape, self.until):
            self._delistings = {symbol: time for symbol, time in due.items() if symbol not in self.tape.delistings}
            for tape in self._tapes:
                tapes.delist(tape, self._delistings)
        for account in self:
            account.take_bars()

    def trade(self, bars: list[tuple[Any, ...]], late: bool) -> list[Message]:
        """Trade the next timestamp, whose bars these are, and tell all that happened."""
        told: list[Message] = [*tapes.bar_messages(bars, self.seqs, warmup=False, late=late)]
        for symbol, time in self._delistings.items():
            if time == tapes.time_ms(self.tape, self.until):
                told.append(DelistingMessage(next(self.seqs), time, symbol))
        for account in self._accounts:
            told += account.step(self.seqs, late)
        return told

    def receive(self, command: CommandMessage) -> list[Message]:
        told: list[Message] = [command]
        for account in self:
            account.receive(command)
            told += account.obey(self.seqs)
        return told

    def new_halts(self) -> list[HaltMessage]:
        told = []
        for account in self:
            if account.halt and not account.halt_is_journaled:
                account.halt_is_journaled = True
                told.append(HaltMessage(next(self.seqs), account.name, account.halt.bars, account.halt.error))
        return told
