"""`report.html`."""

import math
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
from engine.report.candles import MAX_SYMBOLS, CandleCharts
from engine.report.equity import Period, account_panels, longest, overview, split_periods
from engine.report.figures import colour_of, stack
from engine.report.provenance import provenance
from engine.report.shell import Section, Table, write_template
from engine.report.text import comparison_notes, comparison_rows, describe_run, headings

__all__ = ["Period", "Section", "Table", "split_periods", "write_report"]

_CANDLE_CHARTS = 24  # shared among the strategies, to bound the page's size


def write_report(
    results: Sequence[Performance],
    path: Path,
    *,
    title: str = "Backtest",
    periods: Sequence[Period] = (),
    stress: Mapping[str, Sequence[Outcome]] | None = None,
    sections: Sequence[Section] = (),
) -> None:
    """One page for results on the same bars. `stress` is keyed by strategy name; `sections` follow the equity chart."""
    if not results:
        raise UserError("a report needs at least one result")
    main = longest(results)
    strategies = [
        _strategy(result, colour_of(place), len(results), (stress or {}).get(result.name, ()))
        for place, result in enumerate(results)
    ]
    halts = [
        f"{result.name}: {describe_run(result)}" for result in results if result.summary["bars"] != main.summary["bars"]
    ]
    write_template(
        "report.html",
        Path(path),
        title=title,
        lead=describe_run(main),
        overall=overall_finding([strategy["verdict"] for strategy in strategies]),
        comparison=Table(headings(results), comparison_rows(results)),
        notes=[*halts, *comparison_notes(results)],
        overview=overview(results, periods) if main.summary["bars"] else None,
        strategies=strategies,
        sections=sections,
        provenance=provenance(results, main, periods),
        level=f"{bootstrap.LEVEL:.0%}",
    )


def _strategy(result: Performance, colour: str, among: int, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    verdict = stressed_verdict(result.verdict, outcomes)
    symbols = min(MAX_SYMBOLS, math.ceil(_CANDLE_CHARTS / among))
    trades, trades_note = listings.trade_list(result)
    candles = CandleCharts(result)
    return {
        "name": result.name,
        "colour": colour,
        "verdict": verdict,
        "gauges": [
            _gauge("Sharpe", verdict.sharpe, 1, ",.2f"),
            _gauge("Over holding, pts", verdict.over_holding, 100, "+,.1f"),
            _gauge("At equal exposure, pts", verdict.over_matched, 100, "+,.1f"),
        ],
        "figures": listings.key_figures(result),
        # A lone strategy's panels are already at the top of the page.
        "account": stack(account_panels(result, colour)) if among > 1 and result.summary["bars"] else None,
        "candles": candles.views(symbols),
        "symbols_drawn": symbols if len(candles.busiest_slots()) > symbols else 0,
        "years": listings.monthly_returns(result),
        "symbols": listings.symbol_table(result),
        "trades": trades,
        "trades_note": trades_note,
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
