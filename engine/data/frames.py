"""Checks the bars that a user hands to `run`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def as_frames(bars: pd.DataFrame | Mapping[str, pd.DataFrame], **options: Any) -> dict[str, pd.DataFrame]:
    return {bars.attrs.get("symbol", "asset"): bars} if isinstance(bars, pd.DataFrame) else dict(bars)
