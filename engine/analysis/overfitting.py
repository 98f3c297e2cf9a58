"""Statistics that tell a lucky backtest from a good one. Sharpe ratios are per period here, not per year."""

import math
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.analysis import metrics
from engine.analysis.metrics import Curve

_NORMAL = NormalDist()
_TIE = 1e-11
_CELLS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Moments:
    sharpe: float
    periods: int
    skew: float
    kurtosis: float  # raw: 3 for a normal distribution

    @property
    def widening(self) -> float:
        """The variance of the measured Sharpe ratio, over that of normal returns with no edge."""
        return 1 - self.skew * self.sharpe + (self.kurtosis - 1) / 4 * self.sharpe**2


def moments(returns: Curve) -> Moments | None:
    sharpe = metrics.sharpe(returns)
    if sharpe is None:
        return None
    scaled = (returns - returns.mean()) / returns.std()
    squares = scaled * scaled
    return Moments(sharpe, len(returns), float((squares * scaled).mean()), float((squares * squares).mean()))


def luck_threshold(trials: int, variance: float) -> float:
    """The best Sharpe ratio to expect from `trials` worthless strategies whose ratios have this variance."""
    if trials < 2:
        return 0.0
    low, high = (-_NORMAL.inv_cdf(1 / count) for count in (trials, trials * math.e))
    return math.sqrt(variance) * ((1 - np.euler_gamma) * low + np.euler_gamma * high)


def deflated_sharpe(winner: Moments, trials: int, variance: float) -> float:
    """The chance that the true Sharpe ratio is above `luck_threshold` (Bailey and López de Prado, 2014)."""
    error = math.sqrt(max(winner.widening, _TIE) / (winner.periods - 1))
    return _NORMAL.cdf((winner.sharpe - luck_threshold(trials, variance)) / error)


def chance_of_luck(winner: Moments | None, trials: int) -> float:
    """A bound on the chance that any of `trials` worthless strategies does this well, however alike they are.

    Skew may widen the error but never narrow it, or a handful of lucky bars would pass for certainty.
    """
    if winner is None:
        return 1.0
    score = winner.sharpe * math.sqrt((winner.periods - 1) / max(winner.widening, 1.0))
    return min(trials * math.erfc(score / math.sqrt(2)) / 2, 1.0)


def block_sums(returns: Curve, blocks: int, periods: int | None = None) -> NDArray[np.float64]:
    """All that `overfitting_probability` needs of a trial: each block's sum of returns, and of their squares.

    Blocks are equal, so the last few returns may be left out. Those missing from `periods` count as zero.
    """
    used = (len(returns) if periods is None else periods) // blocks * blocks
    if len(returns) < used:
        returns = np.pad(returns, (0, used - len(returns)))
    table = returns[:used].reshape(blocks, used // blocks)
    return np.array([np.einsum("ij->i", table), np.einsum("ij,ij->i", table, table)])


def overfitting_probability(trials: ArrayLike) -> float:
    """How often the best trial on half of the blocks is no better than the median on the other half.

    `trials` holds each one's `block_sums`. The method is that of Bailey, Borwein, López de Prado and Zhu.
    """
    sums, squares = np.ascontiguousarray(np.transpose(np.asarray(trials, np.float64), (1, 2, 0)))
    blocks, count = sums.shape
    # The halves that hold block 0; each also serves as the test of the other half.
    chosen = np.array([(0, *rest) for rest in combinations(range(1, blocks), blocks // 2 - 1)])
    halves = np.zeros((len(chosen), blocks))
    np.put_along_axis(halves, chosen, 1.0, axis=1)
    overfitted, rows = 0, max(_CELLS_AT_ONCE // count, 1)
    for first in range(0, len(halves), rows):
        part = halves[first : first + rows]
        one, other = _merit(part, sums, squares), _merit(1 - part, sums, squares)
        overfitted += _count_overfitted(one, other) + _count_overfitted(other, one)
    return overfitted / (2 * len(halves))


def _merit(halves: Curve, sums: Curve, squares: Curve) -> Curve:
    """Ranks trials as their Sharpe ratios do, since all have as many returns. 0 for one that never traded."""
    size = halves @ squares
    size += 1e-300
    merit = halves @ sums
    merit /= np.sqrt(size, out=size)
    return merit


def _count_overfitted(inside: Curve, outside: Curve) -> int:
    winners = np.take_along_axis(outside, inside.argmax(axis=1)[:, None], axis=1)
    # 1 for each trial that beats the winner, -1 for each that it beats, and next to 0 for one equal but for rounding.
    standing = np.clip(outside - winners, -_TIE, _TIE) @ np.full(outside.shape[1], 1 / _TIE)
    return int(np.count_nonzero(standing > -0.5))
