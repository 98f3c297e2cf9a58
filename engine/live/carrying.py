"""What becomes of the accounts between one segment and the next."""

from collections.abc import Mapping, Sequence

import structlog
from msgspec.structs import replace

from engine.core.snapshot import Opening
from engine.errors import UserError
from engine.live.journal import Journal, Segment
from engine.live.messages import BarMessage, Market, SegmentMessage

log = structlog.get_logger()


def check_symbols(openings: Mapping[str, Opening], market: Market) -> None:
    for name, opening in openings.items():
        for symbol in [*opening.positions, *(order.symbol for order in opening.orders)]:
            if symbol not in market.symbols:
                raise UserError(
                    f"{name} has a position or an order in {symbol}, which this run leaves out; keep that symbol, "
                    "or choose another --out for new accounts"
                )


def kept_from_the_past(openings: dict[str, Opening], journal: Journal, old: Market) -> dict[str, Opening]:
    """On longer bars, the first may have opened before a carried order was placed, so it must not fill on that."""
    placed = max((bar.time_ms + old.bar_ms for bar in journal.latest(BarMessage, 1)), default=0) / 1000
    return {
        name: replace(opening, orders=[replace(order, not_before=placed, rested=False) for order in opening.orders])
        for name, opening in openings.items()
    }


def warn_of_changes(old: SegmentMessage, new: SegmentMessage, accounts: Mapping[str, Opening]) -> None:
    for name, account in accounts.items():
        if name in old.strategies and name not in new.strategies:
            hint = "it is not valued, and its orders do not fill, until a new segment has a strategy of this name"
            facts = {"cash": account.cash, "positions": account.positions, "open_orders": len(account.orders)}
            log.warning("account set aside", strategy=name, **facts, hint=hint)
        elif name in new.strategies and old.broker.cash != new.broker.cash:
            log.warning("broker.cash is for new accounts; this one keeps its own", strategy=name, cash=account.cash)


def first_cash(name: str, segments: Sequence[Segment]) -> float:
    """What the account was opened with, in whichever segment that was."""
    opened = [one for one in segments if name in one.message.strategies and name not in one.recipe.openings]
    return opened[-1].message.broker.cash
