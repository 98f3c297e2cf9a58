import os
import uuid
from pathlib import Path

import pytest

from tests.browsers import browsers, visit  # noqa: F401
from tests.offline import network_guard

ROOT = Path(__file__).resolve().parents[1]

network_guard.install()
# Each test has a cache of its own, but compiling the kernel again for each would take too long.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache"))
# Python subprocesses find tests/offline/sitecustomize.py, which installs the guard in them too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/offline"), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def network_attempts(tmp_path_factory):
    """Fails a test that tried to leave the machine, even if the error was caught. Also gives it a cache of its own."""
    stem = tmp_path_factory.getbasetemp() / uuid.uuid4().hex
    attempts = stem.with_suffix(".attempts")
    os.environ[network_guard.LOG_VARIABLE] = str(attempts)
    os.environ["CANDLEBUS_CACHE"] = str(stem.with_suffix(".cache"))
    yield attempts
    if attempts.exists():
        pytest.fail(f"tests may reach loopback only, but this one tried: {attempts.read_text()}")


@pytest.fixture(scope="session")
def shared_data():
    """Real market files. They are other people's data, so they live outside the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the vendors' files in ../shared/data")
    return folder
