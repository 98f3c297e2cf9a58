"""Opens the feed that a plan asks for: an exchange, a file, or another paper run."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from engine.core.feed import Feed
from engine.core.settings import broker_settings, settle
from engine.data.load import load_files
from engine.errors import UserError
from engine.live.addresses import locator
from engine.live.messages import REPLAY, Market
from engine.live.plan import Plan
from engine.market.series import FIELDS
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND, parse_timeframe
from engine.plugins import load_adapter


@dataclass(frozen=True)
class Source:
    feed: Feed
    market: Market
    notes: list[str] = field(default_factory=list)
    file: Tape | None = None  # all of a replay's bars

    def check_continues(self, journaled: Tape, name: object) -> None:
        """A file may go on from the journal or overlap it, but where it overlaps it must hold the same bars."""
        for new, old in zip(self.file.series if self.file else (), journaled.series, strict=False):
            _, in_new, in_old = np.intersect1d(new.times, old.times, assume_unique=True, return_indices=True)
            differs = np.zeros(len(in_new), bool)
            for column in FIELDS:
                differs |= getattr(new, column)[in_new] != getattr(old, column)[in_old]
            if differs.any():
                time = old.bar(in_old[differs.argmax()]).time
                problem = f"its {new.symbol} bar of {time:%Y-%m-%d %H:%M:%S} UTC differs from the journal's"
            elif len(new) and len(old) and not len(in_new) and new.times[0] < old.times[-1]:
                problem = "it starts before the journal ends, and shares no bar with it"
            else:
                continue
            raise UserError(f"{name} is not the file that this folder was replaying: {problem}; choose another --out")


def open_source(plan: Plan, journaled: Market | None, stop: threading.Event) -> Source:
    data, choices = plan.config.data, plan.choices
    if choices.replay:
        return _replay(plan, choices.replay, journaled)
    if choices.feed:
        feed = load_adapter("zeromq").open_feed(locator(choices.feed), data, stop)
        return Source(feed, feed.market)
    if not data.exchange:
        example = plan.path.parent / data.path if isinstance(data.path, str) else "FILE"
        raise UserError(
            f"{plan.path} names no exchange; add --exchange, --symbol and --timeframe, or use --replay {example}"
        )
    data.require("symbols", "timeframe")
    feed = load_adapter("exchange").open_feed(data, stop)
    return Source(feed, Market(data.exchange.lower(), feed.symbols, parse_timeframe(feed.timeframe) // MILLISECOND))


def _replay(plan: Plan, path: Path, journaled: Market | None) -> Source:
    """The file is read and split as a backtest of the config would do it."""
    config, data = plan.config, plan.config.data
    if not data.path and data.exchange:  # its dates choose what to download
        data = msgspec.structs.replace(data, start=None, end=None)
    if isinstance(data.path, dict) and not data.symbols:
        data = msgspec.structs.replace(data, symbols=tuple(data.path))
    frames = load_files(path.expanduser(), data, data.symbols[0] if len(data.symbols) == 1 else None).frames
    known = journaled if journaled and journaled.source == REPLAY else None
    if known and not data.symbols and len(frames) == len(known.symbols) == 1:
        frames = dict(zip(known.symbols, frames.values(), strict=True))  # the next file may have another name
    tape = Tape.of(frames)
    if (tape.times % MILLISECOND).any():
        raise UserError(f"{path}: paper trading keeps times in whole milliseconds, and this file has finer ones")

    bar_ms = tape.bar_length // MILLISECOND or (known.bar_ms if known else 0)
    first_step = config.split.first_traded_step(len(tape))
    rules = {"gap_fill": settle(broker_settings(config.broker), tape).gap_fill}
    feed = load_adapter("replay").ReplayFeed(tape, first_step, rules)
    return Source(feed, Market(REPLAY, tuple(tape.symbols), bar_ms), tape.notes, tape)
