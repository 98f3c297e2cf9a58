"""A run's board and its events in words, for the terminal, the web page and the alerts."""

from collections.abc import Mapping

from engine.data.fees import fee_notes
from engine.live.commands import Command
from engine.live.messages import (
    AccountView,
    Board,
    CommandMessage,
    DelistingMessage,
    FillMessage,
    HaltMessage,
    Market,
    OrderMessage,
    SegmentMessage,
)

SHOWN_SYMBOLS = 6


def number(value: float) -> str:
    return f"{value:,.8g}" if 1e-4 <= abs(value) < 1e8 else f"{value:,.12f}".rstrip("0").rstrip(".")


def money(value: float, account: AccountView, sign: str = "") -> str:
    return f"{value:{sign}z,.{2 if account.starting_equity >= 100 else 8}f}"


def change(now: float, then: float) -> str:
    return f"{now / then - 1 if then > 0 else 0:+z.2%}"


def few(items: list[str], total: int | None = None) -> list[str]:
    shown = items[:SHOWN_SYMBOLS]
    rest = (total or len(items)) - len(shown)
    return [*shown, f"and {rest:,} more"] if rest else shown


def fees(segment: SegmentMessage) -> list[str]:
    traded = [symbol for symbol in segment.market.symbols if symbol not in segment.market.watch]
    return fee_notes(traded, segment.broker, segment.rules, segment.fee_source)


def title(board: Board) -> str:
    return f"Paper trading {board.segment.market if board.segment else ''}".rstrip()


def health(board: Board) -> str:
    return board.state + (f": {board.detail}" if board.detail else "")


def market_facts(board: Board, market: Market) -> list[str]:
    facts = few([f"{symbol} {number(price)}" for symbol, price in board.prices.items()])
    if board.last_ms is not None:
        age = "" if board.now_ms is None else f", closed {_duration(board.now_ms - board.last_ms - market.bar_ms)} ago"
        facts.append(f"last bar {market.time_text(board.last_ms)}{age}")
    return [*facts, f"{board.bars:,} traded"]


def account_name(account: AccountView) -> str:
    return account.strategy + " HALTED" * bool(account.halted) + " PAUSED" * bool(account.paused)


def account_facts(account: AccountView, market: Market) -> list[str]:
    """What its figures do not show."""
    facts = [account.decision] if account.decision else []
    facts += [
        f"{kind} {'received' if amount > 0 else 'paid'} {money(abs(amount), account)}"
        for kind, amount in account.payments.items()
        if amount
    ]
    if 0 < len(account.paused) < len(market.symbols):
        facts.append(f"paused in {', '.join(few(account.paused))}")
    return facts + [f"{command.action} waits for the bar under way to close" for command in account.waiting]


def warnings(board: Board) -> list[str]:
    """Halts first. A note that several strategies share is given once."""
    owners: dict[str, list[str]] = {}
    for account in board.accounts:
        for note in account.notes:
            owners.setdefault(note, []).append(account.strategy)
    halts = [f"{account.strategy} halted: {account.halted}" for account in board.accounts if account.halted]
    return [*halts, *board.notes, *(f"{', '.join(names)}: {note}" for note, names in owners.items())]


def order_text(order: OrderMessage, with_symbol: bool) -> str:
    size = number(order.qty) if order.qty else f"{order.weight:.0%}" if order.weight else ""
    prices = [f"{name} {number(price)}" for name, price in (("stop", order.stop), ("limit", order.limit)) if price]
    return " ".join(filter(None, [order.side, size, order.symbol * with_symbol, *(prices or ["at market"])]))


def fill_text(fill: FillMessage, with_symbol: bool) -> str:
    return f"{fill.side} {number(fill.qty)} {fill.symbol * with_symbol}".rstrip()


def command_text(command: Command | CommandMessage) -> str:
    return f"{command.action} {command.strategy or 'every strategy'}" + f" in {command.symbol}" * bool(command.symbol)


def event_text(event: FillMessage | HaltMessage | CommandMessage | DelistingMessage, market: Market) -> str:
    if isinstance(event, HaltMessage):
        return f"{event.strategy} halted: {event.error}"
    if isinstance(event, CommandMessage):
        return f"Command: {command_text(event)}"
    if isinstance(event, DelistingMessage):
        return f"{event.symbol} has had no bar for two weeks, and is taken as delisted"
    trade = f"{'bought' if event.side == 'buy' else 'sold'} {number(event.qty)} {event.symbol} at {number(event.price)}"
    remarks = [f"order {event.order_id}", event.tag, f"bar of {market.time_text(event.time_ms)}", "late" * event.late]
    return f"{event.strategy} {trade} ({', '.join(filter(None, remarks))})"


def summary_lines(board: Board, earlier_equities: Mapping[str, float]) -> list[str]:
    lines = ["Daily summary"]
    for account in board.accounts:
        earlier = earlier_equities.get(account.strategy, account.starting_equity)
        held = few([f"{number(position.qty)} {symbol}" for symbol, position in account.positions.items()])
        lines.append(
            f"{account_name(account)}: equity {money(account.equity, account)}, "
            f"{change(account.equity, earlier)} since the last summary, "
            f"{change(account.equity, account.starting_equity)} in all; holds {', '.join(held) or 'nothing'}"
        )
    return lines


def _duration(milliseconds: int) -> str:
    seconds = max(milliseconds, 0) // 1000
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
