"""An order as a strategy sees it."""

from typing import Final

import msgspec

from engine.core.events import Side
from engine.kernel.state import PROTECTED_UNITS, REASONS, STATUSES, TARGET_UNITS, UNITS, Ticket

# More bars than any run holds, and still a one-digit Python integer, which compares fastest.
NO_EXPIRY: Final = 2**30 - 1


class Protection(msgspec.Struct, frozen=True, gc=False):
    """The legs that an entry's fills get. 0 for none."""

    stop_loss: float
    take_profit: float
    trail: float


class Order(Ticket, gc=False):
    """Returned by `buy`, `sell` and `target`, and kept up to date. Only the broker writes to it."""

    symbol: str = ""
    tag: str = ""
    expires: int = NO_EXPIRY  # the row of its symbol's bars at which it lapses
    protection: Protection | None = None
    not_before: float = 0.0  # seconds since 1970: carried into a new run, it meets no bar that opened earlier
    parent_id: int = 0  # of a protective leg, its entry
    sibling_id: int = 0
    trail: float = 0.0

    @property
    def side(self) -> Side:
        return "buy" if self.direction > 0 else "sell"

    @property
    def qty(self) -> float | None:
        """Units ordered; None while they depend on the fill price."""
        if self.status == "filled":
            return self.filled
        return self.filled + self.amount if self.sizing in (UNITS, PROTECTED_UNITS) else None

    @property
    def limit(self) -> float | None:
        return self.limit_price or None

    @property
    def stop(self) -> float | None:
        return self.stop_price or None

    @property
    def status(self) -> str:
        return STATUSES[self.state]

    @property
    def reason(self) -> str:
        return REASONS[self.cause]

    @property
    def is_market(self) -> bool:
        return not self.limit_price and not self.stop_price

    @property
    def is_target(self) -> bool:
        return self.sizing >= TARGET_UNITS

    def __repr__(self) -> str:
        shown = ("id", "symbol", "side", "qty", "limit", "stop", "status", "reason", "tag")
        return f"Order({', '.join(f'{name}={getattr(self, name)!r}' for name in shown if getattr(self, name))})"
