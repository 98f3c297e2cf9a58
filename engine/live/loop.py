"""The paper loop: take a timestamp from the feed, trade it, journal it, and only then tell anyone."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import cast

import structlog
from msgspec.structs import replace

from engine.core.feed import Batch, Feed, FundedFeed
from engine.errors import UserError
from engine.live import commands, logs, tapes, wording
from engine.live.accounts import Account, Accounts
from engine.live.journal import Journal
from engine.live.messages import BEFORE_ANY_BAR, REPLAY, Board, CommandMessage, FillMessage, Message, State
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND

log = structlog.get_logger()

_REPLAY_TRANSACTION = 0.1  # seconds of work; a file can give its bars again, so they need no commit each
_LATEST_FILLS = 20  # of each account
_PROMPT_MS = 10_000  # a strategy's own orders may come this long after the open that they fill at


class Loop:
    def __init__(self, accounts: Accounts, feed: Feed, journal: Journal, board: Board, stop: threading.Event) -> None:
        self.accounts = accounts
        self.publish: Callable[[int], None] = lambda seq: None  # told how far the journal has got
        self.end: State | None = None
        self.refusal: UserError | None = None  # why the feed gave up
        self._feed = feed
        self._journal = journal
        self._stop = stop
        segment = accounts.segment.message
        self._market = segment.market
        self._fills = {
            name: deque(journal.latest(FillMessage, _LATEST_FILLS, name), _LATEST_FILLS) for name in segment.strategies
        }
        self._board = replace(board, segment=segment, fees=" ".join(wording.fees(segment)))
        self._notes_told: set[tuple[str, str]] = set()
        log.info("fees", fees=self._board.fees)
        for account in accounts:
            if account.halt:
                _log_halt(account)
        self._show()

    def board(self) -> Board:
        """Any thread may ask."""
        status, now_ms = self._feed.status, self._feed.now_ms()
        state = self.end or status.state
        return replace(self._board, state=state, detail=status.detail, notes=list(status.notes), now_ms=now_ms)

    def run(self, max_bars: int | None = None, pace: float = 0.0) -> None:
        """Until the feed ends, `max_bars` more timestamps are traded, or `stop` is set."""
        accounts = self.accounts
        limit = float("inf") if max_bars is None else accounts.until + max_bars
        self._take_commands()
        if accounts.until < limit:
            for batch in self._batches():
                self._take_commands()
                if len(batch):
                    self.take(batch, limit, pace)
                if self._stop.is_set() or accounts.until >= limit:
                    break
        was_stopped = self._stop.is_set() or accounts.until >= limit or self.refusal
        self.end = "stopped" if was_stopped else "finished"

    def _batches(self) -> Iterator[Batch]:
        """A feed that gives up, as on a region block, leaves the accounts whole, so their files can be written."""
        if hasattr(self._feed, "continue_from"):
            last_opens = {
                one.symbol: int(one.times[-1]) // MILLISECOND for one in self.accounts.tape.series if len(one)
            }
            cast(FundedFeed, self._feed).continue_from(last_opens)
        try:
            yield from self._feed.stream(self._board.last_ms)
        except UserError as error:
            self.refusal = error

    def take(self, batch: Batch, limit: float = float("inf"), pace: float = 0.0) -> None:
        accounts, is_replay = self.accounts, self._market.source == REPLAY
        accounts.extend(batch)
        linger = _REPLAY_TRANSACTION if is_replay and not pace else 0.0
        commit_at = time.monotonic() + linger
        told: list[Message] = []
        for index, bars in enumerate(tapes.timestamps(accounts.tape, accounts.until)):
            if self._stop.is_set() or accounts.until >= limit:
                break
            told += accounts.trade(bars, late=not isinstance(batch, Tape) and batch[index].late)
            if time.monotonic() >= commit_at:
                self._commit(told)
                told = []
                if is_replay:
                    self._rest(pace)
                commit_at = time.monotonic() + linger
        if told:
            self._commit(told)

    def _take_commands(self) -> None:
        for file, command, age_ms in commands.received(self._journal.path.parent):
            if command is None:
                log.warning("not a command", file=str(file))
            elif not self._journal.command(file.stem):
                if (after_ms := self._due_after(command, age_ms)) is None:
                    return
                facts = (file.stem, command.action, command.strategy, command.symbol)
                self._commit(self.accounts.receive(CommandMessage(next(self.accounts.seqs), after_ms, *facts)))
            with suppress(OSError):
                file.unlink()

    def _due_after(self, command: commands.Command, age_ms: int) -> int | None:
        """A close or a cancel waits out the bar that was under way, so that it cannot act at a price already past.

        None until the exchange's clock is known.
        """
        last_ms, now_ms = self.accounts.last_ms, self._feed.now_ms()
        if command.action in ("pause", "resume") or self._market.source == REPLAY:
            return last_ms
        if now_ms is None:
            return None
        return max(last_ms, now_ms - age_ms - min(_PROMPT_MS, self._market.bar_ms // 2) - self._market.bar_ms + 1)

    def _commit(self, told: list[Message]) -> None:
        halts = self.accounts.new_halts()
        self._journal.commit([*told, *halts], {account.name: account.checkpoint() for account in self.accounts})
        self.publish(self._journal.last_seq)

        for message in told:
            if type(message) is FillMessage:
                self._fills[message.strategy].append(message)
        logs.committed(told)
        for account in self.accounts:
            if any(halt.strategy == account.name for halt in halts):
                _log_halt(account)
        self._show()

    def _rest(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._take_commands()
        while (left := until - time.monotonic()) > 0 and not self._stop.wait(min(left, 0.1)):
            self._take_commands()

    def _show(self) -> None:
        accounts = self.accounts
        views = [account.view(list(self._fills[account.name])) for account in accounts]
        for view in views:
            for note in view.notes:
                if (view.strategy, note) not in self._notes_told:
                    self._notes_told.add((view.strategy, note))
                    log.info("note", strategy=view.strategy, note=note)
        last_ms = None if accounts.last_ms == BEFORE_ANY_BAR else accounts.last_ms
        self._board = replace(
            self._board, bars=accounts.bars, last_ms=last_ms, prices=accounts.prices(), accounts=views
        )


def _log_halt(account: Account) -> None:
    assert account.halt
    hint = "its open orders keep working; mend it and add --new-segment to restart it"
    facts = {"error": account.halt.error, "hint": hint, "traceback": account.traceback}
    log.error("strategy halted", strategy=account.name, **facts)
