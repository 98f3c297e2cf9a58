"""What the kernel works on. Every field is a number, so that each class has a twin as a numpy record."""

from dataclasses import dataclass
from typing import Any, Final, Protocol

import msgspec

# Floats, like every number that meets a price: Python's arithmetic is several times slower on mixed types.
BUY: Final = 1.0
SELL: Final = -1.0

# What an order's `amount` means.
UNITS: Final = 0  # units still to trade
PROTECTED_UNITS: Final = 1  # the same for a protective leg, which only ever reduces
WHOLE_LONG: Final = 2  # nothing: a bare sell()
ALL_CASH: Final = 3  # nothing: a bare buy()
WEIGHT: Final = 4  # a share of equity
VALUE: Final = 5  # money left to trade, once a weight is partly filled
TARGET_UNITS: Final = 6  # the signed position wanted
TARGET_WEIGHT: Final = 7  # the signed share of equity wanted

OPEN: Final = 0
FILLED: Final = 1
CANCELLED: Final = 2
EXPIRED: Final = 3
REJECTED: Final = 4
STATUSES: Final = ("open", "filled", "cancelled", "expired", "rejected")

NO_CAUSE: Final = 0
CAPPED: Final = 1
CANNOT_AFFORD: Final = 2
WOULD_GO_SHORT: Final = 3
NOTHING_HELD: Final = 4
BELOW_LOT: Final = 5
BELOW_MINIMUM: Final = 6
AT_TARGET: Final = 7
REPLACED: Final = 8
OTHER_LEG_FILLED: Final = 9
POSITION_CLOSED: Final = 10
MARGIN_CALL: Final = 11
WIPED_OUT: Final = 12
BY_STRATEGY: Final = 13
TIME_RAN_OUT: Final = 14
REASONS: Final = (
    "",
    "capped at what could be afforded",
    "insufficient cash or margin for the order and its fee",
    "would go short, and allow_short is off",
    "no long position to sell",
    "less than one lot",
    "below the minimum notional",
    "already at the target",
    "replaced by a later target",
    "the other protective leg filled",
    "the position was closed",
    "forced exit at the maintenance margin",
    "the account is wiped out",
    "cancelled by the strategy",
    "good_for ran out",
)

# Turns at one price. Exposure falls before it grows, so a rebalance that fits at the end fits all the way.
SHRINKS: Final = 0
REVERSES: Final = 1
GROWS: Final = 2
QUEUED: Final = 3
NOT_REACHED: Final = 4

# What a limit gets when a bar opens beyond it.
GAP_OPEN: Final = 0
GAP_BOOK: Final = 1
GAP_LIMIT: Final = 2
GAP_FILLS: Final = ("open", "book", "limit")

NEVER: Final = -2  # a step that never comes; steps number the timestamps from 0, and -1 is before the first


class Prices(Protocol):
    @property
    def open(self) -> float: ...
    @property
    def high(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def close(self) -> float: ...
    @property
    def volume(self) -> float: ...


@dataclass(slots=True)
class Account:
    cash: float
    slippage: float
    depth_down: float  # exp(-epsilon)
    depth_up: float  # exp(epsilon)
    max_volume_share: float  # 0 for no cap
    fills_at_close: bool
    allow_short: bool
    leverage: float
    cash_only: bool  # it can never borrow
    maintenance_margin: float
    borrow_rate: float

    step: int = -1
    net: float = 0.0  # the positions' signed value at their marks
    gross: float = 0.0
    target_equity: float = 0.0  # what target weights are shares of; fixed while a rebalance trades
    borrowed: float = 0.0  # at the last close
    awaits_sales: bool = False  # a target that reduces a position is still open, for want of a bar or of volume
    in_range: bool = False
    withheld: float = 0.0  # buying power that fills inside this bar's range freed
    wiped_out_step: int = NEVER
    ambiguous_step: int = NEVER
    ambiguous_bars: int = 0


@dataclass(slots=True)
class Holding:
    """One symbol: its market's rules, its latest bar and the position in it."""

    slot: int
    maker_fee: float
    taker_fee: float
    # A tick of 0.05 is 5 / 100, so that its multiples are the floats that a file's decimals parse to. 0 for none.
    tick: float
    tick_scale: float
    lot: float
    lot_scale: float
    min_notional: float
    gap_fill: int
    bar: Prices

    step: int = NEVER  # when `bar` came
    position: float = 0.0
    mark: float = 0.0
    path_start: float = 0.0  # the price from which this bar can move against the position
    arrived: float = 0.0  # units opened inside this bar's range
    volume_step: int = NEVER
    volume_used: float = 0.0
    stalled_step: int = NEVER  # when the volume cap last held an order back
    target_id: int = 0
    forced_id: int = 0


class Ticket(msgspec.Struct, gc=False):
    """An order as the kernel sees it."""

    id: int  # its place in the account's list of orders, from 1
    slot: int
    step: int  # when it was placed
    direction: float
    sizing: int
    amount: float
    limit_price: float = 0.0  # 0 for none
    stop_price: float = 0.0
    armed: bool = False  # its stop has not triggered yet
    rested: bool = False
    queued: bool = False  # it goes after its symbol's older market orders
    turn: int = 0
    dormant_step: int = NEVER
    filled: float = 0.0
    state: int = OPEN
    cause: int = NO_CAUSE


class Book(Protocol):
    """The orders and records around the kernel: the broker's, or a compiled loop's arrays."""

    def record(self, order: Any, qty: float, price: float, fee: float, maker: bool) -> None:
        """Note an attempt to fill `order`. `qty` is signed, and 0 if nothing traded."""

    def record_interest(self, amount: float) -> None: ...
    def add_target(self, slot: int, sizing: int, amount: float) -> Ticket: ...
    def withdraw(self, order: Any, cause: int) -> None: ...
    def match_guards(self) -> None:
        """Fill the stops that reduce a position inside the range before any forced exit would."""

    def match_range(self) -> None: ...
