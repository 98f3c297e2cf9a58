"""Charts of the account over time: equity beside the benchmark, drawdown, position and holdings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.analysis import metrics
from engine.analysis.performance import Performance
from engine.market.tape import Tape
from engine.report import layers
from engine.report.charts import PALETTE, Chart, Panel, Shading, colour_of
from engine.report.layers import Style, Times, Values
from engine.report.text import money_decimals

_MOST_POINTS = 100_000  # in the finest level of a line of equity or drawdown, and of the holdings
_MOST_HOLDINGS = 2 * len(PALETTE)  # symbols with a band of their own, strong or pale
_LOG_SCALE_FROM = 20  # times the starting equity; an account that dwindles to nothing keeps the plain scale
_SHADES = {"train": "grey", "validation": "orange", "test": "blue"}


class Period(NamedTuple):
    """A labelled stretch of the tape, from the step `start` up to the step `stop`."""

    label: str
    start: int
    stop: int


class _EquityLine(NamedTuple):
    style: Style
    times: Times
    values: Values
    start: float


def split_periods(boundaries: tuple[int, int], bars: int) -> list[Period]:
    """From `Project.boundaries`. Bars that are not split have no periods."""
    edges = (0, *boundaries, bars)
    periods = list(map(Period, ("train", "validation", "test"), edges, edges[1:]))
    return [period for period in periods if 0 < period.stop - period.start < bars]


def history_chart(result: Performance, periods: Sequence[Period]) -> Chart | None:
    """A strip of all the bars, if some of the periods were not traded."""
    tape, last = result.tape, result.ledger.last_step
    if not any(period.stop <= result.ledger.first_step for period in periods):
        return None
    held = result.held_from(0)
    growth = held.equity_curve / held.starting_equity - 1
    line = layers.line(Style("holding", "grey", in_legend=False), held.times, growth, "+.1%", _MOST_POINTS)
    panel = Panel("Holding over all the bars", 70, [line], percent=True, shadings=_shadings(tape, periods, 0, last))
    return Chart.over(held.times, tape.bar_length, [panel])


def overview_chart(results: Sequence[Performance], main: Performance, periods: Sequence[Period]) -> Chart:
    """Every strategy beside the benchmark of `main`."""
    if len(results) == 1:
        panels = account_panels(main, colour_of(0))
    else:
        lines = [*(_own_line(result, colour_of(place)) for place, result in enumerate(results)), _benchmark_line(main)]
        panels = [_equity_panel(lines, money_decimals(main)), _drawdown_panel(lines)]
    first = min(result.ledger.first_step for result in results)
    latest = max(results, key=lambda result: result.ledger.last_step)
    tape, last = latest.tape, latest.ledger.last_step
    panels[0] = replace(panels[0], height=290, shadings=_shadings(tape, periods, first, last))
    return Chart.over(tape.times[first : last + 1], tape.bar_length, panels)


def account_panels(result: Performance, colour: str) -> list[Panel]:
    """One strategy beside its benchmark, in full and at its own exposure; its drawdown; and its position."""
    lines = [_own_line(result, colour), _benchmark_line(result)]
    drawdown = _drawdown_panel(lines)
    if result.matched_curve is not None:
        style = Style(f"{result.benchmark.name} at {result.summary['net_exposure']:.0%} exposure", "grey")
        lines.append(_EquityLine(style, result.times, result.matched_curve, result.starting_equity))
    return [_equity_panel(lines, money_decimals(result)), drawdown, _position_panel(result, colour)]


def holdings_chart(result: Performance) -> Chart | None:
    """Each symbol's share of the equity, longs above zero and shorts below, if several were held."""
    weights = result.weights.fillna(0.0)
    if len(weights.columns) < 2 or not len(weights):
        return None
    ranked = weights.abs().sum().sort_values(ascending=False, kind="stable").index
    shares = {
        Style(symbol, colour_of(place), "band", pale=place >= len(PALETTE)): weights[symbol]
        for place, symbol in enumerate(ranked[:_MOST_HOLDINGS])
    }
    others = weights[ranked[_MOST_HOLDINGS:]]
    shares[Style("other longs", "grey", "band", pale=True)] = others.clip(lower=0).sum(axis=1)
    shares[Style("other shorts", "grey", "band")] = others.clip(upper=0).sum(axis=1)
    bands = layers.bands(list(shares), result.times, np.column_stack(list(shares.values())).round(3), _MOST_POINTS)
    panel = Panel("Holdings, as a share of equity", 200, [bands], percent=True, from_zero=True)
    return Chart.over(result.times, result.tape.bar_length, [panel])


def _own_line(result: Performance, colour: str) -> _EquityLine:
    return _EquityLine(Style(result.name, colour, width=1.6), result.times, result.equity_curve, result.starting_equity)


def _benchmark_line(result: Performance) -> _EquityLine:
    style = Style(result.benchmark.name, "ink", "dots")
    return _EquityLine(style, result.times, result.benchmark.equity_curve, result.starting_equity)


def _equity_panel(lines: list[_EquityLine], decimals: int) -> Panel:
    title, starts = "Equity", [line.start for line in lines]
    if 0 < min(starts) < max(starts):  # the richer account would look ahead of the benchmark from the first bar
        lines = [line._replace(values=line.values / line.start * 100, start=100) for line in lines]
        title, decimals = "Equity, each from 100", 2
    values, start = np.concatenate([line.values for line in lines]), lines[0].start
    is_wide = len(values) and values.max() > start * _LOG_SCALE_FROM and values.min() > start / 1000
    drawn = [layers.line(line.style, line.times, line.values, f".{decimals}f", _MOST_POINTS) for line in lines]
    return Panel(title, 220, drawn, log=bool(is_wide))


def _drawdown_panel(lines: list[_EquityLine]) -> Panel:
    drawn = []
    for line in lines:
        falls = metrics.drawdowns(np.concatenate([[line.start], line.values]))[1:]
        # A strategy beside its benchmark alone is filled; several would hide each other.
        style = replace(line.style, width=1.1, in_legend=False, filled=len(lines) == 2 and line is lines[0])
        drawn.append(layers.line(style, line.times, falls, ".2%", _MOST_POINTS, f"Drawdown of {style.name}"))
    return Panel("Drawdown", 90, drawn, percent=True, from_zero=True)


def _position_panel(result: Performance, colour: str) -> Panel:
    equity, exposure = result.equity_curve, result.exposure
    values = {Style("Net position", colour, "steps", 1, filled=True, in_legend=False): exposure.net}
    if not np.allclose(np.abs(exposure.net), exposure.gross):
        values[Style("Long plus short", "ink", "steps", 1)] = exposure.gross
    drawn = []
    for style, value in values.items():
        share = np.divide(value, equity, out=np.zeros(len(equity)), where=equity > 0)
        drawn.append(layers.line(style, result.times, share.round(3), ".1%"))
    return Panel("Position, as a share of equity", 80, drawn, percent=True, from_zero=True)


def _shadings(tape: Tape, periods: Sequence[Period], first: int, last: int) -> list[Shading]:
    """Of the periods between two steps. A period has the same colour in every chart, whichever others are in it."""
    shadings = []
    for place, (label, start, stop) in enumerate(periods):
        start, stop = max(start, first), min(stop, last)
        if start < stop:
            colour = _SHADES.get(label, "blue" if place % 2 else "orange")
            shadings.append(Shading(label, tape.times.item(start), tape.times.item(stop), colour))
    return shadings
