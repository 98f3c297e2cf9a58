"""Candles from any ccxt spot exchange: cached history and a live feed. ccxt loads with the first request."""

import threading
from typing import TYPE_CHECKING

from engine.core.feed import Feed
from engine.data.exchange_settings import ExchangeSettings

from .rules import broker_defaults, check_one_quote

if TYPE_CHECKING:
    import pandas as pd


def download(settings: ExchangeSettings) -> dict[str, "pd.DataFrame"]:
    """Each symbol's candles, fetching what the cache lacks. `attrs` holds `symbol`, `notes`, `fetched`, `file`."""
    from .history import read_history

    return read_history(settings)[0]


def load_history(settings: ExchangeSettings) -> tuple[dict[str, "pd.DataFrame"], dict[str, object]]:
    """What `download` gives, and the `[broker]` keys that the market dictates."""
    from .history import read_history

    check_one_quote(settings.symbols)
    frames, rules = read_history(settings)
    return frames, broker_defaults(rules)


def open_feed(settings: ExchangeSettings, stop: threading.Event | None = None) -> Feed:
    """The exchange's live candles. Opening sends no request."""
    from .feed import ExchangeFeed

    check_one_quote(settings.symbols)
    return ExchangeFeed(settings, stop or threading.Event())
