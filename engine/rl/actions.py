"""What a policy's action means. The env compiles these functions, and the strategies call them as they are."""

import math
from typing import Final

NOTHING: Final = 0
BUY: Final = 1
SELL: Final = 2

MAX_THETA: Final = 1.0  # a limit further from the close than this, in log price, is moved to it


def is_allowed(choice: int, position: float, by_unit: bool) -> bool:
    """Whether `choice` places an order. One that the position forbids does nothing."""
    if choice == BUY:
        return by_unit or position <= 0
    return choice == SELL and position > 0


def limit_price(close: float, theta: float) -> float:
    return close * math.exp(min(max(theta, -MAX_THETA), MAX_THETA))
