"""Opens the feed that a plan asks for: an exchange, a file, or another paper run."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from engine.analysis.settings import RunSettings
from engine.core.feed import Feed
from engine.data.load import load_files
from engine.errors import UserError
from engine.live import tapes
from engine.live.addresses import locator
from engine.live.journal import Journal, Segment
from engine.live.messages import REPLAY, ColumnKinds, Market
from engine.live.plan import Plan
from engine.live.readjustment import continuing_columns
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND, parse_timeframe
from engine.plugins import load_adapter

log = structlog.get_logger()

_PERPETUAL: ColumnKinds = {"funding": "number", "mark": "number"}


@dataclass
class Source:
    feed: Feed
    market: Market
    run: RunSettings
    notes: list[str] = field(default_factory=list)
    file: Tape | None = None  # all of a replay's bars


@contextmanager
def open_source(plan: Plan, journaled: Market | None, stop: threading.Event) -> Iterator[Source]:
    data, choices = plan.config.data, plan.choices
    if choices.replay:
        yield _replay(plan, choices.replay, journaled)
    elif choices.feed:
        with closing(load_adapter("zeromq").open_feed(locator(choices.feed), data, stop)) as feed:
            yield _live(plan, feed, feed.market)
    elif data.exchange:
        data.require("symbols", "timeframe")
        with closing(load_adapter("exchange").open_feed(data, stop)) as feed:
            perpetuals = {symbol: _PERPETUAL for symbol in feed.symbols if ":" in symbol}  # as ccxt names them
            bar_ms = parse_timeframe(feed.timeframe) // MILLISECOND
            yield _live(plan, feed, Market(data.exchange.lower(), feed.symbols, bar_ms, perpetuals))
    else:
        example = plan.path.parent / data.path if isinstance(data.path, str) else "FILE"
        raise UserError(
            f"{plan.path} names no exchange; add --exchange, --symbol and --timeframe, or use --replay {example}"
        )


def _live(plan: Plan, feed: Feed, market: Market) -> Source:
    if market.source != REPLAY and plan.config.data.extra:
        raise UserError("[data.extra] comes from files, which live candles cannot keep up to date; leave it out")
    run, empty = plan.config.run_settings(plan.path.parent, market.symbols), tapes.of_batch([], market)
    checked = run.tape({series.symbol: series.frame() for series in empty.series}, empty.bar_length)
    calendar = checked.calendar if checked.calendar.is_given else market.calendar  # or else a followed run's
    return Source(feed, replace(market, watch=tuple(sorted(checked.watched)), calendar=calendar), run)


def journaled_tape(plan: Plan, source: Source, journal: Journal, last: Segment) -> Tape:
    """The bars of the `last` segment, which are of the source's market. A file is then made to go on from them."""
    old = journal.tape(last, journal.last_seq)
    if source.file is not None:
        try:
            pairs = zip(source.file.series, old.series, strict=True)
            series = [BarSeries(new.symbol, continuing_columns(new, own, old.bar_length)) for new, own in pairs]
        except UserError as problem:
            raise UserError(
                f"{plan.choices.replay} is not the file that this folder was replaying: {problem}; choose another --out"
            ) from None
        for new, own in zip(series, old.series, strict=True):
            if len(own) and new.rows_before(old.times[-1] + 1) > new.rows_before(own.times[-1] + 1):
                log.warning(
                    "bars came too late to be traded", symbol=new.symbol, hint="update all symbols before a run"
                )
        source.file = source.file.with_series(series)
        source.feed = load_adapter("replay").ReplayFeed(source.file, 0)
    was, now = last.message.market.columns, tapes.columns_of(source.file) if source.file else source.market.columns
    columns = {symbol: was.get(symbol, {}) | now.get(symbol, {}) for symbol in was | now}
    source.market = replace(source.market, columns=columns)
    tape = tapes.of_batch(old, source.market)
    tape.pin_delistings(old.delistings)
    return tape


def _replay(plan: Plan, path: Path, journaled: Market | None) -> Source:
    """The file is read and split as a backtest of the config would do it."""
    config, data = plan.config, plan.config.data
    if not data.path and data.exchange:  # its dates choose what to download
        data = msgspec.structs.replace(data, start=None, end=None)
    if isinstance(data.path, dict) and not data.symbols:
        data = msgspec.structs.replace(data, symbols=tuple(data.path))
    one_symbol = data.symbols[0] if len(data.symbols) == 1 else None
    frames = load_files(path.expanduser(), data, one_symbol, plan.path.parent).frames
    known = journaled if journaled and journaled.source == REPLAY else None
    if known and not data.symbols and len(frames) == len(known.symbols) == 1:
        frames = dict(zip(known.symbols, frames.values(), strict=True))  # the next file may have another name
    run = config.run_settings(plan.path.parent, frames)
    tape = run.tape(frames)
    if (tape.times % MILLISECOND).any():
        raise UserError(f"{path}: paper trading keeps times in whole milliseconds, and this file has finer ones")

    bar_ms = tape.bar_length // MILLISECOND or (known.bar_ms if known else 0)
    first_step = config.split.first_traded_step(len(tape))
    feed = load_adapter("replay").ReplayFeed(tape, first_step)
    watch = tuple(sorted(tape.watched))
    market = Market(REPLAY, tuple(tape.symbols), bar_ms, tapes.columns_of(tape), watch, tape.calendar)
    return Source(feed, market, run, tape.notes, tape)
