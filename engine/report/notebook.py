"""A result in a notebook."""

from typing import Any

from engine.analysis.performance import Performance
from engine.errors import UserError, did_you_mean
from engine.report.activity import Activity
from engine.report.charts import Chart, colour_of
from engine.report.equity import account_panels
from engine.report.figures import chart_figure
from engine.report.shell import Table, render
from engine.report.text import comparison_notes, comparison_rows, describe_run, headings


def result_html(result: Performance) -> str:
    table = Table(headings([result]), comparison_rows([result]))
    notes = comparison_notes([result])
    return render("notebook.html", lead=describe_run(result), comparison=table, verdict=result.verdict, notes=notes)


def result_figure(result: Performance, symbol: str | None) -> Any:
    from plotly.graph_objects import Figure

    activity = Activity(result, result.ledger.first_step)
    slots = {result.tape.symbols[slot]: slot for slot in activity.busiest_slots()}
    if symbol is not None and symbol not in slots:
        raise UserError(f"the run has no bars of {symbol!r}; {did_you_mean(symbol, slots)}")
    panels = account_panels(result, colour_of(0))
    if slots:
        panels += activity.panels(slots[symbol or next(iter(slots))])
    return Figure(chart_figure(Chart.over(result.times, result.tape.bar_length, panels)))
