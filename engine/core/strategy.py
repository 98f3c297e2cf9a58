"""The class that users write strategies with."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from math import inf, isfinite
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.core.errors import did_you_mean
from engine.core.events import Bar, Fill, Rejection
from engine.core.history import Focus, History, Indicator
from engine.core.kernel.rounding import round_limit
from engine.core.kernel.state import ALL_CASH, BUY, SELL, TARGET_UNITS, TARGET_WEIGHT, UNITS, WEIGHT, WHOLE_LONG
from engine.core.lane import Lane
from engine.core.lookahead import BarFunction
from engine.core.orders import NO_EXPIRY, Order, Protection
from engine.core.parameters import Required, checked_parameters, parameter_types

if TYPE_CHECKING:
    from engine.core.broker import Broker
    from engine.core.trader import RunInfo, Trader


class Strategy:
    """Subclass it and write `on_bar`. Annotated class attributes are parameters: `SmaCross(fast=5)`.

    Reads and orders speak of the current bar's symbol, unless they name another.
    """

    warmup: int = 0  # each symbol's first bars, which get no `on_bar`
    timeframe: str | None = None  # such as "1h": see only finished bars of this length

    _trader: Trader
    _broker: Broker
    _focus: Focus
    _base: Path | None = None  # the folder of the config that named it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in inspect.get_annotations(cls):
            if not name.startswith("_") and not any(name in vars(base) for base in cls.__mro__):
                setattr(cls, name, Required(name))

    def __init__(self, **params: Any) -> None:
        for name, value in checked_parameters(type(self), params).items():
            setattr(self, name, value)

    @property
    def params(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in parameter_types(kind) if hasattr(self, name)}

    def on_start(self) -> None:
        """Before the first bar: the place for indicators and the strategy's own state."""

    def on_bar(self, bar: Bar) -> None:
        """A bar has closed. Orders placed now meet only later bars."""
        raise NotImplementedError(f"{type(self).__name__} must define on_bar(self, bar)")

    def on_fill(self, fill: Fill) -> None:
        """An order traded. Called before that timestamp's `on_bar`."""

    def on_reject(self, rejection: Rejection) -> None:
        """An order was refused. Called before that timestamp's `on_bar`."""

    def on_stop(self) -> None:
        """After the last bar. Open positions stay open."""

    @property
    def position(self) -> float:
        """Signed units."""
        return self._focus.lane.position

    @property
    def positions(self) -> Mapping[str, float]:
        return self._trader.positions

    @property
    def cash(self) -> float:
        return self._broker.account.cash

    @property
    def equity(self) -> float:
        return self._broker.equity()

    @property
    def orders(self) -> list[Order]:
        """The open ones, oldest first."""
        return list(self._focus.lane.open.values())

    @property
    def history(self) -> History:
        return self._trader.history_by_slot[self._focus.lane.slot]

    @property
    def histories(self) -> Mapping[str, History]:
        return self._trader.histories

    @property
    def run_info(self) -> RunInfo:
        return self._trader.info

    def indicator(self, function: BarFunction) -> Indicator:
        """The values of `function`, which maps a DataFrame of bars to one value per bar. It may not look ahead."""
        return self._trader.add_indicator(function)

    def add_note(self, text: str) -> None:
        """Say something that belongs beside this run's figures."""
        if text not in self._trader.notes:
            self._trader.notes.append(text)

    def buy(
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
    ) -> Order:
        """Buy `qty` units, or spend `weight` of equity, or with neither spend the cash."""
        return self._place(BUY, qty, weight, limit, stop, stop_loss, take_profit, trail, good_for, symbol, tag)

    def sell(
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
    ) -> Order:
        """Sell `qty` units, or `weight` of equity, or with neither close the long position."""
        return self._place(SELL, qty, weight, limit, stop, stop_loss, take_profit, trail, good_for, symbol, tag)

    def target(
        self, qty: float | None = None, *, weight: float | None = None, symbol: str | None = None, tag: str = ""
    ) -> Order | None:
        """Trade at the market to a signed position, counting pending market orders. None if it is already held."""
        amount = weight if qty is None else qty
        if amount is None or (qty is not None and weight is not None):
            raise ValueError("target takes either qty or weight")
        if not isfinite(amount):
            raise ValueError(f"{'weight' if qty is None else 'qty'} must be a finite number, not {amount!r}")
        lane = self._lane(symbol)
        order = self._broker.target(lane, TARGET_WEIGHT if qty is None else TARGET_UNITS, float(amount))
        if order and order.step == self._broker.account.step:
            order.tag = str(tag or "")
            if lane is not self._focus.lane:
                self._broker.delay(lane, order)
        return order

    def close(self, symbol: str | None = None, *, tag: str = "") -> Order | None:
        """Close the position at the market, long or short."""
        return Strategy.target(self, 0.0, symbol=symbol, tag=tag)

    def cancel(self, order: Order) -> None:
        """Cancel an order, if it is still open."""
        self._broker.cancel(order)

    def cancel_all(self, symbol: str | None = None) -> None:
        """Cancel the symbol's open orders, protective legs included."""
        for order in tuple(self._lane(symbol).open.values()):
            self._broker.cancel(order)

    def _prepare(self) -> None:
        """The engine's own set-up, after `on_start`."""

    def _lane(self, symbol: str | None) -> Lane:
        if symbol is None:
            return self._focus.lane
        if symbol not in self._broker.lane_of:
            raise ValueError(f"no symbol {symbol!r} in this run; {did_you_mean(str(symbol), self._broker.lane_of)}")
        return self._broker.lane_of[symbol]

    def _place(
        self,
        direction: float,
        qty: float | None,
        weight: float | None,
        limit: float | None,
        stop: float | None,
        stop_loss: float | None,
        take_profit: float | None,
        trail: float | None,
        good_for: int | None,
        symbol: str | None,
        tag: str,
    ) -> Order:
        broker = self._broker
        lane = self._focus.lane if symbol is None else self._lane(symbol)
        if weight is None and qty is None:
            sizing, amount = ALL_CASH if direction == BUY else WHOLE_LONG, 0.0
        elif weight is None or qty is None:
            sizing, amount = (WEIGHT, float(weight)) if qty is None else (UNITS, float(qty))  # type: ignore[arg-type]
            if not 0.0 < amount < inf:
                raise _not_positive("weight" if qty is None else "qty", amount)
        else:
            raise ValueError("give qty or weight, not both")
        price = 0.0
        if limit is not None:
            if not 0.0 < (price := float(limit)) < inf:
                raise _not_positive("limit", limit)
            if lane.tick:
                price = round_limit(lane, direction, price)
        expires = NO_EXPIRY
        if good_for is not None:
            if (good_for := index(good_for)) < 1:
                raise ValueError(f"good_for must be at least 1 bar, not {good_for}")
            expires = lane.seen + good_for

        number, step = len(broker.orders) + 1, broker.account.step
        order = Order(number, lane.slot, step, direction, sizing, amount, price, symbol=lane.symbol, expires=expires)
        if stop is not None:
            order.stop_price, order.armed = _positive("stop", stop), True
        if stop_loss is not None or take_profit is not None or trail is not None:
            order.protection = _protection(direction, sizing, stop_loss, take_profit, trail)
        if tag:
            order.tag = str(tag)
        broker.submit(lane, order)
        if symbol is not None and lane is not self._focus.lane:
            broker.delay(lane, order)
        return order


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
