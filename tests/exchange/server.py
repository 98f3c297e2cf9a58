"""An exchange on loopback, for the real ccxt client, in this process or another.

    with LoopbackExchange(symbols=["BTC/USDT", "ETH/USDT"], closed=100) as exchange:
        feed = load_adapter("exchange").open_feed(exchange.settings())
        command = [sys.executable, "-m", "engine.paper", *exchange.arguments()]   # or write exchange.toml()
        exchange.fail("502", times=3)      # any name in faults.py
        exchange.close_candles(5)          # the clock stands still unless it is moved, or given a speed

Candles are addressed by their row number in `exchange.bars[symbol]`. A symbol like "BTC/USDT:USDT" is a perpetual: its
rates are in `exchange.funding[symbol]`, by the time in milliseconds that each is due. Its mark is MARK_ABOVE higher.
"""

import json
import random
import threading
import time
import tomllib
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pandas as pd

from benchmarks.harness import seeded_bars
from engine.data.exchange_settings import ExchangeSettings
from engine.market.timeframes import parse_timeframe
from tests.exchange.faults import FAULTS, TRANSIENT, Fault
from tests.exchange.protocols import PROTOCOLS

MARK_ABOVE = 0.25
HOUR = 3_600_000


def exchange_bars(count, seed=0, timeframe="1m", start="2024-01-01"):
    """A random walk with prices in whole cents."""
    bars = seeded_bars(count, seed).round(2)
    step = "MS" if timeframe == "1M" else pd.Timedelta(parse_timeframe(timeframe), "us")
    bars.index = pd.date_range(start, periods=count, freq=step, tz="UTC", name="time", unit="us")
    return bars


def seeded_rates(due_ms):
    rates = np.random.default_rng(0).integers(1, 1000, len(due_ms)) / 1e6
    return dict(zip(due_ms, rates.tolist(), strict=True))


class Request(NamedTuple):
    endpoint: str  # one of protocols.py, or "unknown"
    symbol: str | None
    query: dict
    at: float  # time.monotonic()
    fault: Fault | None


class ServerClock:
    """Runs at `speed` times real time: 0 stands still."""

    def __init__(self, now_ms, speed):
        self._state = now_ms, time.monotonic(), speed

    def now_ms(self):
        reading, at, speed = self._state
        return int(reading + (time.monotonic() - at) * 1000 * speed)

    def set(self, now_ms=None, speed=None):
        now_ms = self.now_ms() if now_ms is None else now_ms
        self._state = now_ms, time.monotonic(), self._state[2] if speed is None else speed

    def advance(self, seconds):
        self.set(self.now_ms() + seconds * 1000)


class LoopbackExchange:
    """`bars` maps symbols to frames; without it each of `symbols` gets `count` seeded ones. At first, `closed` of
    the candles have closed. The one after them is served unfinished, with values that differ from its final ones."""

    def __init__(
        self, protocol="binance", *, symbols=("BTC/USDT",), timeframe="1m", bars=None, count=2000, closed=100, speed=0
    ):
        self.name = protocol
        self.timeframe = timeframe
        self.bars = bars or {symbol: exchange_bars(count, seed, timeframe) for seed, symbol in enumerate(symbols)}
        self.symbols = list(self.bars)
        self.rules = dict.fromkeys(self.symbols, (0.01, 0.00001, 5.0))  # tick, lot, minimum notional
        self.delisted = set()  # Binance only: listed with the status BREAK
        self.removed = set()  # no longer listed at all
        self.states_fees = True  # Kraken only
        self.funding_lag_ms = 0  # a rate is published this long after it was due
        self.page_limit = None  # Binance only: shrink pages silently
        self.shows_unfinished = True
        self.lag_ms = 0  # candles are served as they stood this long ago
        self.repeats_rows = False
        self.requests = []
        self._times = {symbol: frame.index.as_unit("ms").asi8 for symbol, frame in self.bars.items()}
        columns = ["open", "high", "low", "close", "volume"]
        self._values = {symbol: frame[columns].to_numpy(float, copy=True) for symbol, frame in self.bars.items()}
        self._hidden = {symbol: np.zeros(len(frame), bool) for symbol, frame in self.bars.items()}
        self.length_ms = parse_timeframe(timeframe) // 1000
        self._protocol = PROTOCOLS[protocol](self)
        interval = HOUR if protocol == "hyperliquid" else 8 * HOUR
        due = range(
            self.time_ms(0) // interval * interval - 24 * HOUR,
            self.time_ms(len(self.bars[self.symbols[0]])) + 24 * HOUR,
            interval,
        )
        self.funding = {symbol: seeded_rates(due) for symbol in self.symbols if ":" in symbol}
        self._faults = []
        self._fault_rate, self._fault_names, self._random = 0, [], random.Random(0)
        self._lock = threading.Lock()
        self.clock = ServerClock(self.time_ms(closed) + 1, speed)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.exchange, self._server.protocol = self, self._protocol
        self._server.handle_error = lambda *_: None  # a killed client resets its connection
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.closing = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    # Pointing a client here

    @property
    def url(self):
        return next(iter(self._urls.values()))

    @property
    def _urls(self):
        host = f"http://127.0.0.1:{self._server.server_port}"
        return {f"urls.api.{key}": host + path for key, path in self._protocol.urls}

    def settings(self, ccxt=None, **keys):
        config = tomllib.loads(self.toml())["data"]["ccxt"] | (ccxt or {})
        keys = {"exchange": self.name, "symbols": tuple(self.symbols), "timeframe": self.timeframe, **keys}
        return ExchangeSettings(ccxt=config, **keys)

    def arguments(self):
        keys = self._urls | {"enableRateLimit": "false"}
        return [word for key, value in keys.items() for word in ("--set", f"data.ccxt.{key}={value}")]

    def toml(self, **keys):
        """A config's whole [data] table."""
        keys = {"exchange": self.name, "symbols": self.symbols, "timeframe": self.timeframe, **keys}
        keys |= {f"ccxt.{key}": value for key, value in (self._urls | {"enableRateLimit": False}).items()}
        return "[data]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    # Time and candles

    def time_ms(self, row):
        """When candle `row` of the first symbol opens. It may lie past the last one."""
        times = self._times[self.symbols[0]]
        return int(times[min(row, len(times) - 1)]) + max(0, row - len(times) + 1) * self.length_ms

    def close_candles(self, count=1):
        """Jump to just after the close of the next `count` candles."""
        current = np.searchsorted(self._times[self.symbols[0]], self.clock.now_ms(), "right") - 1
        self.clock.set(self.time_ms(current + count) + 1)

    def hide(self, symbol, start=0, stop=None):
        """Withhold rows: a gap, or a silent symbol. `reveal` makes them late."""
        self._hidden[symbol][start:stop] = True

    def reveal(self, symbol):
        self._hidden[symbol][:] = False

    def revise(self, symbol, row, **values):
        """Change what is served from now on. `bars` keeps the original."""
        for name, value in values.items():
            self._values[symbol][row, ["open", "high", "low", "close", "volume"].index(name)] = value

    def visible(self, symbol, since_ms=0, until_ms=2**62, first=None, last=None, marks=False):
        now, times = self.clock.now_ms() - self.lag_ms, self._times[symbol]
        start, stop = np.searchsorted(times, [since_ms, min(until_ms, now + 1)])
        hidden = self._hidden[symbol]
        if first:
            stop = min(stop, start + first + np.count_nonzero(hidden))
        rows = (start + np.flatnonzero(~hidden[start:stop]))[-last if last else 0 : first]
        pairs = zip(times[rows].tolist(), (self._values[symbol][rows] + marks * MARK_ABOVE).tolist(), strict=True)
        served = [[opened, *values] for opened, values in pairs]
        if served and now < self._close_ms(served[-1][0]):
            opened, price, *_ = served.pop()
            if self.shows_unfinished:
                served.append([opened, price, price, price, price, 0.5])
        return served + served[-2:] if self.repeats_rows else served

    def published(self, symbol, since_ms, until_ms):
        """The funding rates within those times. Each is stamped a moment after it was due."""
        until_ms = min(until_ms, self.clock.now_ms() - self.funding_lag_ms + 1)
        stamped = sorted((due + 47, rate) for due, rate in self.funding[symbol].items())
        return [(at, rate) for at, rate in stamped if since_ms <= at < until_ms]

    def next_funding(self, symbol):
        return min((due for due in self.funding[symbol] if due > self.clock.now_ms()), default=0)

    def _close_ms(self, open_ms):
        if self.timeframe == "1M":
            return (pd.Timestamp(open_ms, unit="ms") + pd.DateOffset(months=1)).value // 1000
        return open_ms + self.length_ms

    # Faults

    def fail(self, fault, times=1, endpoint="candles", symbol=None, after=0):
        """Spoil the next `times` requests to `endpoint` (None: any), once `after` of them have gone through."""
        with self._lock:
            self._faults.append([FAULTS.get(fault, fault), times, endpoint, symbol, after])

    def fail_at_random(self, rate, seed=0, names=tuple(TRANSIENT)):
        self._fault_rate, self._fault_names, self._random = rate, list(names), random.Random(seed)

    def recover(self):
        with self._lock:
            self._faults.clear()
            self._fault_rate = 0

    def asked(self, endpoint="candles"):
        return [request for request in self.requests if request.endpoint == endpoint]

    def take_fault(self, endpoint, symbol):
        with self._lock:
            for entry in self._faults:
                fault, times, its_endpoint, its_symbol, after = entry
                if times > 0 and its_endpoint in (None, endpoint) and its_symbol in (None, symbol):
                    entry[4 if after else 1] -= 1
                    return None if after else fault
            return FAULTS[self._random.choice(self._fault_names)] if self._random.random() < self._fault_rate else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)))

    def answer(self, query):
        exchange, path = self.server.exchange, unquote(urlsplit(self.path).path)
        endpoint, symbol, reply = self.server.protocol.route(path, query) or ("unknown", None, None)
        fault = exchange.take_fault(endpoint, symbol) if reply else Fault(404, "Not Found")
        exchange.requests.append(Request(endpoint, symbol, query, time.monotonic(), fault))
        status, body, retry_after, delivery = fault or Fault()
        self.close_connection = delivery != "whole" or exchange.closing.is_set()
        if delivery == "silent":
            self.connection.recv(1)  # until the client hangs up
        if delivery in ("silent", "dropped") or exchange.closing.is_set():
            return
        date = formatdate(exchange.clock.now_ms() / 1000, usegmt=True)
        if body is None:
            result = reply()
            status, body = result[:2] if isinstance(result, Fault) else (status, json.dumps(result))
        data = body.encode()
        self.send_response_only(status)
        self.send_header("Date", date)
        self.send_header("Content-Type", "text/html" if data.startswith(b"<") else "application/json")
        self.send_header("Content-Length", str(len(data)))
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if delivery == "truncated" else data)
