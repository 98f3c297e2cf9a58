"""One strategy's paper account: the backtest's trader, reported on, and shielded from the others."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from zlib import crc32

import msgspec

from engine.core.orders import Order
from engine.core.snapshot import snapshot
from engine.core.trader import Trader
from engine.errors import UserError
from engine.kernel.state import FILL, OPEN, TARGET_WEIGHT, WEIGHT
from engine.live.journal import Checkpoint
from engine.live.messages import EquityMessage, FillMessage, OrderMessage, Outcome

_FAILURES = (Exception, SystemExit)
_encode = msgspec.msgpack.Encoder().encode


class Halt(msgspec.Struct, frozen=True):
    bars: int  # how many traded timestamps the strategy was told of
    error: str
    traceback: str = ""


class Account:
    def __init__(self, name: str, trader: Trader) -> None:
        self.name = name
        self.trader = trader
        self.broker = trader.broker
        self.starting_equity = self.broker.equity()
        self.halt: Halt | None = None
        self._fills_told = self._orders_sum = self._fills_crc = 0
        trader.watch_orders()

    def start(self) -> None:
        """A mistake that the user can mend, such as an unfitting model, is refused. Any other exception halts."""
        try:
            self.trader.start()
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None
        except _FAILURES as error:
            self._fail(error)

    def take_bars(self) -> None:
        """Compute the indicators of the tape's new bars. If one fails, the strategy sees none of those bars."""
        self._shielded(self.trader.take_bars)

    def advance(self, until: int) -> None:
        try:
            self.trader.advance(until)
        except _FAILURES as error:
            if self.halt:
                raise
            self._fail(error, until)
            self.trader.advance(until)

    def stop(self) -> None:
        self._shielded(self.trader.stop)

    def silence(self, halt: Halt) -> None:
        """The strategy hears no more. Its open orders keep working, as they would on an exchange."""
        self.halt = halt
        self.trader.halt()

    def report(self, seqs: Iterator[int], time_ms: int, late: bool) -> list[Outcome]:
        """What the timestamp just traded did to the account."""
        broker = self.broker
        told: list[Outcome] = []
        changed = [broker.order(order_id) for order_id in sorted(self.trader.take_changed_orders())]
        told += [self.order_message(order, next(seqs), time_ms) for order in changed]
        for row in range(self._fills_told, broker.account.entry_count):
            if broker.state.entries[row].kind == FILL:
                fill, position = broker.fill(row), broker.state.entries[row].position
                facts = (fill.side, fill.qty, fill.price, fill.fee, fill.liquidity, position, fill.tag, late)
                told.append(FillMessage(next(seqs), time_ms, self.name, fill.order_id, fill.symbol, *facts))
        self._mark_told(changed)
        told.append(EquityMessage(next(seqs), time_ms, self.name, broker.equity(), broker.account.cash))
        return told

    def skip_reports(self) -> None:
        """After trading in bulk what the journal already holds."""
        self._mark_told(map(self.broker.order, self.trader.take_changed_orders()))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(snapshot(self.broker), self._orders_sum + self._fills_crc)

    def order_message(self, order: Order, seq: int, time_ms: int) -> OrderMessage:
        weight = order.record.amount if order.record.sizing in (WEIGHT, TARGET_WEIGHT) else None
        terms = (order.symbol, order.side, order.qty, weight, order.limit, order.stop)
        return OrderMessage(
            seq, time_ms, self.name, order.id, *terms, order.filled, order.status, order.reason, order.tag
        )

    def _mark_told(self, orders: Iterable[Order]) -> None:
        # Orders end in any order, so theirs is a sum: the same bar by bar as in bulk.
        ended = [(order.id, order.status, order.filled) for order in orders if order.record.status != OPEN]
        self._orders_sum += sum(map(crc32, map(_encode, ended)))
        for entry in self.broker.tables.entries[self._fills_told : self.broker.account.entry_count].tolist():
            self._fills_crc = crc32(_encode(entry), self._fills_crc)
        self._fills_told = self.broker.account.entry_count

    def _shielded(self, call: Callable[[], None]) -> None:
        try:
            call()
        except _FAILURES as error:
            self._fail(error)

    def _fail(self, error: BaseException, until: int | None = None) -> None:
        steps = self.trader.step + 1
        if until is not None and self.trader.bus.aggregator:
            steps = until  # a period that ends in a gap is shown just before the next timestamp is matched
        summary = " ".join(
            [f"{type(error).__name__}: {error}", *(f"({note})" for note in getattr(error, "__notes__", ()))]
        )
        summary = summary.encode(errors="backslashreplace").decode()  # the journal takes only valid text
        self.silence(Halt(steps - self.trader.first_step, summary, "".join(traceback.format_exception(error))))
