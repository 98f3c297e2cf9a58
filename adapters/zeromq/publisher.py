"""Publishes what the journal holds, and replays it on request.

All of it happens on one thread that reads the journal by itself. So nothing is sent before it is committed, and
trading never waits for a peer.
"""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import structlog
import zmq

from engine.errors import UserError
from engine.live.journal import Journal
from engine.live.messages import WIRE_VERSION, Board, Heartbeat, Request, topic_of

log = structlog.get_logger()

_HEARTBEAT = 0.5  # seconds
_SWITCH_INTERVAL = 0.0001
_SHORTEST_LIFE = 0.3  # ZeroMQ retries a connection within this, so a peer that was waiting is not missed
# After the last bar: how long a subscriber may go without fetching, and how long it may take in all.
_STOPPED_FAREWELL = (0.5, 10.0)
_FINISHED_FAREWELL = (5.0, 600.0)  # a replay outruns its followers, and will not be started again for them
_LONGEST_BACKLOG = 20_000  # messages; no subscriber's queue would hold more, so they are left to replay
_LARGEST_REQUEST = 4096  # bytes
_QUEUED_REPLIES = 4  # per peer; more are dropped


class Publisher:
    def __init__(self, addresses: list[str]) -> None:
        self._context = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 200)
        self._thread: threading.Thread | None = None
        self._live = self._socket(zmq.XPUB, {zmq.XPUB_VERBOSE: 1})
        self._replay = self._socket(zmq.ROUTER, {zmq.SNDHWM: _QUEUED_REPLIES})
        self._bell, self._door = self._socket(zmq.PAIR, {}), self._socket(zmq.PAIR, {})
        self._door.bind("inproc://wake")
        self._bell.connect("inproc://wake")
        try:
            bound = _bind(self._live, addresses)
            self._replay_port = int(_bind(self._replay, [f"{bound.rpartition(':')[0]}:*"]).rpartition(":")[2])
        except UserError:
            self.close()
            raise
        self.address = bound.replace("//0.0.0.0:", "//127.0.0.1:")
        self._topics: set[bytes] = set()  # that anyone subscribes to
        self._has_listeners = False  # for more than heartbeats
        self._committed = self._sent = 0
        self._heartbeat_at = self._asked_at = 0.0
        self._usual_interval = sys.getswitchinterval()
        self._bound_at = time.monotonic()
        self._closed_at: float | None = None

    def start(self, folder: Path, board: Callable[[], Board]) -> None:
        # SQLite and ZeroMQ give up the interpreter at every row, and a busy strategy would keep it for 5 ms each time.
        sys.setswitchinterval(_SWITCH_INTERVAL)
        journal = Journal(folder)
        self._committed = self._sent = journal.last_seq
        self._thread = threading.Thread(target=self._serve, args=(journal, board), name="publisher", daemon=True)
        self._thread.start()

    def publish(self, through: int) -> None:
        """The journal now holds the messages up to this number."""
        self._committed = through
        if self._has_listeners or self._closed_at:
            with suppress(zmq.Again):
                self._bell.send(b"", zmq.NOBLOCK)

    def close(self) -> None:
        """Subscribers that are still catching up get time to finish."""
        if self._thread:
            self._closed_at = self._asked_at = time.monotonic()
            self._heartbeat_at = 0.0
            self.publish(self._committed)
            self._thread.join()
            sys.setswitchinterval(self._usual_interval)
        self._context.destroy()

    def _socket(self, kind: int, options: dict[int, int]) -> zmq.Socket[bytes]:
        socket = self._context.socket(kind)
        for option, value in ({zmq.MAXMSGSIZE: _LARGEST_REQUEST} | options).items():
            socket.setsockopt(option, value)
        return socket

    def _serve(self, journal: Journal, board: Callable[[], Board]) -> None:
        poller = zmq.Poller()
        for socket in (self._live, self._replay, self._door):
            poller.register(socket, zmq.POLLIN)
        with closing(journal):
            while True:
                try:
                    ready = dict(poller.poll(0 if self._sent < self._committed else 50))
                    self._attend(ready, journal, board)
                except (UserError, zmq.ZMQError) as error:
                    log.warning("cannot publish", reason=str(error))
                    time.sleep(_HEARTBEAT)
                if self._may_close(board):
                    return

    def _attend(self, ready: dict[object, int], journal: Journal, board: Callable[[], Board]) -> None:
        if self._door in ready:
            self._door.recv()
        if self._live in ready:
            self._note_subscription(self._live.recv_multipart()[0])
        if self._replay in ready:
            self._answer(journal, self._replay.recv_multipart())
        run, now = journal.run.encode(), time.monotonic()
        shown = board() if now >= self._heartbeat_at else None
        if not self._has_listeners or self._committed - self._sent > _LONGEST_BACKLOG:
            self._sent = self._committed
        elif self._sent < self._committed:
            page = journal.page(Request(self._sent), self._committed)
            for message in page.messages:
                self._live.send_multipart([topic_of(type(message)).encode(), run, msgspec.json.encode(message)])
            self._sent = page.through
        if shown:
            self._heartbeat_at = now + _HEARTBEAT
            heartbeat = Heartbeat(WIRE_VERSION, self._committed, self._replay_port, shown)
            self._live.send_multipart([b"heartbeat", run, msgspec.json.encode(heartbeat)])

    def _note_subscription(self, event: bytes) -> None:
        if event[:1] == b"\x01":
            self._topics.add(event[1:])
            self._heartbeat_at = 0.0  # a newcomer need not wait for the next
        elif event[:1] == b"\x00":
            self._topics.discard(event[1:])
        self._has_listeners = bool(self._topics - {b"heartbeat"})

    def _answer(self, journal: Journal, frames: list[bytes]) -> None:
        *envelope, body = frames
        try:
            page = journal.page(msgspec.json.decode(body, type=Request), self._committed)
            if page.through > page.after:
                self._asked_at = time.monotonic()
            reply: object = page
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            reply = {"error": str(error)}
        self._replay.send_multipart([*envelope, msgspec.json.encode(reply)])

    def _may_close(self, board: Callable[[], Board]) -> bool:
        now = time.monotonic()
        if self._closed_at is None or now < self._bound_at + _SHORTEST_LIFE:
            return False
        quiet, longest = _FINISHED_FAREWELL if board().state == "finished" else _STOPPED_FAREWELL
        is_done = self._sent == self._committed and (not self._topics or now > self._asked_at + quiet)
        return is_done or now > self._closed_at + longest


def _bind(socket: zmq.Socket[bytes], addresses: list[str]) -> str:
    reason = ""
    for address in addresses:
        try:
            socket.bind(address)
            return socket.getsockopt_string(zmq.LAST_ENDPOINT)
        except zmq.ZMQError as error:
            reason = zmq.strerror(error.errno or 0)
    raise UserError(f'cannot publish on {addresses[-1]}: {reason}; give --publish another address, or "off"')
