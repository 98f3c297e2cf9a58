"""Intervals by a studentised circular block bootstrap, after Ledoit and Wolf (2008).

Whole blocks of neighbouring bars are drawn, so autocorrelation and clustered volatility stay in each resample.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis import metrics
from engine.analysis.metrics import Curve

LEVEL = 0.95
DRAWS = 2000
SEED = 0
_BATCHES = 10  # of draws, so that each stays in the processor's cache
_MIN_BLOCKS = 10
_MAX_CELLS = 2000  # a longer series is first summed into this many cells, so resampling costs the same at any length

# Maps blocks' means (moment, resample, block) to each resample's estimate and each block's influence on it.
_Statistic = Callable[[NDArray[np.float64]], tuple[Curve, NDArray[np.float64]]]


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float


def sum_interval(values: Curve) -> Interval | None:
    """For the sum of `values`. None if they are too few, or if a handful of them make the whole sum."""
    margin = _margin([values], _mean)
    return None if margin is None else _around(float(values.sum()), margin * len(values))


def sharpe_interval(returns: Curve, periods_per_year: float | None) -> Interval | None:
    """For the yearly Sharpe ratio."""
    estimate = metrics.sharpe(returns, periods_per_year)
    if estimate is None or periods_per_year is None:
        return None
    margin = _margin([returns, returns * returns], _sharpe)
    return None if margin is None else _around(estimate, margin * math.sqrt(periods_per_year))


def _around(estimate: float, margin: float) -> Interval:
    return Interval(estimate - margin, estimate, estimate + margin)


def _margin(moments: list[Curve], statistic: _Statistic) -> float | None:
    """Half the interval's width. Both sides take the longer tail, since a sample understates its own skew."""
    bars = len(moments[0])
    if bars < _MIN_BLOCKS:
        return None
    count = min(bars, _MAX_CELLS)
    firsts = np.arange(count) * bars // count
    cells = np.array([np.add.reduceat(moment, firsts) for moment in moments]) * (count / bars)
    length = _block_length(cells[0])
    blocks = count // length
    if blocks < _MIN_BLOCKS:
        return None

    wrapped = np.concatenate([cells, cells[:, : length - 1]], axis=1)
    means = np.lib.stride_tricks.sliding_window_view(wrapped, length, axis=1).mean(axis=2)
    starts = np.random.default_rng(SEED).integers(count, size=(DRAWS, blocks))
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate, influence = statistic(means[:, np.newaxis])
        error = float(influence.std()) * math.sqrt(length / count)
        batches = (statistic(means.take(some, axis=1)) for some in np.array_split(starts, _BATCHES))
        scores = np.concatenate([(resampled - estimate) / influences.std(axis=1) for resampled, influences in batches])
        scores *= math.sqrt(blocks)
    # A resample with no spread has no score. It counts as the lowest, so that many of them leave no interval.
    scores[np.isnan(scores)] = -np.inf
    tails = np.quantile(scores, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], method="nearest")
    return metrics.defined(float(np.abs(tails).max()) * error)


def _block_length(cells: Curve) -> int:
    """The cube root of the count, and longer the more that one cell tells of the next."""
    centred = cells - cells.mean()
    correlation = metrics.ratio(float((centred[1:] * centred[:-1]).sum()), float((centred * centred).sum()))
    memory = min(max(correlation or 0.0, 0.0), 0.99)
    return math.ceil(math.cbrt(len(cells) * ((1 + memory) / (1 - memory)) ** 2))


def _mean(means: NDArray[np.float64]) -> tuple[Curve, NDArray[np.float64]]:
    return means[0].mean(axis=1), means[0]


def _sharpe(means: NDArray[np.float64]) -> tuple[Curve, NDArray[np.float64]]:
    """The influence is the ratio's gradient in the mean and the mean square."""
    mean, square = means.mean(axis=2, keepdims=True)
    deviation = np.sqrt(square - mean * mean)
    return (mean / deviation)[:, 0], (square * means[0] - mean / 2 * means[1]) / deviation**3
