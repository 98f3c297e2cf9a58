"""Draws a run's board in the terminal, for the run itself and for the monitor."""

import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from engine.live.messages import AccountView, Board, OrderMessage

_STATE_STYLES = {"live": "bold green", "stale": "bold red", "retrying": "bold yellow"}
_DAY_MS = 86_400_000
_SHOWN_SYMBOLS = 6


def live_view(board: Callable[[], Board]) -> Live:
    """It redraws from a thread of its own, so a slow step never freezes it."""
    return Live(
        get_renderable=lambda: draw(board()), refresh_per_second=2, transient=True, redirect_stderr=sys.stderr.isatty()
    )


def print_event(console: Console, facts: dict[str, Any]) -> None:
    """Above the view, which already shows all that is going well."""
    if facts["level"] == "info":
        return
    shown = {key: value for key, value in facts.items() if key not in ("timestamp", "level", "event", "traceback")}
    line = (
        f"{facts['timestamp'][11:19]} {facts['event']}: {', '.join(f'{key} {value}' for key, value in shown.items())}"
    )
    console.print(_text(line.removesuffix(": "), "red" if facts["level"] == "error" else "yellow"))
    for part in facts.get("traceback", "").splitlines():
        console.print(_text(part, "dim"))


def draw(board: Board, hint: str = "Ctrl-C to stop") -> RenderableType:
    segment = board.segment
    title = _text(f"Paper trading {segment.market if segment else ''}".rstrip(), "bold")
    state = _text(board.state + (f": {board.detail}" if board.detail else ""), _STATE_STYLES.get(board.state, "bold"))
    parts: list[RenderableType] = [Text("   ").join([title, state])]
    if segment:
        parts += [_prices(board, segment.market.bar_ms), Text(), _accounts(board), Text(), *_remarks(board)]
        if board.fills:
            parts += [_fills(board, segment.market.bar_ms), Text()]
    places = [board.folder, f"segment {segment.number}" if segment and segment.number > 1 else "", board.address]
    return Group(*parts, _text("   ".join(filter(None, [*places, hint])), "dim"))


def _prices(board: Board, bar_ms: int) -> Text:
    prices = [f"{symbol} {_number(price)}" for symbol, price in board.prices.items()]
    parts = prices[:_SHOWN_SYMBOLS] + ([f"and {len(prices) - _SHOWN_SYMBOLS} more"] if prices[_SHOWN_SYMBOLS:] else [])
    if board.last_ms is not None:
        age = "" if board.now_ms is None else f", closed {_duration(board.now_ms - board.last_ms - bar_ms)} ago"
        parts.append(f"last bar {_time(board.last_ms, bar_ms)}{age}")
    return _text("   ".join([*parts, f"{board.bars:,} traded"]))


def _accounts(board: Board) -> Table:
    table = _table(
        ("Strategy", "Equity", "Return", "Position", "Fills", "Open orders"), left=("Strategy", "Open orders")
    )
    several = len(board.prices) > 1
    for account in board.accounts:
        change = account.equity / account.starting_equity - 1 if account.starting_equity > 0 else 0.0
        held = [f"{_number(units)} {symbol if several else ''}".rstrip() for symbol, units in account.positions.items()]
        table.add_row(
            _text(f"{account.strategy} HALTED", "bold red") if account.halted else _text(account.strategy),
            f"{account.equity:,.2f}",
            Text(f"{change:+.2%}", "green" if change > 0 else "red" if change < 0 else ""),
            _lines(held[:_SHOWN_SYMBOLS], len(held)),
            f"{account.fills:,}",
            _lines([_order(order, several) for order in account.orders], account.open_orders),
        )
    return table


def _remarks(board: Board) -> list[Text]:
    halts = [
        _text(f"{account.strategy} halted: {account.halted}", "red") for account in board.accounts if account.halted
    ]
    owners: dict[str, list[AccountView]] = {}
    for account in board.accounts:
        for note in account.notes:
            owners.setdefault(note, []).append(account)
    notes = [f"{', '.join(account.strategy for account in own)}: {note}" for note, own in owners.items()]
    remarks = [*halts, *(_text(note, "yellow") for note in notes)]
    return [*remarks, Text()] if remarks else []


def _fills(board: Board, bar_ms: int) -> Table:
    table = _table(("Latest fills", "Strategy", "Trade", "Price", ""), left=("Latest fills", "Strategy", "Trade"))
    for fill in reversed(board.fills):
        trade = f"{fill.side} {_number(fill.qty)} {fill.symbol if len(board.prices) > 1 else ''}"
        late = Text("late" if fill.late else "", "yellow")
        table.add_row(_time(fill.time_ms, bar_ms), _text(fill.strategy), _text(trade), _number(fill.price), late)
    return table


def _table(headings: tuple[str, ...], left: tuple[str, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right", overflow="fold")
    return table


def _order(order: OrderMessage, several: bool) -> str:
    size = _number(order.qty) if order.qty else f"{order.weight:.0%}" if order.weight else ""
    prices = [f"{name} {_number(price)}" for name, price in (("stop", order.stop), ("limit", order.limit)) if price]
    return " ".join(filter(None, [order.side, size, order.symbol if several else "", *(prices or ["at market"])]))


def _lines(shown: list[str], total: int) -> Text:
    lines = shown + ([f"and {total - len(shown)} more"] if total > len(shown) else [])
    return Text("\n").join(map(_text, lines or ["-"]))


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a terminal's control codes: names and errors are the user's, or a peer's."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)


def _number(value: float) -> str:
    return f"{value:,.8g}" if abs(value) >= 1e-4 and abs(value) < 1e8 else f"{value:,.12f}".rstrip("0").rstrip(".")


def _time(time_ms: int, bar_ms: int) -> str:
    pattern = "%Y-%m-%d" if bar_ms >= _DAY_MS else "%Y-%m-%d %H:%M" if bar_ms >= 60_000 else "%Y-%m-%d %H:%M:%S"
    return format(datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time_ms), pattern)


def _duration(milliseconds: int) -> str:
    seconds = max(milliseconds, 0) // 1000
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
