"""The built-in feature functions. Each maps bars to a row of numbers per bar, as a user's own would."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.lookahead import BarFunction
from engine.rl.code import load_callable


def returns(bars: pd.DataFrame) -> NDArray[np.float64]:
    """log(close / previous close)."""
    close = bars["close"].to_numpy()
    return np.concatenate([[np.nan], np.log(close[1:] / close[:-1])])


def candles(bars: pd.DataFrame) -> NDArray[np.float64]:
    """log(high / close), log(low / close) and log(close / previous close)."""
    high, low, close = (bars[name].to_numpy() for name in ("high", "low", "close"))
    return np.column_stack([np.log(high / close), np.log(low / close), returns(bars)])


def sigmoid_changes(bars: pd.DataFrame) -> NDArray[np.float64]:
    """The sigmoid of each change in the close, the first being 0. As a tanh, it cannot overflow."""
    close = bars["close"].to_numpy()
    changes: NDArray[np.float64] = np.diff(close, prepend=close[:1])
    return 0.5 + 0.5 * np.tanh(changes / 2)


BUILT_IN = {function.__name__: function for function in (returns, candles, sigmoid_changes)}


def feature_names(features: str | Sequence[str]) -> tuple[str, ...]:
    return (features,) if isinstance(features, str) else tuple(features)


def load_features(names: Sequence[str], base: Path | None) -> list[BarFunction]:
    return [load_callable(name, base, BUILT_IN, "features") for name in names]
