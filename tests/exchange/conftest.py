import contextlib
import importlib

import pytest
from structlog.testing import capture_logs

from engine.plugins import load_adapter
from tests.exchange.helpers import Listener
from tests.exchange.server import LoopbackExchange


def shorten(adapter, monkeypatch, waits):
    for module, values in waits.items():
        for name, value in values.items():
            monkeypatch.setattr(importlib.import_module(f"{adapter.__name__}.{module}"), name, value)


@pytest.fixture
def adapter(monkeypatch):
    """The plug-in, with its waits cut short."""
    adapter = load_adapter("exchange")
    importlib.import_module(f"{adapter.__name__}.cache")  # it loads lazily, and tests name it
    shorten(
        adapter,
        monkeypatch,
        {
            "connection": {"FIRST_BACKOFF": 0.001, "_LONGEST_BACKOFF": 0.01, "_RATE_LIMIT_PAUSES": (0.001, 0.002)},
            "client": {"_DATE_LIFETIME": 0.02},
            "clock": {"_UNSTEADY_SAMPLING": 0.02, "_STEADY_SAMPLING": 0.02},
        },
    )
    return adapter


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **keys: stack.enter_context(LoopbackExchange(*arguments, **keys))


@pytest.fixture
def listen(adapter, monkeypatch):
    """Makes listeners, whose feeds wait a fraction of the usual time."""
    waits = {"feed": {"_HEARTBEAT": 0, "_STOP_CHECK": 0.01}, "assembler": {"_SECOND_LOOK": 0.5}}
    shorten(adapter, monkeypatch, waits)
    listeners = []

    def make(*arguments, **keys):
        listeners.append(Listener(adapter, *arguments, **keys))
        return listeners[-1]

    yield make
    for listener in listeners:
        listener.feed.close()


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield lambda event: [entry for entry in entries if entry["event"] == event]
