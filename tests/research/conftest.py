import pytest

from engine.rl.markets import fair
from tests.research.helpers import Project


@pytest.fixture(scope="session")
def bars():
    return fair(400, seed=1)


@pytest.fixture
def project(tmp_path, bars):
    return Project(tmp_path / "project", bars)
