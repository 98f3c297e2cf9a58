"""The table that sets strategies beside each other and beside holding."""

from collections.abc import Sequence

from engine.analysis.performance import Performance
from engine.analysis.verdict import standing
from engine.market.timeframes import DAY, MINUTE, format_timeframe
from engine.terminal import counted, figure, name_some, printable, table, wrapped

HEADINGS = ("Strategy", "Return", "Sharpe", "Drawdown", "Fills", "Fees", "In market", "Against holding")
_FORMATS = {
    "total_return": "+,.2%",
    "sharpe": ".2f",
    "max_drawdown": ".1%",
    "fills": ",",
    "fees": ",.2f",
    "time_in_market": ".0%",
}


def comparison_rows(results: Sequence[Performance]) -> list[list[str]]:
    """A row of text for each result, under HEADINGS."""
    return [
        [result.name, *(figure(result.summary[key], spec) for key, spec in _FORMATS.items()), standing(result.summary)]
        for result in results
    ]


def describe_run(result: Performance) -> str:
    """The symbols, the dates and what holding made."""
    tape, summary = result.tape, result.summary
    symbols = name_some(tape.symbols)
    if not summary["bars"]:
        return f"{symbols}: no bars traded."
    clock = " %H:%M:%S UTC" if tape.bar_length % MINUTE else " %H:%M UTC"
    pattern = "%Y-%m-%d" + ("" if tape.bar_length >= DAY else clock)
    first, last = (format(tape.time_at(step), pattern) for step in (result.ledger.first_step, result.ledger.last_step))
    length = f" of {format_timeframe(tape.bar_length)}" if tape.bar_length else ""
    rules = summary["gap_fill"]
    rule = rules if isinstance(rules, str) else "by symbol"
    return (
        f"{symbols}, {first} to {last}: {counted(summary['bars'], 'bar')}{length}. "
        f"Holding made {summary['buy_and_hold_return']:+,.2%}. Gap fills: {rule}."
    )


def comparison_notes(results: Sequence[Performance]) -> list[str]:
    """Each note once, naming the strategies unless it holds for all."""
    owners: dict[str, list[str]] = {}
    for result in results:
        for note in result.summary["notes"]:
            owners.setdefault(note, []).append(result.name)
    return [note if len(names) == len(results) else f"{', '.join(names)}: {note}" for note, names in owners.items()]


def comparison_text(results: Sequence[Performance]) -> str:
    parts = [
        printable(describe_run(results[0])),
        table(HEADINGS, comparison_rows(results), left=(0, len(HEADINGS) - 1)),
        wrapped(f"* {note}" for note in comparison_notes(results)),
    ]
    return "\n\n".join(filter(None, parts))
