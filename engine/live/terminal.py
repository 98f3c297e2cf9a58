"""Whether there is a screen to draw on, and Ctrl-C and SIGTERM as requests to stop between two timestamps."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_PATIENT_REQUESTS = 2  # a wrapper such as `timeout` sends one signal twice


def has_screen() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """A third request interrupts whatever is running, for a strategy that hangs. The journal is whole either way."""
    stop, requests = threading.Event(), 0

    def request(*_: object) -> None:
        nonlocal requests
        requests += 1
        if requests == 1:
            stop.set()
        elif requests > _PATIENT_REQUESTS:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, request) for number in _SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
