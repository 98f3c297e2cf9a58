"""`Strategy.buy` and `Strategy.sell`: from a call's arguments to a checked order."""

from __future__ import annotations

from math import inf
from operator import index
from typing import TYPE_CHECKING, Protocol, cast

from engine.core.orders import NO_EXPIRY, Order, Protection
from engine.kernel.rounding import round_limit
from engine.kernel.state import ALL_CASH, BUY, UNITS, WEIGHT, WHOLE_LONG

if TYPE_CHECKING:
    from engine.core.strategy import Strategy

_MOST_BARS = 10**9


class OrderMethod(Protocol):
    def __call__(
        self,
        qty: float | None = None,
        *,
        weight: float | None = None,
        limit: float | None = None,
        stop: float | None = None,
        stop_loss: float | None = None,
        take_profit: float | None = None,
        trail: float | None = None,
        good_for: int | None = None,
        symbol: str | None = None,
        tag: str = "",
    ) -> Order: ...


def order_method(name: str, direction: float, doc: str) -> OrderMethod:
    """The method for one side. It runs on most bars, so its common checks are inline."""

    def place(
        strategy: Strategy,
        qty: float | None = None,
        *,
        weight: float | None = None,
        limit: float | None = None,
        stop: float | None = None,
        stop_loss: float | None = None,
        take_profit: float | None = None,
        trail: float | None = None,
        good_for: int | None = None,
        symbol: str | None = None,
        tag: str = "",
    ) -> Order:
        broker = strategy._broker
        lane = strategy._focus.lane if symbol is None else strategy._lane(symbol)
        if qty is not None:
            if weight is not None:
                raise ValueError("give qty or weight, not both")
            sizing, amount = UNITS, float(qty)
            if not (amount > 0.0 and amount < inf):
                raise _not_positive("qty", qty)
        elif weight is not None:
            sizing, amount = WEIGHT, _positive("weight", weight)
        else:
            sizing, amount = ALL_CASH if direction == BUY else WHOLE_LONG, 0.0
        price = 0.0
        if limit is not None:
            price = float(limit)
            if not (price > 0.0 and price < inf):
                raise _not_positive("limit", limit)
            if lane.tick > 0.0:
                price = round_limit(lane, direction, price)
        expires = NO_EXPIRY
        if good_for is not None:
            if type(good_for) is not int:
                good_for = index(good_for)
            if good_for < 1 or good_for > _MOST_BARS:
                raise ValueError(f"good_for must be from 1 to {_MOST_BARS:,} bars, or None, not {good_for}")
            expires = lane.row + good_for

        number, step = len(broker.orders) + 1, broker.account.step
        order = Order(number, lane.slot, step, direction, sizing, amount, price, symbol=lane.symbol, expires=expires)
        if stop is not None:
            order.stop_price, order.armed = _positive("stop", stop), True
        if stop_loss is not None or take_profit is not None or trail is not None:
            order.protection = _protection(direction, sizing, stop_loss, take_profit, trail)
        if tag:
            order.tag = as_tag(tag)
        broker.submit(lane, order)
        return order

    place.__name__, place.__qualname__, place.__doc__ = name, f"Strategy.{name}", doc
    return cast(OrderMethod, place)


def as_tag(tag: object) -> str:
    """Text that every file can hold."""
    return str(tag).encode(errors="backslashreplace").decode()


def _positive(name: str, value: float) -> float:
    if not 0.0 < value < inf:
        raise _not_positive(name, value)
    return float(value)


def _not_positive(name: str, value: float) -> ValueError:
    return ValueError(f"{name} must be a finite number above zero, not {value!r}")


def _protection(
    direction: float, sizing: int, stop_loss: float | None, take_profit: float | None, trail: float | None
) -> Protection:
    if sizing == WHOLE_LONG:
        raise ValueError("a bare sell() only closes a long; stop_loss, take_profit and trail belong on the entry")
    protection = Protection(
        0.0 if stop_loss is None else _positive("stop_loss", stop_loss),
        0.0 if take_profit is None else _positive("take_profit", take_profit),
        0.0 if trail is None else _positive("trail", trail),
    )
    if protection.trail >= 1:
        raise ValueError(f"trail is a fraction of the price, such as 0.05, not {trail!r}")
    if stop_loss is not None and take_profit is not None and direction * (take_profit - stop_loss) <= 0:
        side = "below" if direction == BUY else "above"
        raise ValueError(f"stop_loss {stop_loss!r} must be {side} take_profit {take_profit!r}; both are prices")
    return protection
