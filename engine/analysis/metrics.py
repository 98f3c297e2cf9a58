"""Figures of an equity curve. An undefined figure is None.

A long curve is read in blocks that stay in the processor's cache: fresh memory costs more than the arithmetic.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]
_BLOCK = 2**15
_FLAT = 1e-14  # a standard deviation of returns that is only rounding


def blocks(count: int) -> Iterator[slice]:
    return (slice(first, min(first + _BLOCK, count)) for first in range(0, count, _BLOCK))


def defined(value: float | np.floating | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return defined(numerator / denominator) if numerator is not None and denominator else None


def compounded(growth: float, times: float | None) -> float | None:
    """The return from growing by the factor `growth`, `times` over."""
    if times is None or growth < 0:
        return None
    try:
        return defined(math.pow(growth, times) - 1)
    except OverflowError:
        return None


def with_opening(equity: Curve, opening: float) -> Curve:
    """The curve that returns are taken from: it starts earlier only if the first bar already changed the equity."""
    return equity if len(equity) and equity[0] == opening else np.concatenate([[opening], equity])


class Returns:
    """From close to close, less `rate`, worked out as they are sliced. A bar that wipes the account out is last."""

    def __init__(self, equity: Curve, rate: float | Curve = 0.0) -> None:
        self._equity = equity[: np.argmax(equity <= 0) + 1] if len(equity) and equity.min() <= 0 else equity
        self._growth = 1 + rate

    def __len__(self) -> int:
        return max(len(self._equity) - 1, 0)

    def __getitem__(self, rows: slice) -> Curve:
        returns = self._equity[1:][rows] / self._equity[:-1][rows]
        returns -= self._growth[: len(self)][rows] if isinstance(self._growth, np.ndarray) else self._growth
        return returns


def simple_returns(equity: Curve) -> Curve:
    return Returns(equity)[:]


@dataclass(frozen=True)
class Risk:
    """Of one period's return."""

    mean: float = 0.0
    deviation: float | None = None
    downside: float | None = None  # the root mean square of the losses

    @classmethod
    def of(cls, returns: Curve | Returns) -> "Risk":
        if (count := len(returns)) < 2:
            return cls()
        total = squares = loss_squares = 0.0
        for rows in blocks(count):
            part = returns[rows]
            losses = np.minimum(part, 0.0)
            total += total_of(part)
            squares += _dot(part, part)
            loss_squares += _dot(losses, losses)
        downside = math.sqrt(loss_squares / count)
        return cls(total / count, _deviation(total, squares, count), downside if downside > _FLAT else None)

    def sharpe(self, periods_per_year: float | None) -> float | None:
        return _yearly(ratio(self.mean, self.deviation), periods_per_year)

    def sortino(self, periods_per_year: float | None) -> float | None:
        return _yearly(ratio(self.mean, self.downside), periods_per_year)

    def volatility(self, periods_per_year: float | None) -> float | None:
        return _yearly(self.deviation, periods_per_year)


def sharpe(returns: Curve, periods_per_year: float | None = 1.0) -> float | None:
    return Risk.of(returns).sharpe(periods_per_year)


def alpha_and_beta(
    returns: Curve | Returns, market: Curve | Returns, periods_per_year: float | None
) -> tuple[float | None, float | None]:
    """The least-squares line of `returns` on `market`, with its intercept compounded over a year."""
    count = min(len(returns), len(market))
    sums = np.zeros(4)
    for rows in blocks(count):
        own, other = returns[rows], market[rows]
        sums += total_of(own), total_of(other), _dot(other, other), _dot(own, other)
    total, market_total, market_squares, products = sums.tolist()
    if count < 2 or not _deviation(market_total, market_squares, count):
        return None, None
    beta = (products - total * market_total / count) / (market_squares - market_total * market_total / count)
    return compounded(1 + (total - beta * market_total) / count, periods_per_year), defined(beta)


class Drawdown(NamedTuple):
    depth: float  # of the deepest
    peak: int  # the row at which the longest began
    end: int  # and its last row below that peak


def drawdown(equity: Curve) -> Drawdown:
    lowest, peaks = 1.0, []
    for rows, shares in _shares_of_peak(equity):
        lowest = min(lowest, float(shares.min()))
        peaks.append(rows.start + np.flatnonzero(shares == 1))
    starts = np.concatenate([[0], *peaks, [len(equity)]])
    longest = int(np.diff(starts).argmax())
    return Drawdown(lowest - 1, int(starts[longest]), int(starts[longest + 1]) - 1)


def drawdowns(equity: Curve) -> Curve:
    """The fall from the highest equity so far, at each close: 0 or below."""
    return np.concatenate([equity[:0], *(shares - 1 for _, shares in _shares_of_peak(equity))])


def _shares_of_peak(equity: Curve) -> Iterator[tuple[slice, Curve]]:
    peak = 0.0
    for rows in blocks(len(equity)):
        # Above zero, floats are ordered as their bits are, and a running maximum of integers is five times quicker.
        peaks = np.maximum.accumulate(equity[rows].view(np.int64)).view(np.float64)
        peaks[: peaks.view(np.int64).searchsorted(np.float64(peak).view(np.int64))] = peak
        peak = peaks[-1]
        yield rows, np.divide(equity[rows], peaks, out=peaks)


def total_of(values: Curve) -> float:
    return float(np.einsum("i->", values))


def _dot(left: Curve, right: Curve) -> float:
    # Not BLAS, whose last digits depend on its number of threads.
    return float(np.einsum("i,i->", left, right))


def _deviation(total: float, squares: float, count: int) -> float:
    spread = squares - total * total / count
    value = math.sqrt(spread / (count - 1)) if spread > 1e-12 * squares else 0.0
    return value if value > _FLAT else 0.0


def _yearly(value: float | None, periods_per_year: float | None) -> float | None:
    return defined(value * math.sqrt(periods_per_year)) if value is not None and periods_per_year else None
