"""Receives a run's messages exactly once and in order, asking its journal for any that the live socket missed."""

import time
from contextlib import suppress

import msgspec
import zmq

from engine.errors import UserError
from engine.live.addresses import Locator
from engine.live.messages import WIRE_VERSION, Board, Heartbeat, Message, Page, topic_of

_SILENT_AFTER = 3.0  # seconds
_ASK_AGAIN_AFTER = 2.0
_LOOK_AGAIN_AFTER = 0.2
_FRAMES_AT_ONCE = 4000
_LARGEST_FRAME = 64 * 2**20
_GARBLED = (ValueError, RecursionError)


class _Versioned(msgspec.Struct):
    version: int


class Subscriber:
    def __init__(self, locate: Locator, topic: str | None = None, prompt: bool = True) -> None:
        self.board: Board | None = None
        self.run = b""
        self.cursor = 0  # every message up to this number has been given out
        self.latest = 0  # the highest number known to exist
        self.after_ms: int | None = None  # set it to begin with the bars after a time
        self.heard_at = -float("inf")
        self._made_at = time.monotonic()
        self._locate = locate
        self._topic = topic
        self._prompt = prompt and topic != "heartbeat"
        self._context = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 0)
        self._context.setsockopt(zmq.MAXMSGSIZE, _LARGEST_FRAME)
        self._poller = zmq.Poller()
        self._links: dict[int, tuple[str, zmq.Socket[bytes]]] = {}  # by the socket's kind
        self._decoder = msgspec.json.Decoder(Message)
        self._asked_after = 0
        self._asked_at = self._looked_at = -float("inf")

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self.heard_at > _SILENT_AFTER

    @property
    def is_unanswered(self) -> bool:
        """No heartbeat has come in the time that a running account would take. Its messages may come first."""
        return self.board is None and time.monotonic() - self._made_at > _SILENT_AFTER

    @property
    def has_ended(self) -> bool:
        """The run has stopped cleanly, and all that it said has been given out."""
        return bool(self.board and self.board.state in ("stopped", "finished") and self.cursor >= self.latest)

    def shown_board(self) -> Board:
        """The latest, or one that says why there is none."""
        if self.board is None:
            return Board(folder="", detail="waiting for the run to answer")
        if self.is_silent and self.board.state not in ("stopped", "finished"):
            return msgspec.structs.replace(self.board, state="stale", detail="the run does not answer", now_ms=None)
        return self.board

    def listen(self, timeout: float) -> None:
        """Keep `board` and `latest` up to date, and leave the messages for later."""
        self._wait(timeout)
        self._read_live(keep=False)
        self._read_page(keep=False)

    def receive(self, timeout: float) -> list[Message]:
        """The next messages, or none if `timeout` seconds bring none."""
        self._ask()
        self._wait(timeout)
        messages = [*self._read_page(keep=True), *self._read_live(keep=True)]
        return [message for message in messages if self._topic in (None, topic_of(type(message)))]

    def rewind(self, after_ms: int | None) -> None:
        self.cursor, self.after_ms, self._asked_at = 0, after_ms, -float("inf")

    def close(self) -> None:
        self._context.destroy()

    def _wait(self, timeout: float) -> None:
        if self.is_silent and time.monotonic() > self._looked_at + _LOOK_AGAIN_AFTER:
            self._looked_at = time.monotonic()
            if address := self._locate():
                self._link(zmq.SUB, address)
        if self._links:
            self._poller.poll(int(timeout * 1000))
        else:
            time.sleep(timeout)

    def _link(self, kind: int, address: str) -> None:
        if kind in self._links:
            if self._links[kind][0] == address:
                return
            old = self._links.pop(kind)[1]
            self._poller.unregister(old)
            old.close()
        socket = self._context.socket(kind)
        if kind == zmq.SUB:
            socket.subscribe(b"" if self._prompt else b"heartbeat")  # a gap shows only among all numbers
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            raise UserError(f"cannot connect to {address}: {error}") from None
        self._poller.register(socket, zmq.POLLIN)
        self._links[kind] = address, socket
        self._asked_at = -float("inf")

    def _waiting_frames(self, kind: int) -> list[list[bytes]]:
        found: list[list[bytes]] = []
        with suppress(zmq.Again):
            while kind in self._links and len(found) < _FRAMES_AT_ONCE:
                found.append(self._links[kind][1].recv_multipart(zmq.NOBLOCK))
        return found

    def _read_live(self, keep: bool) -> list[Message]:
        messages = []
        for frames in self._waiting_frames(zmq.SUB):
            try:
                topic, run, body = frames
                if topic == b"heartbeat":
                    self._take_heartbeat(run, body)
                elif run == self.run and keep:
                    message = self._decoder.decode(body)
                    self.latest = max(self.latest, message.seq)
                    if message.seq == self.cursor + 1:
                        self.cursor += 1
                        messages.append(message)
            except UserError:
                raise
            except _GARBLED:
                continue  # if it was one of ours, its number is now a gap
        return messages

    def _take_heartbeat(self, run: bytes, body: bytes) -> None:
        address = self._links[zmq.SUB][0]
        if (version := msgspec.json.decode(body, type=_Versioned).version) != WIRE_VERSION:
            raise UserError(
                f"{address} sends version {version} messages, and this Candlebus reads {WIRE_VERSION}; "
                "run the same release at both ends"
            )
        heartbeat = msgspec.json.decode(body, type=Heartbeat)
        if not 0 < heartbeat.replay_port < 2**16:
            return
        if run != self.run:  # another journal, with numbers of its own
            self.run, self.latest = run, 0
            self.rewind(self.after_ms)
        self.board, self.heard_at = heartbeat.board, time.monotonic()
        self.latest = max(self.cursor, heartbeat.seq)
        self._link(zmq.DEALER, f"{address.rpartition(':')[0]}:{heartbeat.replay_port}")

    def _ask(self) -> None:
        if self.cursor < self.latest and time.monotonic() > self._asked_at + _ASK_AGAIN_AFTER:
            self._asked_at, self._asked_after = time.monotonic(), self.cursor
            request = {"after": self.cursor, "topic": self._topic, "after_ms": None if self.cursor else self.after_ms}
            with suppress(zmq.Again):
                self._links[zmq.DEALER][1].send_multipart([b"", msgspec.json.encode(request)], zmq.NOBLOCK)

    def _read_page(self, keep: bool) -> list[Message]:
        messages = []
        for frames in self._waiting_frames(zmq.DEALER):
            with suppress(*_GARBLED):
                page = msgspec.json.decode(frames[-1], type=Page)
                if page.after == self._asked_after:  # and not the answer to an earlier request that was repeated
                    self._asked_at = -float("inf")
                if keep and page.run.encode() == self.run and page.after <= self.cursor < page.through:
                    messages += [message for message in page.messages if message.seq > self.cursor]
                    self.cursor = page.through
                    self.heard_at = time.monotonic()
        return messages
