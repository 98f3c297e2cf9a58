"""Strategies that give all their positions at once."""

from math import isnan
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.history import Indicator
from engine.core.lookahead import changes_of
from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.kernel.state import TARGET_UNITS, TARGET_WEIGHT
from engine.market.series import Bar


class VectorStrategy(Strategy):
    """Subclass it and write `targets`. A backtest runs it compiled, with the fills of the `on_bar` below."""

    sizing: Literal["units", "weight"] = "units"

    _target_values: Indicator
    _last_targets: dict[str, float]

    def targets(self, bars: pd.DataFrame) -> Any:
        """The position wanted after each of one symbol's bars. NaN, or the last value again, places no order."""
        raise NotImplementedError(f"{type(self).__name__} must define targets(self, bars)")

    def on_bar(self, bar: Bar) -> None:
        wanted = self._target_values[-1]
        if not isnan(wanted) and wanted != self._last_targets.get(bar.symbol):
            self._last_targets[bar.symbol] = wanted
            self._broker.target(self._focus.lane, target_sizing(self), float(checked_targets(self, wanted)))


def compute_targets(strategy: VectorStrategy) -> None:
    target_sizing(strategy)
    strategy._target_values = strategy.indicator(strategy.targets)
    strategy._last_targets = {}
    if any(values.ndim != 1 for values in strategy._trader.indicators[-1].arrays):
        raise UserError(f"{type(strategy).__name__}.targets must give one number per bar, not a table")


def target_sizing(strategy: VectorStrategy) -> int:
    if strategy.sizing not in ("units", "weight"):
        raise UserError(f"{type(strategy).__name__}.sizing must be 'units' or 'weight', not {strategy.sizing!r}")
    return TARGET_WEIGHT if strategy.sizing == "weight" else TARGET_UNITS


def checked_targets(strategy: VectorStrategy, values: Any) -> Any:
    if np.isinf(values).any():
        raise UserError(f"{type(strategy).__name__}.targets gave an infinite position; use NaN for 'no order'")
    return values


def changed_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    """The rows on which `VectorStrategy.on_bar` places a target."""
    rows = np.append(0, changes_of(values))[: len(values)]
    if values.dtype.kind != "f":
        return rows
    given = ~np.isnan(values[rows])
    return rows if given.all() else rows[given][changed_rows(values[rows[given]])]
