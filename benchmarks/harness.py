"""Timing and reporting shared by the benchmarks."""

import gc
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

# Other people's market data is not part of the repository.
MARKET_DATA = Path(os.environ.get("CANDLEBUS_MARKET_DATA", Path(__file__).resolve().parents[2] / "shared/data/market"))

Entrant = tuple[int, Callable[[], object]]  # how many units one call of the function handles


@dataclass(frozen=True)
class Comparison:
    """Our rate and the peers' on one workload. Higher is better."""

    workload: str
    unit: str
    ours: float
    peers: dict[str, float]
    target: float

    @property
    def ratio(self) -> float:
        return self.ours / max(self.peers.values())


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time, over all threads, of `repeats` calls."""
    best = float("inf")
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        work()
        best = min(best, time.process_time() - start)
    return best


def race(workload: str, unit: str, target: float, ours: Entrant, peers: dict[str, Entrant]) -> Comparison:
    """They take turns, since a shared machine's speed drifts by the minute. Each keeps its best of six runs."""
    entrants = [ours, *peers.values()]
    rounds = [[count / cpu_seconds(work, 2) for count, work in entrants] for _ in range(3)]
    own, *others = np.max(rounds, axis=0).tolist()
    return Comparison(workload, unit, own, dict(zip(peers, others, strict=True)), target)


def check_alike(workload: str, ours: float, theirs: float, tolerance: float) -> None:
    """Times are comparable only if both sides made about the same trades."""
    if abs(ours - theirs) > tolerance * abs(theirs):
        raise RuntimeError(f"{workload}: Candlebus has {ours:,} where the peer has {theirs:,}")


def seeded_bars(count: int, seed: int = 0, freq: str = "1min", volatility: float = 0.001) -> pd.DataFrame:
    """A random walk from 100, each bar opening at the previous close."""
    random = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(random.normal(0, volatility, count)))
    opens = np.concatenate([[100.0], close[:-1]])
    above, below = np.abs(random.normal(0, volatility / 2, (2, count)))
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) * (1 + above),
        "low": np.minimum(opens, close) * (1 - below),
        "close": close,
        "volume": random.uniform(1e3, 1e4, count),
    }
    return pd.DataFrame(columns, index=pd.date_range("2005-01-03", periods=count, freq=freq, tz="UTC", name="time"))


def report(comparisons: Iterable[Comparison]) -> None:
    for row in comparisons:
        peers = ", ".join(f"{name} {rate:,.4g}" for name, rate in row.peers.items())
        verdict = "met" if row.ratio >= row.target else "MISSED"
        print(f"{row.workload}: {row.ratio:.2f}x (target {row.target:g}x, {verdict})")
        print(f"    {row.unit}: candlebus {row.ours:,.4g}, {peers}", flush=True)
