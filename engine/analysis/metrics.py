"""Figures of an equity curve. An undefined figure is None.

Each class takes a curve block by block, so that a long one stays in the processor's cache and is never laid out whole.
"""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]
_BLOCK = 2**16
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


class Returns:
    """From close to close, less each bar's `rate`. They end with the bar that wipes the account out, if one does."""

    def __init__(self, opening: float, first: int, rate: float | Curve = 0.0) -> None:
        """`first` is the first row to have a return: 0 for one from `opening`, or 1."""
        self._last, self._first, self._growth, self._row = opening, first, 1 + rate, 0

    def take(self, equity: Curve) -> Curve:
        """Those of the next closes."""
        if self._last <= 0 or not len(equity):
            return equity[:0]
        if equity.min() <= 0:
            equity = equity[: np.argmax(equity <= 0) + 1]
        rows, returns = slice(self._row, self._row + len(equity)), np.empty(len(equity))
        returns[0] = equity[0] / self._last
        np.divide(equity[1:], equity[:-1], out=returns[1:])
        returns -= self._growth[rows] if isinstance(self._growth, np.ndarray) else self._growth
        self._last, self._row = equity[-1], rows.stop
        return returns[max(self._first - rows.start, 0) :]


def simple_returns(equity: Curve) -> Curve:
    return Returns(equity[0], 1).take(equity)


class Spread:
    """How widely returns vary, and their mean against that."""

    def __init__(self) -> None:
        self._count, self._total, self._squares = 0, 0.0, 0.0

    def add(self, returns: Curve) -> Self:
        self._count += len(returns)
        self._total += total_of(returns)
        self._squares += _dot(returns, returns)
        return self

    def volatility(self, periods_per_year: float | None) -> float | None:
        return _yearly(_deviation(self._count, self._total, self._squares), periods_per_year)

    def sharpe(self, periods_per_year: float | None) -> float | None:
        return _yearly(ratio(ratio(self._total, self._count), self.volatility(1)), periods_per_year)


class SpreadWithDownside(Spread):
    _loss_squares = 0.0

    def add(self, returns: Curve) -> Self:
        losses = np.minimum(returns, 0.0)
        self._loss_squares += _dot(losses, losses)
        return super().add(returns)

    def sortino(self, periods_per_year: float | None) -> float | None:
        downside = math.sqrt(self._loss_squares / self._count) if self._count > 1 else 0.0
        return _yearly(self._total / self._count / downside, periods_per_year) if downside > _FLAT else None


def sharpe(returns: Curve, periods_per_year: float | None = 1.0) -> float | None:
    return Spread().add(returns).sharpe(periods_per_year)


class Regression:
    """The least-squares line of returns on a market's."""

    def __init__(self) -> None:
        self._count, self._sums = 0, np.zeros(4)

    def add(self, returns: Curve, market: Curve) -> Self:
        shared = min(len(returns), len(market))
        returns, market = returns[:shared], market[:shared]
        self._count += shared
        self._sums += total_of(returns), total_of(market), _dot(market, market), _dot(returns, market)
        return self

    def alpha_and_beta(self, periods_per_year: float | None) -> tuple[float | None, float | None]:
        """The intercept, compounded over a year, and the slope."""
        count, (total, market_total, market_squares, products) = self._count, self._sums.tolist()
        if not _deviation(count, market_total, market_squares):
            return None, None
        beta = (products - total * market_total / count) / (market_squares - market_total * market_total / count)
        return compounded(1 + (total - beta * market_total) / count, periods_per_year), defined(beta)


class Drawdown:
    """The falls from the highest equity so far."""

    def __init__(self, opening: float) -> None:
        self.depth, self._peak = 0.0, np.float64(opening)

    def add(self, equity: Curve) -> Curve:
        """Returns each of these closes as a share of its peak."""
        peaks, highest = np.empty(len(equity)), int(equity.argmax()) + 1 if len(equity) else 0
        # Above zero, floats are ordered as their bits are, and `fmax` runs through integers three times quicker.
        bits = np.fmax.accumulate(equity[:highest].view(np.int64), out=peaks[:highest].view(np.int64))
        peaks[: bits.searchsorted(self._peak.view(np.int64))] = self._peak
        peaks[highest:] = peaks[highest - 1 : highest]
        self._peak = peaks[-1] if len(peaks) else self._peak
        shares = np.divide(equity, peaks, out=peaks)
        self.depth = min(self.depth, float(shares.min(initial=1)) - 1)
        return shares


class DrawdownWithLength(Drawdown):
    """The opening equity is at row -1."""

    def __init__(self, opening: float) -> None:
        super().__init__(opening)
        self._rows, self._is_under = 0, False
        self._crossings: list[NDArray[np.intp]] = []  # the rows at which it goes under water and comes up, in turn

    def add(self, equity: Curve) -> Curve:
        shares = super().add(equity)
        under = np.append(self._is_under, shares != 1)
        self._crossings.append(self._rows + np.flatnonzero(under[1:] != under[:-1]))
        self._is_under = under[-1]
        self._rows += len(equity)
        return shares

    def longest(self) -> tuple[int, int]:
        """The rows of the peak and of the last close below it, for the longest stay under water."""
        stays = np.concatenate([[0, 0], *self._crossings, np.full(int(self._is_under), self._rows)]).reshape(-1, 2)
        start, end = stays[np.diff(stays).argmax()].tolist()
        return start - 1, end - 1


def drawdowns(equity: Curve) -> Curve:
    """The fall from the highest equity so far, at each close: 0 or below."""
    return Drawdown(equity[0]).add(equity) - 1


class AverageExposure:
    """Positions as a share of equity, over the closes with any equity left."""

    def __init__(self) -> None:
        self._net = self._gross = 0.0
        self._closes = self._solvent = self._invested = 0

    def add(self, equity: Curve, net: Curve, gross: Curve) -> None:
        kept = slice(None) if equity.min() > 0 else equity > 0
        shares = net[kept] / equity[kept]
        total = total_of(shares)
        self._net += total
        self._gross += total if gross is net else total_of(np.divide(gross[kept], equity[kept], out=shares))
        self._closes += len(equity)
        self._solvent += len(shares)
        self._invested += int(np.count_nonzero(gross > 0))

    def figures(self) -> dict[str, float | None]:
        return {
            "exposure": ratio(self._gross, self._solvent),
            "net_exposure": ratio(self._net, self._solvent),
            "time_in_market": ratio(self._invested, self._closes),
        }


def total_of(values: Curve) -> float:
    return float(np.einsum("i->", values))


def _dot(left: Curve, right: Curve) -> float:
    # Not BLAS, whose last digits depend on its number of threads.
    return float(np.einsum("i,i->", left, right))


def _deviation(count: int, total: float, squares: float) -> float | None:
    if count < 2:
        return None
    spread = squares - total * total / count
    value = math.sqrt(spread / (count - 1)) if spread > 1e-12 * squares else 0.0
    return value if value > _FLAT else 0.0


def _yearly(value: float | None, periods_per_year: float | None) -> float | None:
    return defined(value * math.sqrt(periods_per_year)) if value is not None and periods_per_year else None
