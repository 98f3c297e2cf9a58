"""The table that sets strategies beside each other and beside holding."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from engine.analysis.text_table import LINE_WIDTH, labelled_lines, ruled
from engine.market.timeframes import DAY, MINUTE, format_timeframe

if TYPE_CHECKING:
    from engine.analysis.result import Result

HEADINGS = ("Strategy", "Return", "Sharpe", "Drawdown", "Fills", "Fees", "In market", "Against holding")
_FORMATS = {
    "total_return": "+,.2%",
    "sharpe": ".2f",
    "max_drawdown": ".1%",
    "fills": ",",
    "fees": ",.2f",
    "time_in_market": ".0%",
}


def comparison_rows(results: Sequence[Result]) -> list[list[str]]:
    """A row of text for each result, under HEADINGS."""
    return [
        [result.name, *(figure(result.summary[key], spec) for key, spec in _FORMATS.items()), against_holding(result)]
        for result in results
    ]


def figure(value: float | None, spec: str) -> str:
    return "n/a" if value is None else format(value, spec)


def against_holding(result: Result) -> str:
    points = 100 * (result.summary["total_return"] - result.summary["buy_and_hold_return"])
    if abs(points) < 0.005:
        return "same"
    return f"{'wins' if points > 0 else 'loses'} by {abs(points):,.2f} pts"


def describe_run(result: Result) -> str:
    """The symbols, the dates and what holding made."""
    tape, summary = result.tape, result.summary
    symbols = ", ".join(tape.symbols) if len(tape.symbols) <= 4 else f"{len(tape.symbols)} symbols"
    if not summary["bars"]:
        return f"{symbols}: no bars traded."
    clock = " %H:%M:%S UTC" if tape.bar_length % MINUTE else " %H:%M UTC"
    pattern = "%Y-%m-%d" + ("" if tape.bar_length >= DAY else clock)
    first, last = (format(tape.time_at(step), pattern) for step in (result.ledger.first_step, result.ledger.last_step))
    length = f" of {format_timeframe(tape.bar_length)}" if tape.bar_length else ""
    rules = summary["gap_fill"]
    rule = rules if isinstance(rules, str) else "by symbol"
    return (
        f"{symbols}, {first} to {last}: {summary['bars']:,} {'bar' if summary['bars'] == 1 else 'bars'}{length}. "
        f"Holding made {summary['buy_and_hold_return']:+,.2%}. Gap fills: {rule}."
    )


def comparison_notes(results: Sequence[Result]) -> list[str]:
    """Each note once, naming the strategies unless it holds for all."""
    owners: dict[str, list[str]] = {}
    for result in results:
        for note in result.summary["notes"]:
            owners.setdefault(note, []).append(result.name)
    return [note if len(names) == len(results) else f"{', '.join(names)}: {note}" for note, names in owners.items()]


def comparison_text(results: Sequence[Result]) -> str:
    table = labelled_lines(ruled([list(HEADINGS), *comparison_rows(results)]))
    notes = [textwrap.fill(f"* {note}", LINE_WIDTH, subsequent_indent="  ") for note in comparison_notes(results)]
    return "\n".join([describe_run(results[0]), "", *table, *([""] if notes else []), *notes])
