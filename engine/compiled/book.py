"""The kernel's `Book` as arrays, for a run whose only orders are targets."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method

from engine.compiled.jit import OPTIONS, jitable
from engine.kernel.sizing import aim_at_close
from engine.kernel.state import CANCELLED, NEVER, OPEN

COUNTS = np.dtype([("orders", "i8"), ("fills", "i8"), ("interest", "i8"), ("pending", "i8")])


class ArrayBook(NamedTuple):
    account: Any  # one record
    holdings: Any
    orders: Any
    pending: Any  # ids, oldest first, of the orders that may still be open
    fills: Any
    interest: Any
    counts: Any  # one record: how much of each array is in use


def _method(function: Callable[..., Any]) -> None:
    """Make `function` a method of ArrayBook in compiled code."""

    @wraps(function)  # numba reads the signature
    def choose(book: Any, *arguments: Any) -> Any:
        return function if book.instance_class is ArrayBook else None

    register: Any = overload_method
    register(types.BaseNamedTuple, function.__name__, jit_options=OPTIONS | {"forceinline": True}, strict=False)(choose)


@_method
def record(book: ArrayBook, order: Any, qty: float, price: float, fee: float, maker: bool) -> None:
    if qty:
        fill = book.fills[book.counts[0].fills]
        book.counts[0].fills += 1
        fill.step, fill.slot, fill.order_id = book.account[0].step, order.slot, order.id
        fill.qty, fill.price, fill.fee, fill.maker = qty, price, fee, maker
        fill.cash, fill.position = book.account[0].cash, book.holdings[order.slot].position


@_method
def record_interest(book: ArrayBook, amount: float) -> None:
    charge = book.interest[book.counts[0].interest]
    book.counts[0].interest += 1
    charge.step, charge.amount, charge.cash = book.account[0].step, amount, book.account[0].cash


@_method
def add_target(book: ArrayBook, slot: int, sizing: int, amount: float) -> Any:
    counts = book.counts[0]
    order = book.orders[counts.orders]  # all zeros
    counts.orders += 1
    order.id, order.slot, order.step = counts.orders, slot, book.account[0].step
    order.sizing, order.amount, order.dormant_step = sizing, amount, NEVER
    aim_at_close(book.account[0], book.holdings[slot], order)
    book.pending[counts.pending] = order.id
    counts.pending += 1
    return order


@_method
def withdraw(book: ArrayBook, order: Any, cause: int) -> None:
    order.state, order.cause = CANCELLED, cause


@_method
def match_guards(book: ArrayBook) -> None:
    """Targets trade at the open, so the range holds nothing for them."""


@_method
def match_range(book: ArrayBook) -> None:
    pass


@jitable
def drop_ended(book: ArrayBook) -> None:
    kept = 0
    for place in range(book.counts[0].pending):
        if book.orders[book.pending[place] - 1].state == OPEN:
            book.pending[kept] = book.pending[place]
            kept += 1
    book.counts[0].pending = kept
