"""`python -m engine.data check FILE`: how a file was read, and what is odd about its bars."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from engine.cli import apply_overrides, command_parser
from engine.data.checks import Findings
from engine.data.load import load_files
from engine.data.oddities import describe_gaps, describe_suspects
from engine.data.options import read_options
from engine.data.table import show_time
from engine.data.times import bar_length
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import format_timeframe


def main(arguments: list[str]) -> int:
    parser = command_parser(
        "data check",
        "Shows how a bar file is read, with its range, timeframe, gaps and suspect bars.\n"
        "The exit status is 2 if a backtest would refuse it.",
        "candlebus data check prices.csv --set dayfirst=true --set timezone=Europe/Madrid",
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="a bar file, a folder of them, or a glob in quotes")
    given = parser.parse_args(arguments)
    options: dict[str, Any] = {}
    apply_overrides(options, [override.removeprefix("data.") for override in given.overrides])
    settings = read_options(options)
    # Read past the bad rows, to list them all.
    loaded = load_files(given.file, msgspec.structs.replace(settings, on_bad_rows="drop"))
    first, *others = loaded.facts
    _show(
        first + (f" and {len(others):,} more" if others else ""),
        [(key, [fact]) for key, fact in loaded.facts[first].items()],
    )
    for symbol, frame in loaded.frames.items():
        print()
        _show(symbol, list(_describe(frame, loaded.findings[symbol])))
    bad = sum(findings.counts["bad"] for findings in loaded.findings.values())
    if bad and settings.on_bad_rows == "error":
        rows = f"{bad:,} bad rows" if bad > 1 else "1 bad row"
        fault = next(fault for findings in loaded.findings.values() for fault in findings.faults)
        raise UserError(f'{fault}; mend the {rows}, or set on_bad_rows = "drop" to go on without')
    return 0


def _describe(frame: pd.DataFrame, findings: Findings) -> Iterator[tuple[str, list[str]]]:
    times = microseconds(frame.index)
    length = bar_length(times)
    yield "bars", [f"{len(frame):,}"]
    yield "range", [f"{show_time(times[0])} to {show_time(times[-1])} UTC"]
    yield "timeframe", [format_timeframe(length) if length else "unknown"]
    for label, row in (("first bar", 0), ("last bar", -1)):
        yield label, [", ".join(f"{field} {value:.12g}" for field, value in frame.iloc[row].items())]
    yield "gaps", describe_gaps(times, length) or ["none"]
    yield "suspect bars", describe_suspects(frame, times, length) or ["none"]
    unlisted = findings.counts["bad"] - len(findings.faults)
    yield "bad rows", findings.faults + [f"and {unlisted:,} more"] * (unlisted > 0)
    yield "notes", [note for note in frame.attrs["notes"] if not (findings.faults and findings.faults[0] in note)]


def _show(heading: str, entries: list[tuple[str, list[str]]]) -> None:
    lines = [f"  {'' if at else label:<14}{text}" for label, texts in entries for at, text in enumerate(texts)]
    for line in (heading, *lines):
        # A file's own text must not be able to steer the terminal.
        print("".join(letter if letter.isprintable() else "?" for letter in line), flush=True)
