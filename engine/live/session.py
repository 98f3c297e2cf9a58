"""The paper loop: take a timestamp from the feed, trade it, journal it, and only then tell anyone."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec.structs import replace

from engine.core.feed import Batch, Feed
from engine.errors import UserError
from engine.live import logs, tapes
from engine.live.account import Account
from engine.live.desk import Desk
from engine.live.journal import Journal
from engine.live.messages import REPLAY, AccountView, Board, FillMessage, Message, State
from engine.market.tape import Tape

_REPLAY_TRANSACTION = 0.1  # seconds of work; a file can give its bars again, so they need no commit each
_SHOWN_FILLS = 6
_SHOWN_ORDERS = 3


class Session:
    def __init__(self, desk: Desk, feed: Feed, journal: Journal, board: Board, stop: threading.Event) -> None:
        self.desk = desk
        self.publish: Callable[[int], None] = lambda seq: None  # told how far the journal has got
        self.end: State | None = None
        self.refusal: UserError | None = None  # why the feed gave up
        self._feed = feed
        self._journal = journal
        self._stop = stop
        self._market = desk.segment.message.market
        self._fills = deque(journal.latest(FillMessage, _SHOWN_FILLS), _SHOWN_FILLS)
        self._board = replace(board, segment=desk.segment.message)
        self._notes_told: set[tuple[str, str]] = set()
        self._show()
        for account in desk.accounts:
            if account.halt:
                logs.halted(account.name, account.halt.error, account.halt.traceback)

    def board(self) -> Board:
        """Any thread may ask."""
        status = self._feed.status
        return replace(self._board, state=self.end or status.state, detail=status.detail, now_ms=self._feed.now_ms())

    def run(self, max_bars: int | None = None, pace: float = 0.0) -> None:
        """Until the feed ends, `max_bars` more timestamps are traded, or `stop` is set."""
        limit = float("inf") if max_bars is None else self.desk.until + max_bars
        if self.desk.until < limit:
            for batch in self._batches():
                if len(batch):
                    self.take(batch, limit, pace)
                if self._stop.is_set() or self.desk.until >= limit:
                    break
        was_stopped = self._stop.is_set() or self.desk.until >= limit or self.refusal
        self.end = "stopped" if was_stopped else "finished"

    def _batches(self) -> Iterator[Batch]:
        """A feed that gives up, as on a region block, leaves the accounts whole, so their files can be written."""
        try:
            yield from self._feed.stream(self.desk.last_ms)
        except UserError as error:
            self.refusal = error

    def take(self, batch: Batch, limit: float = float("inf"), pace: float = 0.0) -> None:
        desk = self.desk
        desk.extend(tapes.of_batch(batch, self._market))
        is_replay = self._market.source == REPLAY
        linger = _REPLAY_TRANSACTION if is_replay and not pace else 0.0
        commit_at = time.monotonic() + linger
        told: list[Message] = []
        count = int(min(len(batch), limit - desk.until))
        for index, bars in enumerate(islice(desk.waiting_bars(), count)):
            if self._stop.is_set():
                break
            told += desk.trade(bars, late=not isinstance(batch, Tape) and batch[index].late)
            if time.monotonic() >= commit_at:
                self._commit(told)
                told = []
                if is_replay:
                    self._rest(pace)
                commit_at = time.monotonic() + linger
        if told:
            self._commit(told)

    def _commit(self, told: list[Message]) -> None:
        desk = self.desk
        halts = desk.new_halts()
        checkpoints = {account.name: account.checkpoint() for account in desk.accounts}
        self._journal.commit([*told, *halts], checkpoints, desk.segment.recipe)
        self.publish(self._journal.last_seq)

        fills = [message for message in told if type(message) is FillMessage]
        self._fills.extend(fills)
        logs.committed(told, fills)
        for account in desk.accounts:
            if account.halt and any(halt.strategy == account.name for halt in halts):
                logs.halted(account.name, account.halt.error, account.halt.traceback)
        self._show()

    def _rest(self, seconds: float) -> None:
        # Not `stop.wait`: a signal handler that sets the event could find its lock held by this very thread.
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self._stop.is_set():
            time.sleep(min(left, 0.05))

    def _show(self) -> None:
        desk = self.desk
        for account in desk.accounts:
            for note in account.trader.notes:
                if (account.name, note) not in self._notes_told:
                    self._notes_told.add((account.name, note))
                    logs.note(account.name, note)
        self._board = replace(
            self._board,
            bars=desk.until - desk.first_step,
            last_ms=desk.last_ms,
            prices={
                one.symbol: one.close.item(rows - 1)
                for one, rows in zip(desk.tape.series, desk.tape.rows_before(desk.until), strict=True)
                if rows
            },
            accounts=[_view_of(account, desk.last_ms or 0) for account in desk.accounts],
            fills=list(self._fills),
        )


def _view_of(account: Account, time_ms: int) -> AccountView:
    broker = account.broker
    orders = islice(broker.all_orders(), _SHOWN_ORDERS)
    return AccountView(
        strategy=account.name,
        equity=broker.equity(),
        starting_equity=account.starting_equity,
        cash=broker.account.cash,
        positions=broker.positions(),
        fills=len(broker.ledger().fills),
        open_orders=broker.account.open_count,
        orders=[account.order_message(order, 0, time_ms) for order in orders],
        notes=list(account.trader.notes),
        halted=account.halt.error if account.halt else "",
    )
