"""Strategies that give all their positions at once."""

from math import isnan
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.indicators import Indicator
from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.kernel.state import TARGET_UNITS, TARGET_WEIGHT
from engine.market.series import Bar
from engine.market.tape import in_time_order


class VectorStrategy(Strategy):
    """Subclass it and write `targets`. A backtest hands them over at once, with the fills of the `on_bar` below."""

    sizing: Literal["units", "weight"] = "units"

    _target_values: Indicator
    _started: set[str]

    def targets(self, bars: pd.DataFrame) -> Any:
        """The position wanted after each of one symbol's bars. NaN, or the previous bar's value, places no order."""
        raise NotImplementedError(f"{type(self).__name__} must define targets(self, bars)")

    def on_bar(self, bar: Bar) -> None:
        wanted = self._target_values[-1]
        is_repeat = bar.symbol in self._started and wanted == self._target_values[-2]
        self._started.add(bar.symbol)
        if not isnan(wanted) and not is_repeat and bar.symbol not in self._trader.tape.watched:
            size = {"weight" if self.sizing == "weight" else "qty": checked_targets(self, wanted)}
            self._broker.target(self._focus.cursor.slot, **size)


def compute_targets(strategy: VectorStrategy) -> None:
    if strategy.sizing not in ("units", "weight"):
        raise UserError(f"{type(strategy).__name__}.sizing must be 'units' or 'weight', not {strategy.sizing!r}")
    strategy._target_values = Strategy.indicator(strategy, strategy.targets)
    strategy._started = set()
    if any(values.ndim != 1 for values in strategy._target_values._values.arrays):
        raise UserError(f"{type(strategy).__name__}.targets must give one number per bar, not a table")


def checked_targets(strategy: VectorStrategy, values: Any) -> Any:
    if np.isinf(values).any():
        raise UserError(f"{type(strategy).__name__}.targets gave an infinite position; use NaN for 'no order'")
    return values


def follow_targets(strategy: VectorStrategy) -> None:
    """Trade the whole tape as `on_bar` would."""
    trader = strategy._trader
    steps, slots, amounts = [], [], []
    for slot, values in enumerate(strategy._target_values._values.arrays):
        if trader.tape.symbols[slot] not in trader.tape.watched:
            first = trader.first_called_row(slot)
            rows = first + _changed_rows(values[first:])
            steps.append(trader.bus.decision_steps(slot, rows))
            slots.append(slot)
            amounts.append(values[rows])
    all_steps, all_slots = np.concatenate(steps), np.repeat(slots, list(map(len, steps)))
    all_amounts = checked_targets(strategy, np.concatenate(amounts, dtype=np.float64))
    in_time = in_time_order(all_steps) if len(steps) > 1 else slice(None)
    sizing = TARGET_WEIGHT if strategy.sizing == "weight" else TARGET_UNITS
    trader.broker.follow(sizing, all_steps[in_time], all_slots[in_time], all_amounts[in_time], len(trader.tape) - 1)


def _changed_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    is_new = values == values  # not NaN
    is_new[1:] &= values[1:] != values[:-1]
    return is_new.nonzero()[0]  # type: ignore[no-any-return]
