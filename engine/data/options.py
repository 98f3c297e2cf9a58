"""The keyword options of `load_bars` and `as_frames`."""

from collections.abc import Mapping
from datetime import tzinfo
from typing import Any

from engine.data.settings import DataSettings
from engine.errors import UserError, did_you_mean
from engine.schema import convert

_OPTIONS = (
    *("columns", "dayfirst", "timezone", "decimal", "stamp", "adjust", "on_bad_rows"),
    *("symbol", "symbols", "timeframe", "start", "end"),
)


def read_options(options: Mapping[str, Any]) -> DataSettings:
    for key in options:
        if key not in _OPTIONS:
            raise UserError(f"unknown option {key!r}; {did_you_mean(key, _OPTIONS)}")
    values = {key: value for key, value in options.items() if value is not None}
    if "symbol" in values:
        values["symbols"] = [values.pop("symbol")]
    if isinstance(values.get("timezone"), tzinfo):
        values["timezone"] = str(values["timezone"])
    return convert(values, DataSettings) if values else DataSettings()
