"""What a policy's action means. The env compiles these functions, and the strategies call them as they are."""

import math
from typing import Any, Final

NOTHING: Final = 0
BUY: Final = 1
SELL: Final = 2
CHOICES: Final = ("nothing", "buy", "sell")

MAX_THETA: Final = 1.0  # a limit further from the close than this, in log price, is moved to it


def is_allowed(choice: int, position: float, by_unit: bool) -> bool:
    """Whether `choice` places an order. One that the position forbids does nothing."""
    may_buy, may_sell = by_unit | (position <= 0), position > 0
    return (choice == BUY) & may_buy | (choice == SELL) & may_sell  # `and` and `or` would be branches, once compiled


def limit_price(close: float, theta: float) -> float:
    return close * math.exp(math.copysign(MAX_THETA, theta) if abs(theta) > MAX_THETA else theta)


def fit_weights(weights: Any, bounds: Any) -> None:
    """Drop the shorts that are not allowed, and scale the rest down if they need more margin than there is."""
    margin = 0.0
    for place in range(len(weights)):
        if weights[place] < 0.0 and not bounds[place][0]:
            weights[place] = 0.0
        margin += abs(weights[place]) / bounds[place][1]
    if margin > 1.0:
        for place in range(len(weights)):
            weights[place] /= margin


def share_of(value: float, equity: float) -> float:
    """A position's weight, as a policy observes it."""
    return value / equity if equity > 0.0 else 0.0
