"""What the kernel takes for granted of a bar."""

import math
from typing import Any

from engine.kernel.records import Pointer


def is_valid(open: Any, high: Any, low: Any, close: Any, volume: Any) -> bool:
    """It takes numpy arrays too. NaN fails every comparison, and so fails here."""
    in_range = (low <= open) & (open <= high) & (low <= close) & (close <= high)
    valid: bool = in_range & (low > 0.0) & (high < math.inf) & (volume >= 0.0) & (volume < math.inf)
    return valid


def count_valid(
    rows: int,
    open: Pointer[float],
    high: Pointer[float],
    low: Pointer[float],
    close: Pointer[float],
    volume: Pointer[float],
) -> int:
    count = 0
    for row in range(rows):
        count += is_valid(open[row], high[row], low[row], close[row], volume[row])
    return count
