"""`candlebus monitor --web`: a read-only page of a run, served to this machine only."""

import sys
import threading
from collections import deque
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from engine.errors import UserError
from engine.live import tapes, wording
from engine.live.messages import AccountView, BarMessage, Board, Market, OrderMessage
from engine.live.wording import money, number
from engine.market.series import BarSeries
from engine.market.timeframes import MILLISECOND
from engine.report.candles import candle_chart
from engine.report.shell import Section, Table, live_page, live_update
from engine.terminal import show

_DEFAULT_PORTS = range(8711, 8731)
_POLL = 0.1  # seconds
_SHOWN_BARS = 240
_CHARTS = 3  # of one account
_FAR_BEHIND = 50_000  # messages; it is then quicker to skip to the latest bars


def serve(subscriber: Any, port: int | None, stop: threading.Event) -> None:
    """Until `stop`. It outlives the run, and follows it through restarts."""
    with closing(subscriber), _bound([*_DEFAULT_PORTS, 0] if port is None else [port]) as server:
        threading.Thread(target=server.serve_forever, args=(_POLL,), name="web", daemon=True).start()
        show(f"The page is at http://127.0.0.1:{server.server_port}/ (Ctrl-C stops it, and not the run)")
        bars: deque[BarMessage] = deque()
        following = None
        while not stop.is_set():
            board = subscriber.shown_board()
            if board.segment and board.last_ms is not None:
                market = board.segment.market
                subject = (subscriber.run, board.segment.number)
                if subject != following or (subscriber.cursor and subscriber.latest - subscriber.cursor > _FAR_BEHIND):
                    following, bars = subject, deque(maxlen=_SHOWN_BARS * len(market.symbols))
                    subscriber.rewind(board.last_ms - _SHOWN_BARS * market.bar_ms)
                server.latest = (board, list(bars))
                bars.extend(subscriber.receive(_POLL))
            else:
                server.latest = (board, [])
                subscriber.listen(_POLL)
        server.shutdown()


class _Server(ThreadingHTTPServer):
    latest: tuple[Board, list[BarMessage]] = (Board(folder=""), [])

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)


def _bound(ports: list[int]) -> _Server:
    reason = ""
    for port in ports:
        try:
            return _Server(("127.0.0.1", port), _Handler)
        except OSError as error:
            reason = error.strerror or ""
    raise UserError(f"cannot serve the page on port {ports[-1]}: {reason}; give another --port")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        # Another site could point its own name at this machine, and so read the page through the user's browser.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif (path := urlsplit(self.path).path) == "/":
            self._send(live_page(*_content(*self.server.latest)).encode(errors="replace"), "text/html; charset=utf-8")
        elif path == "/update":
            self._send(live_update(*_content(*self.server.latest)), "application/json")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *_: Any) -> None:
        pass

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), "Cache-Control": "no-store"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _content(board: Board, bars: list[BarMessage]) -> tuple[str, list[Section], str]:
    """The page's title, its sections and its lead."""
    lead = f"Feed: {wording.health(board)}"
    if not board.segment:
        return wording.title(board), [], lead
    market = board.segment.market
    sections = [Section("Accounts", [*wording.warnings(board), board.fees], _accounts(board))]
    latest = {(bar.time_ms, bar.symbol): bar for bar in bars if bar.symbol in market.symbols}
    tape = tapes.of_messages([latest[key] for key in sorted(latest)], market)
    for account in board.accounts:
        sections += _account_sections(account, market, [series for series in tape.series if len(series)])
    return wording.title(board), sections, " · ".join([lead, *wording.market_facts(board, market)])


def _accounts(board: Board) -> Table:
    rows = [
        [
            wording.account_name(account),
            money(account.equity, account),
            wording.change(account.equity, account.starting_equity),
            money(sum(position.profit for position in account.positions.values()), account, "+"),
            money(account.cash, account),
            f"{account.fills:,}",
            f"{account.open_orders:,}",
        ]
        for account in board.accounts
    ]
    return Table(("Strategy", "Equity", "Return", "Open profit", "Cash", "Fills", "Open orders"), rows)


def _account_sections(account: AccountView, market: Market, series: list[BarSeries]) -> list[Section]:
    name, several = account.strategy, len(market.symbols) > 1
    positions = [
        [f"{number(one.qty)} {symbol * several}".rstrip(), number(one.entry_price), money(one.profit, account, "+")]
        for symbol, one in account.positions.items()
    ]
    facts = wording.account_facts(account, market)
    sections = [_listing(wording.account_name(account), ("Position", "Entry price", "Open profit"), positions, facts)]

    active = {
        *account.positions,
        *(one.symbol for one in account.orders),
        *(one.symbol for one in account.latest_fills),
    }
    for one in ([one for one in series if one.symbol in active] or series[:1])[:_CHARTS]:
        sections.append(Section(f"{name}: {one.symbol}", figure=_chart(account, market, one)))
    orders = [[wording.order_text(one, several), str(one.order_id), one.tag] for one in account.orders]
    fills = [
        [market.time_text(one.time_ms), wording.fill_text(one, several), number(one.price) + " (late)" * one.late]
        for one in reversed(account.latest_fills)
    ]
    return [
        *sections,
        _listing(f"{name}: open orders", ("Order", "Id", "Tag"), orders, []),
        _listing(f"{name}: latest fills", ("Fill", "Trade", "Price"), fills, []),
    ]


def _listing(title: str, headings: tuple[str, ...], rows: list[list[str]], text: list[str]) -> Section:
    """An empty one keeps its place, so that the page does not jump."""
    return (
        Section(title, text, Table(headings, rows)) if rows else Section(title, [*text, f"No {headings[0].lower()}."])
    )


def _chart(account: AccountView, market: Market, series: BarSeries) -> Any:
    length, first, last = market.bar_ms * MILLISECOND, int(series.times[0]), int(series.times[-1])
    fills = [
        (one.time_ms * MILLISECOND, one.side, one.qty, one.price, one.fee, one.order_id, one.liquidity, one.tag)
        for one in account.latest_fills
        if one.symbol == series.symbol and first <= one.time_ms * MILLISECOND <= last
    ]
    orders = [
        (min(max(one.time_ms * MILLISECOND + length, first), last), last + length, *_terms(one))
        for one in account.orders
        if one.symbol == series.symbol and (one.limit or one.stop)
    ]
    return candle_chart(series, length, _columns(fills, _FILL), _columns(sorted(orders), _ORDER))


_TERMS = [("side", "O"), ("qty", "f8"), ("price", "f8")]
_FILL = np.dtype([("time", "i8"), *_TERMS, ("fee", "f8"), ("order_id", "i8"), ("type", "O"), ("tag", "O")])
_TEXTS = [(name, "O") for name in ("type", "status", "reason", "tag")]
_ORDER = np.dtype([("time", "i8"), ("end", "i8"), *_TERMS, ("order_id", "i8"), *_TEXTS])


def _terms(order: OrderMessage) -> tuple[Any, ...]:
    kind = "stop" if order.stop else "limit"
    return order.side, order.qty or np.nan, order.stop or order.limit, order.order_id, kind, "open", "", order.tag


def _columns(rows: list[tuple[Any, ...]], fields: np.dtype[np.void]) -> dict[str, Any]:
    records = np.array(rows, fields)
    return {name: records[name] for name in fields.names or ()}
