"""Reads bar files."""

from pathlib import Path
from typing import Any

import pandas as pd


def load_bars(path: str | Path, **options: Any) -> Any:
    table = pd.read_csv(path, float_precision="round_trip").rename(columns=str.lower)
    bars = table[["open", "high", "low", "close", "volume"]].astype("float64")
    bars.index = pd.DatetimeIndex(pd.to_datetime(table.iloc[:, 0], utc=True), name="time")
    bars.attrs.update(symbol=Path(path).name.split(".")[0], notes=[])
    return bars
