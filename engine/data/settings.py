"""The `[data]` table of a config. `load_bars` takes the same keys as options."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, Literal

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError, did_you_mean
from engine.schema import convert

_OPTIONS = (
    *("columns", "dayfirst", "timezone", "decimal", "stamp", "adjust", "on_bad_rows"),
    *("symbol", "symbols", "timeframe", "start", "end"),
)


class DataSettings(ExchangeSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    path: str | dict[str, str] | None = None  # a file, a glob, or one of those for each symbol
    columns: dict[str, str | int | list[str | int]] | list[str] | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    stamp: Literal["open", "close"] | None = None
    adjust: bool = True
    on_bad_rows: Literal["error", "drop"] = "error"


def read_options(options: Mapping[str, Any]) -> DataSettings:
    """The keywords of `load_bars` and `as_frames`."""
    for key in options:
        if key not in _OPTIONS:
            raise UserError(f"unknown option {key!r}; {did_you_mean(key, _OPTIONS)}")
    values = {key: value for key, value in options.items() if value is not None}
    if "symbol" in values:
        values["symbols"] = [values.pop("symbol")]
    if isinstance(values.get("timezone"), tzinfo):
        values["timezone"] = str(values["timezone"])
    return convert(values, DataSettings) if values else DataSettings()
