"""Spot markets and perpetuals through ccxt: cached history and a live feed. ccxt loads with the first request."""

import threading
from typing import TYPE_CHECKING

from engine.core.feed import Feed
from engine.data.exchange_settings import ExchangeSettings

from .markets import broker_defaults, check_one_currency

if TYPE_CHECKING:
    import pandas as pd


def download(settings: ExchangeSettings) -> dict[str, "pd.DataFrame"]:
    """Each symbol's bars, fetching what the cache lacks.

    `attrs` holds `symbol`, `notes`, `fetched`, `file`, `rules` (as `[broker]` keys) and `fee_source`.
    """
    from .history import read_history

    return read_history(settings)


def load_history(settings: ExchangeSettings) -> tuple[dict[str, "pd.DataFrame"], dict[str, object]]:
    """What `download` gives, and the `[broker]` keys that the market dictates."""
    check_one_currency(settings.symbols)
    frames = download(settings)
    return frames, broker_defaults({symbol: frame.attrs["rules"] for symbol, frame in frames.items()})


def open_feed(settings: ExchangeSettings, stop: threading.Event | None = None) -> Feed:
    """The exchange's live candles. Opening sends no request."""
    from .feed import ExchangeFeed

    check_one_currency(settings.symbols)
    return ExchangeFeed(settings, stop or threading.Event())
