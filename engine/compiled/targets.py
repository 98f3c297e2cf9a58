"""Follows a list of target positions through the kernel, skipping the timestamps with nothing to match."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiled import book as array_book
from engine.compiled.book import COUNTS, ArrayBook, drop_ended
from engine.compiled.jit import ACCOUNT, HOLDING, TICKET, as_records, compile_loop, jitable
from engine.core.broker import Broker
from engine.core.ledger import FILL, INTEREST, Ledger
from engine.kernel.execution import match_alone
from engine.kernel.margin import years_between
from engine.kernel.marks import mark
from engine.kernel.phases import match_close, match_timestamp, retarget
from engine.market.series import FIELDS


def follow_targets(
    broker: Broker, sizing: int, steps: NDArray[np.intp], slots: NDArray[np.intp], amounts: NDArray[np.float64]
) -> Ledger:
    """Trade the rest of an unused `broker`'s tape. The targets come sorted by the step after which each is set."""
    tape, account = broker.tape, broker.account
    lengths = np.array([len(series) for series in tape.series])
    ends = np.cumsum(lengths)
    columns = tuple(_joined([getattr(series, name) for series in tape.series]) for name in ("times", *FIELDS))
    # A target fills once, unless it waits for volume or for another symbol's sale: then at most once a bar.
    may_wait = account.max_volume_share or (len(lengths) > 1 and lengths.min() < len(tape))
    most_entries = len(steps) + (int(ends[-1]) if may_wait else 0)
    most_forced = 0 if account.cash_only else most_entries  # each needs a position, which needs a fill
    # A forced exit fills when it is made, then as a target does, and once more if the account is wiped out.
    book = ArrayBook(
        account=as_records([account], ACCOUNT),
        holdings=as_records(broker.lanes, HOLDING),
        orders=np.zeros(len(steps) + most_forced, TICKET),
        pending=np.empty(6 * len(lengths), np.int64),
        fills=np.empty(most_entries + 3 * most_forced, FILL),
        interest=np.empty(len(tape) if account.borrow_rate else 0, INTEREST),
        counts=np.zeros(1, COUNTS),
    )
    equity = _follow(book, tape.times, columns, ends - lengths, ends, sizing, steps, slots, amounts)
    counts, closing = book.counts[0], book.account[0]
    return Ledger(
        first_step=account.step + 1,
        last_step=len(tape) - 1,
        opening_cash=account.cash,
        fills=book.fills[: counts["fills"]],
        interest_rows=book.interest[: counts["interest"]],
        orders=book.orders[: counts["orders"]],
        final_equity=equity,
        final_cash=float(closing["cash"]),
        ambiguous_bars=int(closing["ambiguous_bars"]),
        wiped_out_step=int(closing["wiped_out_step"]),
    )


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """One contiguous, read-only array, so that the loop is compiled for one type only."""
    joined = (np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])).view()
    joined.flags.writeable = False
    return joined


@jitable
def _turn_to(book: ArrayBook, step: int, timeline: Any, columns: Any, unread: Any, ends: Any) -> None:
    """Give each holding its latest bar. `unread` is each symbol's first row after it."""
    times, opens, highs, lows, closes, volumes = columns
    skipped = step - book.account[0].step
    book.account[0].step = step
    for slot in range(len(unread)):
        # Reading a column is most of a step's cost, so each is read only where it matters.
        row = min(unread[slot] + skipped, ends[slot]) - 1
        gapless = ends[slot] - (ends[slot - 1] if slot else 0) == len(timeline)
        while not gapless and row >= unread[slot] and times[row] > timeline[step]:
            row -= 1
        if row >= unread[slot]:
            unread[slot] = row + 1
            holding = book.holdings[slot]
            bar = holding.bar
            bar.open, bar.close = opens[row], closes[row]
            if not book.account[0].cash_only:  # a target meets the range only through the margin
                bar.high, bar.low = highs[row], lows[row]
            if book.account[0].max_volume_share:
                bar.volume = volumes[row]
            if gapless or times[row] == timeline[step]:
                holding.step = step


def _follow_loop(
    book: Any, timeline: Any, columns: Any, unread: Any, ends: Any, sizing: int, steps: Any, slots: Any, amounts: Any
) -> float:
    account, holdings, orders, counts = book.account[0], book.holdings, book.orders, book.counts[0]
    step = account.step + 1
    account.step = -1  # `unread` starts at each symbol's first bar
    done = 0
    while step < len(timeline):
        _turn_to(book, step, timeline, columns, unread, ends)
        if account.cash_only and counts.pending == 1 and holdings[orders[book.pending[0] - 1].slot].step == step:
            order = orders[book.pending[0] - 1]
            qty, price, fee, maker = match_alone(account, holdings, order)
            book.record(order, qty, price, fee, maker)
        elif counts.pending or account.borrowed:
            years = years_between(timeline[max(step - 1, 0)], timeline[step])
            match_timestamp(account, holdings, orders, book.pending[: counts.pending], book, years)

        older = counts.pending
        if done < len(steps) and steps[done] <= step:
            mark(account, holdings, False)
        while done < len(steps) and steps[done] <= step:
            retarget(account, holdings[slots[done]], orders, book, sizing, amounts[done], True)
            done += 1
        if account.fills_at_close and counts.pending > older:
            match_close(account, holdings, orders, book.pending[older : counts.pending], book)
        drop_ended(book)

        if counts.pending or account.borrowed:
            step += 1
        else:
            step = steps[done] if done < len(steps) else len(timeline)
    _turn_to(book, len(timeline) - 1, timeline, columns, unread, ends)
    return mark(account, holdings, False)


_follow = compile_loop(_follow_loop, array_book)
