"""`python -m engine.data download`: fetch an exchange's history into the cache."""

from typing import Any

import msgspec

from engine.cli import apply_overrides, command_parser
from engine.core.settings import broker_settings
from engine.data.exchange_settings import ExchangeSettings
from engine.data.fees import fee_notes
from engine.plugins import load_adapter
from engine.schema import convert
from engine.terminal import show


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    data: ExchangeSettings


def main(arguments: list[str]) -> None:
    settings = _read_settings(arguments)
    for symbol, bars in load_adapter("exchange").download(settings).items():
        first, last = (f"{time:%Y-%m-%d %H:%M:%S}" for time in bars.index[[0, -1]])
        rules = bars.attrs.get("rules", {})
        fees = fee_notes([symbol], broker_settings({}, rules), rules, bars.attrs["fee_source"]) if rules else []
        show(
            f"{symbol} {settings.timeframe}: {len(bars):,} candles from {first} to {last} UTC "
            f"({bars.attrs['fetched']:,} new)"
        )
        if "funding" in bars:
            show(f"  funding at {(bars['funding'] != 0).sum():,} of them, {bars['funding'].sum():+.4%} in all")
        for line in (f"in {bars.attrs['file']}", *fees, *(f"note: {note}" for note in bars.attrs["notes"])):
            show(f"  {line}")


def _read_settings(arguments: list[str]) -> ExchangeSettings:
    parser = command_parser(
        "data download",
        "Fetch an exchange's candles into the cache. Only missing ones are fetched, and no API key is needed.",
        "candlebus data download --exchange binance --symbol BTC/USDT --timeframe 1h --start 2020-01-01",
    )
    parser.add_argument("--exchange", required=True, metavar="ID", help="a ccxt id, such as binance or kraken")
    parser.add_argument(
        "--symbol",
        required=True,
        action="extend",
        nargs="+",
        dest="symbols",
        metavar="SYMBOL",
        help="one or more spot markets or perpetuals, such as BTC/USDT or BTC/USDT:USDT",
    )
    parser.add_argument("--timeframe", required=True, help="the length of a candle, such as 1m, 4h or 1d")
    parser.add_argument("--start", required=True, metavar="DATE", help="the first opening time wanted, in UTC")
    parser.add_argument("--end", metavar="DATE", help="stop before this time (default: the last finished candle)")
    parser.add_argument("--cache", metavar="DIR", help="default: $CANDLEBUS_CACHE, or your cache folder")
    options = vars(parser.parse_args(arguments))
    overrides = options.pop("overrides")
    table: dict[str, Any] = {"data": options}
    apply_overrides(table, overrides)
    return convert(table, _Settings).data
