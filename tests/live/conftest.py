import sys
from contextlib import ExitStack

import pytest
import structlog

from tests.exchange.conftest import adapter, serve  # noqa: F401
from tests.live import helpers
from tests.live.leader import Leader


@pytest.fixture(autouse=True)
def own_process_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a strategy is edited twice in one second
    yield
    structlog.reset_defaults()


@pytest.fixture
def project(tmp_path):
    return helpers.Project(tmp_path)


@pytest.fixture
def spawn(tmp_path):
    """Starts commands, whose output goes to `child.log`, and kills what is left of them."""
    children = []

    def start(module, arguments, **options):
        log = tmp_path / f"child-{len(children)}.log"
        children.append(helpers.start(module, arguments, log, **options))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()


@pytest.fixture
def lead():
    with ExitStack() as stack:

        def make(*arguments):
            leader = Leader(*arguments)
            stack.callback(leader.stack.close)
            return leader

        yield make
