"""A paper run's log: JSON lines on stderr, or warnings above the live view."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from engine.live.messages import BarMessage, FillMessage, Message, topic_of

log = structlog.get_logger()

_LOGGED_FILLS = 200  # of one transaction in a replay


def write_json_line(facts: dict[str, Any]) -> None:
    with suppress(OSError, ValueError, TypeError):  # a log that cannot be written is no reason to stop trading
        sys.stderr.write(json.dumps(facts, default=str) + "\n")


def log_to(*writers: Callable[[dict[str, Any]], None]) -> None:
    def deliver(_logger: object, _method: str, facts: Any) -> Any:
        for write in writers:
            write({key: facts.get(key, "") for key in ("timestamp", "level", "event")} | facts)
        raise structlog.DropEvent

    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso", utc=True), deliver],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
    )


def committed(told: Sequence[Message]) -> None:
    """One timestamp is logged whole. Of a replay's many, only the fills, unless those are too many to read."""
    bars = [message for message in told if type(message) is BarMessage and message.last]
    fills = [message for message in told if type(message) is FillMessage]
    for message in told if len(bars) <= 1 else fills if len(fills) <= _LOGGED_FILLS else ():
        log.info(topic_of(type(message)), **msgspec.structs.asdict(message))
    if len(bars) > 1:
        log.info("replayed", bars=len(bars), fills=len(fills), time_ms=bars[-1].time_ms)
