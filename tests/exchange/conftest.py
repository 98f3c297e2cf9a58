import contextlib
import importlib

import pytest

from engine.plugins import load_adapter
from tests.exchange.server import LoopbackExchange


@pytest.fixture
def adapter(monkeypatch):
    """The plug-in, with its waits between retries cut short."""
    adapter = load_adapter("exchange")
    monkeypatch.setattr(importlib.import_module(f"{adapter.__name__}.client"), "FIRST_BACKOFF", 0.001)
    return adapter


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **keys: stack.enter_context(LoopbackExchange(*arguments, **keys))
