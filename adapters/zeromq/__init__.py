"""Carries a paper run's messages to other processes. `docs/paper-messages.md` gives the wire format."""

import threading

from engine.data.exchange_settings import ExchangeSettings
from engine.live.addresses import Locator

from .feed import FollowerFeed
from .publisher import Publisher
from .subscriber import Subscriber


def open_publisher(addresses: list[str]) -> Publisher:
    """On the first of `addresses` that is free."""
    return Publisher(addresses)


def subscribe(locate: Locator, topic: str | None = None, *, prompt: bool = True) -> Subscriber:
    """To all of a run's messages, or to one topic. With "heartbeat" it keeps only the run's `board`.

    Unless it is `prompt`, it asks for messages after each heartbeat, and the run need not publish them as they come.
    """
    return Subscriber(locate, topic, prompt)


def open_feed(locate: Locator, wanted: ExchangeSettings, stop: threading.Event) -> FollowerFeed:
    """Another run's candles. It waits for that run to answer."""
    return FollowerFeed(locate, wanted, stop)
