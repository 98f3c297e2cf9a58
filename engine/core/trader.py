"""One strategy trading one account. `Trader.advance` is what backtests and paper trading share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType
from typing import Any

import numpy as np

from engine.core.broker import Broker
from engine.core.bus import BarBus, Cursor
from engine.core.events import Fill
from engine.core.history import History
from engine.core.indicators import Focus, Indicator, IndicatorValues
from engine.core.ledger import Ledger
from engine.core.lookahead import BarFunction, Effort
from engine.core.settings import BrokerSettings, settle
from engine.core.snapshot import Opening, restore
from engine.core.strategy import Strategy, has_on_bars, overrides
from engine.core.vector import VectorStrategy, compute_targets, follow_targets
from engine.errors import UserError
from engine.kernel.carry import is_delisted
from engine.kernel.state import FOREVER, ON_CHANGE, ON_FILL, ON_REJECT
from engine.kernel.step import END_PERIOD, END_SESSION, STEP
from engine.market.series import Bar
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
        self.notes: list[str] = []
        self.is_replaying = False  # silences `Strategy.log`
        self.is_halted = False
        self.calls_on_bars = has_on_bars(strategy)
        self.changed_orders: set[int] = set()  # their ids, once `watch_orders` is called
        self.bus = bus = BarBus(tape, strategy.timeframe)
        self.broker = broker = Broker(self.settings, tape, first_step)
        rules = broker.state.settings
        rules.listens_for = ON_FILL * overrides(strategy, "on_fill") | ON_REJECT * overrides(strategy, "on_reject")
        rules.has_periods = bus.aggregator is not None

        self._moment = bus.moments_before(first_step)  # the next to deliver
        seen = bus.shown.rows_before(self._moment)
        broker.tables.assets["book"]["period"] = np.subtract(seen, 1)
        self.cursors = [
            Cursor(slot, series.symbol, broker.state.assets[slot].position, restated(series, count - 1), count - 1)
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
        self._focus = Focus(self.cursors[0])
        self._listed: tuple[tuple[int, int], list[str]] = ((-1, -1), [])
        self._route: Iterator[tuple[Cursor, ...]] = iter(())
        self._routed = 0  # how long the tape was when the route was made
        self._splits: list[int] = []  # the steps still to come at which history is restated, last first
        strategy._trader, strategy._broker, strategy._focus = self, broker, self._focus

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
        has_hooks = self.calls_on_bars or any(
            overrides(strategy, hook, VectorStrategy) for hook in HOOKS if hook != "on_bars"
        )
        return not (has_hooks or self.broker.account.order_count or self._split_steps())

    def start(self) -> None:
        timeframe = self.strategy.timeframe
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

    def advance(self, until: int | None = None) -> None:
        """Trade the timestamps before step `until`, or all that the tape holds."""
        until = len(self.tape) if until is None else min(until, len(self.tape))
        while self.step + 1 < until:
            with self._blame(None):
                self.take_bars()
                if self._splits and self._splits[-1] == self.step + 1:
                    self._restate(self._splits.pop())
                last = min(until, self._splits[-1] if self._splits else until) - 1
                if self.bus.aggregator:
                    self._trade_periods(last)
                else:
                    self._trade_bars(last)

    def stop(self) -> None:
        with self._blame("in on_stop"):
            self._deliver()
            if not self.is_halted:
                self.strategy.on_stop()

    def halt(self) -> None:
        """The strategy hears no more. Its open orders keep working, as they would on an exchange."""
        self.is_halted = True
        self.indicators.clear()
        self.broker.forget_request()
        self._routed = 0  # a hook may have failed part of the way through a timestamp

    def watch_orders(self) -> None:
        """From now on, collect in `changed_orders` each order that is placed, trades, moves or ends."""
        self.broker.state.settings.listens_for |= ON_CHANGE

    def release(self) -> None:
        """Let go of the strategy, so that a finished run's arrays are freed at once and not at the next collection."""
        for indicator in self.indicators:
            del indicator.function
        del self.strategy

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
        return Indicator(values, self._focus)

    def listed(self) -> list[str]:
        moment = (self.step, self._moment)
        if self._listed[0] != moment:
            self.broker.call(STEP)
            assets, state = self.broker.tables.assets, self.broker.state
            out = assets["instrument"]["is_watched"].tolist()
            for slot in np.flatnonzero(assets["columns"]["delisting_step"] >= 0).tolist():
                out[slot] = out[slot] or is_delisted(state, state.assets[slot])
            self._listed = moment, [one.symbol for one in self.cursors if one.row >= 0 and not out[one.slot]]
        return self._listed[1]

    def moments_seen(self) -> int:
        return self._moment if self.bus.aggregator else self.step + 1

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
        if self._splits or any(cursor.series is not self.bus.shown.series[cursor.slot] for cursor in self.cursors):
            self._restate(self.step)
        for indicator in self.indicators:
            indicator.update(self.step)
        self._find_first_call()
        self._route = self.bus.route(self.cursors, self.moments_seen())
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
            rows = split_rows(series.columns())
            if len(rows):
                steps = self.bus.decision_steps(cursor.slot, rows)
                if step in steps or len(series) != len(cursor.series) or cursor.series is series:
                    cursor.series = restated(series, rows[steps <= step].max(initial=-1))
        for indicator in self.indicators:
            indicator.update(step)

    def _trade_bars(self, last: int) -> None:
        """The strategy sees the broker's own bars. This is the loop that most runs spend their time in."""
        broker, focus, account = self.broker, self._focus, self.broker.account
        on_bar, warmup = self._on_bar(), self.strategy.warmup
        listens = broker.state.settings.listens_for != 0
        has_more_to_do = self.calls_on_bars or broker.state.settings.fills_at_close or listens
        step = broker.now
        for cursors in islice(self._route, last - step):
            broker.now = step = step + 1
            for cursor in cursors:
                cursor.bar = next(cursor.coming)
                cursor.row += 1
            if step >= broker.wake:
                broker.match()
                if listens and account.notice_count:
                    self._deliver()
            for cursor in cursors:
                if cursor.row >= warmup:
                    focus.cursor = cursor
                    on_bar(cursor.bar)
            if has_more_to_do:
                self._finish_moment(cursors)

    def _trade_periods(self, last: int) -> None:
        """The strategy sees longer bars. One that ends in a gap comes just before the next timestamp is matched."""
        broker, on_bar, warmup = self.broker, self._on_bar(), self.strategy.warmup
        steps, prompt = self.bus.deliveries(self.bus.shown.times[self._moment :])
        due = np.count_nonzero(steps + ~prompt <= last)
        for step, is_prompt in zip(steps[:due].tolist(), prompt[:due].tolist(), strict=True):
            self._match_through(step - is_prompt)
            cursors = next(self._route)
            self._moment += 1
            broker.now = step
            if step >= broker.wake:
                broker.match()
            if not is_prompt and broker.uses_sessions:
                broker.call(END_SESSION)
            for cursor in cursors:
                cursor.bar = next(cursor.coming)
                cursor.row += 1
                broker.call(END_PERIOD, cursor.slot)
            self._deliver()
            if step >= self.first_step:  # or the period ended before the first traded bar
                for cursor in cursors:
                    if cursor.row >= warmup:
                        self._focus.cursor = cursor
                        on_bar(cursor.bar)
                self._finish_moment(cursors)
        self._match_through(last)

    def _match_through(self, last: int) -> None:
        """Timestamps that finish none of the strategy's bars. It still hears of each one's fills."""
        broker = self.broker
        listens = broker.state.settings.listens_for
        while broker.now < last:
            broker.now = min(max(broker.wake, broker.now + 1), last) if listens else last
            if broker.now >= broker.wake:
                broker.match()
                self._deliver()
                self._settle()

    def _on_bar(self) -> Callable[[Bar], None]:
        return (lambda bar: None) if self.is_halted else self.strategy.on_bar

    def _finish_moment(self, cursors: tuple[Cursor, ...]) -> None:
        if self.calls_on_bars and not self.is_halted:
            warmup = self.strategy.warmup
            if bars := {cursor.symbol: cursor.bar for cursor in cursors if cursor.row >= warmup}:
                self._focus.cursor = self.cursors[self.broker.slots[next(iter(bars))]]
                self.strategy.on_bars(bars)
        self._settle()

    def _settle(self) -> None:
        """Fill this timestamp's targets if they trade at the close, and tell the strategy at once."""
        broker = self.broker
        if broker.state.settings.fills_at_close:
            broker.match_close()
            self._deliver()
            broker.match_close()

    def _deliver(self) -> None:
        # Only those already waiting: a hook that trades at the close must not call itself for ever.
        if not self.broker.account.notice_count:
            return
        notices = self.broker.take_notices()
        self.changed_orders.update(order_id for kind, order_id, _ in notices if kind == ON_CHANGE)
        for event in () if self.is_halted else self.broker.events(notices):
            self._focus.cursor = self.cursors[self.broker.slots[event.symbol]]
            if isinstance(event, Fill):
                self.strategy.on_fill(event)
            else:
                self.strategy.on_reject(event)

    def take_changed_orders(self) -> set[int]:
        """The ids of the orders that have changed since the last call."""
        changed, self.changed_orders = self.changed_orders, set()
        if self.broker.account.notice_count:
            notices = self.broker.tables.notices[: self.broker.account.notice_count]
            changed.update(notices["order_id"][notices["kind"] == ON_CHANGE].tolist())
            kept = notices[notices["kind"] != ON_CHANGE]
            notices[: len(kept)] = kept
            self.broker.account.notice_count = len(kept)
        return changed

    @contextmanager
    def _blame(self, where: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            time = self.tape.time_at(max(self.step, 0)) if len(self.tape) else None
            where = where or f"at the {self._focus.cursor.symbol} bar of {time:%Y-%m-%d %H:%M:%S} UTC"
            error.add_note(f"raised by {type(self.strategy).__name__} {where}")
            raise
