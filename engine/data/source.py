"""The bars that a config's `[data]` table names."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from engine.core.errors import UserError
from engine.data.frames import as_frames
from engine.data.load import load_bars
from engine.data.settings import DataSettings
from engine.plugins import load_adapter


@dataclass(frozen=True)
class Source:
    frames: dict[str, pd.DataFrame]
    broker_defaults: dict[str, object]


def load_source(settings: DataSettings, base: Path) -> Source:
    if isinstance(settings.path, str):
        return Source(as_frames(load_bars(base / settings.path)), {})
    if settings.path:
        return Source({symbol: load_bars(base / path) for symbol, path in settings.path.items()}, {})
    if settings.exchange:
        return Source(*load_adapter("exchange").load_history(settings))
    raise UserError('[data] names no bars; set path = "FILE", or exchange, symbols and timeframe')
