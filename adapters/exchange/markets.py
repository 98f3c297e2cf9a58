"""Which markets can be traded, and each one's tick, lot, minimums and fees as `[broker]` keys."""

import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from engine.errors import UserError

from .corrections import OUTDATED_FEES, PERPETUAL_EXCHANGES

Rules = dict[str, float]

_FEES = ("maker_fee", "taker_fee")
_DECIMALS = 8  # ccxt states a tick this fine for an exchange whose tick depends on the price
_ENOUGH_PRICES = 20  # so many different ones will not share a coarser step by chance


class Market(msgspec.Struct, frozen=True):
    rules: Rules
    fee_source: str
    delisted: bool = False
    has_marks: bool = False

    @classmethod
    def from_ccxt(cls, api: Any, symbol: str, precision_is_step: bool) -> "Market":
        """A precision that is counted in significant digits is no fixed step."""
        market = api.markets[symbol]
        precision = market["precision"] if precision_is_step else {}
        limits = {
            "tick": precision.get("price"),
            "lot": precision.get("amount"),
            "min_qty": (market["limits"].get("amount") or {}).get("min"),
            "min_notional": (market["limits"].get("cost") or {}).get("min"),
            "multiplier": market["contractSize"] if market["swap"] else None,
        }
        # A limit of zero means that there is none, while a fee of zero is a fee.
        stated = {key: value for key, value in limits.items() if value}
        stated |= {"maker_fee": market.get("maker"), "taker_fee": market.get("taker")}
        rules = {key: float(value) for key, value in stated.items() if value is not None}
        if "taker_fee" not in rules:
            source = f"Candlebus's defaults, as {api.id} publishes none"
        elif _states_fee(market["info"], rules["taker_fee"]):
            source = f"{api.id}'s list of markets"
        else:
            source = f"ccxt's table of {api.id}'s lowest tier"
        has_marks = bool(market["swap"] and api.has.get("fetchMarkOHLCV"))
        return cls(rules, source, market["active"] is False, has_marks).corrected(api.id)

    def corrected(self, exchange: str) -> "Market":
        """With the exchange's present fees in place of ones that are known to be out of date."""
        outdated, present, source = OUTDATED_FEES.get(exchange, (None, (), ""))
        if tuple(map(self.rules.get, _FEES)) != outdated:
            return self
        return msgspec.structs.replace(
            self, rules=self.rules | dict(zip(_FEES, present, strict=True)), fee_source=source
        )

    @property
    def lacks_tick(self) -> bool:
        return self.rules.get("tick", 0) <= 10.0**-_DECIMALS

    def with_tick_of(self, prices: ArrayLike) -> "Market":
        """With the coarsest tick that all of `prices` lie on, if they are enough to tell."""
        units = np.unique(np.rint(np.asarray(prices) * 10**_DECIMALS).astype(np.int64))
        if len(units) < _ENOUGH_PRICES or (step := int(np.gcd.reduce(units))) <= 1:
            return self
        return msgspec.structs.replace(self, rules=self.rules | {"tick": step / 10**_DECIMALS})

    def notes(self, exchange: str, symbol: str, stated: "Market") -> list[str]:
        """What a trader should know of it. `stated` is the market as the exchange gave it."""
        notes = []
        if self.delisted:
            notes.append(f"{exchange} no longer lists {symbol} as trading: it is delisted or suspended.")
        if self.rules != stated.rules:
            tick = np.format_float_positional(self.rules["tick"], trim="-")
            notes.append(f"{exchange} states no fixed tick for {symbol}; {tick} is the step of the prices seen.")
        if is_perpetual(symbol) and not self.has_marks:
            notes.append(f"{exchange} has no history of mark prices, so {symbol}'s funding is charged on the open.")
        return notes


def is_perpetual(symbol: str) -> bool:
    """Of a symbol that `check_supported` has passed."""
    return ":" in symbol


def check_supported(exchange: str, symbols: Iterable[str]) -> None:
    """ccxt writes a derivative as BASE/QUOTE:SETTLEMENT, then -EXPIRY for a future, then -STRIKE-C for an option."""
    for symbol in filter(is_perpetual, symbols):
        pair, _, contract = symbol.upper().partition(":")
        base, _, quote = pair.partition("/")
        settlement, *terms = contract.split("-")
        if not (quote and settlement):
            raise UserError(f"{symbol!r} is not a symbol; a perpetual is written like 'BTC/USDT:USDT'")
        if len(terms) > 1:
            kind = "an option"
        elif settlement == base:
            kind = f"an inverse contract, settled in {base}"
        elif settlement != quote:
            kind = f"priced in {quote} but settled in {settlement}, a second cash currency"
        elif terms:
            kind = "a dated future"
        elif exchange not in PERPETUAL_EXCHANGES:
            raise UserError(f"{symbol} is a perpetual, and those come from {', '.join(PERPETUAL_EXCHANGES)} only")
        else:
            continue
        raise UserError(
            f"{symbol} is {kind}; exchange data covers spot markets and linear perpetuals, such as 'BTC/USDT:USDT'"
        )


def check_one_currency(symbols: Iterable[str]) -> None:
    quotes = sorted({symbol.partition("/")[2].partition(":")[0].upper() for symbol in symbols if "/" in symbol})
    if len(quotes) > 1:
        raise UserError(
            f"data.symbols are priced in {' and '.join(quotes)}, but an account has no second cash currency; "
            "choose symbols with the same quote"
        )


def broker_defaults(rules: dict[str, Rules]) -> dict[str, object]:
    """Each key as one value where all symbols agree, and by symbol otherwise."""
    by_key: dict[str, dict[str, object]] = {}
    for symbol, stated in rules.items():
        for key, value in {**stated, **({"kind": "perpetual"} if is_perpetual(symbol) else {})}.items():
            by_key.setdefault(key, {})[symbol] = value
    defaults: dict[str, object] = {"gap_fill": "book", "reserve": True}
    for key, values in by_key.items():
        first, *others = values.values()
        defaults[key] = first if others == [first] * (len(rules) - 1) else values
    return defaults


def _states_fee(info: object, fee: float) -> bool:
    """Whether the exchange's own record of a market holds this fee, as a fraction or in percent."""
    fields = info.items() if isinstance(info, dict) else ()
    text = " ".join(str(value) for key, value in fields if re.search("fee|commission", key, re.IGNORECASE))
    numbers = map(float, re.findall(r"\d+\.?\d*(?:e-\d+)?", text))
    return any(math.isclose(number, fee) or math.isclose(number, fee * 100) for number in numbers)
