"""The deepest drawdown of a long curve, without a running maximum over all of it."""

import numpy as np

from engine.analysis.metrics import Curve, drawdowns

_BLOCK = 512


def max_drawdown(equity: Curve) -> float:
    """Exactly `drawdowns(equity).min()`. Only the blocks that may hold the trough are looked into."""
    whole = len(equity) // _BLOCK * _BLOCK
    if whole < 16 * _BLOCK:
        return float(drawdowns(equity).min())
    blocks = equity[:whole].reshape(-1, _BLOCK)
    highs, lows = blocks.max(axis=1), blocks.min(axis=1)
    peaks = np.maximum.accumulate(highs)
    before = np.concatenate([equity[:1], peaks[:-1]])
    # A block's low is below the peak before it for certain, and below its own high only if that came first.
    suspects = (lows / peaks <= (lows / before).min()) | (lows <= 0)
    pieces = np.column_stack([before[suspects], blocks[suspects]]).ravel()
    return float(drawdowns(np.concatenate([pieces, peaks[-1:], equity[whole:]])).min())
