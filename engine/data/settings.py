"""The `[data]` table of a config. `load_bars` takes the same keys as options."""

from typing import Literal

from engine.data.exchange_settings import ExchangeSettings


class DataSettings(ExchangeSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    path: str | dict[str, str] | None = None  # a file, a glob, or one of those for each symbol
    columns: dict[str, str | int | list[str | int]] | list[str] | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    stamp: Literal["open", "close"] | None = None
    adjust: bool = True
    on_bad_rows: Literal["error", "drop"] = "error"
