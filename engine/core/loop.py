"""The order in which a strategy's hooks are called.

Python runs these functions as they stand. For a compiled strategy numba compiles them, and `engine.compiled.api` gives
the broker and the focus the same methods.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from engine.kernel.book import drop_notices
from engine.kernel.state import ON_FILL
from engine.kernel.step import END_PERIOD, END_SESSION, MATCH_CLOSE

if TYPE_CHECKING:
    from engine.core.broker import Broker
    from engine.core.bus import Cursor, Focus
    from engine.core.strategy import Strategy


def trade_bars(strategy: "Strategy", broker: "Broker", focus: "Focus", last: int) -> None:
    """Through step `last`, for a strategy that sees the broker's own bars."""
    next_moment, warmup, settings = focus.next_moment, focus.warmup, broker.state.settings
    listens = settings.listens_for != 0
    has_more_to_do = focus.calls_on_bars or settings.fills_at_close
    for step in range(broker.now + 1, last + 1):
        broker.now = step
        cursors = next_moment()
        if step >= broker.wake:
            broker.match()
            if listens:
                deliver(strategy, broker, focus)
        for cursor in cursors:
            if cursor.row >= warmup:
                focus.cursor = cursor
                strategy.on_bar(cursor.bar)
        if has_more_to_do:
            _finish_moment(strategy, broker, focus, cursors)


def trade_periods(strategy: "Strategy", broker: "Broker", focus: "Focus", due: Sequence[int], last: int) -> None:
    """Through step `last`, for a strategy with longer bars. `due` holds their `BarBus.deliveries`."""
    for delivery in due:
        step, is_late = delivery // 2, delivery % 2
        _match_through(strategy, broker, focus, step + is_late - 1)
        broker.now = step
        cursors = focus.next_moment()
        if step >= broker.wake:
            broker.match()
        if is_late:
            broker.call(END_SESSION, 0)
        for cursor in cursors:
            broker.call(END_PERIOD, cursor.slot)
        deliver(strategy, broker, focus)
        if step >= broker.first_step:  # or the period ended before the first traded bar
            for cursor in cursors:
                if cursor.row >= focus.warmup:
                    focus.cursor = cursor
                    strategy.on_bar(cursor.bar)
            _finish_moment(strategy, broker, focus, cursors)
    _match_through(strategy, broker, focus, last)


def _match_through(strategy: "Strategy", broker: "Broker", focus: "Focus", last: int) -> None:
    """Timestamps that finish none of the strategy's bars. It still hears of each one's fills."""
    listens = broker.state.settings.listens_for != 0
    while broker.now < last:
        broker.now = min(max(broker.wake, broker.now + 1), last) if listens else last
        if broker.now >= broker.wake:
            broker.match()
            deliver(strategy, broker, focus)
            _settle(strategy, broker, focus)


def _finish_moment(strategy: "Strategy", broker: "Broker", focus: "Focus", cursors: Sequence["Cursor"]) -> None:
    if focus.calls_on_bars:
        bars = focus.bars(cursors)
        if len(bars):
            strategy.on_bars(bars)
    _settle(strategy, broker, focus)


def _settle(strategy: "Strategy", broker: "Broker", focus: "Focus") -> None:
    """Fill this timestamp's targets if they trade at the close, and tell the strategy at once."""
    if broker.state.settings.fills_at_close:
        broker.call(MATCH_CLOSE, 0)
        deliver(strategy, broker, focus)
        broker.call(MATCH_CLOSE, 0)


def deliver(strategy: "Strategy", broker: "Broker", focus: "Focus") -> None:
    """Only the notices already waiting: a hook that trades at the close must not call itself for ever."""
    state = broker.state
    count = state.account.notice_count
    if count:
        for place in range(count):
            notice = state.notices[place]
            focus.cursor = focus.cursors[state.orders[notice.order_id].slot]
            if notice.kind == ON_FILL:
                strategy.on_fill(broker.fill(notice.entry))
            else:
                strategy.on_reject(broker.rejection(notice.order_id))
        drop_notices(state, count)
