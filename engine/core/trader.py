"""One strategy trading one account. `Trader.advance` is the step that backtests and paper trading share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType

from engine.core.broker import Broker
from engine.core.bus import BarBus
from engine.core.events import Fill
from engine.core.history import Focus, History, Indicator, IndicatorValues
from engine.core.lane import Lane, Lanes
from engine.core.ledger import Ledger
from engine.core.lookahead import BarFunction, Effort
from engine.core.opening import Opening, restore
from engine.core.settings import BrokerSettings, settle
from engine.core.strategy import Strategy
from engine.core.vector import VectorStrategy, compute_targets
from engine.errors import UserError
from engine.market.tape import Tape


@dataclass(frozen=True)
class RunInfo:
    symbols: tuple[str, ...]
    broker: BrokerSettings
    bar_length: int  # of the strategy's bars, in microseconds; 0 if one bar cannot tell it
    history_bars: Mapping[str, int]  # how many of each symbol's bars came before the first traded one


class Positions(Mapping[str, float]):
    def __init__(self, lanes: dict[str, Lane]) -> None:
        self._lanes = lanes

    def __getitem__(self, symbol: str) -> float:
        return self._lanes[symbol].position

    def __iter__(self) -> Iterator[str]:
        return iter(self._lanes)

    def __len__(self) -> int:
        return len(self._lanes)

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
        self.bus = BarBus(tape, strategy.timeframe)
        self.broker = broker = Broker(self.settings, tape)
        broker.reports_fills = overrides(strategy, "on_fill")
        broker.reports_rejections = overrides(strategy, "on_reject")

        self._shown = self.bus.shown_before(first_step)
        broker.turn_to(first_step - 1)
        for lane, seen in zip(broker.lanes, self.bus.shown.rows_before(self._shown), strict=True):
            lane.row = seen - 1
        if opening:
            restore(broker, opening)
        self._opening_cash = broker.account.cash
        self._opening_positions = {lane.slot: (lane.position, lane.bar.close) for lane in broker.lanes if lane.position}

        self.history_by_slot = [History(self.bus.shown.series[lane.slot], lane) for lane in broker.lanes]
        self.histories = MappingProxyType(dict(zip(tape.symbols, self.history_by_slot, strict=True)))
        self.positions = Positions(broker.lane_of)
        history_bars = {lane.symbol: lane.seen for lane in broker.lanes}
        self.info = RunInfo(tuple(tape.symbols), self.settings, self.bus.shown.bar_length, history_bars)
        self._focus = Focus(broker.lanes[0])
        self.indicators: list[IndicatorValues] = []
        self._routes: tuple[Iterator[Lanes], Iterator[Lanes] | None] = (iter(()), None)
        self._routed = first_step  # the routes end before this step
        strategy._trader, strategy._broker, strategy._focus = self, broker, self._focus

    @property
    def step(self) -> int:
        """The last step traded."""
        return self.broker.account.step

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

    def advance(self, until: int | None = None) -> None:
        """Trade the timestamps before step `until`, or all that the tape holds."""
        until = len(self.tape) if until is None else min(until, len(self.tape))
        while self.step + 1 < until:
            with self._blame(None):
                if self.step + 1 == self._routed:
                    self._take_new_bars()
                self._trade(min(until, self._routed) - 1)

    def stop(self) -> None:
        with self._blame("in on_stop"):
            if self.broker.notices:
                self._deliver()
            self.strategy.on_stop()

    def release(self) -> None:
        """Let go of the strategy, so that a finished run's arrays are freed at once and not at the next collection."""
        for indicator in self.indicators:
            del indicator.function
        del self.strategy

    def ledger(self) -> Ledger:
        return self.broker.ledger(self.first_step, self._opening_cash, self._opening_positions)

    def add_indicator(self, function: BarFunction) -> Indicator:
        self.bus.update()
        values = IndicatorValues(function, self.bus.shown.series, self.broker.lanes, self.look_ahead_check)
        self.indicators.append(values)
        return Indicator(values, self._focus)

    def _trade(self, last: int) -> None:
        """The order of events at each timestamp, through step `last`."""
        broker, focus, on_bar, warmup = self.broker, self._focus, self.strategy.on_bar, self.strategy.warmup
        account, notices = broker.account, broker.notices
        arriving, finishing = self._routes
        shown_at_once = int(finishing is None)
        fills_at_close = account.fills_at_close
        step = account.step

        for lanes in arriving:
            if lanes:
                account.step = step = step + 1
                for lane in lanes:
                    lane.bar = lane.shown = next(lane.coming)
                    lane.step = step
                    lane.row = step if lane.in_step else lane.row + shown_at_once
                if broker.open_count > 0 or account.borrowed > 0.0:
                    broker.match(lanes)
            if finishing is not None and (lanes := next(finishing)):
                lanes = self._finish_period(lanes)
            if notices:
                self._deliver()
            for lane in lanes:
                if lane.row >= warmup:
                    focus.lane = lane
                    on_bar(lane.shown)
            if fills_at_close:
                broker.match_close()
                self._deliver()
                broker.match_close()
            if step == last:
                break

    def _finish_period(self, lanes: Lanes) -> Lanes:
        """Returns the lanes that get an `on_bar`: none, for a period that ended before the first traded bar."""
        self._shown += 1
        for lane in lanes:
            lane.shown = next(lane.coming_periods)
            lane.row += 1
            if lane.parked or lane.watched:
                self.broker.expire(lane)
        return lanes if self.step >= self.first_step else ()

    def _deliver(self) -> None:
        # Only those already waiting: a hook that trades at the close must not call itself for ever.
        notices = self.broker.notices.copy()
        self.broker.notices.clear()
        for notice in notices:
            self._focus.lane = self.broker.lane_of[notice.symbol]
            if isinstance(notice, Fill):
                self.strategy.on_fill(notice)
            else:
                self.strategy.on_reject(notice)

    def _take_new_bars(self) -> None:
        self.bus.update()
        for indicator in self.indicators:
            indicator.update()
        self._routes = self.bus.routes(self.broker.lanes, self.step + 1, self._shown)
        self._routed = len(self.tape)

    @contextmanager
    def _blame(self, where: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            where = where or f"at the {self._focus.lane.symbol} bar of {self._current_time():%Y-%m-%d %H:%M:%S} UTC"
            error.add_note(f"raised by {type(self.strategy).__name__} {where}")
            raise

    def _current_time(self) -> datetime:
        return self.tape.time_at(max(self.step, 0))


def overrides(strategy: Strategy, hook: str, base: type[Strategy] = Strategy) -> bool:
    return getattr(getattr(strategy, hook), "__func__", None) is not getattr(base, hook)
