"""The files of a stopped paper run: the backtest's, and the bars to repeat it with."""

import dataclasses
import shutil
from pathlib import Path

import msgspec
import pandas as pd

from engine.errors import UserError
from engine.live import tapes
from engine.live.carrying import first_cash
from engine.live.desk import Desk
from engine.live.journal import Journal
from engine.live.messages import REPLAY, SegmentMessage
from engine.market.tape import Tape
from engine.outputs import ResultFolder
from engine.report.files import write_csv, write_tables
from engine.result import Result
from engine.simulation import result_of

_FILES = ("summary.json", "report.html", "bars.csv", "warmup.csv", "broker.json")


def results_of(desk: Desk, journal: Journal, notes: list[str]) -> list[Result]:
    """As if the bars ended here. What `on_stop` does is in these, as in a backtest, but never in the journal."""
    segment = desk.segment
    traded = tapes.cut(desk.tape, 0, desk.until)
    late = pd.to_datetime(sorted(journal.late_times(segment.recipe.first_seq)), unit="ms", utc=True)
    results = []
    for account in desk.accounts:
        account.stop()
        result = dataclasses.replace(result_of(account.trader, account.name), tape=traded)
        result.notes[:0] = notes
        if segment.message.number > 1:
            result.notes.append(f"These figures are of segment {segment.message.number} alone.")
        if account.name in segment.recipe.openings:
            cash = first_cash(account.name, journal.segments())
            made = account.broker.equity() / cash - 1
            result.notes.append(f"Over all segments, the account has made {made:+,.2%} on its first {cash:,.2f}.")
        if halt := account.halt:
            result.notes.append(f"Halted after {halt.bars:,} bar{'s' * (halt.bars != 1)} by {halt.error}")
        if segment.message.market.source != REPLAY:
            result.fills["late"] = result.fills["time"].isin(late)
            if late_fills := int(result.fills["late"].sum()):
                result.notes.append(f"Fills on bars that came late, after downtime or an outage: {late_fills:,}.")
        results.append(result)
    return results


def write_files(results: list[Result], desk: Desk, folder: Path, report: bool) -> None:
    with ResultFolder(folder, "paper run").writing() as scratch:
        write_tables(results, scratch)
        write_csv(_bars_table(tapes.cut(desk.tape, 0, desk.first_step)), scratch / "warmup.csv")
        write_csv(_bars_table(tapes.cut(desk.tape, desk.first_step, desk.until)), scratch / "bars.csv")
        settings = msgspec.json.encode(desk.segment.message.broker)
        (scratch / "broker.json").write_bytes(msgspec.json.format(settings) + b"\n")
        if report and desk.until > desk.first_step:
            from engine.report.page import write_report

            write_report(results, scratch / "report.html", title=f"Paper trading on {desk.segment.message.market}")


def shelve_files(folder: Path, closed: SegmentMessage) -> None:
    """Move a closed segment's files to where the next one's will not replace them."""
    shelf = folder / f"segment-{closed.number}"
    try:
        for name in (*_FILES, *closed.strategies):
            if (folder / name).exists():
                shelf.mkdir(exist_ok=True)
                shutil.rmtree(shelf / name, ignore_errors=True)  # shelved once before, by a start that then failed
                (folder / name).replace(shelf / name)
    except OSError as error:
        raise UserError(f"cannot write to {shelf}: {error.strerror or error}") from None


def _bars_table(tape: Tape) -> pd.DataFrame:
    frames = [series.frame().reset_index().assign(symbol=series.symbol) for series in tape.series]
    table = pd.concat(frames, ignore_index=True).sort_values("time", kind="stable") if len(frames) > 1 else frames[0]
    return table[["time", "symbol", "open", "high", "low", "close", "volume"]]
