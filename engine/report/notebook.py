"""A result in a notebook."""

from typing import Any

from engine.analysis.performance import Performance
from engine.errors import UserError, did_you_mean
from engine.report.candles import CandleCharts
from engine.report.equity import account_panels
from engine.report.figures import colour_of, stack
from engine.report.shell import Table, render
from engine.report.text import comparison_notes, comparison_rows, describe_run, headings


def result_html(result: Performance) -> str:
    table = Table(headings([result]), comparison_rows([result]))
    notes = comparison_notes([result])
    return render("notebook.html", lead=describe_run(result), comparison=table, verdict=result.verdict, notes=notes)


def result_figure(result: Performance, symbol: str | None) -> Any:
    from plotly.graph_objects import Figure

    candles = CandleCharts(result)
    slots = {result.tape.symbols[slot]: slot for slot in candles.busiest_slots()}
    if symbol is not None and symbol not in slots:
        raise UserError(f"the run has no bars of {symbol!r}; {did_you_mean(symbol, slots)}")
    panels = account_panels(result, colour_of(0))
    if slots:
        panels.append(candles.panel(slots[symbol or next(iter(slots))]))
    return Figure(stack(panels))
