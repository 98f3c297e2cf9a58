"""Subscribers and the monitor, over real sockets on loopback."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zmq

from engine import monitor, paper
from engine.errors import UserError
from engine.live import addresses
from engine.live.messages import WIRE_VERSION, Board, Heartbeat
from tests.live.helpers import Project, journaled, wait_for
from tests.live.leader import ANY_PORT, zeromq


@pytest.fixture
def context():
    context = zmq.Context()
    context.setsockopt(zmq.RCVTIMEO, 200_000)
    yield context
    context.destroy(linger=0)


def receive_all(subscriber, leader):
    messages = []
    wait_for(lambda: messages.extend(subscriber.receive(0.01)) or subscriber.cursor == leader.journal.last_seq)
    return messages


def test_a_late_then_stalled_subscriber_gets_every_message_in_order(tmp_path, lead):
    project = Project(tmp_path, count=12_000)
    leader = lead(project)
    leader.trade(100)
    with closing(zeromq.subscribe(lambda: leader.address)) as subscriber:
        messages = receive_all(subscriber, leader)
        leader.trade(11_900)  # far more than the sockets hold, while it reads nothing
        messages += receive_all(subscriber, leader)
    assert messages == journaled(project.out)


def test_a_subscriber_carries_on_across_a_restart(project, lead):
    leader = lead(project)
    with closing(zeromq.subscribe(addresses.locator(str(project.out)))) as subscriber:
        leader.trade(50)
        messages = receive_all(subscriber, leader)
        leader.stack.close()
        project.replay("--max-bars", 50)  # unpublished
        leader = lead(project)
        leader.trade(50)
        messages += receive_all(subscriber, leader)
    assert messages == journaled(project.out)


def test_garbled_and_idle_peers_harm_nobody(project, lead, context):
    leader = lead(project)
    idle = context.socket(zmq.XSUB)
    idle.connect(leader.address)
    for junk in ([b"\x01"], [b""], [b"\xff\xfe", b"more"]):
        idle.send_multipart(junk)
    port = json.loads(idle.recv_multipart()[2])["replay_port"]
    asker = context.socket(zmq.REQ)
    asker.connect(f"tcp://127.0.0.1:{port}")
    for junk in (b"", b"\xff", b"[]", b'{"after": 1e99}', b'{"topic": "bars"}', b'{"\xff": 1}', b"[" * 4000):
        asker.send(junk)
        assert "error" in asker.recv_json()
    for request in ({"after": -5}, {"after": 10**12}, {"after_ms": 2**62}):
        asker.send_json(request)
        assert asker.recv_json()["through"] == leader.journal.last_seq
    deaf = context.socket(zmq.DEALER)
    deaf.connect(f"tcp://127.0.0.1:{port}")
    for junk in [b"{}"] * 50 + [b"x" * 100_000]:
        deaf.send(junk)
    leader.trade(300)
    with closing(zeromq.subscribe(lambda: leader.address)) as subscriber:
        assert receive_all(subscriber, leader) == journaled(project.out)


def test_a_subscriber_ignores_garbage_and_refuses_a_newer_version(context):
    stranger = context.socket(zmq.XPUB)
    stranger.bind(ANY_PORT)
    with closing(zeromq.subscribe(lambda: stranger.last_endpoint.decode())) as subscriber:
        subscriber.listen(0)
        stranger.recv()
        for junk in (
            [b"bar"],
            [b"bar", b"", b"\xff"],
            [b"heartbeat", b"r", b"{}"],
            [b"heartbeat", b"r", b'{"version":2}'],
        ):
            stranger.send_multipart(junk)
        stranger.send_multipart([b"heartbeat", b"r", b'{"version": 3}'])
        with pytest.raises(UserError, match="version 3"):
            wait_for(lambda: subscriber.receive(0.01))


def test_the_documented_subscriber_prints_every_message(project, lead):
    leader = lead(project)
    leader.trade(40)
    page = (Path(__file__).parents[2] / "docs/paper-messages.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    command = [sys.executable, "-u", "-c", code.replace("tcp://127.0.0.1:7711", leader.address)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            lines = [child.stdout.readline() for _ in range(leader.journal.last_seq)]
            leader.trade(5)
            lines += [child.stdout.readline() for _ in range(leader.journal.last_seq - len(lines))]
        finally:
            child.kill()
    assert [int(line.split()[0]) for line in lines] == list(range(1, leader.journal.last_seq + 1))


def test_the_monitor_finds_the_run_and_prints_everything(project, lead, capfd):
    with pytest.raises(UserError, match="no paper run is going"):
        monitor.main(["--once"])
    leader = lead(project)
    leader.trade(300)
    capfd.readouterr()
    monitor.main(["--once"])
    assert capfd.readouterr().out.splitlines() == [msgspec.json.encode(one).decode() for one in journaled(project.out)]
    leader.stack.close()
    assert addresses.running_folders() == []


def test_the_monitor_waits_for_a_heartbeat_that_comes_after_many_messages(context, capfd):
    live, replay = context.socket(zmq.XPUB), context.socket(zmq.ROUTER)
    port, replay_port = (socket.bind_to_random_port("tcp://127.0.0.1") for socket in (live, replay))

    def speak():
        live.recv()  # the subscription
        for _ in range(100):
            live.send_multipart([b"bar", b"run", b"{}"])
            time.sleep(0.002)
        heartbeat = Heartbeat(WIRE_VERSION, 0, replay_port, Board(folder=""))
        live.send_multipart([b"heartbeat", b"run", msgspec.json.encode(heartbeat)])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(speak)
        monitor.main([f"127.0.0.1:{port}", "--once"])
    assert capfd.readouterr() == ("", "")


def test_two_runs_take_a_default_port_each_and_a_chosen_one_must_be_free(project):
    with closing(zeromq.open_publisher(addresses.default_addresses(Path("a"), None))) as first:
        paper.main([str(project.config), "--replay", str(project.file), "--out", "b", "--no-report"])
        assert first.address != addresses.address_in(Path("b"))
        assert addresses.address_in(Path("b")).startswith("tcp://127.0.0.1:")
        with pytest.raises(UserError, match=f"cannot publish on {first.address}"):
            project.replay("--publish", first.address)


@pytest.mark.parametrize("text", ["", "ipc://x", "tcp://127.0.0.1", "127.0.0.1:99999", "runs/none"])
def test_a_bad_address_is_named(text):
    with pytest.raises(UserError, match="nor an address such as"):
        addresses.parse_address(text)
