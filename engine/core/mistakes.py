"""Words for the calls that the kernel refuses because they cannot mean what they say."""

import math

from engine.kernel import requests
from engine.kernel.state import ABSENT, Request

NUMBERS = [name for name, hint in Request.__annotations__.items() if hint is float]
_AS_FRACTION = (
    "{name}={{{name}}} is a price, but {{symbol}} closed at {{close:g}}; for a fraction of the fill price, give "
    "{name}_frac={{{name}}} to buy or sell"
)
_MESSAGES = {
    requests.NOT_POSITIVE: "{bad_name} must be a finite number above zero, not {bad_value}",
    requests.QTY_AND_WEIGHT: "give qty or weight, not both",
    requests.BAD_TARGET: "target takes either qty or weight, as a finite number; it got {given}",
    requests.BAD_GOOD_FOR: f'good_for must be from 1 to {requests.MOST_BARS:,} bars, or "day", not {{good_for}}',
    requests.BAD_FRACTION: "trail, stop_loss_frac and a short's take_profit_frac are fractions of the price, such as "
    "0.05; it got {given}",
    requests.PRICE_AND_FRACTION: "give an exit as a price or as a fraction, not both; it got {given}",
    requests.FRACTION_AS_STOP_LOSS: _AS_FRACTION.format(name="stop_loss"),
    requests.FRACTION_AS_TAKE_PROFIT: _AS_FRACTION.format(name="take_profit"),
    requests.FRACTION_AS_LEG: "a leg's limit and stop are prices, but {symbol} closed at {close:g}; it got {given}",
    requests.LEGS_CROSSED: "stop_loss {stop_loss} must be below take_profit {take_profit} for a long, and above it "
    "for a short; both are prices",
    requests.LEGS_ON_AN_EXIT: "this order only reduces the position, so it has nothing for stop_loss, take_profit or "
    "trail to guard; they belong on the entry, or call protect(...) to guard what is held",
    requests.POST_ONLY_NEEDS_LIMIT: "post_only needs a limit, and no stop",
    requests.CLOSE_NEEDS_MARKET: 'at="close" is for market orders; leave out limit and stop',
    requests.ONLY_WATCHED: "{symbol} is in `watch`, so it is seen and never traded",
    requests.NOTHING_TO_PROTECT: "there is no position in {symbol} to protect; until the entry has filled, give it "
    "stop_loss, take_profit or trail",
    requests.TRAIL_AFTER_NEEDS_TRAIL: "trail_after says when a trail starts; give it to protect, with trail",
    requests.NO_SUCH_PRICE: "amend can only move a limit or a stop that the order has; it got {given}",
    requests.QTY_IS_FIXED: "amend cannot set qty={qty} on a target, or to no more than the order has filled",
}


def describe(mistake: int, request: Request, symbol: str, close: float) -> str:
    given = {name: getattr(request, name) for name in NUMBERS if getattr(request, name) != ABSENT}
    bad_name = next((name for name, value in given.items() if not 0 < value < math.inf), "")
    shown = {name: f"{value:.10g}" for name, value in given.items()}
    listed = ", ".join(f"{name}={value}" for name, value in shown.items()) or "neither"
    facts = {"symbol": symbol, "close": close, "given": listed, "bad_name": bad_name, "bad_value": shown.get(bad_name)}
    return _MESSAGES[mistake].format(**shown, **facts)
