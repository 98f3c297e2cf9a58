"""Control markets: seeded bars whose best policy is known, for checking that a method finds what is there."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_STEPS_PER_BAR = 16
_STEP_SIGMA = 0.001
_STEP_DRIFT = 0.1 * _STEP_SIGMA / _STEPS_PER_BAR**0.5
_MEAN_WICK = 0.003
_REVERSION = -0.3
_SHOCK_SIGMA = 0.01
_SYMBOLS = 10

Floats = NDArray[np.float64]


def fair(count: int, seed: int = 0) -> pd.DataFrame:
    """A random walk in log price. Nothing earns."""
    return _bars(*_walk(count, np.random.default_rng(seed)))


def wick(count: int, seed: int = 0) -> pd.DataFrame:
    """`fair`, with each high and low pushed further out. Only limit orders earn."""
    random = np.random.default_rng(seed)
    closes, highs, lows = _walk(count, random)
    above, below = random.exponential(_MEAN_WICK, (2, count))
    return _bars(closes, highs + above, lows - below)


def revert(count: int, seed: int = 0, reversion: float = _REVERSION) -> pd.DataFrame:
    """Each return undoes 30% of the one before. Buying after a fall and selling after a rise earns."""
    returns = np.random.default_rng(seed).normal(0, _SHOCK_SIGMA, count).tolist()
    for row in range(1, count):
        returns[row] += reversion * returns[row - 1]
    closes = np.cumsum(returns)
    return _bars(closes, closes, closes)


def drift(count: int, seed: int = 0) -> pd.DataFrame:
    """`fair`, rising by a tenth of a bar's volatility on each bar. Holding is best."""
    return _bars(*_walk(count, np.random.default_rng(seed), _STEP_DRIFT))


def calmer(count: int, seed: int = 0, wild: float = 0.8) -> pd.DataFrame:
    """`wick`, but with every move twice as large on the first `wild` share of the bars."""
    bars = wick(count, seed)
    sizes = np.where(np.arange(count) < wild * count, 2.0, 1.0)
    rise, above, below = (sizes * np.log(bars[name] / bars["open"]).to_numpy() for name in ("close", "high", "low"))
    opens = np.cumsum(rise) - rise
    return _bars(opens + rise, opens + above, opens + below)


def portfolio(count: int, seed: int = 0, edges: int = 2) -> dict[str, pd.DataFrame]:
    """Ten independent symbols, S0 to S9. The first `edges` are `revert`, and the rest are random walks as volatile."""
    seeds = np.random.SeedSequence(seed).generate_state(_SYMBOLS).tolist()
    return {f"S{number}": revert(count, own, _REVERSION * (number < edges)) for number, own in enumerate(seeds)}


def _walk(count: int, random: np.random.Generator, drift: float = 0.0) -> tuple[Floats, Floats, Floats]:
    path = random.normal(drift, _STEP_SIGMA, count * _STEPS_PER_BAR).cumsum().reshape(count, _STEPS_PER_BAR)
    return path[:, -1], path.max(axis=1), path.min(axis=1)


def _bars(closes: Floats, highs: Floats, lows: Floats) -> pd.DataFrame:
    """Hourly bars from log prices, each opening at the close before."""
    opens = np.concatenate([[0.0], closes[:-1]])
    logs = {
        "open": opens,
        "high": np.maximum.reduce([highs, opens, closes]),
        "low": np.minimum.reduce([lows, opens, closes]),
        "close": closes,
    }
    index = pd.date_range("1990-01-01", periods=len(closes), freq="1h", tz="UTC", name="time")
    return pd.DataFrame({name: 100 * np.exp(values) for name, values in logs.items()} | {"volume": 1e6}, index)
