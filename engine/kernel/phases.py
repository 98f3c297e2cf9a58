"""The order in which one timestamp fills orders. `due` holds the ids of those it may reach, oldest first."""

from collections.abc import Sequence

from engine.kernel.crossing import cross_at_open
from engine.kernel.execution import execute
from engine.kernel.margin import charge_interest, close_books, enforce_margin
from engine.kernel.marks import mark
from engine.kernel.sizing import aim, goal_of, wanted
from engine.kernel.state import (
    GROWS,
    NEVER,
    NOT_REACHED,
    OPEN,
    QUEUED,
    REJECTED,
    REPLACED,
    REVERSES,
    SHRINKS,
    TARGET_UNITS,
    WIPED_OUT,
    Account,
    Book,
    Holding,
    Ticket,
)


def match_timestamp(
    account: Account,
    holdings: Sequence[Holding],
    orders: Sequence[Ticket],
    due: Sequence[int],
    book: Book,
    years: float,
) -> None:
    """Match at the open, then inside the range. `years` have passed since the last timestamp."""
    charge_interest(account, book, years)
    match_auction(account, holdings, orders, due, book, True)
    account.in_range = True
    account.withheld = 0.0
    if len(due):
        book.match_guards()
        enforce_margin(account, holdings, orders, book, 1.0)
        book.match_range()
    enforce_margin(account, holdings, orders, book, 1.0)
    account.in_range = False
    if not account.cash_only:
        close_books(account, holdings, orders, book)


def match_close(
    account: Account, holdings: Sequence[Holding], orders: Sequence[Ticket], due: Sequence[int], book: Book
) -> None:
    """Fill market orders at the close just seen, as `market_fill = "close"` asks."""
    match_auction(account, holdings, orders, due, book, False)
    if not account.cash_only:
        close_books(account, holdings, orders, book)


def match_auction(
    account: Account,
    holdings: Sequence[Holding],
    orders: Sequence[Ticket],
    due: Sequence[int],
    book: Book,
    at_open: bool,
) -> None:
    mark(account, holdings, at_open)
    last_turn = -1
    for order_id in due:
        order = orders[order_id - 1]
        holding = holdings[order.slot]
        if holding.step != account.step or (at_open and not cross_at_open(account, holding, order)[0]):
            order.turn = NOT_REACHED
        else:
            order.turn = turn_of(account, holding, order)
            last_turn = max(last_turn, order.turn, REVERSES)
    account.awaits_sales = False
    for turn in range(last_turn + 1):
        if turn == REVERSES:
            enforce_margin(account, holdings, orders, book, 0.0)
            account.target_equity = account.cash + account.net
            account.awaits_sales = has_open_sales(account, holdings, orders)
        for order_id in due:
            order = orders[order_id - 1]
            if order.turn == turn and order.state == OPEN:
                fill_in_auction(account, holdings[order.slot], order, book, at_open)
    if account.awaits_sales and last_turn == QUEUED:  # a queued sale may have brought the cash by now
        account.awaits_sales = has_open_sales(account, holdings, orders)
        for order_id in due:
            order = orders[order_id - 1]
            if order.state == OPEN and order.sizing >= TARGET_UNITS and order.turn != NOT_REACHED:
                fill_in_auction(account, holdings[order.slot], order, book, at_open)


def has_open_sales(account: Account, holdings: Sequence[Holding], orders: Sequence[Ticket]) -> bool:
    for holding in holdings:
        if holding.target_id and holding.position and orders[holding.target_id - 1].state == OPEN:
            order = orders[holding.target_id - 1]
            held_up = holding.step != account.step or holding.stalled_step == account.step or order.queued
            if held_up and abs(goal_of(account, order, holding.mark)) < abs(holding.position):
                return True
    return False


def fill_in_auction(account: Account, holding: Holding, order: Ticket, book: Book, at_open: bool) -> None:
    if order.queued and holding.stalled_step == account.step:
        return
    quote, maker = cross_at_open(account, holding, order) if at_open else (holding.bar.close, False)
    if quote:
        qty, price, fee = execute(account, holding, order, quote, maker)
        book.record(order, qty, price, fee, maker)


def turn_of(account: Account, holding: Holding, order: Ticket) -> int:
    if order.queued:
        return QUEUED
    if not holding.position:
        return GROWS
    if order.sizing >= TARGET_UNITS:
        aim(account, holding, order, holding.mark)
    held = -order.direction * holding.position
    if held < 0.0:
        return GROWS
    return REVERSES if wanted(account, holding, order, held, holding.mark, holding.mark, 0.0) > 2.0 * held else SHRINKS


def retarget(
    account: Account, holding: Holding, orders: Sequence[Ticket], book: Book, sizing: int, amount: float, alone: bool
) -> int:
    """Replace the symbol's open target, and return the id of the order that pursues the new one, or 0.

    `alone` says that the symbol has no other market order open.
    """
    if holding.target_id and orders[holding.target_id - 1].state == OPEN:
        old = orders[holding.target_id - 1]
        if alone and old.sizing == sizing and old.amount == amount:
            return old.id
        book.withdraw(old, REPLACED)
    if alone and amount == holding.position and (sizing == TARGET_UNITS or not amount):
        return 0
    order = book.add_target(holding.slot, sizing, amount)
    order.queued = not alone
    holding.target_id = order.id
    if account.wiped_out_step != NEVER:
        refuse_wiped_out(order, book)
    return order.id


def refuse_wiped_out(order: Ticket, book: Book) -> None:
    order.state, order.cause = REJECTED, WIPED_OUT
    book.record(order, 0.0, 0.0, 0.0, False)
