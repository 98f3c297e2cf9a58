"""What a live source of candles gives to paper trading. Times are UTC epoch milliseconds."""

from collections.abc import Iterator, Mapping
from typing import Literal, Protocol, runtime_checkable

import msgspec

from engine.market.tape import Tape


class Candle(msgspec.Struct, frozen=True, gc=False):
    symbol: str
    time_ms: int  # when it opened
    open: float
    high: float
    low: float
    close: float
    volume: float
    # Only a perpetual has these. Its feed gives `funding` with every candle, and 0.0 only when none was due.
    funding: float | None = None  # the sum of the rates due after the previous candle opened, up to this one's open
    mark: float | None = None  # the mark price at the open, where the source has one


class Moment(msgspec.Struct, frozen=True, gc=False):
    """One complete timestamp: the candles of the symbols that have one (at least one), in the feed's order."""

    time_ms: int
    candles: tuple[Candle, ...]
    late: bool = False  # it came by backfill, too late for anyone to have traded the bar after it


# Timestamps, oldest first. A source that holds its bars as columns may hand over those, and make no object per bar.
Batch = list[Moment] | Tape


FeedState = Literal["live", "stale", "retrying"]


class FeedStatus(msgspec.Struct, frozen=True):
    state: FeedState = "live"
    detail: str = ""
    notes: tuple[str, ...] = ()  # lasting facts to show at the start and in the view, such as a limit on history
    fee_source: str = ""  # where the fees in `broker_defaults` came from, such as "kraken's list of markets"
    delisted: tuple[str, ...] = ()  # the symbols that the source says are no longer traded


class FeedStopped(Exception):
    """The stop event was set before the feed had an answer."""


class Feed(Protocol):
    """An adapter's `open_feed(settings, stop)` makes one, where `stop` is a `threading.Event`.

    Every wait ends promptly once `stop` is set: `stream` returns, and the other methods raise `FeedStopped`.
    A fault that waiting cannot mend, such as an unknown symbol, raises `UserError`.
    """

    @property
    def symbols(self) -> tuple[str, ...]: ...

    @property
    def timeframe(self) -> str: ...

    @property
    def status(self) -> FeedStatus: ...

    def now_ms(self) -> int | None:
        """The source's clock, if it is known. Never blocks."""

    def broker_defaults(self) -> dict[str, object]:
        """The `[broker]` keys that the market dictates, such as `tick` and `taker_fee`."""

    def history(self, count: int) -> Batch:
        """The latest `count` complete timestamps, oldest first, for warming up. Fewer means that there are no more.

        It may be asked again with a larger count, and the new answer replaces the old.
        """

    def stream(self, after_ms: int | None) -> Iterator[Batch]:
        """Each timestamp later than `after_ms`, exactly once and in order; with None, those that close from now on.

        A batch holds the timestamps that became known together: one when live, many in a backfill. While there is
        nothing new, an empty batch comes at least once a second, so that a display can refresh. It ends by itself
        only if the source has no more, as a file does.
        """

    def close(self) -> None: ...


@runtime_checkable
class FundedFeed(Protocol):
    """A feed of perpetuals may also have this method, which paper trading then calls before `stream`."""

    def continue_from(self, last_open_ms: Mapping[str, int]) -> None:
        """Sum each symbol's next `funding` from its own last bar, which may be older than the last timestamp."""
