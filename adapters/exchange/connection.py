"""One ccxt client, which keeps to the user's URLs and the exchange's rate limits, and retries what fails.

A fault that waiting may mend raises `Unavailable`; any other raises `UserError`.
"""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ccxt

from engine.core.feed import FeedStopped
from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError, did_you_mean
from engine.terminal import counted, printable

from .corrections import BAN_SECONDS, CCXT_DEFAULTS, MARKET_DATA_URL
from .markets import is_perpetual

T = TypeVar("T")

FIRST_BACKOFF = 0.2  # seconds
_LONGEST_BACKOFF = 15.0
_LONGEST_PAUSE = 600.0  # a download or a start-up ends rather than sit out a longer ban
_LONGEST_FIRST_PAUSE = 30.0  # sooner if all that the exchange has ever said is 403, which may be a region block
_DOUBTFUL_RETRIES = 5
# Seconds of silence after each refusal in a row that names no wait. Most limits are counted by the minute.
_RATE_LIMIT_PAUSES = (2.0, 8.0, 30.0, 65.0)
_SHORTEST_BAN = 120.0
_FORBIDDEN, _BANNED, _TOO_MANY, _REGION_BLOCKED = 403, 418, 429, 451


class Unavailable(Exception):
    def __init__(self, reason: str, doubtful: bool = False) -> None:
        super().__init__(reason)
        self.doubtful = doubtful  # it looks more like a wrong address or request than an outage


class ExchangeDown(UserError):
    """The retries ran out."""


class UnknownSymbol(UserError):
    pass


def backoff(failures: int) -> float:
    return min(FIRST_BACKOFF * 1.5 ** min(failures - 1, 100), _LONGEST_BACKOFF)


class Connection:
    """`warn(event, **facts)` hears of each retry. Without `expect_outages`, a host that never answers is soon left."""

    def __init__(self, settings: ExchangeSettings, warn: Callable[..., None], expect_outages: bool = False) -> None:
        self.name = str(settings.exchange)
        self.api = _build(settings)
        self.warn = warn
        self.halt = threading.Event()
        self.last_date = 0, -math.inf  # the last reply's Date header, and our monotonic time then
        self._retries = settings.retries
        self._is_reachable = expect_outages
        self._has_served = False
        self._status: int | None = None
        self._path = ""
        self._refusals: Counter[str] = Counter()  # in a row, by path, since a limit may hold for one endpoint only
        self._quiet_until = 0.0
        self._stated_wait: float | None = None
        self._has_unread_rows = False
        self._hosts: set[str] = set()
        if (urls := set(_overridden_urls(settings.ccxt))) - {MARKET_DATA_URL}:
            self._hosts = {urlsplit(self.api.implode_hostname(url)).netloc for url in urls}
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
        self._status = self._stated_wait = None
        try:
            return call()
        except (UserError, Unavailable, FeedStopped):
            raise
        except Exception as error:  # ccxt's parsers raise anything at all on a reply of the wrong shape
            self._quiet_until = time.monotonic() + self._pause_after(error)
            raise self._sorted(error) from None

    def retrying(self, question: Callable[[], T]) -> T:
        """Ask until there is an answer, or `settings.retries` have failed."""
        failures = 0
        while True:
            try:
                return question()
            except Unavailable as fault:
                failures += 1
                is_hopeful = self._is_reachable and not fault.doubtful
                if failures > (self._retries if is_hopeful else min(self._retries, _DOUBTFUL_RETRIES)):
                    raise ExchangeDown(
                        f"{self.name} failed {failures} times in a row ({fault}); "
                        "check the network and [data.ccxt], then run again"
                    ) from None
                never_welcome = self._status == _FORBIDDEN and not self._has_served
                if self.quiet_for > (_LONGEST_FIRST_PAUSE if never_welcome else _LONGEST_PAUSE):
                    raise ExchangeDown(
                        f"{self.name} allows no request for {counted(round(self.quiet_for / 60), 'minute')} ({fault}); "
                        f"run again then{'. If that fails too, it does not serve your region' * never_welcome}"
                    ) from None
                self.back_off(failures, fault)

    def back_off(self, failures: int, fault: Unavailable) -> None:
        seconds = max(backoff(failures), self.quiet_for)
        self.warn("retrying", seconds=round(seconds, 1), reason=str(fault))
        self.wait(seconds)

    def candles(self, symbol: str, timeframe: str, since_ms: int | None, limit: int, **params: str) -> list[list[Any]]:
        rows: list[list[Any]] = self.attempt(lambda: self.api.fetch_ohlcv(symbol, timeframe, since_ms, limit, params))
        if self._has_unread_rows and not rows:
            raise Unavailable("a list of something other than candles")
        return rows

    def _pause_after(self, error: Exception) -> float:
        if self._stated_wait is not None:
            return self._stated_wait
        is_limit = isinstance(error, ccxt.RateLimitExceeded | ccxt.DDoSProtection)
        if not (is_limit or self._status in (_FORBIDDEN, _BANNED, _TOO_MANY)):
            return 0.0
        self._refusals[self._path] += 1
        pause = _RATE_LIMIT_PAUSES[: self._refusals[self._path]][-1]
        return BAN_SECONDS.get((self.name, self._status or 0), _SHORTEST_BAN if self._status == _BANNED else pause)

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
            return UnknownSymbol(f"{self.name} does not know the symbol ({reason}); correct data.symbols")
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
        self._status, self._stated_wait, self._path = None, None, urlsplit(url).path
        reply = self._send(url, *request, **named)
        self._has_served = True
        del self._refusals[self._path]
        if isinstance(reply, str) and reply.isdecimal():  # valid JSON that ccxt leaves as text, and reads as a list
            reply = [int(reply)]
        # ccxt passes an empty body, HTML or broken JSON on to parsers that read it as "no candles".
        if not isinstance(reply, list | dict) or reply == {}:
            raise Unavailable(f"a reply that holds no data: {_one_line(str(reply))!r}")
        self._has_unread_rows = isinstance(reply, list) and bool(reply)
        return reply

    def _on_reply(self, status: int, reason: str, url: str, method: str, headers: Mapping[str, str], *rest: Any) -> Any:
        self._is_reachable = True
        self._status = status
        date_ms = _http_time_ms(headers.get("Date", "")) or int(time.time() * 1000)
        self.last_date = date_ms, time.monotonic()
        if status >= 400:
            self._stated_wait = _retry_after(headers.get("Retry-After", ""), date_ms)
        return self._read(status, reason, url, method, headers, *rest)

    def _parse_timed_row(self, *raw: Any, **named: Any) -> Any:
        self._has_unread_rows = False
        row = self._parse_row(*raw, **named)
        if not row[0]:  # ccxt would drop it without a word, and it would pass for a gap
            raise Unavailable(f"a candle with no time: {_one_line(str(raw[0]))}")
        return row


def _build(settings: ExchangeSettings) -> Any:
    name, config = str(settings.exchange), settings.ccxt
    if name not in ccxt.exchanges:
        raise UserError(f"ccxt has no exchange {name!r}; {did_you_mean(name.lower(), ccxt.exchanges)}")
    plain = getattr(ccxt, name)()
    kinds = {"swap" if is_perpetual(symbol) else "spot" for symbol in settings.symbols}
    if not plain.has.get("fetchOHLCV") or ("spot" in kinds and not plain.has.get("spot")):
        raise UserError(f"{name} has no spot candles in ccxt; use another exchange, or a symbol like 'BTC/USDT:USDT'")
    # ccxt accepts any key, and a misspelt `urls` would send requests meant for a test server to the real exchange.
    _check_keys("data.ccxt", config, [*dir(plain), "sandbox", "testnet"])
    _check_keys("data.ccxt.urls", config.get("urls", {}), list(plain.urls))
    for key, least in (("timeout", 1), ("rateLimit", 0)):
        if key in config and not (isinstance(config[key], int | float) and least <= config[key] < 1e9):
            raise UserError(f"data.ccxt.{key} must be milliseconds, {least} or more, not {config[key]!r}")
    try:
        options = {"options": _only_markets(kinds, plain.options)}
        return type(plain)(plain.deep_extend(options, CCXT_DEFAULTS.get(name, {}), config))
    except (ccxt.BaseError, TypeError, AttributeError) as error:
        raise UserError(f"ccxt refuses [data.ccxt]: {_one_line(str(error))}") from None


def _check_keys(where: str, table: object, known: list[str]) -> None:
    if not isinstance(table, dict):
        raise UserError(f"{where} must be a table, not {table!r}")
    for key in table:
        if key not in known:
            hint = did_you_mean(key, known)
            raise UserError(f"unknown key '{where}.{key}'; {hint if len(hint) < 200 else 'see the ccxt manual'}")


def _only_markets(kinds: set[str], defaults: dict[str, Any]) -> dict[str, Any]:
    """Options that keep ccxt from loading other kinds of market, which live on other hosts, and from scraping pages."""
    options: dict[str, Any] = {"defaultType": min(kinds)}
    wanted = kinds | {"linear"} if "swap" in kinds else kinds  # some exchanges list their perpetuals under that name
    markets = defaults.get("fetchMarkets")
    types = markets.get("types") if isinstance(markets, dict) else None
    if isinstance(types, list) and wanted.intersection(types):
        options["fetchMarkets"] = {"types": [kind for kind in types if kind in wanted]}
    elif isinstance(types, dict):
        options["fetchMarkets"] = {"types": {kind: kind in wanted for kind in types}}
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


def _retry_after(text: str, now_ms: int) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text)
    until_ms = _http_time_ms(text)
    return None if until_ms is None else (until_ms - now_ms) / 1000


def _http_time_ms(text: str) -> int | None:
    try:
        return int(parsedate_to_datetime(text).timestamp() * 1000)
    except ValueError:
        return None


def _one_line(text: str) -> str:
    """A server's words, made safe and short for a terminal or a log."""
    return printable(" ".join(text[:200].split()))
