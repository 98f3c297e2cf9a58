"""The class that users write strategies with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar, cast

import pandas as pd

from engine.core.bus import Focus
from engine.core.events import Fill, Rejection, Session
from engine.core.history import History, window
from engine.core.indicators import Indicator
from engine.core.lookahead import BarFunction
from engine.core.orders import Order, Trade
from engine.core.parameters import Required, checked_parameters, parameter_types
from engine.errors import did_you_mean
from engine.kernel.state import Request
from engine.kernel.step import AMEND, PLACE_BUY, PLACE_SELL, PROTECT
from engine.market.series import Bar, as_datetime

if TYPE_CHECKING:
    from engine.core.broker import Broker
    from engine.core.trader import RunInfo, Symbols, Trader

T = TypeVar("T")
_QTY, _WEIGHT, _LIMIT, _STOP, _GOOD_FOR = (
    getattr(Request, name).offset // 8 for name in ("qty", "weight", "limit", "stop", "good_for")
)


class Read(Generic[T]):
    """A property that a strategy may replace with an attribute of its own."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, strategy: Strategy | None, owner: type) -> T:
        return cast(T, self) if strategy is None else self._read(strategy)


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
        stop_loss_frac: float | None = None,
        take_profit_frac: float | None = None,
        trail: float | None = None,
        good_for: int | Literal["day"] | None = None,
        at: Literal["close"] | None = None,
        reduce_only: bool = False,
        post_only: bool = False,
        oco: str | None = None,
        symbol: str | None = None,
        tag: str = "",
    ) -> Order: ...


def _order_method(name: str, action: int, doc: str) -> OrderMethod:
    """`buy` or `sell`. It runs on most bars, so it fills in the kernel's request with no further call."""

    def place(
        strategy: Strategy,
        qty: float | None = None,
        *,
        weight: float | None = None,
        limit: float | None = None,
        stop: float | None = None,
        good_for: int | str | None = None,
        symbol: str | None = None,
        **others: Any,
    ) -> Order:
        broker = strategy._broker
        slot = strategy._focus.cursor.slot if symbol is None else strategy._slot(symbol)
        numbers = broker.request_numbers
        try:
            if qty is not None:
                numbers[_QTY] = qty
            if weight is not None:
                numbers[_WEIGHT] = weight
            if limit is not None:
                numbers[_LIMIT] = limit
            if stop is not None:
                numbers[_STOP] = stop
            if type(good_for) is int:
                numbers[_GOOD_FOR] = good_for
            elif good_for is not None:
                others["good_for"] = good_for
        except (TypeError, ValueError):
            others |= {"qty": qty, "weight": weight, "limit": limit, "stop": stop, "good_for": good_for}
        if others:
            broker.ask(name, others)
        compiled_call = broker.compiled_call
        if compiled_call is None:
            order_id = broker.call(action, slot)
        elif (order_id := compiled_call(broker.address, action, broker.now, slot)) < 0:
            order_id = broker.recover(order_id, action, slot)
        broker.wake = 0
        if order_id >= broker.prune_at:
            broker.prune_handles()
        order = broker.handles[order_id] = Order(broker.tables, order_id)
        return order

    place.__name__, place.__qualname__, place.__doc__ = name, f"Strategy.{name}", doc
    cast(Any, place).__signature__ = inspect.signature(OrderMethod.__call__)
    return cast(OrderMethod, place)


class Strategy:
    """Subclass it and write `on_bar`. Annotated class attributes are parameters: `SmaCross(fast=5)`.

    Reads and orders speak of the current bar's symbol, unless they name another.
    """

    warmup: int = 0  # each symbol's first bars, which get no `on_bar`
    timeframe: str | None = None  # such as "1h": see only finished bars of this length
    compiled: bool = False  # whether numba compiles the hooks after `on_start`

    _trader: Trader
    _broker: Broker
    _focus: Focus
    _base: Path | None = None  # the folder of the config that named it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A parameter may share a name with one of this class's methods, which is then no default for it.
        defined = {name for base in cls.__mro__ if base is not Strategy for name in vars(base)}
        for name in inspect.get_annotations(cls).keys() - defined - {"warmup", "timeframe", "compiled"}:
            if not name.startswith("_"):
                setattr(cls, name, Required(name))

    def __init__(self, **params: Any) -> None:
        for name, value in checked_parameters(type(self), params).items():
            setattr(self, name, value)

    @property
    def params(self) -> dict[str, Any]:
        kind: type = type(self)
        names = [name for name in parameter_types(kind) if name != "compiled" or self.compiled is True]
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def on_start(self) -> None:
        """Before the first bar: the place for indicators and the strategy's own state."""

    def on_bar(self, bar: Bar) -> None:
        """A bar has closed. Orders placed now meet only later bars."""

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        """Once for each timestamp, after its `on_bar` calls, with the same bars."""

    def on_fill(self, fill: Fill) -> None:
        """An order traded. Called before that timestamp's `on_bar`."""

    def on_reject(self, rejection: Rejection) -> None:
        """An order was refused. Called before that timestamp's `on_bar`."""

    def on_stop(self) -> None:
        """After the last bar. Open positions stay open."""

    @property
    def position(self) -> float:
        """Signed units."""
        return self._focus.cursor.position.qty

    @property
    def positions(self) -> Mapping[str, float]:
        return self._trader.positions

    @Read
    def trade(self) -> Trade | None:
        """The open position, or None."""
        return self._broker.trade(self._focus.cursor.slot)

    @property
    def cash(self) -> float:
        return self._broker.account.cash

    @Read
    def free_cash(self) -> float:
        """The cash that resting orders have not reserved."""
        return self._broker.free_cash()

    @property
    def equity(self) -> float:
        return self._broker.equity()

    @property
    def orders(self) -> list[Order]:
        """The open ones, oldest first."""
        return self._broker.open_orders(self._focus.cursor.slot)

    @Read
    def all_orders(self) -> list[Order]:
        """Every symbol's open orders, oldest first."""
        return self._broker.all_orders()

    @property
    def history(self) -> History:
        return self._trader.history_by_slot[self._focus.cursor.slot]

    @property
    def histories(self) -> Mapping[str, History]:
        return self._trader.histories

    @Read
    def listed(self) -> Symbols:
        """The symbols that can be traded now: each has had a bar, and is neither delisted nor only watched."""
        return self._trader.listed()

    def window(self, column: str, n: int) -> pd.DataFrame:
        """The listed symbols' values at the last `n` timestamps, with NaN where one had no bar."""
        if n < 1:
            raise ValueError(f"window needs n of at least 1, not {n!r}")
        trader = self._trader
        cursors = [trader.cursors[self._slot(symbol)] for symbol in trader.listed()]
        seen = trader.moments_seen()
        trader.columns_read.add(column)
        return window(cursors, column, trader.bus.shown.times[max(seen - n, 0) : seen])

    @Read
    def session(self) -> Session:
        """Where the latest bar stands in its market's calendar."""
        tape, step = self._trader.tape, self._broker.now
        tape.require_calendar("self.session")
        flags = (tape.ends_session.item(step), tape.ends_week.item(step), tape.ends_month.item(step))
        return Session(*flags, as_datetime(tape.session_ends[step]))

    @property
    def run_info(self) -> RunInfo:
        return self._trader.info

    def indicator(
        self, function: BarFunction, *, timeframe: str | None = None, symbol: str | None = None, plot: str | None = None
    ) -> Indicator:
        """The values of `function`, which maps a DataFrame of bars to one value per bar. It may not look ahead.

        It can be given longer bars than the strategy's, or another symbol's. `plot` names it in the report.
        """
        if not hasattr(self, "_trader"):
            raise RuntimeError("there are no bars yet; call indicator() in on_start, not in __init__")
        return self._trader.add_indicator(function, timeframe, None if symbol is None else self._slot(symbol), plot)

    def add_note(self, text: str) -> None:
        """Say something that belongs beside this run's figures."""
        if text not in self._trader.notes:
            self._trader.notes.append(text)

    def log(self, event: str, **fields: Any) -> None:
        """Write a line with the bar's time. A paper run that is replaying its journal stays silent."""
        self._trader.log(event, fields)

    buy = _order_method(
        "buy", PLACE_BUY, "Buy `qty` units, or spend `weight` of equity, or with neither spend the cash."
    )
    sell = _order_method("sell", PLACE_SELL, "Sell `qty` units, or `weight` of equity, or with neither close the long.")

    def target(
        self,
        qty: float | None = None,
        *,
        weight: float | None = None,
        at: Literal["close"] | None = None,
        symbol: str | None = None,
        tag: str = "",
    ) -> Order | None:
        """Trade at the market to a signed position, counting pending market orders. None if it is already held."""
        return self._broker.target(self._slot(symbol), qty=qty, weight=weight, at=at, tag=tag)

    def close(self, symbol: str | None = None, *, at: Literal["close"] | None = None, tag: str = "") -> Order | None:
        """Close the position at the market, long or short."""
        return self._broker.target(self._slot(symbol), qty=0.0, at=at, tag=tag)

    def rebalance(self, weights: Mapping[str, float]) -> None:
        """Target these shares of equity, and close every other symbol."""
        wanted = {self._slot(symbol): weight for symbol, weight in weights.items() if weight != 0}
        for slot in sorted(wanted.keys() | self._broker.active_slots()):
            self._broker.target(slot, weight=wanted.get(slot, 0.0))

    def amend(
        self, order: Order, *, qty: float | None = None, limit: float | None = None, stop: float | None = None
    ) -> None:
        """Change an order that is still open. It keeps its id and its links."""
        if order.tables is self._broker.tables:
            self._broker.ask("amend", {"qty": qty, "limit": limit, "stop": stop})
            self._broker.request.order_id = order.id
            self._broker.place(AMEND, order.record.slot)

    def protect(
        self,
        *,
        stop_loss: float | None = None,
        take_profit: float | None = None,
        trail: float | None = None,
        trail_after: float | None = None,
        symbol: str | None = None,
    ) -> None:
        """Give the whole position these exits in place of its legs. They follow its size."""
        slot = self._slot(symbol)
        exits = {"stop_loss": stop_loss, "take_profit": take_profit, "trail": trail, "trail_after": trail_after}
        self._broker.ask("protect", exits)
        self._broker.place(PROTECT, slot)

    def cancel(self, order: Order | None) -> None:
        """Cancel an order, if it is still open."""
        if order is not None:
            self._broker.cancel(order)

    def cancel_all(self, symbol: str | None = None) -> None:
        """Cancel the symbol's open orders, protective legs included."""
        self._broker.cancel_all(self._slot(symbol))

    def _slot(self, symbol: str | None) -> int:
        if symbol is None:
            return self._focus.cursor.slot
        if symbol not in self._broker.slots:
            raise ValueError(f"no symbol {symbol!r} in this run; {did_you_mean(str(symbol), self._broker.slots)}")
        return self._broker.slots[symbol]


def overrides(strategy: Strategy, hook: str, base: type[Strategy] = Strategy) -> bool:
    return getattr(getattr(strategy, hook), "__func__", None) is not getattr(base, hook)


def has_on_bars(strategy: Strategy) -> bool:
    """A strategy's own attribute of that name, or a helper that its other methods call, is not the hook."""
    if not inspect.ismethod(strategy.on_bars) or not overrides(strategy, "on_bars"):
        return False
    others = [one for base in type(strategy).__mro__ for name, one in vars(base).items() if name != "on_bars"]
    return not any(inspect.isfunction(one) and "on_bars" in one.__code__.co_names for one in others)
