"""One strategy trading one account. `Trader.advance` is what backtests and paper trading share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from engine.core import loop, runtime
from engine.core.broker import Broker
from engine.core.bus import BarBus, Cursor, Focus
from engine.core.history import History
from engine.core.indicators import Indicator, IndicatorValues
from engine.core.ledger import Ledger
from engine.core.lookahead import BarFunction, Effort
from engine.core.settings import BrokerSettings, settle, unpaid_funding_notes
from engine.core.snapshot import Opening, restore
from engine.core.strategy import Strategy, has_on_bars, overrides
from engine.core.vector import VectorStrategy, compute_targets, follow_targets
from engine.errors import UserError
from engine.kernel.book import take_change
from engine.kernel.carry import is_listed
from engine.kernel.state import FOREVER, ON_FILL, ON_REJECT
from engine.kernel.step import STEP
from engine.market.splits import restated, split_rows
from engine.market.tape import Tape

HOOKS = ("on_bar", "on_bars", "on_fill", "on_reject", "on_stop")


@dataclass(frozen=True)
class RunInfo:
    symbols: tuple[str, ...]
    broker: BrokerSettings
    bar_length: int  # of the strategy's bars, in microseconds; 0 if one bar cannot tell it
    history_bars: Mapping[str, int]  # how many of each symbol's bars came before the first traded one


class Positions(Mapping[str, float]):
    def __init__(self, cursors: list[Cursor]) -> None:
        self._positions = {cursor.symbol: cursor.position for cursor in cursors}

    def __getitem__(self, symbol: str) -> float:
        return self._positions[symbol].qty

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return repr(dict(self))


class Symbols(tuple[str, ...]):
    """Quick to search, and equal to a list of the same symbols."""

    def __init__(self, symbols: Iterable[str] = ()) -> None:
        self._members = frozenset(self)

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._members

    def __eq__(self, other: object) -> bool:
        return other is self or super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Trader:
    """Trades the tape from `first_step` on; earlier bars are history. The tape may grow between calls."""

    def __init__(
        self,
        strategy: Strategy,
        tape: Tape,
        settings: BrokerSettings,
        first_step: int = 0,
        *,
        look_ahead_check: Effort = "thorough",
        opening: Opening | None = None,
    ) -> None:
        self.strategy = strategy
        self.tape = tape
        self.settings = settle(settings, tape)
        self.first_step = first_step
        self.look_ahead_check = look_ahead_check
        self.notes = unpaid_funding_notes(self.settings, tape)
        self.is_replaying = False  # silences `Strategy.log`
        self.is_halted = False
        self.changed_orders: set[int] = set()  # their ids, once `watch_orders` is called
        self.bus = bus = BarBus(tape, strategy.timeframe)
        self.broker = broker = Broker(self.settings, tape, first_step)
        rules = broker.state.settings
        rules.listens_for = ON_FILL * overrides(strategy, "on_fill") | ON_REJECT * overrides(strategy, "on_reject")
        rules.has_periods = bus.aggregator is not None

        seen = bus.shown.rows_before(bus.moments_before(first_step))
        broker.tables.assets["book"]["period"] = np.subtract(seen, 1)
        self.cursors = [
            Cursor(slot, series.symbol, broker.state.assets[slot].position, series, count - 1)
            for slot, (series, count) in enumerate(zip(bus.shown.series, seen, strict=True))
        ]
        self._scored_from: int | None = None  # until it is known, no cash earns interest
        rules.interest_from = FOREVER
        if opening:
            restore(broker, opening)
            self._scored_from = first_step

        self.columns_read: set[str] = set()  # outside indicators, where no look-ahead check can follow them
        self.history_by_slot = [History(cursor, self.columns_read) for cursor in self.cursors]
        self.histories = MappingProxyType(dict(zip(tape.symbols, self.history_by_slot, strict=True)))
        self.positions = Positions(self.cursors)
        history_bars = dict(zip(tape.symbols, seen, strict=True))
        self.info = RunInfo(tuple(tape.symbols), self.settings, bus.shown.bar_length, history_bars)
        self.indicators: list[IndicatorValues] = []
        self._longer_buses: dict[str, BarBus] = {}
        self.focus = Focus(self.cursors)
        self.focus.calls_on_bars = has_on_bars(strategy)
        self._compiled: Any = None
        self._listed = (-1, Symbols())
        self._restated: dict[int, tuple[int, int]] = {}  # by slot: how many bars, and through which split
        self._routed = 0  # how long the tape was when the route was made
        self._splits: list[int] = []  # the steps still to come at which history is restated, last first
        self._restate(self.step)
        strategy._trader, strategy._broker, strategy._focus = self, broker, self.focus

    @property
    def step(self) -> int:
        """The last step traded."""
        return self.broker.now

    def run(self) -> Ledger:
        """A whole backtest."""
        self.start()
        strategy = self.strategy
        if isinstance(strategy, VectorStrategy) and self._needs_no_hooks(strategy):
            self._find_first_call()
            follow_targets(strategy)
        else:
            self.advance()
            self.stop()
        return self.ledger()

    def _needs_no_hooks(self, strategy: VectorStrategy) -> bool:
        has_hooks = self.focus.calls_on_bars or any(
            overrides(strategy, hook, VectorStrategy) for hook in HOOKS if hook != "on_bars"
        )
        return not (has_hooks or self.broker.account.order_count or self._split_steps())

    def start(self) -> None:
        strategy = self.strategy
        timeframe, is_compiled = strategy.timeframe, strategy.compiled is True
        with self._blame("in on_start"):
            self.strategy.on_start()
            if isinstance(self.strategy, VectorStrategy):
                compute_targets(self.strategy)
        if self.strategy.timeframe != timeframe:
            raise UserError(f"{type(self.strategy).__name__}.timeframe must be set on the class, not in on_start")
        warmup = self.strategy.warmup
        if not hasattr(warmup, "__index__") or warmup < 0:
            raise UserError(f"{type(self.strategy).__name__}.warmup must be a count of bars, not {warmup!r}")
        if self.broker.account.order_count and self._scored_from is None:
            self._score_from(self.first_step)
        if not (overrides(strategy, "on_bar") or self.focus.calls_on_bars):
            raise NotImplementedError(f"{type(strategy).__name__} must define on_bar(self, bar) or on_bars(self, bars)")
        self.focus.warmup = int(warmup)
        if is_compiled and not isinstance(strategy, VectorStrategy):
            self._compiled = runtime.compiled_strategy(self)

    def advance(self, until: int | None = None) -> None:
        """Trade the timestamps before step `until`, or all that the tape holds."""
        until = len(self.tape) if until is None else min(until, len(self.tape))
        while self.step + 1 < until:
            with self._blame(None):
                self.take_bars()
                if self._splits and self._splits[-1] == self.step + 1:
                    self._restate(self._splits.pop())
                self._trade(min(until, self._splits[-1] if self._splits else until) - 1)

    def stop(self) -> None:
        with self._blame("in on_stop"):
            if self._compiled and not self.is_halted:
                self._compiled.deliver()
            else:
                loop.deliver(self._listener(), self.broker, self.focus)
            self._listener().on_stop()

    def halt(self) -> None:
        """The strategy hears no more. Its open orders keep working, as they would on an exchange."""
        self.is_halted = True
        self.indicators.clear()
        self.broker.forget_request()
        self._routed = 0  # a hook may have failed part of the way through a timestamp

    def watch_orders(self) -> None:
        """From now on, collect in `changed_orders` each order that is placed, trades, moves or ends."""
        self.broker.state.settings.tracks_changes = True

    def release(self) -> None:
        """Let go of the strategy, so that a finished run's arrays are freed at once and not at the next collection."""
        for indicator in self.indicators:
            del indicator.function
        del self.strategy, self._compiled

    def ledger(self) -> Ledger:
        """It begins at the first `on_bar`, since warm-up is history."""
        first = self._scored_from
        if first is not None and self.broker.account.order_count:  # one may be placed on a watched symbol's bar
            first = min(first, max(self.broker.state.orders[1].step, self.first_step))
        return self.broker.ledger(first if first is not None and first <= self.step else self.first_step)

    def add_indicator(
        self, function: BarFunction, timeframe: str | None, slot: int | None, plot: str | None
    ) -> Indicator:
        source = self.bus
        if timeframe is not None and timeframe != self.strategy.timeframe:
            if timeframe not in self._longer_buses:
                self._longer_buses[timeframe] = BarBus(self.tape, timeframe)
            source = self._longer_buses[timeframe]
        self.bus.update()
        values = IndicatorValues(function, self.bus, self.cursors, self.look_ahead_check, source, slot, plot)
        values.update(self.step)
        self.indicators.append(values)
        return values.reader(self.focus)

    def listed(self) -> Symbols:
        state = self.broker.state
        self.broker.call(STEP)
        if self._listed[0] != state.listing_changes:
            symbols = (one.symbol for one in self.cursors if is_listed(state, state.assets[one.slot]))
            self._listed = state.listing_changes, Symbols(symbols)
        return self._listed[1]

    def moments_seen(self) -> int:
        if not self.bus.aggregator:
            return self.step + 1
        latest = [cursor.series.times[cursor.row] for cursor in self.cursors if cursor.row >= 0]
        return int(self.bus.shown.times.searchsorted(max(latest), "right")) if latest else 0

    def first_called_row(self, slot: int) -> int:
        return max(self.bus.first_traded_row(slot, self.first_step), self.strategy.warmup)

    def log(self, event: str, fields: dict[str, Any]) -> None:
        if not self.is_replaying:
            import structlog

            where = {
                "strategy": type(self.strategy).__name__,
                "bar_time": self.tape.time_at(max(self.step, 0)).isoformat(),
            }
            structlog.get_logger().info(event, **where | fields)

    def take_bars(self) -> None:
        """Take in what the tape has gained. `advance` does so by itself."""
        if self._routed == len(self.tape):
            return
        self.bus.update()
        if self.broker.state.timeline.length != len(self.tape):
            self.broker.take_bars()
        self._splits = [step for step in self._split_steps() if step > self.step][::-1]
        self._restate(self.step)
        self._find_first_call()
        self.focus.next_moment = self.bus.route(self.cursors, self.moments_seen())
        self._routed = len(self.tape)

    def _find_first_call(self) -> None:
        if self._scored_from is None:
            rows = {slot: self.first_called_row(slot) for slot in range(len(self.cursors))}
            steps = [
                int(self.bus.decision_steps(slot, np.array([row]))[0])
                for slot, row in rows.items()
                if row < len(self.bus.shown.series[slot]) and self.tape.symbols[slot] not in self.tape.watched
            ]
            if steps:
                self._score_from(max(min(steps), self.first_step))

    def _score_from(self, step: int) -> None:
        self._scored_from = self.broker.state.settings.interest_from = step

    def _split_steps(self) -> list[int]:
        steps: set[int] = set()
        for bus in (self.bus, *self._longer_buses.values()):
            for slot, series in enumerate(bus.shown.series):
                if len(rows := split_rows(series.columns())):
                    steps.update(bus.decision_steps(slot, rows).tolist())
        return sorted(steps)

    def _restate(self, step: int) -> None:
        """Put history and the indicators into the shares of the splits that are delivered by `step`."""
        for cursor, series in zip(self.cursors, self.bus.shown.series, strict=True):
            state = (len(series), self.bus.splits_through(cursor.slot, step)[0])
            if self._restated.get(cursor.slot, (state[0], -1)) != state:
                cursor.series, self._restated[cursor.slot] = restated(series, state[1]), state
        for indicator in self.indicators:
            indicator.update(step)

    def _trade(self, last: int) -> None:
        due = None
        if self.bus.aggregator:
            due = self.bus.deliveries(self.bus.shown.times[self.moments_seen() :])
            due = due[: due.searchsorted(2 * last, "right")]
        if self._compiled and not self.is_halted:
            self._compiled.trade(due, last)
        elif due is None:
            loop.trade_bars(self._listener(), self.broker, self.focus, last)
        else:
            loop.trade_periods(self._listener(), self.broker, self.focus, due.tolist(), last)

    def _listener(self) -> Strategy:
        return Strategy() if self.is_halted else self.strategy

    def take_changed_orders(self) -> set[int]:
        """The ids of the orders that have changed since the last call."""
        changed, self.changed_orders = self.changed_orders, set()
        return changed.union(iter(lambda: take_change(self.broker.state), 0))

    @contextmanager
    def _blame(self, where: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            time = self.tape.time_at(max(self.step, 0)) if len(self.tape) else None
            where = where or f"at the {self.focus.cursor.symbol} bar of {time:%Y-%m-%d %H:%M:%S} UTC"
            error.add_note(f"raised by {type(self.strategy).__name__} {where}")
            raise
