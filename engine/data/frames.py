"""Checks the bars that a user hands to `run`. Frames that are already right pass through untouched."""

from collections.abc import Mapping
from datetime import UTC
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from engine.data.assemble import assemble
from engine.data.bar_times import bar_length, starts_the_evening_before
from engine.data.extra import join_series
from engine.data.names import EVENTS, role_of
from engine.data.settings import read_options
from engine.data.table import Table, make_column
from engine.data.validation import all_valid
from engine.errors import UserError
from engine.market.series import FIELDS, arrays_of, microseconds
from engine.market.timeframes import DAY, off_midnight

_FLOAT = np.dtype(np.float64)
_NEARLY_A_DAY = np.timedelta64(23, "h")


def as_frames(bars: pd.DataFrame | Mapping[str, pd.DataFrame], **options: Any) -> dict[str, pd.DataFrame]:
    """Checked bars by symbol, with the options of `load_bars`. The user's other columns follow the five."""
    frames = _frames(bars, options)
    return join_series(frames, read_options(options), Path()) if options else frames


def _frames(bars: object, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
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
    own_name = str(frame.attrs.get("symbol") or "asset")
    if not options and _is_clean(frame):
        return {symbol or own_name: frame if frame.index.name == "time" else frame.rename_axis("time")}
    name = f"the bars of {symbol!r}" if symbol else "the DataFrame"
    table = _as_table(frame, name)
    # Events under the engine's own names, as adjust = false gives them, are meant for the broker.
    names = table.names or []
    for_broker = any(name in EVENTS for name in names) and not any(role_of(name)[0] == "adj_close" for name in names)
    try:
        settings = read_options({"keep": True, "adjust": not for_broker} | options)
        frames = assemble([table], settings, name, symbol, own_name).frames
    except UserError as error:
        if options or " = " not in str(error):
            raise
        raise UserError(f"{error} (a DataFrame takes options through as_frames)") from None
    for bars in frames.values():
        notes = list(dict.fromkeys([*frame.attrs.get("notes", ()), *bars.attrs["notes"]]))
        bars.attrs = {**frame.attrs, **bars.attrs, "notes": notes}
    return frames


def _is_clean(frame: pd.DataFrame) -> bool:
    index, names = frame.index, frame.columns.tolist()
    if not isinstance(index, pd.DatetimeIndex) or index.tz is not UTC or not len(index):
        return False
    if tuple(names[:5]) != FIELDS or len(set(names)) < len(names):
        return False
    if any(role_of(str(name))[0] in ("adj_close", "symbol", *EVENTS) for name in names[5:]):
        return False
    columns = list(islice(arrays_of(frame), len(FIELDS)))
    if not all(isinstance(column, np.ndarray) and column.dtype == _FLOAT for column in columns):
        return False
    # An index cannot change, so pandas remembers these answers between runs.
    if not (index.is_monotonic_increasing and index.is_unique) or _has_wrong_dates(index):
        return False
    return all_valid(*columns)


def _has_wrong_dates(index: pd.DatetimeIndex) -> bool:
    head = index.asi8[:2].view(f"M8[{index.unit}]")
    if np.isnat(head[0]):
        return True
    if len(head) < 2 or head[1] - head[0] < _NEARLY_A_DAY:
        return False
    times = microseconds(index)
    return off_midnight(times) and starts_the_evening_before(times) and bar_length(times) == DAY


def _as_table(frame: pd.DataFrame, name: str) -> Table:
    """Levels of the index come after the columns."""
    labels, tickers = _split_levels(frame.columns, name)
    sources: list[Any] = [frame.iloc[:, column] for column in range(frame.shape[1])]
    time_column = None
    for level in range(frame.index.nlevels):
        values = frame.index.get_level_values(level)
        if isinstance(values, pd.PeriodIndex):
            values = values.to_timestamp()
        if isinstance(values, pd.DatetimeIndex):
            time_column = len(sources)
        elif values.name is None and pd.api.types.is_integer_dtype(values) and not (values > 10**8).all():
            continue  # row numbers
        sources.append(values)
        is_symbol = frame.index.nlevels > 1 and values.inferred_type in ("string", "categorical")
        is_symbol = is_symbol and role_of(str(values.name))[0] != "time"
        unnamed = "time" if pd.api.types.is_integer_dtype(values) else ""
        labels.append("symbol" if is_symbol else values.name or unnamed)
    headerless = labels[: frame.shape[1]] == list(range(frame.shape[1]))
    if headerless:  # as `pd.DataFrame(exchange.fetch_ohlcv(...))` gives; the time must come first
        order = [*range(frame.shape[1], len(sources)), *range(frame.shape[1])]
        labels, sources = [labels[at] for at in order], [sources[at] for at in order]
        time_column = None if time_column is None else order.index(time_column)
    return Table(
        name=name,
        columns=[make_column(values) for values in sources],
        names=None if headerless else [str(label) for label in labels],
        tickers=tickers and tickers + [""] * (len(labels) - len(tickers)),
        first=0,
        time_column=time_column,
        originals=[(label, values.array) for label, values in zip(labels, sources, strict=True)],
    )


def _split_levels(columns: pd.Index, name: str) -> tuple[list[Any], list[str] | None]:
    """The label and the ticker of each column. yfinance has a level for each, in either order."""
    if columns.nlevels == 1:
        return list(columns.get_level_values(0)), None
    if columns.nlevels > 2:
        raise UserError(
            f"{name} has {columns.nlevels} levels of columns; leave one for the field and one for the symbol"
        )
    levels = [list(columns.get_level_values(level)) for level in range(2)]
    tickers, labels = sorted(levels, key=lambda level: len({str(label).lower() for label in level} & set(FIELDS)))
    # A column added later, such as frame["signal"], has its name in the first level whichever that is.
    pairs = [
        (label, str(ticker)) if label != "" else (ticker, "") for label, ticker in zip(labels, tickers, strict=True)
    ]
    return [label for label, _ in pairs], [ticker for _, ticker in pairs]
