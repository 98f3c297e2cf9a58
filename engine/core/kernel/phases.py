"""The order in which one timestamp fills orders. `due` holds the ids of those it may reach, oldest first."""

from collections.abc import Sequence
from typing import Final

from engine.core.kernel.crossing import cross_at_open
from engine.core.kernel.execution import execute
from engine.core.kernel.margin import charge_interest, close_books, enforce_margin
from engine.core.kernel.marks import mark
from engine.core.kernel.sizing import aim, wanted
from engine.core.kernel.state import (
    NEVER,
    OPEN,
    REJECTED,
    REPLACED,
    TARGET_UNITS,
    WIPED_OUT,
    Account,
    Book,
    Holding,
    Ticket,
)

# Turns at one price. Exposure falls before it grows, so a rebalance that fits at the end fits all the way.
SHRINKS: Final = 0
REVERSES: Final = 1
GROWS: Final = 2
QUEUED: Final = 3
NOT_REACHED: Final = 4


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
    for turn in range(last_turn + 1):
        if turn == REVERSES:
            enforce_margin(account, holdings, orders, book, 0.0)
            account.target_equity = account.cash + account.net
        for order_id in due:
            order = orders[order_id - 1]
            if order.turn == turn and order.state == OPEN:
                fill_in_auction(account, holdings[order.slot], order, book, at_open)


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
