"""Draws a run's board in the terminal, for the run itself and for the monitor."""

import sys
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from engine.live import wording
from engine.live.messages import AccountView, Board, Market
from engine.live.wording import few, money, number
from engine.terminal import printable

_STATE_STYLES = {"live": "bold green", "stale": "bold red", "retrying": "bold yellow"}
_LEVEL_STYLES = {"error": "red", "warning": "yellow"}
_SHOWN_FILLS = 6
_SHOWN_ORDERS = 3


def live_view(board: Callable[[], Board]) -> Live:
    """It redraws from a thread of its own, so a slow step never freezes it."""
    return Live(
        get_renderable=lambda: draw(board()), refresh_per_second=2, transient=True, redirect_stderr=sys.stderr.isatty()
    )


def print_event(console: Console, facts: dict[str, Any]) -> None:
    """Above the view, which already shows all that is going well: warnings, and what the strategies log."""
    if facts["level"] == "info" and "bar_time" not in facts:
        return
    shown = {key: value for key, value in facts.items() if key not in ("timestamp", "level", "event", "traceback")}
    details = ", ".join(f"{key} {value}" for key, value in shown.items())
    line = f"{facts['timestamp'][11:19]} {facts['event']}: {details}".removesuffix(": ")
    console.print(_text(line, _LEVEL_STYLES.get(facts["level"], "")))
    for part in str(facts.get("traceback", "")).splitlines():
        console.print(_text(part, "dim"))


def draw(board: Board, hint: str = "Ctrl-C to stop") -> RenderableType:
    segment = board.segment
    health = _text(wording.health(board), _STATE_STYLES.get(board.state, "bold"))
    parts: list[RenderableType] = [Text("   ").join([_text(wording.title(board), "bold"), health])]
    if segment:
        market = segment.market
        parts += [_text("   ".join(wording.market_facts(board, market))), _text(board.fees, "dim"), Text()]
        parts += [_accounts(board, market), Text(), *_remarks(board, market), *_fills(board, market)]
    places = [board.folder, f"segment {segment.number}" if segment and segment.number > 1 else "", board.address]
    return Group(*parts, _text("   ".join(filter(None, [*places, hint])), "dim"))


def _accounts(board: Board, market: Market) -> Table:
    headings = ("Strategy", "Equity", "Return", "Position", "Entry", "Open profit", "Open orders")
    table = _table(headings, left=("Strategy", "Open orders"))
    several = len(market.symbols) > 1
    for account in board.accounts:
        held = account.positions
        sizes = few([f"{number(one.qty)} {symbol * several}".rstrip() for symbol, one in held.items()])
        shown = list(held.values())[: wording.SHOWN_SYMBOLS]
        orders = [wording.order_text(order, several) for order in account.orders[:_SHOWN_ORDERS]]
        table.add_row(
            _text(wording.account_name(account), _name_style(account)),
            money(account.equity, account),
            _signed(wording.change(account.equity, account.starting_equity)),
            _lines(sizes),
            _lines([number(one.entry_price) for one in shown]),
            Text("\n").join([_signed(money(one.profit, account, "+")) for one in shown] or [Text("-")]),
            _lines(few(orders, account.open_orders)),
        )
    return table


def _name_style(account: AccountView) -> str:
    return "bold red" if account.halted else "bold yellow" if account.paused else ""


def _remarks(board: Board, market: Market) -> list[Text]:
    facts = {account.strategy: wording.account_facts(account, market) for account in board.accounts}
    remarks = [_text(f"{name}: {'; '.join(own)}") for name, own in facts.items() if own]
    remarks += [_text(warning, "yellow") for warning in wording.warnings(board)]
    return [*remarks, Text()] if remarks else []


def _fills(board: Board, market: Market) -> list[RenderableType]:
    fills = sorted((fill for account in board.accounts for fill in account.latest_fills), key=lambda fill: -fill.seq)
    latest = f"Latest of {sum(account.fills for account in board.accounts):,} fills"
    table = _table((latest, "Strategy", "Trade", "Price", ""), left=(latest, "Strategy", "Trade"))
    for fill in fills[:_SHOWN_FILLS]:
        trade = _text(wording.fill_text(fill, len(market.symbols) > 1))
        late = Text("late" * fill.late, "yellow")
        table.add_row(market.time_text(fill.time_ms), _text(fill.strategy), trade, number(fill.price), late)
    return [table, Text()] if fills else []


def _table(headings: tuple[str, ...], left: tuple[str, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right", overflow="fold")
    return table


def _signed(figure: str) -> Text:
    return Text(figure, "red" if figure.startswith("-") else "green" if figure.strip("+0.%") else "")


def _lines(lines: list[str]) -> Text:
    return Text("\n").join(map(_text, lines or ["-"]))


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a terminal's control codes: names and errors are the user's, or a peer's."""
    return Text(printable(text), style)
