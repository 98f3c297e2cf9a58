"""The public spot endpoints of Binance, Kraken and Coinbase, each with its own paging.

`route` names the endpoint ("markets", "time" or "candles"), the symbol if any, and a function that gives the reply.
"""

from decimal import Decimal


def _text(number):
    return format(Decimal(repr(float(number))), "f")


def _symbol(exchange, market_id, separator=""):
    return next(symbol for symbol in exchange.symbols if symbol.replace("/", separator) == market_id)


class Binance:
    url_key, prefix = "public", "/api/v3"

    def route(self, exchange, path, query):
        if path == "/api/v3/exchangeInfo":
            return "markets", None, lambda: {"symbols": [self.market(exchange, name) for name in exchange.symbols]}
        if path == "/api/v3/time":
            return "time", None, lambda: {"serverTime": exchange.clock.now_ms()}
        if path == "/api/v3/klines":
            symbol = _symbol(exchange, query["symbol"])
            return "candles", symbol, lambda: self.candles(exchange, symbol, query)
        return None

    def market(self, exchange, symbol):
        base, quote = symbol.split("/")
        tick, lot, min_notional = map(_text, exchange.rules[symbol])
        filters = [
            {"filterType": "PRICE_FILTER", "tickSize": tick},
            {"filterType": "LOT_SIZE", "stepSize": lot, "minQty": lot},
            {"filterType": "NOTIONAL", "minNotional": min_notional},
        ]
        return {"symbol": base + quote, "baseAsset": base, "quoteAsset": quote, "status": "TRADING", "filters": filters}

    def candles(self, exchange, symbol, query):
        """The oldest rows from `startTime` on, or else the newest."""
        limit = min(int(query.get("limit", 500)), exchange.page_limit or 1000)
        if "startTime" in query:
            rows = exchange.visible(symbol, int(query["startTime"]), first=limit)
        else:
            rows = exchange.visible(symbol, last=limit)
        return [[time, *map(str, values)] for time, *values in rows]


class Kraken:
    url_key, prefix = "public", ""

    def route(self, exchange, path, query):
        def reply(result):
            return lambda: {"error": [], "result": result()}

        if path == "/0/public/Assets":
            codes = {code for symbol in exchange.symbols for code in symbol.split("/")}
            return "markets", None, reply(lambda: {code: {"altname": code, "decimals": 10} for code in codes})
        if path == "/0/public/AssetPairs":
            return "markets", None, reply(lambda: dict(self.market(exchange, name) for name in exchange.symbols))
        if path == "/0/public/Time":
            return "time", None, reply(lambda: {"unixtime": exchange.clock.now_ms() // 1000})
        if path == "/0/public/OHLC":
            symbol = _symbol(exchange, query["pair"])
            return "candles", symbol, reply(lambda: {query["pair"]: self.candles(exchange, symbol, query)})
        return None

    def market(self, exchange, symbol):
        base, quote = symbol.split("/")
        tick, lot, min_notional = exchange.rules[symbol]
        return base + quote, {
            "altname": base + quote,
            "base": base,
            "quote": quote,
            "status": "online",
            "pair_decimals": -Decimal(repr(tick)).adjusted(),
            "lot_decimals": -Decimal(repr(lot)).adjusted(),
            "costmin": _text(min_notional),
            "fees": [[0, 0.4]],
            "fees_maker": [[0, 0.25]],
        }

    def candles(self, exchange, symbol, query):
        """Only the newest 720 exist, and `since` is exclusive."""
        since = int(query.get("since", 0)) * 1000
        rows = [row for row in exchange.visible(symbol, last=720) if row[0] > since]
        return [[time // 1000, *map(str, prices), "0", str(volume), 1] for time, *prices, volume in rows]


class Coinbase:
    url_key, prefix = "rest", ""
    products = "/api/v3/brokerage/market/products"

    def route(self, exchange, path, query):
        if path in ("/v2/currencies", "/v2/currencies/crypto"):
            return "markets", None, lambda: {"data": []}
        if path == "/v2/exchange-rates":
            return "markets", None, lambda: {"data": {"rates": {}}}
        if path == self.products:
            symbols = [] if "product_type" in query else exchange.symbols
            return "markets", None, lambda: {"products": [self.market(exchange, name) for name in symbols]}
        if path == "/v2/time":
            return "time", None, lambda: {"data": {"epoch": exchange.clock.now_ms() // 1000}}
        if path.startswith(self.products) and path.endswith("/candles"):
            symbol = _symbol(exchange, path.split("/")[-2], "-")
            return "candles", symbol, lambda: {"candles": self.candles(exchange, symbol, query)}
        return None

    def market(self, exchange, symbol):
        base, quote = symbol.split("/")
        tick, lot, min_notional = map(_text, exchange.rules[symbol])
        return {
            "product_id": f"{base}-{quote}",
            "base_currency_id": base,
            "quote_currency_id": quote,
            "product_type": "SPOT",
            "price_increment": tick,
            "base_increment": lot,
            "quote_min_size": min_notional,
        }

    def candles(self, exchange, symbol, query):
        """A fixed window, both ends included, newest first."""
        rows = exchange.visible(symbol, int(query["start"]) * 1000, int(query["end"]) * 1000 + 1)
        names = ("start", "open", "high", "low", "close", "volume")
        return [dict(zip(names, map(str, [time // 1000, *values]), strict=True)) for time, *values in reversed(rows)]


PROTOCOLS = {"binance": Binance(), "kraken": Kraken(), "coinbase": Coinbase()}
