"""`python -m engine.data check FILE`: how a file was read, and what is odd about its bars."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from engine.cli import apply_overrides, command_parser
from engine.data.bar_times import bar_length
from engine.data.load import load_files
from engine.data.names import EVENTS
from engine.data.settings import read_options
from engine.data.table import Floats, Ints, Mask, show_time
from engine.data.validation import OR_DROP, Findings
from engine.errors import UserError
from engine.market.series import FIELDS, microseconds
from engine.market.timeframes import DAY, format_timeframe
from engine.terminal import counted, printable, show

_LISTED = 5
_USUAL_MOVES = 25  # a move this many times the typical one is suspect
_SMALLEST_SUSPECT_MOVE = 0.1  # as a log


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
        show("")
        _show(symbol, list(_describe(frame, loaded.findings[symbol])))
    bad = sum(findings.counts["bad"] for findings in loaded.findings.values())
    if bad and settings.on_bad_rows == "error":
        fault = next(fault for findings in loaded.findings.values() for fault in findings.faults)
        raise UserError(f"{fault}; mend the {counted(bad, 'bad row')}, {OR_DROP}")
    return 0


def _describe(frame: pd.DataFrame, findings: Findings) -> Iterator[tuple[str, list[str]]]:
    times = microseconds(frame.index)
    length = bar_length(times)
    yield "bars", [f"{len(frame):,}"]
    yield "range", [f"{show_time(times[0])} to {show_time(times[-1])} UTC"]
    yield "time zone", [frame.attrs["timezone"]] if "timezone" in frame.attrs else []
    yield "timeframe", [format_timeframe(length) if length else "unknown"]
    for label, row in (("first bar", 0), ("last bar", -1)):
        yield label, [", ".join(f"{field} {frame[field].iloc[row]:.12g}" for field in FIELDS)]
    yield "other columns", [_describe_column(str(name), frame[name]) for name in frame.columns[len(FIELDS) :]]
    yield "gaps", _describe_gaps(times, length) or ["none"]
    yield "suspect bars", _describe_suspects(frame, times, length) or ["none"]
    unlisted = findings.counts["bad"] - len(findings.faults)
    yield "bad rows", findings.faults + [f"and {unlisted:,} more"] * (unlisted > 0)
    yield "notes", [note for note in frame.attrs["notes"] if not (findings.faults and findings.faults[0] in note)]


def _show(heading: str, entries: list[tuple[str, list[str]]]) -> None:
    lines = [f"  {'' if at else label:<14}{text}" for label, texts in entries for at, text in enumerate(texts)]
    show("\n".join(map(printable, (heading, *lines))))


def _describe_column(name: str, values: "pd.Series[Any]") -> str:
    given = values.dropna()
    if name in (*EVENTS, "funding"):
        given = given[given != 0]
    span = f", from {given.min():.8g} to {given.max():.8g}" if len(given) and given.dtype == np.float64 else ""
    return f"{name}: on {counted(len(given), 'bar')}{span}"


def _describe_gaps(times: Ints, length: int) -> list[str]:
    if not length:
        return []
    days = (times // DAY).astype("M8[D]")
    weekdays_only = length == DAY and np.is_busday(days).all()
    missing = (np.busday_count(days[:-1], days[1:]) if weekdays_only else np.rint(np.diff(times) / length)) - 1
    gaps = {at: int(missing[at]) for at in np.flatnonzero(missing > 0)}
    aside = "weekends aside, holidays included" if weekdays_only else "closed hours included"
    lines = [
        f"{counted(count, 'bar')} between {show_time(times[at])} and {show_time(times[at + 1])}"
        for at, count in Counter(gaps).most_common(_LISTED)
    ]
    total = counted(sum(gaps.values()), "bar")
    return lines and [f"{len(gaps):,}, where {total} would fit ({aside}); the longest:", *lines]


def _describe_suspects(frame: pd.DataFrame, times: Ints, length: int) -> list[str]:
    first, high, low, last, volume = (frame[field].to_numpy() for field in FIELDS)
    moves = np.diff(np.log(last), prepend=np.log(last[0]))
    if "split_ratio" in frame:
        moves += np.log(frame["split_ratio"].replace(0, 1).to_numpy())
    sizes = np.abs(moves[moves != 0])
    limit = np.clip(_USUAL_MOVES * np.median(sizes) if len(sizes) else 0, _SMALLEST_SUSPECT_MOVE, np.log(1.8))
    wicks = np.maximum(np.log(high / np.maximum(first, last)), np.log(np.minimum(first, last) / low))
    lines = _largest(times, moves, limit, "the close moves {:+.0%}, which may be a split or a bad price")
    lines += _largest(times, wicks, limit, "the high or low lies {:.0%} beyond the open and close")
    repeats = np.append(False, (np.diff([first, high, low, last, volume], axis=1) == 0).all(axis=0)) & (high > low)
    lines += _count(times, repeats, "repeating the bar before")
    if (high > low).any():
        lines += _count(times, high == low, "flat, at one price")
    if volume.any():
        lines += _count(times, volume == 0, "with no volume")
    if length:
        lines += _count(times, np.append(False, np.diff(times) < 0.75 * length), "sooner than the timeframe allows")
    return lines


def _largest(times: Ints, logs: Floats, limit: float, text: str) -> list[str]:
    rows = np.flatnonzero(np.abs(logs) > limit)
    listed = np.sort(rows[np.argsort(-np.abs(logs[rows]))[:_LISTED]])
    lines = [f"{show_time(times[at])}: {text.format(np.expm1(logs[at]))}" for at in listed]
    return lines + [f"and {len(rows) - _LISTED:,} more like those"] * (len(rows) > _LISTED)


def _count(times: Ints, rows: Mask, text: str) -> list[str]:
    return [f"{counted(int(rows.sum()), 'bar')} {text}, the first at {show_time(times[rows][0])}"] if rows.any() else []
