"""The `[data]` table of a config. `load_bars` and `as_frames` take the same keys as options."""

import os
from collections.abc import Mapping
from datetime import tzinfo
from typing import Annotated, Any, Literal

import msgspec

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError, did_you_mean
from engine.market.timeframes import parse_timeframe
from engine.schema import convert

Paths = str | dict[str, str] | None  # a file, a folder or a glob; or one of those for each symbol


class SeriesSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A file with a value for each time, as `[data.extra.NAME]` names one."""

    path: str
    column: str | int | None = None
    lag: Annotated[int, msgspec.Meta(ge=0)] | str = 0  # a count of bars, or a time such as "1d"
    stamp: Literal["open", "close"] = "open"
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        _ = self.delay

    @property
    def delay(self) -> int:
        """In microseconds; 0 if `lag` counts bars."""
        if isinstance(self.lag, int) or self.lag[:-1] == "0":
            return 0
        try:
            return parse_timeframe(self.lag)
        except UserError:
            raise UserError(f"lag {self.lag!r} is neither a count of bars nor a time, such as '2h' or '14d'") from None


class DataSettings(ExchangeSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    path: Paths = None
    columns: dict[str, str | int | list[str | int]] | list[str] | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    stamp: Literal["open", "close"] | None = None
    price_scale: Annotated[float, msgspec.Meta(ge=1e-18, le=1e18)] | None = None
    adjust: bool = True
    on_bad_rows: Literal["error", "drop"] = "error"
    keep: bool | str | list[str] | None = None  # unlike false, None lists the columns that are left out
    funding: Paths = None
    mark: Paths = None
    extra: dict[str, SeriesSettings] = msgspec.field(default_factory=dict)


_OPTIONS = {*DataSettings.__struct_fields__} - {"path", *ExchangeSettings.__struct_fields__}
_OPTIONS |= {"symbol", "symbols", "timeframe", "start", "end"}


def read_options(options: Mapping[str, Any]) -> DataSettings:
    for key in options:
        if key not in _OPTIONS:
            raise UserError(f"unknown option {key!r}; {did_you_mean(key, _OPTIONS)}")
    values = as_written(options)
    if "symbol" in values:
        values["symbols"] = [values.pop("symbol")]
    return convert(values, DataSettings) if values else DataSettings()


def as_written(option: Any) -> Any:
    """A Python value as a config would give it."""
    if isinstance(option, Mapping):
        return {key: as_written(value) for key, value in option.items() if value is not None}
    return str(option) if isinstance(option, os.PathLike | tzinfo) else option
