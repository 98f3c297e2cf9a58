"""Chooses the points to draw when there are too many, always keeping the highest and the lowest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve

Rows = NDArray[np.intp]
LINE_POINTS = 4000


def line_rows(values: Curve, limit: int = LINE_POINTS) -> Rows:
    """The two ends, and the extremes of each of `limit / 2` equal stretches."""
    if len(values) <= limit:
        return np.arange(len(values))
    stretches = limit // 2
    return np.union1d(extreme_rows(values, np.arange(stretches) * len(values) // stretches), [0, len(values) - 1])


def extreme_rows(values: Curve, firsts: Rows) -> Rows:
    """The rows of the lowest and highest value in each stretch. `firsts` rises strictly from 0."""
    lengths = np.diff(firsts, append=len(values))
    kept = []
    for reducer in (np.minimum, np.maximum):
        matches = np.flatnonzero(values == np.repeat(reducer.reduceat(values, firsts), lengths))
        kept.append(matches[matches.searchsorted(firsts)])
    return np.union1d(*kept)


def stretch_firsts(times: NDArray[Any], starts: NDArray[Any]) -> Rows:
    """Where sorted `times` enter each period that holds any. The periods open at `starts`."""
    firsts = np.union1d([0], times.searchsorted(starts))
    return firsts[firsts < len(times)]
