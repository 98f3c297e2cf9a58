"""One strategy's paper account: the backtest's trader, reported on, and shielded from the others."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from zlib import crc32

import msgspec

from engine.core.ledger import FILL
from engine.core.opening import snapshot
from engine.core.orders import Order
from engine.core.trader import Trader
from engine.errors import UserError
from engine.kernel.state import OPEN, TARGET_WEIGHT, WEIGHT
from engine.live.journal import Checkpoint
from engine.live.messages import EquityMessage, FillMessage, OrderMessage, Outcome

_HOOKS = ("on_bar", "on_fill", "on_reject", "on_stop")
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
        self._changed: list[Order] = []
        self._orders_told = self._fills_told = self._orders_sum = self._fills_crc = 0
        self.broker.on_change = self._changed.append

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
        self.trader.bus.update()
        for indicator in tuple(self.trader.indicators):
            self._shielded(indicator.update)
            if self.halt:
                break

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
        self.trader.indicators.clear()
        for hook in _HOOKS:
            setattr(self.trader.strategy, hook, _ignore)

    def report(self, seqs: Iterator[int], time_ms: int, late: bool) -> list[Outcome]:
        """What the timestamp just traded did to the account."""
        broker = self.broker
        told: list[Outcome] = []
        if self._changed or len(broker.orders) > self._orders_told:
            changed = {order.id: order for order in (*self._changed, *broker.orders[self._orders_told :])}
            told += [self.order_message(changed[key], next(seqs), time_ms) for key in sorted(changed)]
            for _, _, order_id, qty, price, fee, maker, _, position in broker.fills[self._fills_told :]:
                order = broker.orders[order_id - 1]
                facts = ("buy" if qty > 0 else "sell", abs(qty), price, fee, "maker" if maker else "taker", position)
                told.append(
                    FillMessage(next(seqs), time_ms, self.name, order_id, order.symbol, *facts, order.tag, late)
                )
            self._mark_told(changed.values())
        told.append(EquityMessage(next(seqs), time_ms, self.name, broker.equity(), broker.account.cash))
        return told

    def skip_reports(self) -> None:
        """After trading in bulk what the journal already holds."""
        self._mark_told(self.broker.orders)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(snapshot(self.broker), self._orders_sum + self._fills_crc)

    def order_message(self, order: Order, seq: int, time_ms: int) -> OrderMessage:
        weight = order.amount if order.sizing in (WEIGHT, TARGET_WEIGHT) else None
        terms = (order.symbol, order.side, order.qty, weight, order.limit, order.stop)
        return OrderMessage(
            seq, time_ms, self.name, order.id, *terms, order.filled, order.status, order.reason, order.tag
        )

    def _mark_told(self, orders: Iterable[Order]) -> None:
        # Orders end in any order, so theirs is a sum: the same bar by bar as in bulk.
        ended = [order for order in orders if order.state != OPEN]
        self._orders_sum += sum(map(crc32, map(_encode, ended)))
        self._fills_crc = crc32(self.broker.fills.packed[self._fills_told * FILL.itemsize :], self._fills_crc)
        self._orders_told, self._fills_told = len(self.broker.orders), len(self.broker.fills)
        self._changed.clear()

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


def _ignore(*_: object) -> None:
    pass
