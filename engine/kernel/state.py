"""Everything that the broker knows, as records of numbers. A step is a timestamp's place on the tape, from 0."""

import sys
from typing import Final

from engine.kernel.records import Int8, Int32, Pointer, Record, record

BUY: Final = 1
SELL: Final = -1
NEVER: Final = -2  # a step that never comes; -1 is the step before the first
FOREVER: Final = 2**31 - 1

# Paper journals store the numbers of the sizings, roles, statuses and causes, so add new ones at the end.
# What an order's `amount` means.
UNITS: Final = 0  # units still to trade
LEG_UNITS: Final = 1  # the same for the leg of one entry
WHOLE_POSITION: Final = 2  # nothing: a bare sell(), or a leg from protect()
ALL_CASH: Final = 3  # nothing: a bare buy()
WEIGHT: Final = 4  # a share of equity
VALUE: Final = 5  # money left to trade, once a weight is partly filled
TARGET_UNITS: Final = 6  # the signed position wanted
TARGET_WEIGHT: Final = 7  # the signed share of equity wanted

# Why an order exists.
OWN: Final = 0  # the strategy placed it
STOP_LOSS: Final = 1
TAKE_PROFIT: Final = 2
TRAIL: Final = 3  # a stop leg whose price the trail has set
FORCED_EXIT: Final = 4
DELISTING: Final = 5
ROLES: Final = ("signal", "stop-loss", "take-profit", "trail", "forced exit", "delisting")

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
BELOW_MIN_NOTIONAL: Final = 6
AT_TARGET: Final = 7
REPLACED: Final = 8
OTHER_LEG_FILLED: Final = 9
POSITION_CLOSED: Final = 10
MARGIN_CALL: Final = 11
WIPED_OUT: Final = 12
BY_STRATEGY: Final = 13
TIME_RAN_OUT: Final = 14
BELOW_MIN_QTY: Final = 15
GROUP_FILLED: Final = 16
WOULD_TAKE: Final = 17
CANNOT_RESERVE: Final = 18
UNPROTECTED: Final = 19
SCALED: Final = 20
DELISTED: Final = 21
PAUSED: Final = 22
BY_OPERATOR: Final = 23
REASONS: Final = (
    "",
    "capped at what could be afforded",
    "insufficient cash or margin for the order and its fee",
    "would go short, and allow_short is off",
    "no position to reduce",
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
    "below the minimum quantity",
    "another order of its oco group filled",
    "post_only, and it would have taken liquidity",
    "insufficient free cash to reserve its cost",
    "replaced by protect",
    "scaled down, since the targets together exceed the leverage",
    "the symbol is delisted",
    "would grow a position while trading is paused",
    "by the operator's command",
)

# Where in its bar a timestamp is.
AT_OPEN: Final = 0
IN_RANGE: Final = 1
AT_CLOSE: Final = 2

# The kinds of ledger entry.
FILL: Final = 0
INTEREST: Final = 1  # on what is borrowed
CASH_INTEREST: Final = 2
FUNDING: Final = 3
DIVIDEND: Final = 4
SPLIT: Final = 5

# The kinds of notice, as bits of `Settings.listens_for`.
ON_FILL: Final = 1
ON_REJECT: Final = 2

# An argument that was left out. NaN and infinity cannot say so, since they are mistakes to report.
ABSENT: Final = -sys.float_info.max


@record
class Settings(Record):
    """The rules that all symbols share."""

    depth_down: float  # exp(-epsilon)
    depth_up: float  # exp(epsilon)
    max_volume_share: float  # 0 for no cap
    not_before: int  # a delayed order meets no bar that opened before this time
    interest_from: Int32  # the last step that pays and earns no interest
    listens_for: Int8
    tracks_changes: bool  # whether to link the orders that are placed, trade, move or end
    fills_at_close: bool
    cash_only: bool  # nothing can ever be borrowed
    charges_interest: bool
    reserves: bool
    has_periods: bool  # the strategy sees longer bars than the broker, and counts `good_for` in those


@record
class Instrument(Record):
    """One symbol's rules."""

    multiplier: float
    maker_fee: float
    taker_fee: float
    fee_per_unit: float
    min_fee: float
    max_fee_share: float  # 0 for no cap
    slippage: float
    leverage: float
    initial_margin: float  # 1 / leverage
    maintenance_margin: float
    borrow_rate: float
    # A tick of 0.05 is 5 / 100, so that its multiples are the floats that a file's decimals parse to. 0 for none.
    tick: float
    tick_scale: float
    lot: float
    lot_scale: float
    min_qty: float
    min_notional: float
    delist_recovery: float
    # `gap_fill`. On the steps of this span a bar opens with an auction, where a resting limit gets the open.
    auction_from: Int32
    auction_until: Int32
    always_pays_limit: bool
    is_derivative: bool  # it costs nothing to enter, and settles its profit in cash
    may_short: bool
    is_watched: bool
    # Most symbols have none of these, and a flag is quicker to test than the numbers.
    has_fee_bounds: bool
    has_lot: bool
    has_minimum: bool


@record
class Columns(Record):
    """One symbol's bars on the tape. The last four point nowhere unless it has such events."""

    rows: Int32
    first_volume_row: Int32
    delisting_step: Int32
    times: Pointer[int]
    open: Pointer[float]
    high: Pointer[float]
    low: Pointer[float]
    close: Pointer[float]
    volume: Pointer[float]
    funding: Pointer[float]
    mark: Pointer[float]
    cash_dividend: Pointer[float]
    split_ratio: Pointer[float]


@record
class LatestBar(Record):
    step: Int32  # equals the account's step only if the symbol has a bar now
    row: Int32
    open: float
    high: float
    low: float
    close: float
    previous_close: float


@record
class Position(Record):
    qty: float  # signed
    mark: float
    entry_price: float  # the average
    best_price: float  # since the entry, through `best_row`
    trail_after: float
    volume_used: float  # on the bar of `volume_step`
    volume_step: Int32
    stalled_step: Int32  # when the volume cap last held an order back
    best_row: Int32
    entry_step: Int32
    entry_bar: Int32  # counted in the strategy's bars
    entry_id: Int32
    exits: Int32  # the newest of the orders that end with the position; each links to the one before
    stop_id: Int32  # the legs from protect()
    take_profit_id: Int32
    forced_id: Int32


@record
class OrderBook(Record):
    """One symbol's open orders. `engine.kernel.book` keeps them."""

    heaps: Int32  # the first of its heaps
    newest: Int32  # each order links to the one before; ended ones are unlinked later
    open_count: Int32
    market_count: Int32  # plain market orders for the next open
    bracket_count: Int32  # entries that would create legs
    target_id: Int32
    closing_target_id: Int32  # a target for the session's close
    period: Int32  # the row of the strategy's latest bar, if those are longer
    period_step: Int32
    is_paused: bool


@record
class Path(Record):
    """A walk through one symbol's bar."""

    price: float  # of the open, or of the latest fill since
    gained: float  # margin that the walk's fills have freed, net
    least_gained: float
    next_slot: Int32  # the next symbol whose orders this timestamp reaches, or -1
    first: Int8  # the direction of the first move: 1 up, -1 down
    move: Int8  # 0 to one extreme, 1 to the other, 2 to the close
    moves: Int8  # how many of those can reach anything


@record
class Asset(Record):
    """All that belongs to one symbol."""

    slot: Int32
    bar: LatestBar
    book: OrderBook
    position: Position
    path: Path
    columns: Columns
    instrument: Instrument


@record
class Order(Record):
    amount: float
    limit: float  # 0 for none, like the prices below
    stop: float
    filled: float
    filled_value: float
    fees: float
    reserved: float
    # The legs that each of an entry's fills gets. A stop leg has a `trail` too.
    stop_loss: float
    take_profit: float
    trail: float
    best: float  # a trailing stop moves when the price gets past this
    quote: float  # where it was reached, if it had to be skipped
    id: Int32  # its row in `State.orders`, from 1
    slot: Int32
    step: Int32  # when it was placed
    end_step: Int32
    expires: Int32  # the last of the strategy's bars that it meets
    tag: Int32  # a label's number; 0 for none
    group: Int32  # the label of its oco group
    parent_id: Int32  # of a leg, its entry
    sibling_id: Int32
    older: Int32  # the links of `OrderBook.newest`, `Position.exits`, `State.groups` and `Account.changed`
    older_exit: Int32
    older_in_group: Int32
    changed_before: Int32  # -1 at the end of that list, and 0 outside it
    node: Int32  # its places in heaps
    expiry_node: Int32
    trail_node: Int32
    side: Int8
    sizing: Int8
    role: Int8
    status: Int8
    cause: Int8
    heap: Int8  # which of its book's heaps it waits in
    armed: bool  # its stop has not triggered yet
    rested: bool  # it has met a bar at its present price
    is_market: bool
    queued: bool  # it goes after its symbol's older market orders
    at_close: bool
    for_day: bool
    delayed: bool
    reduce_only: bool
    post_only: bool
    has_legs: bool
    stop_loss_is_frac: bool
    take_profit_is_frac: bool
    maker: bool  # with `quote`
    saved: bool  # a trial has a copy to restore
    padding: int  # to three whole cache lines: a processor is slow to read back what it cleared across two


@record
class Entry(Record):
    """A line of the ledger. Nothing else changes the cash or a position."""

    step: Int32
    slot: Int32  # -1 for interest
    order_id: Int32
    kind: Int8
    maker: bool
    qty: float  # signed: what a fill traded, or the position that an event met
    price: float  # of a split, its ratio; of a dividend, the cash per unit
    fee: float  # what it cost; negative if it paid
    # What it left.
    cash: float
    position: float
    basis: float  # the position is worth its quantity at (price - basis)


@record
class Move(Record):
    """The prices that an order had through `step`, after which they were amended, trailed or split."""

    step: Int32
    order_id: Int32
    limit: float
    stop: float


@record
class Notice(Record):
    kind: Int32
    order_id: Int32
    entry: Int32  # of a fill, its row in the ledger


@record
class Node(Record):
    """A place in a pairing heap."""

    key: float
    rank: int  # settles equal keys
    item: Int32
    child: Int32
    next: Int32
    previous: Int32


@record
class Account(Record):
    cash: float
    # The positions at their marks.
    value: float
    margin: float
    maintenance: float
    reserved: float
    target_equity: float  # what target weights are shares of; fixed while a rebalance trades
    withheld: float  # margin that symbols have freed inside this range, which the others may not use
    step: Int32
    marked_step: Int32  # when the marks were last set to closes
    held_count: Int32
    on_margin_count: Int32  # shorts and derivatives
    open_count: Int32
    target_count: Int32
    new_weight_count: Int32  # target weights set since the last auction
    wiped_out_step: Int32
    ambiguous_step: Int32
    ambiguous_bars: Int32
    session_end_step: Int32
    filed_step: Int32  # when an order was last placed, moved or put to rest
    quiet_until: Int32  # no bar before this step touches the orders as they stand
    changed: Int32  # the latest order to change, of those that the driver has yet to take
    # How much of each table is in use.
    order_count: Int32
    entry_count: Int32
    move_count: Int32
    notice_count: Int32
    phase: Int8
    awaits_sales: bool  # a target that reduces a position is still open, for want of a bar or of volume


@record
class Request(Record):
    """The arguments of a strategy's call. The kernel blanks it afterwards."""

    qty: float
    weight: float
    limit: float
    stop: float
    stop_loss: float
    take_profit: float
    stop_loss_frac: float
    take_profit_frac: float
    trail: float
    trail_after: float
    good_for: float
    order_id: Int32
    tag: Int32
    group: Int32
    cause: Int8
    for_day: bool
    at_close: bool
    reduce_only: bool
    post_only: bool


@record
class Target(Record):
    """A position that a vector strategy or a benchmark wants after `step`."""

    step: Int32
    slot: Int32
    amount: float


@record
class Timeline(Record):
    """By step. All but `times` point nowhere in a run that has no use for them."""

    length: Int32
    next_event: Int32  # a place in `event_steps`
    times: Pointer[int]
    event_steps: Pointer[int]  # those with a dividend, split, funding or delisting; the last is FOREVER
    cash_rate: Pointer[float]
    ends_session: Pointer[bool]
    session_ends: Pointer[int]


@record
class Plan(Record):
    """Targets known beforehand, in the order of their steps."""

    count: Int32
    done: Int32
    sizing: Int8
    targets: Pointer[Target]


@record
class Trial(Record):
    """What to restore after trying a path."""

    is_running: bool
    saved_count: Int32
    saved: Pointer[Order]
    account: Account
    position: Position
    path: Path


@record
class State(Record):
    account: Account
    settings: Settings
    timeline: Timeline
    asset_count: Int32
    node_count: Int32
    free_node: Int32
    # The rows of each table. `Trial.saved` has as many as `nodes`.
    order_room: Int32
    entry_room: Int32
    move_room: Int32
    notice_room: Int32
    node_room: Int32
    listing_changes: int  # it grows whenever a symbol may have been listed or delisted
    work: int  # roughly what the kernel has done, which tells when compiling it would pay
    assets: Pointer[Asset]
    orders: Pointer[Order]  # row 0 is a blank, which has ended
    entries: Pointer[Entry]
    moves: Pointer[Move]
    notices: Pointer[Notice]
    nodes: Pointer[Node]
    groups: Pointer[Int32]  # by label, the newest order of that oco group
    request: Request
    blank_request: Request
    refused: Request  # the last that made no sense, for the error message
    plan: Plan
    trial: Trial


def is_target(order: Order) -> bool:
    return order.sizing >= TARGET_UNITS


def is_leg(order: Order) -> bool:
    return order.parent_id != 0
