"""What happens to an order once the price has reached it: slip, size, cap, charge, settle."""

from engine.kernel.accounting import note_ambiguity, settle
from engine.kernel.book import (
    NEW_LEGS,
    NEXT_OPEN,
    SKIPPED,
    approach,
    end,
    end_inline,
    level,
    note_change,
    notify,
    rest,
    save,
    set_reserved,
    shelve,
    waiting,
)
from engine.kernel.heap import top
from engine.kernel.instrument import SLACK, fee_on, nearest_lot, round_to_lot, value_of
from engine.kernel.legs import follow_fill
from engine.kernel.sizing import aim, budget, size, slipped
from engine.kernel.state import (
    ALL_CASH,
    AT_TARGET,
    BELOW_MIN_NOTIONAL,
    BELOW_MIN_QTY,
    CANCELLED,
    CANNOT_AFFORD,
    CAPPED,
    FILLED,
    LEG_UNITS,
    NEVER,
    NO_CAUSE,
    ON_FILL,
    REJECTED,
    VALUE,
    WEIGHT,
    Asset,
    Order,
    State,
    is_target,
)


def is_halted(asset: Asset) -> bool:
    """A bar with no range and no volume, of a symbol that has shown volume before."""
    bar, columns = asset.bar, asset.columns
    return bar.high == bar.low and bar.row > columns.first_volume_row and not columns.volume[bar.row]


def is_trading(state: State, asset: Asset) -> bool:
    return asset.bar.step == state.account.step and not is_halted(asset)


def reaches(state: State, order: Order, price: float) -> bool:
    """A stop is reached on a touch. A limit must be traded through: a touch is not a fill."""
    distance = approach(order) * (price - level(state, order))
    return distance >= 0.0 and order.stop != 0.0 if order.armed else distance > 0.0


def is_marketable(state: State, order: Order, price: float) -> bool:
    """Whether a new order would trade at once in a market at `price`."""
    if order.armed:
        return reaches(state, order, price)
    return not order.limit or order.side * (order.limit - price) > 0.0


def execute(state: State, asset: Asset, order: Order, quote: float, maker: bool) -> None:
    """Trade an order that the market has reached at `quote`. It leaves the heap that it was in."""
    account = state.account
    save(state, order)
    order.rested = True
    state.work += 20
    if order.armed and order.limit and order.side * (order.limit - quote) < 0.0:
        _become_limit(state, asset, order)
        return
    if is_target(order):
        aim(account, asset, order, quote)
    price = slipped(asset, order, quote, maker)
    qty, cause = size(state, asset, order, quote, price, maker)
    done = True
    if cause != NO_CAUSE or state.settings.max_volume_share:
        qty, done = _what_can_trade(state, asset, order, qty, cause, quote, maker)
    if qty:
        value = value_of(asset.instrument, qty, price)
        # A fee's floor and cap are for the whole order, however many fills it takes.
        fee = fee_on(asset.instrument, qty, value, maker)
        if asset.instrument.has_fee_bounds and order.filled:
            fee = fee_on(asset.instrument, order.filled + qty, order.filled_value + value, maker)
            fee -= fee_on(asset.instrument, order.filled, order.filled_value, maker)
        book_fill(state, asset, order, qty, price, fee, maker, done)


def book_fill(
    state: State, asset: Asset, order: Order, qty: float, price: float, fee: float, maker: bool, done: bool
) -> None:
    before = asset.position.qty
    settle(state, asset, order, order.side * qty, price, fee, maker)
    order.filled += qty
    order.filled_value += value_of(asset.instrument, qty, price)
    order.fees += fee
    notify(state, ON_FILL, order)
    if done:
        end_inline(state, asset, order, FILLED, order.cause)
    else:
        note_change(state, order)
    follow_fill(state, asset, order, before, price, maker)


def _become_limit(state: State, asset: Asset, order: Order) -> None:
    """A stop that triggers past its limit rests as a limit from the next bar."""
    order.armed = False
    shelve(state, asset, order, NEXT_OPEN)
    if reaches(state, order, asset.bar.low) or reaches(state, order, asset.bar.high):
        note_ambiguity(state.account)


def _what_can_trade(
    state: State, asset: Asset, order: Order, qty: float, cause: int, quote: float, maker: bool
) -> tuple[float, bool]:
    """The units to trade now of an order that is refused, capped or under the volume cap, and whether that ends it."""
    is_short = cause == CAPPED or cause == CANNOT_AFFORD or cause == BELOW_MIN_NOTIONAL or cause == BELOW_MIN_QTY
    # A target that is short of cash stays open while another symbol's sale may still bring it.
    waits = is_short and state.account.awaits_sales and is_target(order)
    if not qty and not waits:
        if order.is_market:
            refuse(state, order, cause)
        else:
            order.quote = quote
            order.maker = maker
            shelve(state, asset, order, SKIPPED)
        return 0.0, False
    if cause != NO_CAUSE and not waits:
        order.cause = cause
    allowed = _claim_volume(state, asset, qty) if state.settings.max_volume_share else qty
    if allowed != qty:
        order.armed = False  # what is left of a stop is a market order, or a limit
        asset.position.stalled_step = state.account.step
        keep_remainder(state, asset, order, qty, allowed, quote)
    elif not waits:
        return qty, True
    shelve(state, asset, order, NEXT_OPEN)
    return allowed, False


def refuse(state: State, order: Order, cause: int) -> None:
    if order.filled and order.sizing >= ALL_CASH:
        end(state, order, FILLED, order.cause)  # it was to trade what it could, and has
    else:
        end(state, order, CANCELLED if cause == AT_TARGET or cause == CAPPED else REJECTED, cause)


def _claim_volume(state: State, asset: Asset, qty: float) -> float:
    """As much of `qty` as the cap still allows on this bar."""
    account, position = state.account, asset.position
    if account.wiped_out_step != NEVER:
        return qty  # or an account with nothing left could ride its positions back up
    if position.volume_step != account.step:
        position.volume_step = account.step
        position.volume_used = 0.0
    cap = state.settings.max_volume_share * asset.columns.volume[asset.bar.row]
    left = cap - position.volume_used
    if qty > left + SLACK * cap:
        qty = round_to_lot(asset.instrument, left) if left > SLACK * cap else 0.0
    position.volume_used += qty
    return qty


def keep_remainder(state: State, asset: Asset, order: Order, qty: float, traded: float, quote: float) -> None:
    if order.reserved:
        set_reserved(state, order, order.reserved * (1.0 - traded / qty))
    if order.sizing <= LEG_UNITS:
        order.amount = nearest_lot(asset.instrument, qty - traded)
    elif traded and (order.sizing == WEIGHT or order.sizing == VALUE):
        money = budget(state.account, asset, order, quote)
        spent = value_of(asset.instrument, traded, quote)
        order.amount = money - spent if order.cause == CAPPED else money * (1.0 - traded / qty)
        order.sizing = VALUE


def release_legs(state: State) -> None:
    """Make new legs live. One that the price has already passed trades at once, as taker."""
    while top(state, NEW_LEGS).item:
        leg = state.orders[top(state, NEW_LEGS).item]
        asset = state.assets[leg.slot]
        if is_marketable(state, leg, asset.path.price):
            execute(state, asset, leg, asset.path.price, False)
        else:
            rest(state, asset, leg)


def review_skipped(state: State, asset: Asset) -> bool:
    """At the bar's end, reject the skipped orders that still could not trade. Tells whether any stays open."""
    stays = False
    while waiting(state, asset, SKIPPED):
        order = state.orders[waiting(state, asset, SKIPPED)]
        shelve(state, asset, order, NEXT_OPEN)
        if not order.delayed:
            price = slipped(asset, order, order.quote, order.maker)
            qty, cause = size(state, asset, order, order.quote, price, order.maker)
            if qty:
                stays = True
            else:
                refuse(state, order, cause)
    return stays
