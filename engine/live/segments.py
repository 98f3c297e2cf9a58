"""Opens a run's desk: a first segment, the journal's last one resumed, or a new one that keeps the accounts."""

import threading
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec.structs import asdict, replace

from engine.config import make_strategies
from engine.core.bus import timestamps
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.live import tapes
from engine.live.carrying import check_symbols, kept_from_the_past, warn_of_changes
from engine.live.desk import Desk, bar_messages
from engine.live.journal import Journal, Recipe, Segment
from engine.live.messages import REPLAY, BarMessage, Market, Message, SegmentMessage
from engine.live.outputs import shelve_files
from engine.live.plan import Plan
from engine.live.recovery import Difference, Rerun
from engine.live.refit import refuse_unfitting_models
from engine.live.sources import Source
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND, parse_timeframe

log = structlog.get_logger()

_WARMUP_BARS = 1000  # of the strategy's own length
_LONGEST_DEFAULT_WARMUP = 20_000


def open_desk(plan: Plan, source: Source, journal: Journal, stop: threading.Event) -> Desk:
    last = next(reversed(journal.segments()), None)
    if last is None:
        return _begin(plan, source, journal, None)
    was, now = last.message.market, source.market
    if was != now and REPLAY in (was.source, now.source):
        raise UserError(f"{plan.folder} holds a run on {was}, and this one is on {now}; choose another --out")
    try:
        if plan.choices.new_segment and _has_traded(journal, last):
            return _begin(plan, source, journal, last)
        return _resume(plan, source, journal, last, stop)
    except Difference as difference:
        if not _has_traded(journal, last):  # there is nothing to reproduce
            return _begin(plan, source, journal, last)
        raise UserError(
            f"this run no longer reproduces the journal in {plan.folder}: {difference}. "
            "The strategy or the config has changed, or the strategy depends on more than its bars, such as unseeded "
            "random numbers or the clock. Undo the change; or add --new-segment to keep the accounts and go on from "
            "here; or choose another --out. The journal is untouched"
        ) from None


def _has_traded(journal: Journal, segment: Segment) -> bool:
    return any(bar.seq > segment.recipe.first_seq and not bar.warmup for bar in journal.latest(BarMessage, 1))


def _resume(plan: Plan, source: Source, journal: Journal, last: Segment, stop: threading.Event) -> Desk:
    was, names = last.message, tuple(entry.label for entry in plan.config.strategies)
    if was.market != source.market:
        raise Difference(f"it was on {was.market}, and is now on {source.market}")
    if was.strategies != names:
        raise Difference(f"its strategies were {', '.join(was.strategies)}, and are now {', '.join(names) or 'none'}")
    if plan.choices.new_segment:
        raise Difference("a new segment was asked for")
    settings = broker_settings(plan.broker_keys(was.market), was.rules)
    segment = Segment(replace(was, broker=settings), replace(last.recipe, **_origin(plan)))
    rerun = Rerun(journal, segment, journal.last_seq, partial(make_strategies, plan.path, plan.config), stop)
    source.check_continues(rerun.tape, plan.choices.replay)
    try:
        desk = rerun.resumed()
    except Difference as difference:
        raise Difference("; ".join([*_changes(last, segment), str(difference)])) from None
    desk.seqs = count(journal.last_seq + 1)
    if msgspec.msgpack.encode(segment) != msgspec.msgpack.encode(last):
        journal.commit([replace(segment.message, seq=next(desk.seqs))], {}, segment.recipe)
        if changes := _changes(last, segment):
            log.warning("the changed config still reproduces the journal, and is now in force", changes=changes)
    log.info("resumed", segment=was.number, bars=desk.until - desk.first_step)
    return desk


def _begin(plan: Plan, source: Source, journal: Journal, last: Segment | None) -> Desk:
    """The warm-up and the settings go in as one transaction, so a crash leaves both or neither."""
    market, seqs = source.market, count(journal.last_seq + 1)
    strategies = make_strategies(plan.path, plan.config)
    rules = source.feed.broker_defaults()
    accounts = {name: checkpoint.opening for name, checkpoint in journal.checkpoints().items()}
    openings = {name: opening for name, opening in accounts.items() if name in strategies}
    check_symbols(openings, market)
    first_seq = bars_seq = next(seqs)
    warmup: list[Message] = []
    if last and last.message.market == market:
        tape, bars_seq = journal.tape(last, journal.last_seq), last.recipe.bars_seq
        source.check_continues(tape, plan.choices.replay)
    else:
        tape = tapes.of_batch(source.feed.history(_warmup_count(plan, strategies, market)), market)
        for step, bars in enumerate(timestamps(tape, 0)):
            warmup += bar_messages(bars, seqs, tapes.time_ms(tape, step), warmup=True, late=False)
        if last and last.message.market.bar_ms != market.bar_ms:
            openings = kept_from_the_past(openings, journal, last.message.market)

    settings = _settled(plan, market, rules, tape)
    number = last.message.number + 1 if last else 1
    message = SegmentMessage(first_seq, number, market, rules, settings, tuple(strategies))
    recipe = Recipe(**_origin(plan), openings=openings, first_seq=first_seq, bars_seq=bars_seq, first_step=len(tape))
    refuse_unfitting_models(strategies, plan, message, tape)
    desk = Desk(Segment(message, recipe), tape, strategies)
    desk.seqs = seqs
    if last:
        shelve_files(plan.folder, last.message)
    journal.commit([message, *warmup, *desk.new_halts()], {}, recipe)
    log.info("segment opened", segment=number, market=str(market), history=len(tape), accounts_kept=list(openings))
    if last:
        warn_of_changes(last.message, message, accounts)
    return desk


def _settled(plan: Plan, market: Market, rules: Mapping[str, Any], tape: Tape) -> BrokerSettings:
    settings = broker_settings(plan.broker_keys(market), rules)
    settle(settings, tape)  # only its checks: each feed's rules fix gap_fill
    return settings


def _warmup_count(plan: Plan, strategies: Mapping[str, Strategy], market: Market) -> int:
    if plan.config.paper.warmup is not None:
        return plan.config.paper.warmup
    counts = []
    for strategy in strategies.values():
        length = parse_timeframe(strategy.timeframe) // MILLISECOND if strategy.timeframe else market.bar_ms
        ratio = max(length // max(market.bar_ms, 1), 1)
        declared = strategy.warmup if isinstance(strategy.warmup, int) else 0
        counts += [min(_WARMUP_BARS * ratio, _LONGEST_DEFAULT_WARMUP), (declared + 1) * ratio]
    return max(counts)


def _origin(plan: Plan) -> dict[str, Any]:
    base = str(plan.path.resolve().parent) if plan.choices.config else None
    return {"strategies": plan.config.strategies, "base": base, "workdir": str(Path.cwd())}


def _changes(old: Segment, new: Segment) -> list[str]:
    def keys(segment: Segment) -> dict[str, object]:
        found = {f"broker.{key}": value for key, value in asdict(segment.message.broker).items()}
        for entry in segment.recipe.strategies:
            found[f"{entry.label}.use"] = entry.use
            found |= {f"{entry.label}.{key}": value for key, value in entry.params.items()}
        return dict(msgspec.to_builtins(found))

    was, now = keys(old), keys(new)
    return [
        f"{key} was {was.get(key, 'unset')} and is now {now.get(key, 'unset')}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
