"""Figures of an equity curve. An undefined figure is None."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]
_FLAT = 1e-14  # a standard deviation of returns that is only rounding


def defined(value: float | np.floating | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return defined(numerator / denominator) if numerator is not None and denominator else None


def with_opening(equity: Curve, opening: float) -> Curve:
    """The curve that returns are taken from: it starts earlier only if the first bar already changed the equity."""
    return equity if len(equity) and equity[0] == opening else np.concatenate([[opening], equity])


def simple_returns(equity: Curve) -> Curve:
    """From close to close, ending with the bar that wipes the account out, if one does."""
    if len(equity) and equity.min() <= 0:
        equity = equity[: np.argmax(equity <= 0) + 1]
    returns = equity[1:] / equity[:-1]
    returns -= 1
    return returns


def deviation(returns: Curve, mean: float | None = None) -> float | None:
    if len(returns) < 2:
        return None
    centred = returns - (returns.mean() if mean is None else mean)
    value = math.sqrt(_dot(centred, centred) / (len(returns) - 1))
    return value if value > _FLAT else 0.0


def sharpe(returns: Curve, periods_per_year: float | None = 1.0) -> float | None:
    if len(returns) < 2:
        return None
    mean = float(returns.mean())
    return _yearly_ratio(mean, deviation(returns, mean), periods_per_year)


def sortino(returns: Curve, periods_per_year: float | None) -> float | None:
    if len(returns) < 2:
        return None
    losses = np.minimum(returns, 0.0)
    downside = math.sqrt(_dot(losses, losses) / len(returns))
    return _yearly_ratio(float(returns.mean()), downside if downside > _FLAT else None, periods_per_year)


def volatility(returns: Curve, periods_per_year: float | None) -> float | None:
    per_bar = deviation(returns)
    return per_bar * math.sqrt(periods_per_year) if per_bar is not None and periods_per_year else None


def compounded(growth: float, times: float | None) -> float | None:
    """The return from growing by the factor `growth`, `times` over."""
    if times is None or growth < 0:
        return None
    try:
        return defined(math.pow(growth, times) - 1)
    except OverflowError:
        return None


def drawdowns(equity: Curve) -> Curve:
    """The fall from the highest equity so far, at each close: 0 or below."""
    falls = np.maximum.accumulate(equity)
    np.divide(equity, falls, out=falls)
    falls -= 1
    return falls


class Drawdown(NamedTuple):
    depth: float  # of the deepest
    peak: int  # the row at which the longest began
    end: int  # and its last row below that peak


def drawdown(equity: Curve) -> Drawdown:
    falls = drawdowns(equity)
    peaks = np.flatnonzero(falls == 0)
    lengths = np.diff(peaks, append=len(falls)) - 1
    longest = int(lengths.argmax())
    return Drawdown(float(falls.min()), int(peaks[longest]), int(peaks[longest] + lengths[longest]))


def alpha_and_beta(returns: Curve, market: Curve, periods_per_year: float | None) -> tuple[float | None, float | None]:
    """The least-squares line of `returns` on `market`, with its intercept compounded over a year."""
    if not deviation(market):
        return None, None
    centred = market - market.mean()
    beta = _dot(centred, returns) / _dot(centred, centred)
    return compounded(1 + float(returns.mean() - beta * market.mean()), periods_per_year), beta


def _yearly_ratio(mean: float, risk: float | None, periods_per_year: float | None) -> float | None:
    return defined(mean / risk * math.sqrt(periods_per_year)) if risk and periods_per_year else None


def _dot(left: Curve, right: Curve) -> float:
    # Not BLAS, whose last digits depend on its number of threads.
    return float(np.einsum("i,i->", left, right))
