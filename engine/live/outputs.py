"""What a stopped paper run leaves: the backtest's files, the bars to repeat it with, and the next day's orders."""

import dataclasses
import threading
from contextlib import ExitStack

import msgspec
import pandas as pd

from engine.config import named_files
from engine.core.lookahead import FullCheck
from engine.core.settings import settle
from engine.live import wording
from engine.live.accounts import Account, Accounts, strategy_makers
from engine.live.journal import Journal
from engine.live.messages import REPLAY
from engine.live.next_orders import next_orders
from engine.live.plan import Plan
from engine.live.recovery import Replay
from engine.live.sources import Source
from engine.market.tape import Tape
from engine.market.timeframes import DAY
from engine.outputs import ResultFolder, json_bytes
from engine.report.files import result_files, write_csv, write_tables
from engine.result import Result
from engine.simulation import result_of
from engine.terminal import counted

_FILES = ("next_orders.csv", "bars.csv", "warmup.csv", "broker.json")


@dataclasses.dataclass(frozen=True)
class Ending:
    results: list[Result]
    next_orders: pd.DataFrame | None  # for a file of daily or longer bars


def result_folder(plan: Plan) -> ResultFolder:
    inputs = named_files(plan.path, plan.config)
    if replay := plan.choices.replay:
        inputs += replay.expanduser().glob("*") if replay.expanduser().is_dir() else [replay.expanduser()]
    return ResultFolder(plan.folder, "paper run", inputs)


def check_folder(plan: Plan) -> None:
    """Now, and not after months of trading."""
    names = [entry.label for entry in plan.config.strategies]
    result_folder(plan).check([*_FILES, *result_files(names, plan.choices.report)])


def finish(plan: Plan, source: Source, accounts: Accounts, journal: Journal) -> Ending:
    """As if the bars ended here. What `on_stop` does is in the results, as in a backtest, but never in the journal."""
    segment, traded = accounts.segment.message, accounts.tape.between(0, accounts.until)
    is_end_of_day = segment.market.source == REPLAY and traded.bar_length >= DAY
    orders = _next_orders(plan, accounts, journal) if is_end_of_day else None
    results = [_result(plan, source, account, traded, journal) for account in accounts]
    for result in results if segment.market.source != REPLAY else ():
        result.notes += wording.fees(segment)

    first = min(account.first_step for account in accounts)
    with result_folder(plan).writing() as scratch:
        write_tables(results, scratch)
        write_csv(_bars_table(traded.between(0, first)), scratch / "warmup.csv")
        write_csv(_bars_table(traded.between(first, len(traded))), scratch / "bars.csv")
        (scratch / "broker.json").write_bytes(json_bytes(msgspec.to_builtins(segment.broker)))
        if orders is not None:
            write_csv(orders, scratch / "next_orders.csv")
        if plan.choices.report and (reported := [one for one in results if len(one.index)]):
            from engine.report.page import write_report

            write_report(reported, scratch / "report.html", title=f"Paper trading on {segment.market}")
    return Ending(results, orders)


def _next_orders(plan: Plan, accounts: Accounts, journal: Journal) -> pd.DataFrame:
    makers = strategy_makers(plan.config.strategies, plan.path.parent)
    with ExitStack() as stack:

        def copy_of(account: Account) -> Account:
            tape = accounts.tape.between(0, accounts.until)
            replay = Replay(journal, accounts.segment.message, tape, journal.last_seq, threading.Event(), stack)
            return replay.resumed(account.name, makers[account.name], account.start, account.checkpoint())

        return next_orders(accounts, copy_of)


def _result(plan: Plan, source: Source, account: Account, traded: Tape, journal: Journal) -> Result:
    account.stop()
    start, trader = account.start, account.trader
    result = result_of(trader, account.name, run=source.run)
    result = dataclasses.replace(result, tape=traded, settings=settle(trader.settings, traded))
    result.notes[:] = dict.fromkeys([*source.notes, *source.feed.status.notes, *plan.config.notes, *result.notes])
    if start.segment > 1:
        result.notes.append(f"These figures begin with segment {start.segment}.")
    if start.carried:
        made = result.final_equity / start.cash - 1
        result.notes.append(f"Over all segments, the account has made {made:+,.2%} on its first {start.cash:,.2f}.")
    if start.keeps_fills:
        result.notes.append("Its first fills are kept as version 0.1 made them, under another fill rule.")
    if start.changes:
        result.notes.append("The [broker] settings were changed during the run; each fill had those of its time.")
    if halt := account.halt:
        result.notes.append(f"Halted after {counted(halt.bars, 'bar')} by {halt.error}")
    if source.market.source == REPLAY:  # a live bar has no later ones to peek at
        indicators = [(one.function, one.series) for one in trader.indicators]
        result.finish_check = FullCheck(indicators, source.file or traded, trader.columns_read).finish
    else:
        late = pd.to_datetime(sorted(journal.late_times(start.seq)), unit="ms", utc=True)
        result.fills["late"] = result.fills["time"].isin(late)
        if late_fills := int(result.fills["late"].sum()):
            result.notes.append(f"Fills on bars that came late, after downtime or an outage: {late_fills:,}.")
    return result


def _bars_table(tape: Tape) -> pd.DataFrame:
    frames = [series.frame().reset_index() for series in tape.series]
    for frame, symbol in zip(frames, tape.symbols, strict=True):
        frame.insert(1, "symbol", symbol)
    return pd.concat(frames, ignore_index=True).sort_values("time", kind="stable") if len(frames) > 1 else frames[0]
