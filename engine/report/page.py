"""`report.html`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from engine.analysis import bootstrap
from engine.analysis.bootstrap import Interval
from engine.analysis.performance import Performance
from engine.analysis.stress import Outcome, stress_finding, stress_headings, stress_rows, stressed_verdict
from engine.analysis.verdict import overall_finding
from engine.errors import UserError
from engine.report import listings
from engine.report.activity import Activity
from engine.report.charts import Chart, colour_of
from engine.report.equity import Period, account_panels, history_chart, holdings_chart, overview_chart, split_periods
from engine.report.provenance import provenance
from engine.report.shell import Link, Section, Table, write_page
from engine.report.text import comparison_notes, comparison_rows, describe_run, headings, longest

__all__ = ["Period", "Section", "Table", "split_periods", "write_report"]


def write_report(
    results: Sequence[Performance],
    path: Path,
    *,
    title: str = "Backtest",
    periods: Sequence[Period] = (),
    stress: Mapping[str, Sequence[Outcome]] | None = None,
    sections: Sequence[Section] = (),
    link: Link | None = None,
) -> None:
    """One page for results on the same bars. `stress` is keyed by strategy name; `sections` follow the verdict."""
    if not results:
        raise UserError("a report needs at least one result")
    main = longest(results)
    first_step = min(result.ledger.first_step for result in results)
    is_alone, stress = len(results) == 1, stress or {}
    strategies = [
        _strategy(Activity(result, first_step), colour_of(place), is_alone, stress.get(result.name, ()))
        for place, result in enumerate(results)
    ]
    write_page(
        Path(path),
        title,
        sections,
        describe_run(main),
        link,
        template="report.html",
        overall=overall_finding([strategy["verdict"] for strategy in strategies]),
        comparison=Table(headings(results), comparison_rows(results)),
        notes=comparison_notes(results),
        history=history_chart(main, periods) if len(main.times) else None,
        overview=overview_chart(results, main, periods) if len(main.times) else None,
        strategies=strategies,
        provenance=provenance(results, main, periods),
        level=f"{bootstrap.LEVEL:.0%}",
    )


def _strategy(activity: Activity, colour: str, is_alone: bool, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    result = activity.result
    verdict = stressed_verdict(result.verdict, outcomes)
    account = None
    if len(result.times) and not is_alone:  # a lone strategy's is already at the top of the page
        account = Chart.over(result.times, result.tape.bar_length, account_panels(result, colour))
    return {
        "name": result.name,
        "colour": colour,
        "verdict": verdict,
        "gauges": [
            _gauge("Sharpe", verdict.sharpe, 1, ",.2f"),
            _gauge(f"Over {result.benchmark.name}, pts", verdict.over_holding, 100, "+,.1f"),
            _gauge("At equal exposure, pts", verdict.over_matched, 100, "+,.1f"),
        ],
        "figures": listings.key_figures(result),
        "account": account,
        "holdings": holdings_chart(result),
        "sources": listings.profit_sources(result),
        "positions": listings.open_positions(result),
        "groups": listings.trade_groups(result),
        "candles": activity.charts(),
        "symbol_count": len(activity.busiest_slots()),
        "trades": listings.trade_list(result),
        "years": listings.monthly_returns(result),
        "stress": Table(stress_headings(outcomes), stress_rows(outcomes), left=(0, 5)),
        "stress_finding": stress_finding(outcomes) if outcomes else "",
    }


def _gauge(label: str, interval: Interval | None, scale: float, spec: str) -> dict[str, Any]:
    """An interval as text, and as places in percent along a line that has zero in the middle."""
    if interval is None:
        return {"label": label, "places": None}
    reach = max(-interval.low, interval.high) or 1.0
    spec = spec if reach * scale >= 1 else "+.3f"
    return {
        "label": label,
        "text": [listings.readable(value * scale, spec) for value in interval],
        "places": [round(50 + 50 * value / reach, 1) for value in interval],
        "side": "above" if interval.low > 0 else "below" if interval.high < 0 else "across",
    }
