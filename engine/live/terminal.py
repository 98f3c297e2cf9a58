"""Whether there is a screen to draw on, and Ctrl-C and SIGTERM as requests to stop between two timestamps."""

import os
import signal
import socket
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
        if requests > _PATIENT_REQUESTS:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, request) for number in _SIGNALS}
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    before_fd = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_listen, args=(reader, stop), name="signals", daemon=True).start()
    try:
        yield stop
    finally:
        signal.set_wakeup_fd(before_fd)
        writer.close()
        for number, handler in before.items():
            signal.signal(number, handler)


def _listen(reader: socket.socket, stop: threading.Event) -> None:
    """Python runs no handler while its main thread is in compiled code, but it still writes each signal's number."""
    with reader:
        while number := reader.recv(1):
            if number[0] in _SIGNALS:
                stop.set()
