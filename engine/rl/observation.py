"""What a policy sees: the features of its latest bars, scaled. Training and trading both build it here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.lookahead import BarFunction, evaluate
from engine.errors import UserError, did_you_mean
from engine.market.series import BarSeries, arrays_of
from engine.market.splits import restated, split_rows
from engine.rl.code import is_own, load_callable
from engine.rl.settings import Width

Floats = NDArray[np.float32]
Values = NDArray[np.float64]
Prices = pd.DataFrame | dict[str, Any]  # or its columns as arrays, which a paper run reads sooner at each bar

MOST_SIGMAS = 10.0  # one wild bar must not push a network far from anything it was trained on
_LEAST_VOLATILITY = 0.05  # as a share of the training bars', for stretches in which the price stands still
_ROUNDING_NOISE = 1e-12


def returns(bars: Prices) -> Values:
    """log(close / previous close)."""
    close = np.asarray(bars["close"])
    return np.concatenate([[np.nan], np.log(close[1:] / close[:-1])])[: len(close)]


def candles(bars: Prices) -> Values:
    """log(high / close), log(low / close) and log(close / previous close)."""
    high, low, close = (np.asarray(bars[name]) for name in ("high", "low", "close"))
    return np.stack([np.log(high / close), np.log(low / close), returns(bars)]).T


def sigmoid_changes(bars: pd.DataFrame) -> Values:
    """The sigmoid of each change in the close, the first being 0. As a tanh, it cannot overflow."""
    close = bars["close"].to_numpy()
    changes: Values = np.diff(close, prepend=close[:1])
    return 0.5 + 0.5 * np.tanh(changes / 2)


BUILT_IN = {function.__name__: function for function in (returns, candles, sigmoid_changes)}


@dataclass(frozen=True)
class Column:
    """A column of the bars, used as a feature."""

    name: str

    def __call__(self, bars: pd.DataFrame) -> "pd.Series[float]":
        if self.name not in bars:
            raise UserError(
                f"no features or column called {self.name!r}; {did_you_mean(self.name, [*BUILT_IN, *bars])} "
                "(a file's other columns need `keep`, and your own function is named with its file, as 'mine.py:trend')"
            )
        return bars[self.name]


def load_features(names: Sequence[str], base: Path | None) -> list[BarFunction]:
    return [
        load_callable(name, base, BUILT_IN, "features") if name in BUILT_IN or is_own(name) else Column(name)
        for name in names
    ]


class ObservationSpec(msgspec.Struct, frozen=True, kw_only=True):
    features: tuple[str, ...]
    obs_length: Width
    observe_position: bool = True
    volatility_window: Annotated[int, msgspec.Meta(ge=0)] = 0  # 0: the training bars' volatility serves for all bars
    symbols: Annotated[int, msgspec.Meta(ge=1)] = 1  # how many it shows side by side
    # The rest come from the training bars.
    columns: Annotated[int, msgspec.Meta(ge=1)] = 1
    lead: Annotated[int, msgspec.Meta(ge=0)] = 0  # the first bars, on which some feature has no value yet
    mean: tuple[float, ...] = ()  # of each column; empty if the features are used as they are
    deviation: tuple[float, ...] = ()
    volatility: float = 1.0  # of the log returns

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.deviation) or len(self.mean) not in (0, self.columns):
            raise ValueError(f"the scaling is not for {self.columns} columns")

    @property
    def size(self) -> int:
        """For each symbol: its latest rows of features, oldest first, and then its position."""
        return self.symbols * (self.obs_length * self.columns + self.observe_position)

    @property
    def warmup(self) -> int:
        """The bars before the first whole observation."""
        return self.lead + self.obs_length - 1


@dataclass(frozen=True)
class Observer:
    spec: ObservationSpec
    functions: Sequence[BarFunction]
    owner: str = "the policy"  # what errors call it

    def table(self, bars: pd.DataFrame) -> Values:
        """For each bar, its scaled features and then the volatility."""
        spec, table = self.spec, self.unscaled(bars)
        features = table[:, :-1]
        if features.shape[1] != spec.columns:
            raise UserError(
                f"{self.owner} was trained on {spec.columns} feature columns, but {', '.join(spec.features)} now "
                f"gives {features.shape[1]}; restore the features, or train again"
            )
        if spec.mean:
            for column, mean, deviation in zip(features.T, spec.mean, spec.deviation, strict=True):
                column -= mean
                column /= deviation
                column.clip(-MOST_SIGMAS, MOST_SIGMAS, out=column)
        features[~np.isfinite(features)] = 0.0
        return table

    def unscaled(self, bars: pd.DataFrame) -> Values:
        """The same before they are standardised. Only the built-in features are known to be in units of return."""
        prices = dict(zip(bars.columns.tolist(), arrays_of(bars), strict=True))
        volatility, parts = self.volatility(prices), []
        for function in self.functions:
            if function is returns or function is candles:
                parts.append(function(prices).T)
                if self.spec.volatility_window:
                    parts[-1] /= volatility
            else:
                parts.append(evaluate(function, bars).T)
        return np.vstack([*parts, volatility]).T  # stored by column, as it is computed and scaled

    def volatility(self, bars: Prices) -> Values:
        """The unit of θ and of rewards at each close. The training bars' stands in for returns before the first."""
        usual, window, count = self.spec.volatility, self.spec.volatility_window, len(bars["close"])
        if not window:
            return np.full(count, usual)
        squares = np.concatenate([np.full(window, usual**2), returns(bars)[1:] ** 2])
        variance = _window_sums(squares, window)[:count] / window
        volatility: Values = np.maximum(np.sqrt(variance), _LEAST_VOLATILITY * usual)
        return volatility


def _window_sums(values: Values, window: int) -> Values:
    """From those of half the window. A running sum's rounding would depend on how much history there is."""
    if window == 1:
        return values
    half = window // 2
    halves = _window_sums(values, half)
    sums = halves[:-half] + halves[half:]
    return sums[:-1] + values[window - 1 :] if window % 2 else sums


def as_known(function: Callable[[pd.DataFrame], NDArray[Any]], series: BarSeries) -> NDArray[Any]:
    """Its values as a backtest has them: from each split on, the earlier bars are restated in the new shares."""
    values = function(series.frame())
    for row in split_rows(series.columns()):
        values[row:] = function(restated(series, row).frame())[row:]
    return values


def fit_observer(
    spec: ObservationSpec, functions: Sequence[BarFunction], training: Sequence[tuple[BarSeries, int]], scale: bool
) -> Observer:
    """Complete `spec` from each series' bars, beginning at the row that is paired with it."""
    names, replace = ", ".join(spec.features), msgspec.structs.replace
    training = [(series, first) for series, first in training if len(series) > max(first, spec.obs_length) + 1]
    if not training:
        raise too_few_bars(spec)
    volatility = float(np.nanstd(np.concatenate([as_known(returns, one)[first:] for one, first in training])))
    if not volatility > (_ROUNDING_NOISE if scale else 0.0):
        raise UserError("the training bars all have one return, so there is no volatility and nothing to learn")
    spec = replace(spec, volatility=volatility)

    tables = [as_known(Observer(spec, functions).unscaled, series)[:, :-1].copy() for series, _ in training]
    if len({table.shape[1] for table in tables}) > 1:
        raise UserError(f"{names} must give the same columns for every symbol")
    if not tables[0].shape[1]:
        raise UserError(f"{names} gave no columns; a policy needs at least one feature")
    leads = [int(whole.argmax()) for table in tables if (whole := np.isfinite(table).all(axis=1)).any()]
    if not leads:
        raise UserError(f"{names}: no training bar has a value in every feature column")
    spec = replace(spec, columns=tables[0].shape[1], lead=max(leads))
    if scale:
        known = np.ma.masked_invalid(
            np.concatenate([one[first:] for one, (_, first) in zip(tables, training, strict=True)])
        )
        deviation = tuple(value or 1.0 for value in known.std(axis=0).filled(0.0).tolist())
        spec = replace(spec, mean=tuple(known.mean(axis=0).filled(0.0).tolist()), deviation=deviation)
    return Observer(spec, functions)


def too_few_bars(spec: ObservationSpec) -> UserError:
    return UserError(
        f"the training bars are too few for observations of {spec.warmup + 1} bars; "
        "give more bars, a smaller [split] or a smaller obs_length"
    )
