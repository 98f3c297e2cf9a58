"""The class that users write strategies with."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.core.events import Fill, Rejection
from engine.core.history import Focus, History, Indicator
from engine.core.lane import Lane
from engine.core.lookahead import BarFunction
from engine.core.orders import Order
from engine.core.parameters import Required, checked_parameters, parameter_types
from engine.core.placing import as_tag, order_method
from engine.errors import did_you_mean
from engine.kernel.state import BUY, SELL, TARGET_UNITS, TARGET_WEIGHT
from engine.market.series import Bar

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
        if not hasattr(self, "_trader"):
            raise RuntimeError("there are no bars yet; call indicator() in on_start, not in __init__")
        return self._trader.add_indicator(function)

    def add_note(self, text: str) -> None:
        """Say something that belongs beside this run's figures."""
        if text not in self._trader.notes:
            self._trader.notes.append(text)

    buy = order_method("buy", BUY, "Buy `qty` units, or spend `weight` of equity, or with neither spend the cash.")
    sell = order_method("sell", SELL, "Sell `qty` units, or `weight` of equity, or with neither close the long.")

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
        if tag and order and order.step == self._broker.account.step:
            order.tag = as_tag(tag)
        return order

    def close(self, symbol: str | None = None, *, tag: str = "") -> Order | None:
        """Close the position at the market, long or short."""
        return Strategy.target(self, 0.0, symbol=symbol, tag=tag)

    def cancel(self, order: Order | None) -> None:
        """Cancel an order, if it is still open."""
        if order is not None:
            self._broker.cancel(order)

    def cancel_all(self, symbol: str | None = None) -> None:
        """Cancel the symbol's open orders, protective legs included."""
        for order in self._lane(symbol).open.values():
            self._broker.cancel(order)

    def _lane(self, symbol: str | None) -> Lane:
        if symbol is None:
            return self._focus.lane
        if symbol not in self._broker.lane_of:
            raise ValueError(f"no symbol {symbol!r} in this run; {did_you_mean(str(symbol), self._broker.lane_of)}")
        return self._broker.lane_of[symbol]
