"""A market's tick, lot, minimum and fees, as `[broker]` keys."""

from collections.abc import Iterable
from typing import Any

from engine.errors import UserError

Rules = dict[str, float]

_KEYS = ("tick", "lot", "min_notional", "maker_fee", "taker_fee")


def market_rules(market: dict[str, Any], precision_is_step: bool) -> Rules:
    """The rules that a ccxt market states. A precision counted in significant digits is no fixed step."""
    precision = market["precision"] if precision_is_step else {}
    limits = {
        "tick": precision.get("price"),
        "lot": precision.get("amount"),
        "min_notional": (market["limits"].get("cost") or {}).get("min"),
    }
    fees = {"maker_fee": market.get("maker"), "taker_fee": market.get("taker")}
    # A limit of zero means that there is none, while a fee of zero is a fee.
    stated = {key: value for key, value in limits.items() if value} | fees
    return {key: float(value) for key, value in stated.items() if value is not None}


def broker_defaults(rules: dict[str, Rules]) -> dict[str, object]:
    """Each key as one number where all symbols agree, and by symbol otherwise."""
    defaults: dict[str, object] = {"gap_fill": "book"}
    for key in _KEYS:
        values = {symbol: stated[key] for symbol, stated in rules.items() if key in stated}
        if len(values) == len(rules) and len(set(values.values())) == 1:
            defaults[key] = next(iter(values.values()))
        elif values:
            defaults[key] = values
    return defaults


def check_one_quote(symbols: Iterable[str]) -> None:
    quotes = sorted({symbol.partition("/")[2].partition(":")[0].upper() for symbol in symbols if "/" in symbol})
    if len(quotes) > 1:
        raise UserError(
            f"data.symbols are priced in {' and '.join(quotes)}, but an account's cash is one currency; "
            "choose symbols with the same quote"
        )
