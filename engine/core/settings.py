"""The `[broker]` settings, and the kernel's rules that they make."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
import pandas as pd
from msgspec import Meta
from numpy.typing import NDArray

from engine.errors import UserError, did_you_mean
from engine.kernel.state import FOREVER, Instrument, Settings
from engine.market.series import BarSeries, as_datetime
from engine.market.tape import Tape
from engine.market.timeframes import HOUR
from engine.schema import as_builtin, convert
from engine.terminal import name_some

DEFAULT_FEE = 0.0005
_PERPETUAL_MARGIN = 0.005
_FUNDING_INTERVAL = 8 * HOUR  # the longest that exchanges use
_HUGE = 1e18  # a bound, so that infinity is refused
_FINEST_STEP = 1e-18
_UNSUPPORTED = {
    "inverse": "inverse contracts are",
    "option": "options are",
    "tier": "margin tiers are",
    "currenc": "a second cash currency is",
}

T = TypeVar("T")
BySymbol: TypeAlias = T | dict[str, T]
GapFill = Literal["open", "book", "limit"]
Kind = Literal["spot", "future", "perpetual"]
Positive = Annotated[float, Meta(gt=0, le=_HUGE)]
NotNegative = Annotated[float, Meta(ge=0, le=_HUGE)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Portion = Annotated[float, Meta(gt=0, le=1)]
Rate = Annotated[float, Meta(gt=-1, lt=1)]


class GapFillByMarket(StrEnum):
    """A `gap_fill` that the user left open: the rule at the last bar. Each bar's own is in `Tape.auction_steps`."""

    OPEN = "open"
    BOOK = "book"

    __repr__ = str.__repr__


class BrokerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`docs/fills.md` and `docs/instruments.md` explain each."""

    cash: Positive = 100_000.0
    maker_fee: BySymbol[Rate] = DEFAULT_FEE
    taker_fee: BySymbol[Share] = DEFAULT_FEE
    slippage: BySymbol[Share] = 0.0
    epsilon: Share = 0.0
    gap_fill: BySymbol[GapFill] | None = None
    market_fill: Literal["next_open", "close"] = "next_open"
    tick: BySymbol[NotNegative] | None = None
    lot: BySymbol[NotNegative] | None = None
    min_notional: BySymbol[NotNegative] | None = None
    min_qty: BySymbol[NotNegative] | None = None
    max_volume_share: Portion | None = None
    reserve: bool = False
    allow_short: bool = False
    leverage: BySymbol[Annotated[float, Meta(ge=1, le=1000)]] = 1.0
    maintenance_margin: BySymbol[Share] | None = None
    borrow_rate: BySymbol[NotNegative] = 0.0
    cash_rate: Rate | dict[date, Rate] = 0.0
    kind: BySymbol[Kind] = "spot"
    multiplier: BySymbol[Positive] = 1.0
    fee_per_unit: BySymbol[NotNegative] | None = None
    min_fee: BySymbol[NotNegative] | None = None
    max_fee_share: BySymbol[Portion] | None = None
    delist_recovery: BySymbol[NotNegative] = 1.0

    def __post_init__(self) -> None:
        for symbol in ["", *{symbol for table in self.tables().values() for symbol in table}]:
            margin = self.of("maintenance_margin", symbol) or 0.0
            if margin * self.of("leverage", symbol) > 1:
                raise ValueError(
                    f"maintenance_margin {margin} is above 1 / leverage, so a full position would be closed as soon "
                    "as it opened; lower one of them"
                )
            for key in ("tick", "lot"):
                if 0 < (self.of(key, symbol) or 0) < _FINEST_STEP:
                    raise ValueError(
                        f"{key} {self.of(key, symbol)} is too fine; leave it out, or give {_FINEST_STEP} or more"
                    )

    def tables(self) -> dict[str, dict[str, Any]]:
        """The settings that are given by symbol."""
        values = msgspec.structs.asdict(self)
        return {key: value for key, value in values.items() if isinstance(value, dict) and key != "cash_rate"}

    def of(self, key: str, symbol: str) -> Any:
        """One symbol's value of a setting that may be a table."""
        value = getattr(self, key)
        if not isinstance(value, dict):
            return value
        if symbol not in value and key in ("maker_fee", "taker_fee") and self.of("fee_per_unit", symbol) is not None:
            return 0.0
        return value.get(symbol, _DEFAULTS[key])

    def check_symbols(self, symbols: list[str]) -> None:
        for key, table in self.tables().items():
            for symbol in table.keys() - set(symbols):
                raise UserError(
                    f"broker.{key} names {symbol!r}, which is not in the data; {did_you_mean(symbol, symbols)}"
                )


_DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(BrokerSettings)}
_INSTRUMENT_KEYS = _DEFAULTS.keys() & vars(Instrument).keys()


def broker_settings(
    given: Mapping[str, Any], market: Mapping[str, Any] | None = None, symbols: Sequence[str] = ()
) -> BrokerSettings:
    """Checked settings: those `given`, then the `market`'s own for its `symbols`, then the defaults."""
    given, market = _plain(given), _plain(market or {})
    _refuse_unsupported(given)
    values = market | given

    def by_symbol(key: str) -> dict[str, Any]:
        """What a table that names only some symbols leaves to the others."""
        stated = market.get(key, {})
        return stated if isinstance(stated, dict) else dict.fromkeys(symbols, stated)

    for key in market.keys() & given.keys():
        if isinstance(given[key], dict):
            values[key] = by_symbol(key) | given[key]
    per_unit = given.get("fee_per_unit")
    for key in {"maker_fee", "taker_fee"} - given.keys() if per_unit is not None else ():
        values[key] = by_symbol(key) | dict.fromkeys(per_unit, 0.0) if isinstance(per_unit, dict) else 0.0
    return convert(values, BrokerSettings, "broker")


def _refuse_unsupported(given: Mapping[str, Any]) -> None:
    kinds = given.get("kind", ())
    for name in [*given, *(kinds.values() if isinstance(kinds, dict) else [kinds])]:
        for stem, what in _UNSUPPORTED.items():
            if stem in str(name).lower():
                raise UserError(f"broker: {name!r}: {what} not supported")


def _plain(value: Any) -> Any:
    """With numpy's scalars as Python's, and a Series of rates as a table by date."""
    if isinstance(value, pd.Series) and isinstance(value.index, pd.DatetimeIndex):
        return {day: rate for day, rate in zip(value.index.date, value.tolist(), strict=True) if not pd.isna(rate)}
    if isinstance(value, Mapping | pd.Series):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, GapFillByMarket):
        return value.value
    return as_builtin(value)


def settle(settings: BrokerSettings, tape: Tape) -> BrokerSettings:
    """The settings checked against these bars, with `gap_fill` chosen by market where it was left open."""
    settings.check_symbols(tape.symbols)
    rules = {}
    for series, (first, until) in zip(tape.series, tape.auction_steps.tolist(), strict=True):
        if settings.max_volume_share and len(series) and not series.volume.any():
            raise UserError(f"broker.max_volume_share is set, but {series.symbol} has no volume, so nothing could fill")
        _check_instrument(settings, series)
        rule = settings.of("gap_fill", series.symbol)
        if rule is None or isinstance(rule, GapFillByMarket):
            rule = GapFillByMarket("open" if first <= max(len(tape) - 1, 0) < until else "book")
        rules[series.symbol] = rule
    distinct = {(type(rule), rule) for rule in rules.values()}
    return msgspec.structs.replace(settings, gap_fill=distinct.pop()[1] if len(distinct) == 1 else rules)


def _check_instrument(settings: BrokerSettings, series: BarSeries) -> None:
    symbol, kind = series.symbol, settings.of("kind", series.symbol)
    if kind == "spot":
        if settings.of("multiplier", symbol) != 1:
            raise UserError(
                f"broker.multiplier does not fit {symbol}, which is spot; set kind, or give a table by symbol"
            )
        return
    rate = settings.borrow_rate
    if rate.get(symbol) if isinstance(rate, dict) else rate and isinstance(settings.kind, str):
        raise UserError(f"broker.borrow_rate does not fit {symbol}: a {kind} pays no interest")
    if kind == "perpetual" and len(series):
        funding = series.columns().get("funding")
        if funding is None:
            raise UserError(f"{symbol} is a perpetual, but its bars have no `funding` column")
        # A blank is no payment, unless so many follow one another that one must have been due.
        known = np.concatenate([series.times[:1], series.times[~np.isnan(funding)]])
        blank = series.times[np.isnan(funding)]
        overdue = blank[blank - known[known.searchsorted(blank, "right") - 1] >= _FUNDING_INTERVAL]
        if len(overdue):
            raise UserError(
                f"{symbol} has no funding rate for {as_datetime(overdue[0]):%Y-%m-%d %H:%M}; it is never taken as zero"
            )


def unpaid_funding_notes(settings: BrokerSettings, tape: Tape) -> list[str]:
    """A spot symbol may carry its perpetual's rates as a feature, so the column alone does not make it one."""
    unpaid = [
        series.symbol
        for series in tape.series
        if "funding" in series.columns() and settings.of("kind", series.symbol) != "perpetual"
    ]
    if not unpaid or "perpetual" in (settings.of("kind", symbol) for symbol in tape.symbols):
        return []
    return [
        f'No funding was paid on {name_some(unpaid)}, despite the `funding` column; for that, set kind = "perpetual".'
    ]


def account_rules(settings: BrokerSettings, instruments: list[Instrument]) -> Settings:
    return Settings(
        depth_down=math.exp(-settings.epsilon),
        depth_up=math.exp(settings.epsilon),
        max_volume_share=settings.max_volume_share or 0.0,
        fills_at_close=settings.market_fill == "close",
        cash_only=not any(one.may_short or one.leverage > 1 for one in instruments),
        charges_interest=bool(settings.cash_rate) or any(one.borrow_rate for one in instruments),
        reserves=settings.reserve,
    )


def instrument(settings: BrokerSettings, symbol: str) -> Instrument:
    """`gap_fill` must be settled, as `settle` does."""
    given = msgspec.structs.asdict(settings) | {key: settings.of(key, symbol) for key in settings.tables()}
    kind, leverage, margin = given["kind"], given["leverage"], given["maintenance_margin"]
    if margin is None:
        margin = min(_PERPETUAL_MARGIN if kind == "perpetual" else 1.0, 0.5 / leverage)
    tick, tick_scale = _as_fraction(given["tick"])
    lot, lot_scale = _as_fraction(1 if kind == "future" and given["lot"] is None else given["lot"])
    same_name = {key: given[key] or 0.0 for key in _INSTRUMENT_KEYS}
    return Instrument(
        **same_name | {"maintenance_margin": margin, "tick": tick, "lot": lot},
        tick_scale=tick_scale,
        lot_scale=lot_scale,
        initial_margin=1 / leverage,
        auction_until=FOREVER if given["gap_fill"] == "open" else 0,
        always_pays_limit=given["gap_fill"] == "limit",
        is_derivative=kind != "spot",
        has_fee_bounds=bool(given["min_fee"] or given["max_fee_share"]),
        has_lot=bool(lot),
        has_minimum=bool(given["min_qty"] or given["min_notional"]),
        may_short=kind != "spot" or settings.allow_short,
    )


@lru_cache(maxsize=256)
def _as_fraction(step: float | None) -> tuple[float, float]:
    numerator, denominator = Decimal(f"{step or 0:.12g}").as_integer_ratio()
    return float(numerator), float(denominator)


def cash_rates(settings: BrokerSettings, times: NDArray[np.int64]) -> NDArray[np.float64]:
    """The yearly rate in force at each time: the latest that is dated no later, and nothing before the first."""
    if not isinstance(settings.cash_rate, dict):
        return np.full(len(times), settings.cash_rate)
    dates = sorted(settings.cash_rate)
    rates = np.array([0.0, *map(settings.cash_rate.__getitem__, dates)])
    return rates[np.array(dates, "M8[us]").view(np.int64).searchsorted(times, "right")]
