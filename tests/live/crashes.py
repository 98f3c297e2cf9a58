"""Kills a live paper run at random moments. `python -m benchmarks.paper_kills` does it a hundred times."""

import random
import signal
import time

from engine import run
from engine.plugins import make_strategy
from tests.exchange.server import LoopbackExchange
from tests.live.helpers import Project, fills_in, journaled, rows, start, traded_times, wait_for

WARMUP = 50


def kill_repeatedly(folder, kills, seed=0):
    """Returns how many bars and fills came through, having checked each against a backtest."""
    draws, log = random.Random(seed), folder / "paper.log"
    with LoopbackExchange(
        symbols=["BTC/USDT", "ETH/USDT"], count=WARMUP + 400 * (kills + 1), closed=WARMUP
    ) as exchange:
        project = Project(folder, data=exchange.toml())
        for kill in range(kills + 1):
            starts = log.read_text().count('"starting"') if kill else 0
            child = start("engine.paper", project.arguments("--publish", "127.0.0.1:*"), log)
            try:
                wait_for(lambda starts=starts: log.read_text().count('"starting"') > starts, child)
                if kill == kills or draws.random() < 0.75:  # otherwise, while it warms up or resumes
                    wait_for(lambda: traded_times(project.out) is not None, child)
                    size = log.stat().st_size
                    exchange.close_candles(draws.randrange(1, 300))
                    wait_for(lambda size=size: b'"equity"' in log.read_bytes()[size:], child)
                if kill == kills:
                    last = exchange.clock.now_ms() - 60_001
                    wait_for(lambda last=last: traded_times(project.out)[-1] == last, child)
                    child.send_signal(signal.SIGTERM)
                    assert child.wait() == 0
                time.sleep(draws.uniform(0, 0.15))
            finally:
                child.kill()
                child.wait()
    return _check(project, exchange)


def _check(project, exchange):
    times = traded_times(project.out)
    assert times == [exchange.time_ms(WARMUP + row) for row in range(len(times))]
    messages = journaled(project.out)
    assert [message.seq for message in messages] == list(range(1, len(messages) + 1))
    bars = {symbol: frame[: WARMUP + len(times)] for symbol, frame in exchange.bars.items()}
    rules = {
        "maker_fee": 0.001,
        "taker_fee": 0.001,
        "tick": 0.01,
        "lot": 0.00001,
        "min_notional": 5,
        "gap_fill": "book",
    }
    told = journaled(project.out, "fill")
    for name, use, params in [("busy", "busy.py", {}), ("sma_cross", "sma_cross", {"fast": 3, "slow": 8})]:
        strategy = make_strategy(use, params, project.folder)
        fills = run(bars, strategy, start=bars["BTC/USDT"].index[WARMUP], **rules).fills
        assert rows(fills_in(project.out, name)) == rows(fills)
        own = [[fill.order_id, fill.qty, fill.price] for fill in told if fill.strategy == name]
        assert own == fills[["order_id", "qty", "price"]].to_numpy().tolist()
    assert project.verify() == 0
    return len(times), len(told)
