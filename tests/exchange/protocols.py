"""The public endpoints of each exchange, with its own paging, as its documentation and ccxt's source describe them.

`routes` maps a path to an endpoint ("markets", "time", "candles", "marks", "funding" or "schedule") and its reply.
"""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

from tests.exchange.faults import FATAL, Fault

DAY = 86_400_000
EVER = 2**62
OHLCV = ("open", "high", "low", "close", "volume")


def _text(number):
    return format(Decimal(repr(float(number))), "f")


def _decimals(step):
    return -Decimal(repr(step)).adjusted()


def _iso(time_ms):
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%S}"


def _from_iso(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def _pair(symbol):
    return symbol.partition(":")[0].split("/")


def _named(values):
    return dict(zip(OHLCV, map(str, values), strict=True))


class Protocol:
    urls = (("public", ""),)  # each key under ccxt's urls.api, and the path that it adds to the host
    market_id = "{base}{quote}"
    symbol_key = "symbol"
    path_pattern = "$^"  # its named groups join the query

    def __init__(self, exchange):
        self.exchange = exchange

    def route(self, path, query):
        """The endpoint, the symbol if any, and a function that gives the reply or a `Fault`."""
        if match := re.fullmatch(self.path_pattern, path):
            path, query = "candles", query | match.groupdict()
        if not (found := self.routes(query).get(path)):
            return None
        endpoint, reply = found
        if endpoint in ("markets", "time"):
            return endpoint, None, lambda: self.wrap(reply())
        symbols = self.listed(self.is_perpetual(path, query))
        symbol = next((name for name in symbols if self.id(name) == query[self.symbol_key]), None)
        return endpoint, symbol, lambda: self.wrap(reply(symbol, query)) if symbol else FATAL["-1121"]

    def wrap(self, result):
        return result

    def is_perpetual(self, path, query):
        return False

    def id(self, symbol):
        base, quote = _pair(symbol)
        return self.market_id.format(base=base, quote=quote)

    def listed(self, perpetual=False):
        exchange = self.exchange
        return [name for name in exchange.symbols if (":" in name) == perpetual and name not in exchange.removed]

    def markets(self, perpetual=False):
        rules = self.exchange.rules
        return [self.market(name, *_pair(name), *rules[name]) for name in self.listed(perpetual)]

    def now(self):
        return self.exchange.clock.now_ms()


class Binance(Protocol):
    urls = (("public", "/api/v3"), ("fapiPublic", "/fapi/v1"))

    def routes(self, query):
        return {
            "/api/v3/exchangeInfo": ("markets", lambda: {"symbols": self.markets()}),
            "/api/v3/time": ("time", lambda: {"serverTime": self.now()}),
            "/api/v3/klines": ("candles", self.candles),
            "/fapi/v1/exchangeInfo": ("markets", lambda: {"symbols": self.markets(perpetual=True)}),
            "/fapi/v1/time": ("time", lambda: {"serverTime": self.now()}),
            "/fapi/v1/klines": ("candles", self.candles),
            "/fapi/v1/markPriceKlines": ("marks", lambda symbol, query: self.candles(symbol, query, marks=True)),
            "/fapi/v1/fundingRate": ("funding", self.funding),
            "/fapi/v1/premiumIndex": ("schedule", lambda one, _: {"nextFundingTime": self.exchange.next_funding(one)}),
        }

    def is_perpetual(self, path, query):
        return path.startswith("/fapi")

    def market(self, symbol, base, quote, tick, lot, min_notional):
        filters = [
            {"filterType": "PRICE_FILTER", "tickSize": _text(tick)},
            {"filterType": "LOT_SIZE", "stepSize": _text(lot), "minQty": _text(lot)},
            {"filterType": "NOTIONAL", "minNotional": _text(min_notional)},
        ]
        status = "BREAK" if symbol in self.exchange.delisted else "TRADING"
        contract = {"contractType": "PERPETUAL", "marginAsset": quote} if ":" in symbol else {}
        return dict(symbol=base + quote, baseAsset=base, quoteAsset=quote, status=status, filters=filters, **contract)

    def candles(self, symbol, query, marks=False):
        """The oldest rows from `startTime` on, or else the newest."""
        limit = min(int(query.get("limit", 500)), self.exchange.page_limit or 1000)
        which = {"first": limit} if "startTime" in query else {"last": limit}
        rows = self.exchange.visible(symbol, int(query.get("startTime", 0)), marks=marks, **which)
        return [[time, *map(str, values)] for time, *values in rows]

    def funding(self, symbol, query):
        """The oldest first."""
        rates = self.exchange.published(symbol, int(query["startTime"]), int(query["endTime"]) + 1)
        rates = rates[: int(query["limit"])]
        return [{"symbol": self.id(symbol), "fundingTime": at, "fundingRate": _text(rate)} for at, rate in rates]


class Kraken(Protocol):
    symbol_key = "pair"

    def routes(self, query):
        codes = {code for symbol in self.exchange.symbols for code in _pair(symbol)}
        return {
            "/0/public/Assets": ("markets", lambda: {code: {"altname": code, "decimals": 10} for code in codes}),
            "/0/public/AssetPairs": ("markets", lambda: {market["altname"]: market for market in self.markets()}),
            "/0/public/Time": ("time", lambda: {"unixtime": self.now() // 1000}),
            "/0/public/OHLC": ("candles", self.candles),
        }

    def wrap(self, result):
        return {"error": [], "result": result}

    def market(self, symbol, base, quote, tick, lot, min_notional):
        states_fees = self.exchange.states_fees
        return {
            "altname": base + quote,
            "base": base,
            "quote": quote,
            "status": "online",
            "pair_decimals": _decimals(tick),
            "lot_decimals": _decimals(lot),
            "costmin": _text(min_notional),
            "fees": [[0, 0.4]] * states_fees,
            "fees_maker": [[0, 0.25]] * states_fees,
            "fee_volume_currency": "ZUSD",
        }

    def candles(self, symbol, query):
        """Only the newest 720 exist, and `since` is exclusive."""
        since = int(query.get("since", 0)) * 1000
        rows = [row for row in self.exchange.visible(symbol, last=720) if row[0] > since]
        return {query["pair"]: [[at // 1000, *map(str, prices), "0", str(volume), 1] for at, *prices, volume in rows]}


class Coinbase(Protocol):
    urls = (("rest", ""),)
    market_id = "{base}-{quote}"
    path_pattern = "/api/v3/brokerage/market/products/(?P<symbol>.*)/candles"

    def routes(self, query):
        products = [] if "product_type" in query else self.markets()
        return {
            "/v2/currencies": ("markets", lambda: {"data": []}),
            "/v2/currencies/crypto": ("markets", lambda: {"data": []}),
            "/v2/exchange-rates": ("markets", lambda: {"data": {"rates": {}}}),
            "/api/v3/brokerage/market/products": ("markets", lambda: {"products": products}),
            "/v2/time": ("time", lambda: {"data": {"epoch": self.now() // 1000}}),
            "candles": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {
            "product_id": self.id(symbol),
            "base_currency_id": base,
            "quote_currency_id": quote,
            "product_type": "SPOT",
            "price_increment": _text(tick),
            "base_increment": _text(lot),
            "quote_min_size": _text(min_notional),
        }

    def candles(self, symbol, query):
        """A fixed window, both ends included, newest first."""
        rows = self.exchange.visible(symbol, int(query["start"]) * 1000, int(query["end"]) * 1000 + 1)
        return {"candles": [{"start": str(time // 1000), **_named(values)} for time, *values in reversed(rows)]}


class Bybit(Protocol):
    def routes(self, query):
        markets = [] if "status" in query else self.markets(self.is_perpetual("", query))
        return {
            "/v5/market/instruments-info": ("markets", lambda: {"category": query["category"], "list": markets}),
            "/v5/market/time": ("time", dict),
            "/v5/market/kline": ("candles", self.candles),
            "/v5/market/mark-price-kline": ("marks", lambda symbol, query: self.candles(symbol, query, marks=True)),
            "/v5/market/funding/history": ("funding", self.funding),
            "/v5/market/tickers": ("schedule", self.schedule),
        }

    def wrap(self, result):
        return {"retCode": 0, "result": result, "time": self.now()}

    def is_perpetual(self, path, query):
        return query.get("category") == "linear"

    def market(self, symbol, base, quote, tick, lot, min_notional):
        lots = dict.fromkeys(("basePrecision", "qtyStep", "minOrderQty"), _text(lot))
        lots |= dict.fromkeys(("minOrderAmt", "minNotionalValue"), _text(min_notional))
        contract = {"contractType": "LinearPerpetual", "fundingInterval": 480} if ":" in symbol else {}
        filters = {"lotSizeFilter": lots, "priceFilter": {"tickSize": _text(tick)}}
        return dict(symbol=base + quote, baseCoin=base, quoteCoin=quote, status="Trading", **filters, **contract)

    def candles(self, symbol, query, marks=False):
        rows = self.exchange.visible(symbol, int(query["start"]), first=int(query["limit"]), marks=marks)
        return {"list": [list(map(str, row[: 5 if marks else 6])) for row in reversed(rows)]}

    def funding(self, symbol, query):
        """The newest first."""
        rates = self.exchange.published(symbol, int(query["startTime"]), int(query["endTime"]) + 1)
        newest = rates[::-1][: min(int(query["limit"]), 200)]
        record = {"symbol": self.id(symbol)}
        return {"list": [record | {"fundingRateTimestamp": str(at), "fundingRate": _text(rate)} for at, rate in newest]}

    def schedule(self, symbol, query):
        return {"list": [{"symbol": self.id(symbol), "nextFundingTime": str(self.exchange.next_funding(symbol))}]}


class Okx(Protocol):
    urls = (("rest", ""),)
    market_id = "{base}-{quote}"
    symbol_key = "instId"
    contract_size = 0.01

    def routes(self, query):
        marks = ("marks", lambda symbol, query: self.candles(symbol, query, marks=True))
        return {
            "/api/v5/public/instruments": ("markets", lambda: self.markets(query["instType"] == "SWAP")),
            "/api/v5/public/time": ("time", lambda: [{"ts": str(self.now())}]),
            "/api/v5/market/candles": ("candles", self.candles),
            "/api/v5/market/history-candles": ("candles", self.candles),
            "/api/v5/market/mark-price-candles": marks,
            "/api/v5/market/history-mark-price-candles": marks,
            "/api/v5/public/funding-rate-history": ("funding", self.funding),
            "/api/v5/public/funding-rate": ("schedule", self.schedule),
        }

    def wrap(self, result):
        return {"code": "0", "data": result}

    def is_perpetual(self, path, query):
        return query["instId"].endswith("-SWAP")

    def id(self, symbol):
        return super().id(symbol) + "-SWAP" * (":" in symbol)

    def market(self, symbol, base, quote, tick, lot, min_notional):
        kind = {"instType": "SPOT", "baseCcy": base, "quoteCcy": quote}
        if ":" in symbol:
            kind = {"instType": "SWAP", "uly": f"{base}-{quote}", "settleCcy": quote, "ctVal": self.contract_size}
        return dict(instId=self.id(symbol), state="live", tickSz=tick, lotSz=_text(lot), minSz=_text(lot), **kind)

    def candles(self, symbol, query, marks=False):
        """Between two times, both left out, newest first. A perpetual's volume is in contracts and then in coins."""
        limit = min(int(query["limit"]), 100 if marks else 300)
        rows = self.exchange.visible(symbol, int(query["before"]) + 1, int(query["after"]), last=limit, marks=marks)
        size = self.contract_size if ":" in symbol else 1
        rows = [[*row[:5], 1] if marks else [*row[:5], row[5] / size, row[5]] for row in reversed(rows)]
        return [list(map(str, row)) for row in rows]

    def funding(self, symbol, query):
        """The newest first, and only those of three months."""
        since = max(int(query["before"]) + 1, self.now() - 90 * DAY)
        rates = self.exchange.published(symbol, since, int(query["after"]))[::-1][: min(int(query["limit"]), 400)]
        return [{"instId": self.id(symbol), "fundingTime": str(at), "realizedRate": _text(rate)} for at, rate in rates]

    def schedule(self, symbol, query):
        return [{"instId": self.id(symbol), "fundingTime": str(self.exchange.next_funding(symbol))}]


class Hyperliquid(Protocol):
    """Perpetuals only. Every request is a POST to one path."""

    market_id = "{base}"
    symbol_key = "coin"

    def route(self, path, query):
        return super().route(query["type"], query | query.get("req", {}))

    def routes(self, query):
        prices = [{"markPx": "1000.5"}] * len(self.exchange.symbols)
        return {
            "spotMeta": ("markets", lambda: {"tokens": []}),
            "metaAndAssetCtxs": ("markets", lambda: [{"universe": self.markets(perpetual=True)}, prices]),
            "exchangeStatus": ("time", lambda: {"time": self.now()}),
            "candleSnapshot": ("candles", self.candles),
            "fundingHistory": ("funding", self.funding),
        }

    def is_perpetual(self, path, query):
        return True

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {"name": base, "szDecimals": _decimals(lot)}

    def candles(self, symbol, query):
        """Only the newest 5,000 exist."""
        rows = [row for row in self.exchange.visible(symbol, last=5000) if row[0] >= query["startTime"]]
        return [dict(zip("tohlcv", [time, *map(str, values)], strict=True)) for time, *values in rows]

    def funding(self, symbol, query):
        rates = self.exchange.published(symbol, query["startTime"], query["endTime"] + 1)[:500]
        return [{"coin": query["coin"], "time": at, "fundingRate": _text(rate)} for at, rate in rates]


class Mexc(Protocol):
    urls = (("spot.public", ""), ("contract.public", "/contract"))

    def routes(self, query):
        return {
            "/api/v3/exchangeInfo": ("markets", lambda: {"symbols": self.markets()}),
            "/contract/detail": ("markets", lambda: {"success": True, "data": []}),
            "/api/v3/time": ("time", lambda: {"serverTime": self.now()}),
            "/api/v3/klines": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        names = {"symbol": base + quote, "baseAsset": base, "quoteAsset": quote, "quoteAssetPrecision": _decimals(tick)}
        return names | {"status": "1", "isSpotTradingAllowed": True, "makerCommission": "0", "takerCommission": "0.001"}

    def candles(self, symbol, query):
        """ccxt asks for a window of 500, whatever the limit."""
        return self.exchange.visible(symbol, int(query["startTime"]), int(query["endTime"]), first=500)


class Hollaex(Protocol):
    urls = (("rest", ""),)
    market_id = "{base}-{quote}"

    def routes(self, query):
        return {
            "/v2/constants": ("markets", lambda: {"coins": {}, "pairs": {one["name"]: one for one in self.markets()}}),
            "/v2/chart": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {"name": self.id(symbol), "pair_base": base, "pair_2": quote, "active": True, "increment_price": tick}

    def candles(self, symbol, query):
        rows = self.exchange.visible(symbol, int(query["from"]) * 1000, int(query["to"]) * 1000 + 1)
        return [{"time": _iso(time) + ".000Z", **_named(values)} for time, *values in rows]


class Bullish(Protocol):
    path_pattern = "/v1/markets/(?P<symbol>.*)/candle"

    def routes(self, query):
        return {
            "/v1/assets": ("markets", list),
            "/v1/markets": ("markets", self.markets),
            "/v1/time": ("time", lambda: {"timestamp": self.now()}),
            "candles": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {"symbol": base + quote, "baseSymbol": base, "quoteSymbol": quote, "pricePrecision": _decimals(tick)}

    def candles(self, symbol, query):
        """The newest 100 of a window with both ends included, which can hold 101."""
        since, until = (_from_iso(query[f"createdAtDatetime[{end}]"]) for end in ("gte", "lte"))
        rows = self.exchange.visible(symbol, since, until + 1, last=100)
        return [{"createdAtTimestamp": str(time), **_named(values)} for time, *values in reversed(rows)]


class Bitbank(Protocol):
    urls = (("public", ""), ("markets", ""))
    market_id = "{base}_{quote}"
    path_pattern = r"/(?P<symbol>\w+)/candlestick/\w+/(?P<day>\d+)"

    def routes(self, query):
        return {"/spot/pairs": ("markets", lambda: {"pairs": self.markets()}), "candles": ("candles", self.candles)}

    def wrap(self, result):
        return result if isinstance(result, Fault) else {"success": 1, "data": result}

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {"name": self.id(symbol), "base_asset": base, "quote_asset": quote, "price_digits": _decimals(tick)}

    def candles(self, symbol, query):
        """One calendar day. There is no page for a day before the listing."""
        day = _from_iso(query["day"] + "T00Z")
        if day + DAY <= self.exchange.time_ms(0):
            return Fault(404, '{"success":0,"data":{"code":10000}}')
        rows = self.exchange.visible(symbol, day, day + DAY)
        return {"candlestick": [{"ohlcv": [[*map(str, values), time] for time, *values in rows]}]}


class Gate(Protocol):
    urls = (("public.spot", "/api/v4"), ("public.margin", "/api/v4"))
    market_id = "{base}_{quote}"
    symbol_key = "currency_pair"

    def routes(self, query):
        return {
            "/api/v4/spot/currencies": ("markets", list),
            "/api/v4/margin/currency_pairs": ("markets", list),
            "/api/v4/spot/currency_pairs": ("markets", self.markets),
            "/api/v4/spot/time": ("time", lambda: {"server_time": self.now()}),
            "/api/v4/spot/candlesticks": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return {"id": self.id(symbol), "fee": "0.2", "precision": _decimals(tick), "trade_status": "tradable"}

    def candles(self, symbol, query):
        since = int(query["from"]) * 1000
        if since < self.now() - 10_000 * self.exchange.length_ms:
            message = "Candlestick too long ago. Maximum 10000 points ago are allowed"
            return Fault(400, json.dumps({"label": "INVALID_PARAM_VALUE", "message": message}))
        rows = self.exchange.visible(symbol, since, int(query["to"]) * 1000 + 1)
        return [
            list(map(str, [t // 1000, 0, close, high, low, open_, volume]))
            for t, open_, high, low, close, volume in rows
        ]


class Bitfinex(Protocol):
    """It has no time endpoint."""

    market_id = "t{base}:{quote}"
    path_pattern = r"/v2/candles/trade:\w+:(?P<symbol>.*)/hist"

    def routes(self, query):
        return {"candles": ("candles", self.candles)}

    def route(self, path, query):
        if path.startswith("/v2/conf/"):
            return "markets", None, lambda: [self.markets() if "pub:info:pair" in path else []]
        return super().route(path, query)

    def market(self, symbol, base, quote, tick, lot, min_notional):
        return [f"{base}:{quote}", [None, None, None, _text(lot), "2000"]]

    def candles(self, symbol, query):
        which = {"first" if "start" in query else "last": int(query["limit"])}
        rows = self.exchange.visible(symbol, int(query.get("start", 0)), **which)
        return [[time, open_, close, high, low, volume] for time, open_, high, low, close, volume in rows]


class Bitstamp(Protocol):
    path_pattern = r"/v2/ohlc/(?P<symbol>\w+)/"

    def routes(self, query):
        return {
            "/v2/currencies/": ("markets", list),
            "/v2/markets/": ("markets", self.markets),
            "candles": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        names = {"market_symbol": base + quote, "base_currency": base, "counter_currency": quote, "market_type": "SPOT"}
        names |= {"description": f"{base} / {quote}", "minimum_order_value": _text(min_notional)}
        return names | {"trading": "Enabled", "base_decimals": _decimals(lot), "counter_decimals": _decimals(tick)}

    def candles(self, symbol, query):
        """The last rows up to `end`."""
        rows = self.exchange.visible(
            symbol, 0, int(query.get("end", EVER // 2000)) * 1000 + 1, last=int(query["limit"])
        )
        return {"data": {"ohlc": [{"timestamp": str(time // 1000), **_named(values)} for time, *values in rows]}}


class Backpack(Protocol):
    market_id = "{base}_{quote}"

    def routes(self, query):
        return {
            "/api/v1/assets": ("markets", list),
            "/api/v1/securities": ("markets", list),
            "/api/v1/markets": ("markets", self.markets),
            "/api/v1/time": ("time", self.now),  # a bare number
            "/api/v1/klines": ("candles", self.candles),
        }

    def market(self, symbol, base, quote, tick, lot, min_notional):
        names = {"symbol": self.id(symbol), "baseSymbol": base, "quoteSymbol": quote, "marketType": "SPOT"}
        return names | {"orderBookState": "Open", "filters": {"price": {"tickSize": _text(tick)}}}

    def candles(self, symbol, query):
        rows = self.exchange.visible(symbol, int(query["startTime"]) * 1000, int(query["endTime"]) * 1000)
        return [{"start": _iso(time).replace("T", " "), **_named(values)} for time, *values in rows]


class Upbit(Protocol):
    market_id = "{quote}-{base}"
    symbol_key = "market"

    def routes(self, query):
        return {"/v1/market/all": ("markets", self.markets), "/v1/candles/minutes/1": ("candles", self.candles)}

    def market(self, symbol, *rest):
        return {"market": self.id(symbol)}

    def candles(self, symbol, query):
        """The last rows before `to`, newest first."""
        until = _from_iso(query["to"]) if "to" in query else EVER
        names = ("opening_price", "high_price", "low_price", "trade_price", "candle_acc_trade_volume")
        rows = reversed(self.exchange.visible(symbol, 0, until, last=int(query["count"])))
        return [dict(zip(names, values, strict=True), candle_date_time_utc=_iso(time)) for time, *values in rows]


PROTOCOLS = {protocol.__name__.lower(): protocol for protocol in Protocol.__subclasses__()} | {"binanceusdm": Binance}
