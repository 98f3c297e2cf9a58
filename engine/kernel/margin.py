"""Borrowing: its interest, and the forced exit."""

import math
from collections.abc import Sequence

from engine.kernel.execution import execute
from engine.kernel.marks import mark, note_ambiguity
from engine.kernel.state import (
    MARGIN_CALL,
    NEVER,
    OPEN,
    TARGET_UNITS,
    WIPED_OUT,
    Account,
    Book,
    Holding,
    Ticket,
)
from engine.market.timeframes import YEAR


def years_between(earlier: int, later: int) -> float:
    """From times in microseconds."""
    return float(later - earlier) / float(YEAR)


def charge_interest(account: Account, book: Book, years: float) -> None:
    interest = account.borrowed * account.borrow_rate * years
    if interest:
        account.cash -= interest
        book.record_interest(interest)


def worst_move(account: Account, holding: Holding) -> float:
    """The largest change in price against the position that this bar holds."""
    if holding.step != account.step:
        return 0.0
    return (holding.bar.low if holding.position > 0.0 else holding.bar.high) - holding.path_start


def margin_breach(account: Account, holdings: Sequence[Holding]) -> float:
    """How far, from 0 to 1, every price must move to its worst for equity to meet the margin; inf if it never does."""
    if account.cash_only or (account.cash >= 0.0 and account.gross == account.net):
        return math.inf  # nothing is borrowed
    cushion = account.cash
    loss = 0.0
    exposed = False
    for holding in holdings:
        if holding.position:
            exposed = True
            per_price = holding.position - account.maintenance_margin * abs(holding.position)
            cushion += per_price * holding.path_start
            loss -= per_price * worst_move(account, holding)
    if not exposed or cushion > loss:
        return math.inf
    return cushion / loss if cushion > 0.0 else 0.0


def stop_comes_first(account: Account, holdings: Sequence[Holding], stop: Ticket) -> bool:
    """Whether the price meets a stop that reduces a position no later than it forces the exit."""
    breach = margin_breach(account, holdings)
    holding = holdings[stop.slot]
    return breach > 1.0 or abs(stop.stop_price - holding.path_start) <= breach * abs(worst_move(account, holding))


def enforce_margin(
    account: Account, holdings: Sequence[Holding], orders: Sequence[Ticket], book: Book, reach: float
) -> None:
    """Close every position if the margin is met within `reach` of the way to the worst prices."""
    breach = margin_breach(account, holdings)
    if breach > reach:
        return
    closed = 0
    for holding in holdings:
        if not holding.position or (holding.forced_id and orders[holding.forced_id - 1].state == OPEN):
            continue
        order = book.add_target(holding.slot, TARGET_UNITS, 0.0)
        order.cause = MARGIN_CALL
        holding.forced_id = order.id
        if holding.step == account.step:
            force(account, holding, order, book, holding.path_start + breach * worst_move(account, holding))
            closed += 1
    if closed > 1 and breach:
        note_ambiguity(account)  # the symbols may not have been at their worst together


def force(account: Account, holding: Holding, order: Ticket, book: Book, quote: float) -> None:
    qty, price, fee = execute(account, holding, order, quote, False)
    book.record(order, qty, price, fee, False)


def close_books(account: Account, holdings: Sequence[Holding], orders: Sequence[Ticket], book: Book) -> None:
    """Note what is borrowed at the close, and end the trading of an account with nothing left."""
    equity = mark(account, holdings, False)
    if equity <= 0.0 and account.wiped_out_step == NEVER:
        account.wiped_out_step = account.step
        for index in range(len(orders)):
            if orders[index].id and orders[index].state == OPEN and orders[index].cause != MARGIN_CALL:
                book.withdraw(orders[index], WIPED_OUT)
        for holding in holdings:
            if holding.forced_id and holding.step == account.step and orders[holding.forced_id - 1].state == OPEN:
                force(account, holding, orders[holding.forced_id - 1], book, holding.mark)
    shorts = (account.gross - account.net) / 2.0
    account.borrowed = (
        (shorts - account.cash if account.cash < 0.0 else shorts) if account.wiped_out_step == NEVER else 0.0
    )
