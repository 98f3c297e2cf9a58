"""Orders and the open trade, as a strategy sees them."""

from datetime import datetime
from typing import Any, NoReturn

import msgspec

from engine.core.events import Side
from engine.core.tables import Tables
from engine.kernel import state
from engine.kernel.accounting import order_qty


class Order(msgspec.Struct, gc=False, eq=False):
    """Returned by `buy`, `sell` and `target`, and always up to date. `Strategy.amend` changes one."""

    tables: Tables
    id: int  # its place among the account's orders, from 1

    @property
    def record(self) -> state.Order:
        return self.tables.state.orders[self.id]

    @property
    def symbol(self) -> str:
        return self.tables.symbols[self.record.slot]

    @property
    def side(self) -> Side:
        return "buy" if self.record.side == state.BUY else "sell"

    @property
    def qty(self) -> float | None:
        """Units ordered; None while they depend on the fill price."""
        return order_qty(self.tables.state, self.record) or None

    @property
    def filled(self) -> float:
        return self.record.filled

    @property
    def limit(self) -> float | None:
        return self.record.limit or None

    @property
    def stop(self) -> float | None:
        return self.record.stop or None

    @property
    def status(self) -> str:
        return state.STATUSES[self.record.status]

    @property
    def reason(self) -> str:
        return state.REASONS[self.record.cause]

    @property
    def role(self) -> str:
        """Why it exists: "signal" for the strategy's own, or such as "stop-loss"."""
        return state.ROLES[self.record.role]

    @property
    def tag(self) -> str:
        return self.tables.labels[self.record.tag]

    @property
    def parent_id(self) -> int:
        """Of a protective leg, its entry's id; otherwise 0."""
        return self.record.parent_id

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"an order's {name} cannot be set; call self.amend(order, qty=..., limit=..., stop=...)")

    def __repr__(self) -> str:
        shown = ("id", "symbol", "side", "qty", "limit", "stop", "status", "reason", "tag")
        return f"Order({', '.join(f'{name}={getattr(self, name)!r}' for name in shown if getattr(self, name))})"


class Trade(msgspec.Struct, frozen=True, gc=False):
    """The open position in one symbol, since it was last flat or changed side."""

    entry_price: float  # the average, without fees
    entry_time: datetime
    bars: int  # of the strategy's, since the one that it was entered in
    profit: float  # at the latest close, as a fraction of the entry price
    best_price: float
