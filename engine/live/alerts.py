"""Sends fills, halts, stale data and a daily summary through Apprise.

Each service has a thread that reads the journal by itself and stores how far it has got. So trading never waits for
a service, one that fails is told later, and a restart goes on where the last run left off.
"""

import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from engine.errors import UserError
from engine.live import wording
from engine.live.journal import Journal
from engine.live.messages import Board, CommandMessage, DelistingMessage, FillMessage, HaltMessage, Market
from engine.market.timeframes import DAY, MILLISECOND

log = structlog.get_logger()

VARIABLE = "CANDLEBUS_ALERTS"

_POLL = 0.2  # seconds
_BETWEEN_ALERTS = 1.0  # what happens meanwhile goes in one alert
_LONGEST_BACKOFF = 300.0
_REPLY_TIMEOUT = 60.0  # a slow service has the alert already, and would get it twice
_FAREWELL = 6.0
_BRIEF_OUTAGE = 60.0
_MOST_EVENTS = 200  # in one alert; of more, the latest


class Progress(msgspec.Struct, frozen=True):
    seq: int  # the journal's messages up to here have been told
    day: int | None = None  # the UTC day of the last summary
    equities: dict[str, float] = {}  # as of that summary
    is_sending: bool = False  # found at a start, it means that nobody knows if the last alert arrived


def services_from_environment() -> list[Any]:
    """A URL holds a password or a token, so none is ever stored or shown."""
    if not (urls := os.environ.get(VARIABLE, "").split()):
        return []
    for name in ("apprise", "urllib3"):  # their own logs quote URLs
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    import apprise

    services = []
    for number, url in enumerate(urls, 1):
        if (plugin := apprise.Apprise.instantiate(url)) is None:
            raise UserError(f"URL {number} in {VARIABLE} is not one that Apprise knows, such as tgram://TOKEN/CHAT_ID")
        plugin.socket_read_timeout = max(plugin.socket_read_timeout, _REPLY_TIMEOUT)
        plugin.overflow_mode = apprise.OverflowMode.SPLIT
        services.append(apprise.Apprise(plugin))
    return services


class Alerts:
    """A service that is new to the folder hears of what follows message `since`."""

    def __init__(self, services: list[Any], folder: Path, since: int, board: Callable[[], Board]) -> None:
        self._senders = [_Sender(number, one, folder, since, board) for number, one in enumerate(services, 1)]

    def say(self, text: str) -> None:
        for sender in self._senders:
            sender.notices.append(text)

    def close(self) -> None:
        """Gives the last alerts a few seconds. What the journal holds of the rest is sent after the next start."""
        give_up = time.monotonic() + _FAREWELL
        for sender in self._senders:
            sender.closing.set()
        for sender in self._senders:
            sender.join(max(give_up - time.monotonic(), 0))


class _Sender(threading.Thread):
    def __init__(self, number: int, service: Any, folder: Path, since: int, board: Callable[[], Board]) -> None:
        super().__init__(name=f"alerts-{number}", daemon=True)
        self.closing = threading.Event()
        self.notices: deque[str] = deque()  # the lines that are not in the journal
        self._service = service
        self._number = number
        self._board = board
        self._journal = Journal(folder)
        self._key = f"{self._journal.run}-{number}"
        self._troubled_at: float | None = None
        self._told_of_trouble = False
        self._progress = Progress(since)
        try:
            self._db = sqlite3.connect(folder / "alerts.sqlite", isolation_level=None, check_same_thread=False)
            self._db.execute("CREATE TABLE IF NOT EXISTS progress (service TEXT PRIMARY KEY, progress TEXT)")
            row = self._db.execute("SELECT progress FROM progress WHERE service = ?", (self._key,)).fetchone()
            self._store(msgspec.json.decode(row[0], type=Progress) if row else _summarised(self._progress, board()))
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise UserError(f"{folder / 'alerts.sqlite'} cannot be used ({error}); it is safe to delete") from None
        if self._progress.is_sending:
            self.notices.append("The run was cut off while it sent an alert, which may not have arrived.")
        self.start()

    def run(self) -> None:
        failures = 0
        with closing(self._journal), closing(self._db):
            while True:
                is_last = self.closing.is_set()
                try:
                    pause = _BETWEEN_ALERTS if self._send_news() else _POLL
                    failures = 0
                except (ConnectionError, sqlite3.Error, UserError) as error:
                    failures += 1
                    pause = min(2.0 ** min(failures - 1, 20), _LONGEST_BACKOFF)
                    log.warning("alert not sent", service=self._number, reason=str(error), retry_in=pause)
                if is_last:
                    return
                self.closing.wait(pause)

    def _send_news(self) -> bool:
        board, before, through = self._board(), self._progress, self._journal.stored_seq()
        assert board.segment
        self._notice_trouble(board)
        notices = list(self.notices)
        lines = [*self._events(board.segment.market, before.seq, through), *notices]
        after = _summarised(replace(before, seq=through, is_sending=False), board)
        if before.day is not None and after.day != before.day:
            lines += wording.summary_lines(board, before.equities)
        if not lines:
            self._progress = after
            return False
        self._store(replace(after, is_sending=True))
        title = f"Candlebus {Path(board.folder).resolve().name}"
        if not self._service.notify("\n".join(lines), title, body_format="text"):
            self._store(before)
            raise ConnectionError("the service refused it or did not answer")
        self._store(after)
        for _ in notices:
            self.notices.popleft()
        return True

    def _events(self, market: Market, after: int, through: int) -> list[str]:
        kinds = (FillMessage, HaltMessage, CommandMessage, DelistingMessage)
        events = list(self._journal.messages(kinds, after, through))
        left_out = {event.seq for event in events[:-_MOST_EVENTS] if type(event) is FillMessage}
        lines = [wording.event_text(event, market) for event in events if event.seq not in left_out]
        return [f"{len(left_out):,} earlier fills are left out.", *lines] if left_out else lines

    def _notice_trouble(self, board: Board) -> None:
        if board.state in ("stale", "retrying"):
            self._troubled_at = self._troubled_at or time.monotonic()
            lasts = board.state == "stale" or time.monotonic() > self._troubled_at + _BRIEF_OUTAGE
            if lasts and not self._told_of_trouble:
                self.notices.append(f"Stale data: {wording.health(board)}")
                self._told_of_trouble = True
        elif board.state == "live":
            if self._told_of_trouble:
                self.notices.append("The data is fresh again.")
            self._troubled_at, self._told_of_trouble = None, False

    def _store(self, progress: Progress) -> None:
        self._db.execute("REPLACE INTO progress VALUES (?,?)", (self._key, msgspec.json.encode(progress).decode()))
        self._progress = progress


def _summarised(progress: Progress, board: Board) -> Progress:
    """Moved on to the day on which the last bar closed."""
    if board.last_ms is None or not board.segment:
        return progress
    day = (board.last_ms + board.segment.market.bar_ms) * MILLISECOND // DAY
    if day == progress.day:
        return progress
    return replace(progress, day=day, equities={account.strategy: account.equity for account in board.accounts})
