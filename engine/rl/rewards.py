"""What a reward function is given, and the built-in ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Step:
    """What one step did to each of the episodes that run side by side. The arrays are read-only, and are reused."""

    log_return: Values  # the change in log equity, after fees
    equity: Values  # at the new close
    position: Values  # units held at the new close
    qty: Values  # units bought (above 0) or sold (below 0)
    price: Values  # of that fill; 0 if there was none
    fee: Values
    entry_price: Values  # of the oldest unit held before the step; 0 if there was none


Reward = Callable[[Step], Values]


def log_equity(step: Step) -> Values:
    return step.log_return


def sale_profit(step: Step) -> Values:
    """The DQN case study's: a sale's profit on one unit, with a loss counted as 0."""
    return np.where(step.qty < 0, np.maximum(step.price - step.entry_price, 0.0), 0.0)


BUILT_IN = {function.__name__: function for function in (log_equity, sale_profit)}
