"""Kills, signals, a full disk and a second process."""

import signal
import sys

import pytest

from engine.errors import UserError
from tests.live.crashes import kill_repeatedly
from tests.live.helpers import Project, files_in, journaled, traded_times, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def test_no_bar_or_fill_is_lost_or_doubled_by_kills(tmp_path):
    bars, fills = kill_repeatedly(tmp_path, kills=4)
    assert bars > 100
    assert fills > 50


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_it_cleanly_and_a_second_process_is_refused(project, spawn, name):
    child = spawn("engine.paper", project.arguments("--replay", project.file, "--pace", 1000))
    wait_for(lambda: traded_times(project.out), child)
    with pytest.raises(UserError, match="another paper run is using"):
        project.replay()
    assert project.verify() == 0  # which needs no lock
    child.send_signal(getattr(signal, name))
    assert child.wait() == 0
    assert "Traceback" not in child.log.read_text()
    assert (project.out / "bars.csv").read_text().count("\n") == 2
    assert project.replay() == 0


def test_a_full_disk_stops_it_with_the_journal_whole(tmp_path, spawn):
    import resource

    project = Project(tmp_path, count=400)
    arguments = project.arguments("--replay", project.file, "--pace", 1e-9)
    child = spawn(
        "engine.paper", arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000,) * 2)
    )
    assert child.wait() == 2
    assert "free some space, and start again" in child.log.read_text().splitlines()[-1]
    assert 0 < len(traded_times(project.out)) < 400
    assert project.verify() == 0
    project.replay()
    project.replay(out=tmp_path / "unbroken")
    assert journaled(project.out) == journaled(tmp_path / "unbroken")
    assert files_in(project.out) == files_in(tmp_path / "unbroken")
