"""The bars that a config's `[data]` table names."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from engine.data.load import load_files
from engine.data.settings import DataSettings
from engine.data.symbols import select
from engine.errors import UserError
from engine.plugins import load_adapter


@dataclass(frozen=True)
class Source:
    frames: dict[str, pd.DataFrame]
    broker_defaults: dict[str, object]  # the market's tick, lot and fees, when an exchange gave them


def load_source(settings: DataSettings, base: Path) -> Source:
    """`base` is the config's folder. With both a path and an exchange, the path is the data."""
    if not settings.path:
        if settings.exchange:
            return Source(*load_adapter("exchange").load_history(settings))
        raise UserError('[data] names no bars; set path = "FILE", or exchange, symbols and timeframe')
    if isinstance(settings.path, str):
        return Source(load_files(base / Path(settings.path).expanduser(), settings).frames, {})
    frames: dict[str, pd.DataFrame] = {}
    for key, symbol in select(settings.path, settings.symbols, "data.path", settings.path).items():
        frames |= load_files(base / Path(settings.path[key]).expanduser(), settings, one_symbol=symbol).frames
    return Source(frames, {})
