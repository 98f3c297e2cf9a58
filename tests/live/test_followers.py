"""Paper runs that take their candles from another."""

import signal
import sys
from contextlib import closing

import msgspec
import pytest

from engine.errors import UserError
from engine.live import addresses
from tests.live.helpers import Project, files_in, journaled, traded_times, wait_for
from tests.live.leader import ANY_PORT, zeromq


def test_a_follower_of_a_replay_writes_the_same_files(tmp_path, lead):
    project = Project(tmp_path, data="[split]\ntest = 0.7\n")
    leader, follower = lead(project), tmp_path / "follower"
    leader.trade(100)
    project.paper("--feed", leader.address, "--max-bars", 60, out=follower)
    leader.trade(1000)
    leader.loop.end = "finished"
    project.paper("--feed", project.out, out=follower)
    project.replay(out=tmp_path / "alone")
    assert files_in(follower) == files_in(tmp_path / "alone")
    with pytest.raises(UserError, match="the followed run is on replay bars 1m, but this one asks for 1h"):
        project.paper("--feed", leader.address, "--timeframe", "1h", out=tmp_path / "hourly")


def test_those_who_wait_for_a_short_replay_get_all_of_it(project, spawn):
    with closing(zeromq.open_publisher([ANY_PORT])) as free:
        address = free.address
    follower = spawn("engine.paper", project.arguments("--feed", address, out=project.folder / "follower"))
    watcher = spawn("engine.monitor", [address])
    for child in (follower, watcher):
        wait_for(lambda child=child: "to answer" in child.log.read_text(), child)
    project.replay("--publish", address)
    assert follower.wait(200) == watcher.wait(200) == 0
    assert files_in(project.folder / "follower") == files_in(project.out)
    assert watcher.log.read_text().splitlines()[1:] == [
        msgspec.json.encode(one).decode() for one in journaled(project.out)
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_follower_shares_the_exchange_connection_and_outlives_its_leader(tmp_path, serve, spawn):
    exchange = serve(symbols=["BTC/USDT", "ETH/USDT"])
    project, follower = Project(tmp_path, data=exchange.toml()), tmp_path / "follower"
    arguments = project.arguments("--publish", ANY_PORT)
    leader = spawn("engine.paper", arguments)
    wait_for(lambda: addresses.address_in(project.out), leader)
    own = [
        "--feed",
        project.out,
        "--strategy",
        "sma_cross",
        "--symbol",
        "ETH/USDT",
        "--out",
        follower,
        "--publish",
        "off",
    ]
    second = spawn("engine.paper", [*own, "--no-report", "--max-bars", 81])
    wait_for(lambda: traded_times(follower) is not None, second)
    exchange.close_candles(1)
    wait_for(lambda: traded_times(follower), second)
    leader.send_signal(signal.SIGKILL)
    leader.wait()
    exchange.close_candles(81)
    spawn("engine.paper", arguments)
    assert second.wait() == 0

    bars = journaled(follower, "bar")
    assert [(bar.symbol, bar.close) for bar in bars] == [
        ("ETH/USDT", one) for one in exchange.bars["ETH/USDT"]["close"][:181]
    ]
    assert [bar.late for bar in bars[100:102]] == [False, True]
    assert journaled(follower, "segment")[0].broker.tick == 0.01
    assert len(exchange.asked("markets")) == 2  # the leader's two starts
    assert project.verify(follower) == 0
