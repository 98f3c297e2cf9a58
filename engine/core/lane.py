"""One symbol's open orders, kept so that a bar costs only the orders it can reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import heappop, heappush

from engine.core.orders import NO_EXPIRY, Order
from engine.kernel.crossing import touches_stop
from engine.kernel.state import OPEN, Holding
from engine.market.series import Bar

NO_BAR = Bar("", datetime.fromtimestamp(0, UTC), 0.0, 0.0, 0.0, 0.0, 0.0)
_NO_BARS: Iterator[Bar] = iter(())


@dataclass(slots=True)
class Lane(Holding):
    bar: Bar
    symbol: str = ""
    coming: Iterator[Bar] = _NO_BARS
    coming_periods: Iterator[Bar] = _NO_BARS  # on the strategy's own timeframe, if it has one
    shown: Bar = NO_BAR  # the strategy's latest
    row: int = -1  # of `shown`
    in_step: bool = False  # it shows a bar at every step, so its row is the step
    older: dict[int, Order] = field(default_factory=dict)  # every open order but the new ones, which are only watched
    legs: dict[int, Order] = field(default_factory=dict)
    trailing: dict[int, Order] = field(default_factory=dict)
    market: dict[int, Order] = field(default_factory=dict)  # the strategy's own market orders, not its target
    watched: dict[int, Order] = field(default_factory=dict)  # tried on the next bar, whatever its prices
    delayed: list[Order] = field(default_factory=list)
    # Heaps of (key, id, order). An order that ends stays in them until it surfaces.
    below: list[tuple[float, int, Order]] = field(default_factory=list)
    above: list[tuple[float, int, Order]] = field(default_factory=list)
    expiries: list[tuple[int, int, Order]] = field(default_factory=list)
    parked: bool = False

    @property
    def seen(self) -> int:
        """How many of its bars the strategy has."""
        return self.row + 1

    @property
    def open(self) -> dict[int, Order]:
        """By id, oldest first."""
        return self.older | self.watched

    def wake(self) -> None:
        """Watch the resting orders whose price the new bar reaches."""
        bar, below, above = self.bar, self.below, self.above
        while below and -below[0][0] >= bar.low:
            self._watch(heappop(below)[2])
        while above and above[0][0] <= bar.high:
            self._watch(heappop(above)[2])
        if self.trailing:
            for stop in self.trailing.values():
                if touches_stop(stop, bar):
                    self._watch(stop)
        if self.delayed:
            delayed, self.delayed = self.delayed, []
            for order in delayed:
                if bar.time.timestamp() >= order.not_before:
                    self._watch(order)
                else:
                    order.expires += order.expires != NO_EXPIRY  # it has not met this bar
                    self.delayed.append(order)

    def delay(self, order: Order) -> None:
        """Hold an order back until a bar opens at or after its `not_before`."""
        if self.watched.pop(order.id, None):
            self.delayed.append(order)
            self.older[order.id] = order
            self.parked = True

    def park(self, order: Order) -> None:
        """Put away an order that has met a bar and is still open."""
        if not order.rested:
            self.schedule_expiry(order)
        self.older[order.id] = order
        order.rested = self.parked = True
        if order.armed:
            level, waits_for_fall = order.stop_price, order.direction < 0.0
        elif order.limit_price:
            level, waits_for_fall = order.limit_price, order.direction > 0.0
        else:
            return  # every bar reaches a market order
        del self.watched[order.id]
        if order.trail:
            return
        if waits_for_fall:
            heappush(self.below, (-level, order.id, order))
        else:
            heappush(self.above, (level, order.id, order))

    def schedule_expiry(self, order: Order) -> None:
        if order.expires != NO_EXPIRY:
            heappush(self.expiries, (order.expires, order.id, order))

    def lapsed(self) -> list[Order]:
        """The resting orders whose bars have run out."""
        orders = []
        while self.expiries and self.expiries[0][0] <= self.row:
            orders.append(heappop(self.expiries)[2])
        return orders

    def forget(self, order: Order) -> None:
        """Drop an order that has ended, and the heaps with the last that was put away."""
        self.older.pop(order.id, None)
        self.watched.pop(order.id, None)
        if self.older:
            return
        self.below.clear()
        self.above.clear()
        self.expiries.clear()
        self.delayed.clear()
        self.parked = False

    def _watch(self, order: Order) -> None:
        if order.state == OPEN:
            self.watched[order.id] = order


Lanes = Sequence[Lane]  # those with a bar at one timestamp, in the order of the symbols
