"""The table that sets strategies beside each other and beside their benchmark, with its notes."""

import math
from collections.abc import Iterable, Sequence

from engine.analysis.performance import Performance
from engine.analysis.verdict import standing
from engine.market.timeframes import DAY, MINUTE, format_timeframe
from engine.terminal import counted, figure, name_some, printable, table, wrapped


def comparison_text(results: Sequence[Performance]) -> str:
    titles = headings(results)
    parts = [
        printable(describe_run(longest(results))),
        table(titles, comparison_rows(results), left=(0, len(titles) - 1)),
        wrapped(f"* {note}" for note in comparison_notes(results)),
    ]
    return "\n\n".join(filter(None, parts))


def longest(results: Sequence[Performance]) -> Performance:
    """Another may have begun later, after its warm-up, or halted sooner."""
    return max(results, key=lambda result: len(result.times))


def headings(results: Sequence[Performance]) -> list[str]:
    names = {result.benchmark.name for result in results}
    against = f"Against {names.pop() if len(names) == 1 else 'its benchmark'}"
    return ["Strategy", "Return", "Sharpe", "Drawdown", "Fills", "Fees", "In market", against]


def comparison_rows(results: Sequence[Performance]) -> list[list[str]]:
    """A row of text for each result, under `headings`."""
    formats = {
        "total_return": "+,.2%",
        "sharpe": ".2f",
        "max_drawdown": ".1%",
        "fills": ",",
        "fees": f",.{max(map(money_decimals, results))}f",
        "time_in_market": ".0%",
    }
    return [
        [result.name, *(figure(result.summary[key], spec) for key, spec in formats.items()), standing(result.summary)]
        for result in results
    ]


def money_decimals(result: Performance) -> int:
    """Cents for an account of 1,000 or more, and more for a small one, such as one kept in bitcoin."""
    digits = math.floor(math.log10(abs(result.starting_equity) or 1))
    return 2 if digits >= 3 else min(8 - 2 * digits, 8)


def describe_run(result: Performance) -> str:
    """The symbols, the dates and what the benchmark made."""
    tape, summary = result.tape, result.summary
    symbols = name_some([symbol for symbol in tape.symbols if symbol not in tape.watched])
    if not summary["bars"]:
        return f"{symbols}: no bars traded."
    length = f" of {format_timeframe(tape.bar_length)}" if tape.bar_length else ""
    rules = summary["gap_fill"]
    return (
        f"{symbols}, {_dates(result)}: {counted(summary['bars'], 'bar')}{length}. "
        f"{_benchmark_made(result)} Gap fills: {rules if isinstance(rules, str) else 'by symbol'}."
    )


def comparison_notes(results: Sequence[Performance]) -> list[str]:
    """Each note once, naming the strategies unless it holds for all. Notes on the data, which are routine, are last."""
    main = longest(results)
    owners: dict[str, list[str]] = {}
    for result in results:
        for note in (*result.summary["notes"], *result.finish_check()):
            owners.setdefault(note, []).append(result.name)
    for result in results:
        if len(result.times) and _dates(result) != _dates(main):
            owners.setdefault(f"Scored from {_dates(result)}. {_benchmark_made(result)}", []).append(result.name)
    routine = dict.fromkeys(note for note in main.tape.notes if len(owners.get(note, ())) == len(results))
    return [
        *(
            note if len(names) == len(results) else f"{', '.join(names)}: {note}"
            for note, names in owners.items()
            if note not in routine
        ),
        *_merged_by_symbol(routine, set(main.tape.symbols)),
    ]


def _merged_by_symbol(notes: Iterable[str], symbols: set[str]) -> list[str]:
    """One line for what is said of many symbols' files."""
    subjects: dict[str, list[str]] = {}
    for note in notes:
        symbol, _, text = note.partition(": ")
        subjects.setdefault(text if symbol in symbols else note, []).extend({symbol} & symbols)
    return [f"{name_some(names)}: {text}" if names else text for text, names in subjects.items()]


def _benchmark_made(result: Performance) -> str:
    name = result.benchmark.name
    subject = name if name in result.tape.symbols else name[0].upper() + name[1:]
    return f"{subject} made {result.benchmark.total_return:+,.2%}."


def _dates(result: Performance) -> str:
    tape = result.tape
    clock = " %H:%M:%S UTC" if tape.bar_length % MINUTE else " %H:%M UTC"
    pattern = "%Y-%m-%d" + ("" if tape.bar_length >= DAY else clock)
    return f"{tape.time_at(result.ledger.first_step):{pattern}} to {tape.time_at(result.ledger.last_step):{pattern}}"
