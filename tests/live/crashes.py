"""Kills a live paper run at random moments. `python -m benchmarks.paper_kills` does it a hundred times."""

import os
import random
import signal
import time
from collections import Counter

from engine.live import alerts
from engine.live.commands import Command, send
from tests.exchange.server import LoopbackExchange
from tests.live.helpers import Project, fills_in, journaled, start, traded_times, wait_for
from tests.live.webhook import Webhook

WARMUP = 50
ACTIONS = ["pause", "resume", "resume", "close", "cancel"]


def kill_repeatedly(folder, kills, seed=0):
    """Returns how many bars, fills and commands came through, and how many fills were told by alert."""
    draws, log, given = random.Random(seed), folder / "paper.log", []
    symbols, count = ["BTC/USDT", "ETH/USDT"], WARMUP + 400 * (kills + 1)
    with LoopbackExchange(symbols=symbols, count=count, closed=WARMUP) as exchange, Webhook() as webhook:
        project = Project(folder, data=exchange.toml())
        environment = os.environ | {alerts.VARIABLE: webhook.url}

        def maybe_command():
            if traded_times(project.out) is not None and draws.random() < 0.7:
                command = Command(draws.choice(ACTIONS), draws.choice(["", "busy"]), draws.choice(["", *symbols]))
                given.append(send(project.out, command).stem)

        for kill in range(kills + 1):
            starts = log.read_text().count('"starting"') if kill else 0
            child = start("engine.paper", project.arguments("--publish", "127.0.0.1:*"), log, env=environment)
            try:
                wait_for(lambda starts=starts: log.read_text().count('"starting"') > starts, child)
                maybe_command()
                if kill == kills or draws.random() < 0.75:  # otherwise, while it warms up or resumes
                    wait_for(lambda: traded_times(project.out) is not None, child)
                    size = log.stat().st_size
                    exchange.close_candles(draws.randrange(1, 100))
                    wait_for(lambda size=size: b'"equity"' in log.read_bytes()[size:], child)
                    maybe_command()
                if kill == kills:
                    last = exchange.clock.now_ms() - 60_001
                    wait_for(lambda last=last: traded_times(project.out)[-1] == last, child)
                    wait_for(lambda: not list(project.out.glob(".commands/*")), child)
                    child.send_signal(signal.SIGTERM)
                    assert child.wait() == 0
                time.sleep(draws.uniform(0, 0.3))
            finally:
                child.kill()
                child.wait()
    _check_journal(project, exchange, given)
    _check_alerts(project, webhook)
    return len(traded_times(project.out)), len(journaled(project.out, "fill")), len(given), len(webhook.fills())


def _check_journal(project, exchange, given):
    times = traded_times(project.out)
    assert times == [exchange.time_ms(WARMUP + row) for row in range(len(times))]
    for symbol, bars in exchange.bars.items():
        closes = [bar.close for bar in journaled(project.out, "bar") if bar.symbol == symbol]
        assert closes == bars["close"].tolist()[: WARMUP + len(times)]
    messages = journaled(project.out)
    assert [message.seq for message in messages] == list(range(1, len(messages) + 1))
    assert [command.id for command in journaled(project.out, "command")] == given
    for name in ("busy", "sma_cross"):
        own = [[one.order_id, one.qty, one.price] for one in journaled(project.out, "fill") if one.strategy == name]
        assert own == fills_in(project.out, name)[["order_id", "qty", "price"]].to_numpy().tolist()
    assert project.verify() == 0  # against one unbroken backtest of those bars and commands


def _check_alerts(project, webhook):
    """None comes twice. One is missing only if a kill fell in the middle of sending it, and the next says so."""
    fills = Counter((fill.strategy, fill.side, fill.order_id) for fill in journaled(project.out, "fill"))
    told = Counter(webhook.fills())
    assert told <= fills
    left_out = sum(int(line.split()[0].replace(",", "")) for line in webhook.lines if "are left out" in line)
    assert told.total() + left_out == fills.total() or any("cut off" in line for line in webhook.lines)
