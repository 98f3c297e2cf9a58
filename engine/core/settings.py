"""The `[broker]` settings, and the account that they open."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from engine.errors import UserError, did_you_mean
from engine.kernel.state import GAP_FILLS, Account
from engine.market.calendars import trades_through_weekends
from engine.market.tape import Tape
from engine.schema import convert

DEFAULT_FEE = 0.0005
_HUGE = 1e18  # a bound, so that infinity is refused

GapFill = Literal["open", "book", "limit"]
Positive = Annotated[float, Meta(gt=0, le=_HUGE)]
NotNegative = Annotated[float, Meta(ge=0, le=_HUGE)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Rebate = Annotated[float, Meta(gt=-1, lt=1)]


class BrokerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`docs/fills.md` explains each. A table in place of a number gives one value per symbol."""

    cash: Positive = 100_000.0
    maker_fee: Rebate | dict[str, Rebate] = DEFAULT_FEE
    taker_fee: Share | dict[str, Share] = DEFAULT_FEE
    slippage: Share = 0.0
    epsilon: Share = 0.0
    gap_fill: GapFill | dict[str, GapFill] | None = None
    market_fill: Literal["next_open", "close"] = "next_open"
    tick: NotNegative | dict[str, NotNegative] | None = None
    lot: NotNegative | dict[str, NotNegative] | None = None
    min_notional: NotNegative | dict[str, NotNegative] | None = None
    max_volume_share: Annotated[float, Meta(gt=0, le=1)] | None = None
    allow_short: bool = False
    leverage: Annotated[float, Meta(ge=1, le=1000)] = 1.0
    maintenance_margin: Share | None = None
    borrow_rate: NotNegative = 0.0

    def __post_init__(self) -> None:
        if (self.maintenance_margin or 0.0) * self.leverage > 1:
            raise ValueError(
                f"maintenance_margin {self.maintenance_margin} is above 1 / leverage, so a full position would be "
                "closed as soon as it opened; lower one of them"
            )

    def of(self, key: str, symbol: str) -> Any:
        """One symbol's value of a setting that may be a table."""
        value = getattr(self, key)
        if isinstance(value, dict):
            return value.get(symbol, DEFAULT_FEE if key.endswith("_fee") else None)
        return value

    def check_symbols(self, symbols: list[str]) -> None:
        for key, value in msgspec.structs.asdict(self).items():
            for symbol in value.keys() - set(symbols) if isinstance(value, dict) else ():
                raise UserError(
                    f"broker.{key} names {symbol!r}, which is not in the data; {did_you_mean(symbol, symbols)}"
                )


def broker_settings(given: Mapping[str, Any], market: Mapping[str, Any] | None = None) -> BrokerSettings:
    """Checked settings: those `given`, then the `market`'s own, then the defaults."""
    values = {**(market or {}), **given}
    for key, value in (market or {}).items():
        if isinstance(value, dict) and isinstance(given.get(key), dict):
            values[key] = value | given[key]
    return convert(_plain(values), BrokerSettings, "broker")


def settle(settings: BrokerSettings, tape: Tape) -> BrokerSettings:
    """The settings checked against these bars, with `gap_fill` chosen by market where it was left open."""
    settings.check_symbols(tape.symbols)
    rules = {}
    for series in tape.series:
        if settings.max_volume_share and len(series) and not series.volume.any():
            raise UserError(f"broker.max_volume_share is set, but {series.symbol} has no volume, so nothing could fill")
        rules[series.symbol] = settings.of("gap_fill", series.symbol) or (
            "book" if trades_through_weekends(series.times, tape.bar_length) else "open"
        )
    distinct = set(rules.values())
    return msgspec.structs.replace(settings, gap_fill=distinct.pop() if len(distinct) == 1 else rules)


def open_account(settings: BrokerSettings) -> Account:
    margin = settings.maintenance_margin
    return Account(
        cash=settings.cash,
        slippage=settings.slippage,
        depth_down=math.exp(-settings.epsilon),
        depth_up=math.exp(settings.epsilon),
        max_volume_share=settings.max_volume_share or 0.0,
        fills_at_close=settings.market_fill == "close",
        allow_short=settings.allow_short,
        leverage=settings.leverage,
        cash_only=settings.leverage == 1 and not settings.allow_short,
        maintenance_margin=0.5 / settings.leverage if margin is None else margin,
        borrow_rate=settings.borrow_rate,
    )


def market_rules(settings: BrokerSettings, symbol: str) -> dict[str, Any]:
    """The fields of a `Holding` that the settings fix. `gap_fill` must be settled, as `settle` does."""
    tick, tick_scale = _as_fraction(settings.of("tick", symbol))
    lot, lot_scale = _as_fraction(settings.of("lot", symbol))
    return {
        "maker_fee": settings.of("maker_fee", symbol),
        "taker_fee": settings.of("taker_fee", symbol),
        "tick": tick,
        "tick_scale": tick_scale,
        "lot": lot,
        "lot_scale": lot_scale,
        "min_notional": settings.of("min_notional", symbol) or 0.0,
        "gap_fill": GAP_FILLS.index(settings.of("gap_fill", symbol)),
    }


def _as_fraction(step: float | None) -> tuple[float, float]:
    numerator, denominator = Decimal(f"{step or 0:.12g}").as_integer_ratio()
    return float(numerator), float(denominator)


def _plain(value: Any) -> Any:
    """With numpy's scalars as Python's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value.item() if hasattr(value, "item") else value
