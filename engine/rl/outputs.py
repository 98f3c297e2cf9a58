"""Shows a policy of limit or market orders the current symbol's observation, and gets its outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine.core.indicators import Indicator
from engine.rl.observation import ObservationSpec
from engine.rl.policy import NumpyNetwork, Predict

Outputs = Callable[[bool], tuple[Any, float]]  # from whether a position is held; with the bar's volatility

_SMALL_NETWORK = 20_000  # weights. Up to here, calling numpy costs more than the arithmetic.
_BLOCK = 256  # bars


def outputs_of(predict: Predict, table: Indicator, spec: ObservationSpec) -> Outputs:
    """`table` is an indicator of `Observer.table`."""
    if isinstance(predict, NumpyNetwork) and predict.size <= _SMALL_NETWORK:
        return _in_blocks(predict, table, spec)
    observation, window = np.zeros(spec.size, np.float32), slice(-spec.obs_length, None)
    features = observation[: spec.obs_length * spec.columns].reshape(spec.obs_length, -1)

    def outputs(held: bool) -> tuple[Any, float]:
        rows = table[window]
        features[...] = rows[:, :-1]
        if spec.observe_position:
            observation[-1] = held
        return predict(observation), rows.item(-1)

    return outputs


def _in_blocks(network: NumpyNetwork, table: Indicator, spec: ObservationSpec) -> Outputs:
    """The same, worked out for the coming bars at once. Each bar's outputs still come from its own window alone."""
    arrays, focus, width = table._values.arrays, table._focus, spec.obs_length * spec.columns
    blocks: list[list[Any]] = [[(None, 0, ())] * 2 for _ in arrays]  # by slot, flat and then held

    def outputs(held: bool) -> tuple[Any, float]:
        row, slot = focus.cursor.row, focus.cursor.slot
        source, first, block = blocks[slot][held]
        if source is not arrays[slot] or row - first >= len(block):  # a split or a live bar gives a new table
            source, first = arrays[slot], row
            features = source[row + 1 - spec.obs_length : row + _BLOCK, :-1].astype(np.float32, order="C")
            windows = sliding_window_view(features.ravel(), width)[:: spec.columns]
            observations = np.full((len(windows), spec.size), held, np.float32)
            observations[:, :width] = windows
            block = network.each(observations)
            blocks[slot][held] = source, first, block
        return block[row - first], source.item(row, -1)

    return outputs
