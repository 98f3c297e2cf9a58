"""What a paper run journals and publishes. Times are UTC epoch milliseconds, at a bar's open.

One sequence, from 1 and without gaps, numbers all the messages of a run. Each flat message is also a journal row.
"""

from typing import Annotated, Any, Final, Literal

import msgspec

from engine.core.settings import BrokerSettings
from engine.market.timeframes import MILLISECOND, format_timeframe

WIRE_VERSION: Final = 1
REPLAY: Final = "replay"


class Market(msgspec.Struct, frozen=True):
    source: str  # an exchange's id, or REPLAY
    symbols: tuple[str, ...]
    bar_ms: int

    def __str__(self) -> str:
        return f"{self.source} {', '.join(self.symbols)} {format_timeframe(self.bar_ms * MILLISECOND)}"


class BarMessage(msgspec.Struct, frozen=True, gc=False, tag="bar"):
    seq: int
    time_ms: int
    symbol: str
    open: float
    high: float
    low: float
    close: float
    volume: float
    warmup: bool
    late: bool
    last: bool  # of its timestamp


class OrderMessage(msgspec.Struct, frozen=True, gc=False, tag="order"):
    """An order that is new or has changed, as it stands at the end of the timestamp."""

    seq: int
    time_ms: int
    strategy: str
    order_id: int
    symbol: str
    side: str
    qty: float | None
    weight: float | None
    limit: float | None
    stop: float | None
    filled: float
    status: str
    reason: str
    tag: str


class FillMessage(msgspec.Struct, frozen=True, gc=False, tag="fill"):
    seq: int
    time_ms: int
    strategy: str
    order_id: int
    symbol: str
    side: str
    qty: float
    price: float
    fee: float
    liquidity: str
    position: float  # what it left
    tag: str
    late: bool


class EquityMessage(msgspec.Struct, frozen=True, gc=False, tag="equity"):
    seq: int
    time_ms: int
    strategy: str
    equity: float
    cash: float


class HaltMessage(msgspec.Struct, frozen=True, gc=False, tag="halt"):
    seq: int
    strategy: str
    bars: int  # how many of the segment's timestamps it was told of
    error: str


class SegmentMessage(msgspec.Struct, frozen=True, tag="segment"):
    """Opens a segment. It comes again with the same number when changed settings still reproduce that segment."""

    seq: int
    number: int
    market: Market
    rules: dict[str, Any]  # the market's own `[broker]` keys when the segment opened
    broker: BrokerSettings
    strategies: tuple[str, ...]


Outcome = OrderMessage | FillMessage | EquityMessage
Message = BarMessage | OrderMessage | FillMessage | EquityMessage | HaltMessage | SegmentMessage
State = Literal["starting", "live", "stale", "retrying", "stopped", "finished"]


def topic_of(kind: type[msgspec.Struct]) -> str:
    return str(kind.__struct_config__.tag)


class AccountView(msgspec.Struct, frozen=True):
    strategy: str
    equity: float
    starting_equity: float
    cash: float
    positions: dict[str, float]
    fills: int
    open_orders: int
    orders: list[OrderMessage]  # the oldest few of the open ones
    notes: list[str]
    halted: str  # the error, if it is


class Board(msgspec.Struct, frozen=True, kw_only=True):
    """A run at a glance: what the live view draws."""

    folder: str
    state: State = "starting"
    detail: str = ""
    address: str = ""
    segment: SegmentMessage | None = None
    bars: int = 0  # timestamps traded in this segment
    last_ms: int | None = None
    now_ms: int | None = None  # by the exchange's clock
    prices: dict[str, float] = {}
    accounts: list[AccountView] = []
    fills: list[FillMessage] = []  # the latest few


class Heartbeat(msgspec.Struct, frozen=True, tag="heartbeat"):
    version: int
    seq: int  # the last one published, so that a lost final message shows
    replay_port: int
    board: Board


_Number = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Asks for the messages that follow number `after`."""

    after: _Number = 0
    topic: Literal["bar", "order", "fill", "equity", "halt", "segment"] | None = None
    after_ms: _Number | None = None  # skip on to the first bar that is later than this


class Page(msgspec.Struct, frozen=True):
    run: str
    after: int  # as asked
    through: int  # ask again from here
    messages: list[Message]
