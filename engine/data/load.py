"""Reads bars from files, for `load_bars` and for a config's `[data]` table.

A file goes one way: the files adapter decodes it into a table, header.py finds the rows of bars in that, reading.py
finds the columns, parses them and validates the bars, and assemble.py joins them into one frame for each symbol.
adjustments.py then deals with splits and dividends, and extra.py joins the series in other files.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from engine.data.assemble import Loaded, assemble
from engine.data.bar_times import bar_length
from engine.data.extra import join_series
from engine.data.header import find_tables
from engine.data.settings import DataSettings, as_written, read_options
from engine.data.symbols import select
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import format_timeframe, parse_timeframe
from engine.plugins import load_adapter


class History(NamedTuple):
    frames: dict[str, pd.DataFrame]
    broker_defaults: dict[str, object]  # the market's tick, lot and fees, when an exchange gave them


def load_bars(path: str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]], **options: Any) -> Any:
    """The bars in a file, a folder or a glob, or in one of those for each symbol.

    The result is a DataFrame, or a dict of them by symbol if there are several. Each has a UTC index named "time" and
    the columns open, high, low, close and volume. `attrs["notes"]` says what was dropped, mended or assumed. The
    options are the keys of a config's `[data]` table, which docs/data.md describes.
    """
    paths = as_written(path)
    if not all(isinstance(one, str) for one in (paths.values() if isinstance(paths, dict) else [paths])):
        raise UserError(
            f"load_bars takes a path or a glob, not a {type(path).__name__}; run takes a DataFrame as it is"
        )
    frames = load_source(msgspec.structs.replace(read_options(options), path=paths), Path()).frames
    return frames if len(frames) > 1 else next(iter(frames.values()))


def load_source(settings: DataSettings, base: Path) -> History:
    """`base` is the config's folder. With both a path and an exchange, the path is the data."""
    frames: dict[str, pd.DataFrame] = {}
    broker_defaults: dict[str, object] = {}
    if isinstance(settings.path, dict) and settings.path:
        for key, symbol in select(settings.path, settings.symbols, "data.path", settings.path).items():
            frames |= _read(base / Path(settings.path[key]).expanduser(), settings, symbol).frames
    elif isinstance(settings.path, str) and settings.path:
        frames = _read(base / Path(settings.path).expanduser(), settings, None).frames
    elif settings.exchange:
        frames, broker_defaults = load_adapter("exchange").load_history(settings)
    else:
        raise UserError('[data] names no bars; set path = "FILE", or exchange, symbols and timeframe')
    return History(join_series(frames, settings, base), broker_defaults)


def load_files(path: Path, settings: DataSettings, one_symbol: str | None = None, base: Path = Path()) -> Loaded:
    """The bars at `path`, in place of the settings' own. With `one_symbol`, they are its whatever they are called."""
    loaded = _read(path, settings, one_symbol)
    loaded.frames = join_series(loaded.frames, settings, base)
    return loaded


def _read(path: Path, settings: DataSettings, one_symbol: str | None) -> Loaded:
    loaded = assemble(find_tables(path, settings), settings, str(path), one_symbol)
    for frame in loaded.frames.values():
        _compare_timeframe(frame, str(path), settings)
    return loaded


def _compare_timeframe(frame: pd.DataFrame, name: str, settings: DataSettings) -> None:
    if settings.timeframe is None:
        return
    length, asked = bar_length(microseconds(frame.index)), parse_timeframe(settings.timeframe)
    if length in (0, asked):
        return
    differs = f"bars are {format_timeframe(length)} apart, but timeframe is {settings.timeframe!r}"
    # With an exchange, the timeframe is that of its candles. Longer steps may be only gaps.
    if length < asked and not settings.exchange:
        raise UserError(f"{name}: the {differs}; files are not resampled, so remove timeframe or resample them first")
    frame.attrs["notes"].append(f"The file's {differs}.")
