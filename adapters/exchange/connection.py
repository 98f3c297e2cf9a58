"""One ccxt client, fenced in: spot markets only, overridden URLs only, and every failure sorted into two kinds.

A fault that waiting may mend raises `Unavailable`; any other raises `UserError`.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ccxt

from engine.core.feed import FeedStopped
from engine.errors import UserError, did_you_mean

T = TypeVar("T")

_RATE_LIMITED = (418, 429)
_RATE_LIMIT_PAUSE = 2.0  # seconds, when the exchange names no wait
_REGION_BLOCKED = 451


class Unavailable(Exception):
    def __init__(self, reason: str, doubtful: bool = False) -> None:
        super().__init__(reason)
        self.doubtful = doubtful  # it looks more like a wrong address or request than an outage


class Connection:
    def __init__(self, name: str, config: dict[str, Any]) -> None:
        self.name = name
        self.api = _build(name, config)
        self.halt = threading.Event()
        self.answered = False
        self.reply_time_ms: int | None = None  # the Date header of the last reply
        self._status: int | None = None
        self._quiet_until = 0.0
        self._has_unread_rows = False
        self._hosts = {urlsplit(self.api.implode_hostname(url)).netloc for url in _overridden_urls(config)}
        if self._hosts:
            self.api.session.max_redirects = 0
        self._send, self.api.fetch = self.api.fetch, self._fetch
        self._read, self.api.on_rest_response = self.api.on_rest_response, self._on_reply
        self._parse_row, self.api.parse_ohlcv = self.api.parse_ohlcv, self._parse_timed_row

    @property
    def quiet_for(self) -> float:
        """Seconds until the exchange allows the next request."""
        return max(0.0, self._quiet_until - time.monotonic())

    def wait(self, seconds: float) -> None:
        if self.halt.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise FeedStopped

    def attempt(self, call: Callable[[], T]) -> T:
        self._status = None
        try:
            return call()
        except (UserError, Unavailable, FeedStopped):
            raise
        except Exception as error:  # ccxt's parsers raise anything at all on a reply of the wrong shape
            raise self._sorted(error) from None

    def candles(self, symbol: str, timeframe: str, since_ms: int | None, limit: int) -> list[list[Any]]:
        rows: list[list[Any]] = self.attempt(lambda: self.api.fetch_ohlcv(symbol, timeframe, since_ms, limit))
        if self._has_unread_rows and not rows:
            raise Unavailable("a list of something other than candles")
        return rows

    def _sorted(self, error: Exception) -> Exception:
        failed = self._status is not None and self._status >= 400
        said = str(error).partition("<!")[0].partition("<html")[0]  # an error page adds nothing to its status
        reason = f"{f'HTTP {self._status}' if failed else type(error).__name__}: {_one_line(said)}"
        if self._status == _REGION_BLOCKED:
            return UserError(
                f"{self.name} refuses requests from this region (HTTP 451); use an exchange that serves it, "
                "such as binanceus, kraken or coinbase"
            )
        if isinstance(error, ccxt.BadSymbol):
            return UserError(f"{self.name} does not know the symbol ({reason}); correct data.symbols")
        if isinstance(error, ccxt.AuthenticationError) and self._status in (None, 401):
            return UserError(f"{self.name} gives no candles without an API key, and none is ever sent; use another")
        if isinstance(error, ccxt.NotSupported | ccxt.ArgumentsRequired | ccxt.InvalidProxySettings):
            return UserError(f"ccxt cannot make this request of {self.name} ({reason}); check [data.ccxt]")
        return Unavailable(reason, doubtful=self._status == 404 or isinstance(error, ccxt.BadRequest))

    def _fetch(self, url: str, *request: Any, **named: Any) -> Any:
        if self._hosts and urlsplit(url).netloc not in self._hosts:
            raise UserError(
                f"data.ccxt.urls redirects {self.name}, but not its request for {url.partition('?')[0]}; "
                "override that URL too"
            )
        self.wait(self.quiet_for)
        self._status = None
        reply = self._send(url, *request, **named)
        # ccxt passes an empty body, HTML or broken JSON on to parsers that read it as "no candles".
        if not isinstance(reply, list | dict) or reply == {}:
            raise Unavailable(f"a reply that holds no data: {_one_line(str(reply))!r}")
        self._has_unread_rows = isinstance(reply, list) and bool(reply)
        return reply

    def _on_reply(self, status: int, reason: str, url: str, method: str, headers: Mapping[str, str], *rest: Any) -> Any:
        self.answered = True
        self._status = status
        self.reply_time_ms = _http_time_ms(headers.get("Date", ""))
        if status >= 400:
            pause = self._retry_after(headers.get("Retry-After", ""))
            if pause is None and status in _RATE_LIMITED:
                pause = _RATE_LIMIT_PAUSE
            self._quiet_until = time.monotonic() + (pause or 0.0)
        return self._read(status, reason, url, method, headers, *rest)

    def _retry_after(self, text: str) -> float | None:
        with contextlib.suppress(ValueError):
            return float(text)
        until_ms = _http_time_ms(text)
        return None if until_ms is None else (until_ms - (self.reply_time_ms or time.time() * 1000)) / 1000

    def _parse_timed_row(self, *raw: Any, **named: Any) -> Any:
        self._has_unread_rows = False
        row = self._parse_row(*raw, **named)
        if not row[0]:  # ccxt would drop it without a word, and it would pass for a gap
            raise Unavailable(f"a candle with no time: {_one_line(str(raw[0]))}")
        return row


def _build(name: str, config: dict[str, Any]) -> Any:
    if name not in ccxt.exchanges:
        raise UserError(f"ccxt has no exchange {name!r}; {did_you_mean(name.lower(), ccxt.exchanges)}")
    plain = getattr(ccxt, name)()
    if not (plain.has.get("spot") and plain.has.get("fetchOHLCV")):
        raise UserError(f"{name} has no spot candles in ccxt; use another exchange")
    # ccxt accepts any key, and a misspelt `urls` would send requests meant for a test server to the real exchange.
    _check_keys("data.ccxt", config, [*dir(plain), "sandbox", "testnet"])
    _check_keys("data.ccxt.urls", config.get("urls", {}), list(plain.urls))
    for key, least in (("timeout", 1), ("rateLimit", 0)):
        if key in config and not (isinstance(config[key], int | float) and least <= config[key] < 1e9):
            raise UserError(f"data.ccxt.{key} must be milliseconds, {least} or more, not {config[key]!r}")
    try:
        return type(plain)(plain.deep_extend({"options": _spot_only(plain.options)}, config))
    except (ccxt.BaseError, TypeError, AttributeError) as error:
        raise UserError(f"ccxt refuses [data.ccxt]: {_one_line(str(error))}") from None


def _check_keys(where: str, table: object, known: list[str]) -> None:
    if not isinstance(table, dict):
        raise UserError(f"{where} must be a table, not {table!r}")
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known)
            raise UserError(f"unknown key '{where}.{key}'; {hint if len(hint) < 200 else 'see the ccxt manual'}")


def _spot_only(defaults: dict[str, Any]) -> dict[str, Any]:
    """Options that keep ccxt from loading derivatives, which live on other hosts, and from scraping web pages."""
    options: dict[str, Any] = {"defaultType": "spot"}
    markets = defaults.get("fetchMarkets")
    types = markets.get("types") if isinstance(markets, dict) else None
    if isinstance(types, list) and "spot" in types:
        options["fetchMarkets"] = {"types": ["spot"]}
    elif isinstance(types, dict):
        options["fetchMarkets"] = {"types": {kind: kind == "spot" for kind in types}}
    for method in ("fetchMarkets", "fetchCurrencies"):
        if isinstance(defaults.get(method), dict) and "webApiEnable" in defaults[method]:
            options.setdefault(method, {})["webApiEnable"] = False
    return options


def _overridden_urls(config: dict[str, Any]) -> Iterator[str]:
    pending = [config.get("urls", {}).get("api", {})]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending.extend(inner for key, inner in value.items() if key != "ws")
        elif isinstance(value, str) and value.startswith(("http://", "https://")):
            yield value
        else:
            raise UserError(f"data.ccxt.urls.api holds {value!r}; a URL starts with http:// or https://")


def _http_time_ms(text: str) -> int | None:
    try:
        return int(parsedate_to_datetime(text).timestamp() * 1000)
    except ValueError:
        return None


def _one_line(text: str) -> str:
    """A server's words, made safe and short for a terminal or a log."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text[:200]).split())
