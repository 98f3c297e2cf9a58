"""Published facts about exchanges that ccxt lacks or has wrong, and that no reply reveals. Keys are ccxt ids."""

from typing import Any

# Binance's main host refuses requests from the US. This one serves spot market data only, and everywhere.
MARKET_DATA_URL = "https://data-api.binance.vision/api/v3"

# Defaults for the ccxt constructor, under the user's own `[data.ccxt]`.
CCXT_DEFAULTS: dict[str, dict[str, Any]] = {
    "binance": {"urls": {"api": {"public": MARKET_DATA_URL}}},
    "bitfinex": {"rateLimit": 800},  # it allows 30 candle requests a minute, and ccxt's pace would make 89
}

# How long an HTTP status with no Retry-After means that we must stay away.
BAN_SECONDS = {("bybit", 403): 600.0}

# The maker and taker fees that ccxt falls back on, and the exchange's own for its lowest tier.
OUTDATED_FEES = {"kraken": ((0.0016, 0.0026), (0.004, 0.008), "Kraken's lowest tier as of September 2026")}

# ccxt gives these exchanges' perpetual volume in the base currency, and pages their funding rates by date.
PERPETUAL_EXCHANGES = ("binance", "binanceusdm", "bybit", "hyperliquid", "okx")
