"""Kills, signals, a full disk and a second process."""

import signal
import sys

import pytest

from engine.errors import UserError
from tests.exchange.server import MARK_ABOVE
from tests.live.crashes import kill_repeatedly
from tests.live.helpers import Project, close_and_wait, events, files_in, journaled, traded_times, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def test_no_bar_fill_command_or_alert_is_lost_or_doubled_by_kills(tmp_path):
    bars, fills, commands, alerts = kill_repeatedly(tmp_path, kills=4)
    assert bars > 50
    assert min(fills, alerts) > 20
    assert commands > 2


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


@pytest.mark.parametrize("wait", ["time.sleep(1000)", "with suppress(BaseException): time.sleep(1000)"])
def test_a_hook_that_never_returns_is_named_and_one_sigterm_stops_the_run(project, spawn, wait):
    source = f"""
    import sys, time
    from contextlib import suppress
    from engine import Strategy
    from engine.live import watchdog
    watchdog._SAMPLING, watchdog._WARN_AFTER, watchdog._INTERRUPT_AFTER, watchdog._EXIT_AFTER = 0.02, 0.2, 0.2, 1

    class Stuck(Strategy):
        def on_bar(self, bar):
            while len(self.history) == 5:
                {wait}
    """
    project.write("busy.py", source)
    child = spawn("engine.paper", project.arguments("--replay", project.file, "--pace", 1e-9))
    (warning,) = wait_for(lambda: events(child.log.read_text(), "strategy has not returned"), child)
    assert (warning["strategy"], warning["hook"]) == ("busy", "on_bar")
    assert warning["where"].endswith("busy.py, line 11")
    child.send_signal(signal.SIGTERM)
    assert child.wait(60) == 130
    assert len(traded_times(project.out)) == 4


def test_a_perpetual_that_is_killed_across_a_funding_time_pays_it_once(tmp_path, serve, spawn):
    perpetual = "BTC/USDT:USDT"
    exchange = serve(symbols=[perpetual], timeframe="1h", closed=100)
    project = Project(tmp_path, data=exchange.toml(), rest='[[strategies]]\nuse = "buy_and_hold"\n')
    for count in (4, 1):  # it is killed just before the funding of row 104, and just after
        child = spawn("engine.paper", project.arguments())
        wait_for(lambda: traded_times(project.out) is not None, child)
        close_and_wait(exchange, project.out, count)
        child.kill()
        child.wait()
    exchange.close_candles(11)  # and is down through that of row 112
    project.paper("--max-bars", 10)

    (fill,), marks = journaled(project.out, "fill"), exchange.bars[perpetual]["open"] + MARK_ABOVE
    due = {exchange.time_ms(row): marks.iloc[row] for row in (104, 112)}
    expected = [
        (time, pytest.approx(-fill.qty * mark * exchange.funding[perpetual][time])) for time, mark in due.items()
    ]
    assert [(payment.time_ms, payment.amount) for payment in journaled(project.out, "payment")] == expected
    assert all(payment.amount for payment in journaled(project.out, "payment"))
    assert project.verify() == 0
