"""The live feed. Requests run on a worker thread, so that no time-out or ban keeps the caller from stopping."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from engine.core.feed import FeedStatus, FeedStopped, Moment
from engine.data.exchange_settings import ExchangeSettings

from .poller import Poller

T = TypeVar("T")

_STOP_CHECK = 0.05  # seconds
_HEARTBEAT = 0.5


class ExchangeFeed:
    """Implements `Feed` and `FundedFeed` of `engine.core.feed`."""

    def __init__(self, settings: ExchangeSettings, stop: threading.Event) -> None:
        self._poller = Poller(settings)
        self.symbols = settings.symbols
        self.timeframe = str(settings.timeframe)
        self._last_open_ms: dict[str, int] = {}
        self._stop = stop
        self._halt = threading.Event()  # ends the current worker
        self._one_worker = threading.Lock()

    @property
    def status(self) -> FeedStatus:
        return self._poller.status

    def now_ms(self) -> int | None:
        return self._poller.clock.estimate_ms()

    def broker_defaults(self) -> dict[str, object]:
        return self._answer(self._poller.broker_defaults)

    def history(self, count: int) -> list[Moment]:
        return self._answer(lambda: self._poller.history(count))

    def continue_from(self, last_open_ms: Mapping[str, int]) -> None:
        self._last_open_ms = dict(last_open_ms)

    def stream(self, after_ms: int | None) -> Iterator[list[Moment]]:
        for batches in self._in_background(lambda: self._poller.stream(after_ms, self._last_open_ms)):
            yield [moment for batch in batches for moment in batch]

    def close(self) -> None:
        self._halt.set()
        self._poller.client.close()

    def _answer(self, question: Callable[[], T]) -> T:
        for answers in self._in_background(lambda: [question()]):
            if answers:
                return answers[0]
        raise FeedStopped

    def _in_background(self, produce: Callable[[], Iterable[T]]) -> Iterator[list[T]]:
        """What the worker has produced since last time, which at a heartbeat is nothing. Ends once stopped."""
        results: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        self._halt.set()
        halt = self._halt = threading.Event()

        def work() -> None:
            with self._one_worker:
                self._poller.client.connection.halt = halt
                try:
                    for result in produce():
                        results.put(result)
                except Exception as error:
                    results.put(error)

        threading.Thread(target=work, name="exchange-feed", daemon=True).start()
        try:
            while (ready := self._collect(results, halt)) is not None:
                good = [result for result in ready if not isinstance(result, Exception)]
                yield good
                if ready and isinstance(error := ready[-1], Exception) and not isinstance(error, FeedStopped):
                    raise error
        finally:
            halt.set()

    def _collect(self, results: "queue.SimpleQueue[T]", halt: threading.Event) -> list[T] | None:
        heartbeat = time.monotonic() + _HEARTBEAT
        while not (self._stop.is_set() or halt.is_set()):
            try:
                first = results.get(timeout=_STOP_CHECK)
                return [first, *(results.get() for _ in range(results.qsize()))]
            except queue.Empty:
                if time.monotonic() >= heartbeat:
                    return []
        return None
