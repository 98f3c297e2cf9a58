"""Checks the bars that a user hands to `run`. Frames that are already right pass through untouched."""

from collections.abc import Mapping
from datetime import UTC
from typing import Any

import numpy as np
import pandas as pd

from engine.data.checks import all_valid
from engine.data.names import FIELDS, role_of
from engine.data.times import bar_length, starts_the_evening_before
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import DAY

_NEARLY_A_DAY = np.timedelta64(23, "h")


def as_frames(bars: pd.DataFrame | Mapping[str, pd.DataFrame], **options: Any) -> dict[str, pd.DataFrame]:
    """Checked bars by symbol, with the options of `load_bars`. The user's other columns follow the five."""
    if isinstance(bars, pd.Series):
        bars = bars.to_frame("close")
    if isinstance(bars, pd.DataFrame):
        return _checked(bars, None, options)
    if not isinstance(bars, Mapping) or not bars:
        hint = "; read a file with load_bars first" if isinstance(bars, str) or hasattr(bars, "__fspath__") else ""
        raise UserError(f"bars must be a DataFrame, or a dict of them by symbol, not {bars!r:.60}{hint}")
    frames: dict[str, pd.DataFrame] = {}
    for symbol, frame in bars.items():
        if not isinstance(symbol, str) or not symbol or not isinstance(frame, pd.DataFrame):
            raise UserError(f"bars must map symbols to DataFrames, but {symbol!r} maps to a {type(frame).__name__}")
        frames |= _checked(frame, symbol, options)
    return frames


def _checked(frame: pd.DataFrame, symbol: str | None, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    if options or not _is_clean(frame):
        from engine.data.user_frames import convert_frame

        try:
            return convert_frame(frame, symbol, options)
        except UserError as error:
            if options or " = " not in str(error):
                raise
            raise UserError(f"{error} (a DataFrame takes options through as_frames)") from None
    if frame.index.name != "time":
        frame = frame.rename_axis("time")
    return {symbol or str(frame.attrs.get("symbol") or "asset"): frame}


def _is_clean(frame: pd.DataFrame) -> bool:
    index, names = frame.index, frame.columns.tolist()
    if not isinstance(index, pd.DatetimeIndex) or index.tz is not UTC or not len(index):
        return False
    if tuple(names[:5]) != FIELDS or len(set(names)) < len(names):
        return False
    if any(role_of(str(name))[0] in ("adj_close", "symbol") for name in names[5:]):
        return False
    columns = [frame[field] for field in FIELDS]
    if not all(column.dtype == np.dtype("float64") for column in columns):
        return False
    # An index cannot change, so pandas remembers these answers between runs.
    if not (index.is_monotonic_increasing and index.is_unique) or _has_wrong_dates(index):
        return False
    return all_valid(*(column.to_numpy() for column in columns))


def _has_wrong_dates(index: pd.DatetimeIndex) -> bool:
    head = index.to_numpy(f"M8[{index.unit}]")[:2]
    if np.isnat(head[0]):
        return True
    if len(head) < 2 or head[1] - head[0] < _NEARLY_A_DAY:
        return False
    times = microseconds(index)
    return bool((times % DAY).any()) and starts_the_evening_before(times) and bar_length(times) == DAY
