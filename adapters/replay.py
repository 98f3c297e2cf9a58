"""A feed of bars that are already known, for paper trading with no network."""

from collections.abc import Iterator

from engine.core.feed import Batch, FeedStatus
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND, format_timeframe


class ReplayFeed:
    """Implements `engine.core.feed.Feed`. The steps before `first_step` are its history, whatever count is asked."""

    status = FeedStatus()

    def __init__(self, tape: Tape, first_step: int) -> None:
        self.symbols = tuple(tape.symbols)
        self.timeframe = format_timeframe(tape.bar_length)
        self._tape = tape
        self._first_step = first_step

    def now_ms(self) -> int | None:
        return None

    def broker_defaults(self) -> dict[str, object]:
        return {}

    def history(self, count: int) -> Batch:
        return self._tape.between(0, self._first_step)

    def stream(self, after_ms: int | None) -> Iterator[Batch]:
        first = 0 if after_ms is None else int(self._tape.times.searchsorted(after_ms * MILLISECOND, "right"))
        yield self._tape.between(first, len(self._tape))

    def close(self) -> None:
        pass
