"""What a paper run journals and publishes. Times are UTC epoch milliseconds, at a bar's open.

One sequence, from 1 and without gaps, numbers all the messages of a run. Each flat message is also a journal row.
"""

from typing import Annotated, Any, Final, Literal

import msgspec

from engine.core.settings import BrokerSettings
from engine.market.calendars import UTC_DAYS, Calendar
from engine.market.series import as_datetime
from engine.market.timeframes import DAY, MILLISECOND, MINUTE, format_timeframe

WIRE_VERSION: Final = 2
REPLAY: Final = "replay"
BEFORE_ANY_BAR: Final = -(2**62)  # in place of the last bar's time, when there is none

ColumnKinds = dict[str, Literal["number", "text"]]


class Market(msgspec.Struct, frozen=True):
    source: str  # an exchange's id, or REPLAY
    symbols: tuple[str, ...]
    bar_ms: int
    columns: dict[str, ColumnKinds] = {}  # of the symbols that have more than prices and volume
    watch: tuple[str, ...] = ()
    calendar: Calendar = UTC_DAYS

    def has_bars_of(self, other: "Market") -> bool:
        return (self.source, self.symbols, self.bar_ms) == (other.source, other.symbols, other.bar_ms)

    def __str__(self) -> str:
        return f"{self.source} {', '.join(self.symbols)} {format_timeframe(self.bar_ms * MILLISECOND)}"

    def time_text(self, time_ms: int) -> str:
        """A time in UTC, as exact as these bars need."""
        length = self.bar_ms * MILLISECOND
        pattern = "%Y-%m-%d" if length >= DAY else "%Y-%m-%d %H:%M" if length >= MINUTE else "%Y-%m-%d %H:%M:%S"
        return format(as_datetime(time_ms * MILLISECOND), pattern)


Extra = dict[str, float | bool | str | None]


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
    extra: Extra | None = None  # its other columns, such as `funding`


class DelistingMessage(msgspec.Struct, frozen=True, gc=False, tag="delisting"):
    seq: int
    time_ms: int
    symbol: str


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


class PaymentMessage(msgspec.Struct, frozen=True, gc=False, tag="payment"):
    """A change to the cash or to a position that no order made."""

    seq: int
    time_ms: int
    strategy: str
    kind: str  # funding, interest, dividend or split
    symbol: str  # empty for interest
    amount: float  # received; negative if paid
    position: float  # what it left


class EquityMessage(msgspec.Struct, frozen=True, gc=False, tag="equity"):
    seq: int
    time_ms: int
    strategy: str
    equity: float
    cash: float


class HaltMessage(msgspec.Struct, frozen=True, gc=False, tag="halt"):
    seq: int
    strategy: str
    bars: int  # how many timestamps it was told of since it last started afresh
    error: str


class CommandMessage(msgspec.Struct, frozen=True, gc=False, tag="command"):
    """What the run's owner asked for with `candlebus control`."""

    seq: int
    after_ms: int  # it takes effect once a bar of this time or later has been traded
    id: str
    action: str
    strategy: str  # empty for all
    symbol: str  # empty for all


class SegmentMessage(msgspec.Struct, frozen=True, tag="segment"):
    """Opens a segment. It comes again with the same number when changed settings still reproduce that segment."""

    seq: int
    number: int
    market: Market
    rules: dict[str, Any]  # the market's own `[broker]` keys when the segment opened
    broker: BrokerSettings
    strategies: tuple[str, ...]
    fee_source: str = ""  # of the fees among the rules


Outcome = OrderMessage | FillMessage | PaymentMessage | EquityMessage
Message = BarMessage | DelistingMessage | Outcome | HaltMessage | CommandMessage | SegmentMessage
Topic = Literal["bar", "delisting", "order", "fill", "payment", "equity", "halt", "command", "segment"]
State = Literal["starting", "live", "stale", "retrying", "stopped", "finished"]


def topic_of(kind: type[msgspec.Struct]) -> str:
    return str(kind.__struct_config__.tag)


class PositionView(msgspec.Struct, frozen=True, gc=False):
    qty: float
    entry_price: float
    profit: float  # in money, before fees


class AccountView(msgspec.Struct, frozen=True):
    strategy: str
    equity: float
    starting_equity: float
    cash: float
    positions: dict[str, PositionView]
    fills: int
    latest_fills: list[FillMessage]
    open_orders: int
    orders: list[OrderMessage]  # the oldest of the open ones
    payments: dict[str, float]  # the total received, by kind
    decision: str  # the strategy's `latest_decision`
    notes: list[str]
    halted: str  # the error, if it is
    paused: list[str]  # symbols
    waiting: list[CommandMessage]  # for the bar under way to close


class Board(msgspec.Struct, frozen=True, kw_only=True):
    """A run at a glance: what the live views draw."""

    folder: str
    state: State = "starting"
    detail: str = ""
    address: str = ""
    segment: SegmentMessage | None = None
    fees: str = ""  # those in force, and their source
    notes: list[str] = []
    bars: int = 0  # timestamps traded
    last_ms: int | None = None
    now_ms: int | None = None  # by the exchange's clock
    prices: dict[str, float] = {}
    accounts: list[AccountView] = []


class Heartbeat(msgspec.Struct, frozen=True, tag="heartbeat"):
    version: int
    seq: int  # the last one published, so that a lost final message shows
    replay_port: int
    board: Board


_Number = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Asks for the messages that follow number `after`."""

    after: _Number = 0
    topic: Topic | None = None
    after_ms: _Number | None = None  # skip on to the first bar that is later than this


class Page(msgspec.Struct, frozen=True):
    run: str
    after: int  # as asked
    through: int  # ask again from here
    messages: list[Message]
