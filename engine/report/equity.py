"""Panels of the account over time: equity beside holding, drawdown and exposure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis import metrics
from engine.analysis.holding import hold
from engine.analysis.performance import Performance
from engine.market.tape import Tape
from engine.report.figures import GREY, GRID, INK, Figure, Panel, Trace, colour_of, line, stack
from engine.report.thinning import LINE_POINTS

_HOLDING: dict[str, Any] = {"color": INK, "width": 1.2, "dash": "dot"}
_LOG_SCALE_FROM = 20  # times the starting equity; an account that dwindles to nothing keeps the plain scale
_CROWDED_FILLS = 400


class Period(NamedTuple):
    """A labelled stretch of the tape, from the step `start` up to the step `stop`."""

    label: str
    start: int
    stop: int


def split_periods(boundaries: tuple[int, int], bars: int) -> list[Period]:
    """From `Project.boundaries`. Bars that are not split have no periods."""
    edges = (0, *boundaries, bars)
    periods = list(map(Period, ("train", "validation", "test"), edges, edges[1:]))
    return [period for period in periods if 0 < period.stop - period.start < bars]


def longest(results: Sequence[Performance]) -> Performance:
    """A strategy may have halted before the others."""
    return max(results, key=lambda result: result.summary["bars"])


def traded_times(result: Performance) -> NDArray[np.int64]:
    return result.tape.times[result.ledger.first_step : result.ledger.last_step + 1]


def overview(results: Sequence[Performance], periods: Sequence[Period]) -> Figure:
    """Every strategy beside holding, under a strip of all the bars if some periods were not traded."""
    main = longest(results)
    panels = account_panels(main, colour_of(0)) if len(results) == 1 else _comparison_panels(results, main)
    bands = _bands(main.tape, periods, main.ledger.first_step, main.ledger.last_step)
    panels[0] = replace(panels[0], height=290, bands=bands)
    if any(period.start < main.ledger.first_step for period in periods):
        panels.insert(0, _history_panel(main, periods))
    return stack(panels)


def _comparison_panels(results: Sequence[Performance], main: Performance) -> list[Panel]:
    drawn = [(result, result.name, {"color": colour_of(place)}) for place, result in enumerate(results)]
    drawn.append((main.holding, "holding", _HOLDING))
    equities = [_equity_line(*one) for one in drawn]
    starts = [result.starting_equity for result, *_ in drawn]
    if 0 < min(starts) < max(starts):  # the richer account would look ahead of holding from the first bar
        rebased = [trace | {"y": trace["y"] / start * 100} for trace, start in zip(equities, starts, strict=True)]
        panel = _equity_panel(rebased, "Equity, each from 100")
    else:
        panel = _equity_panel(equities)
    return [panel, _drawdown_panel([_drawdown_line(*one) for one in drawn])]


def account_panels(result: Performance, colour: str) -> list[Panel]:
    """One strategy beside holding, in full and at its own exposure; its drawdown; and its position."""
    own, held = (result, result.name, {"color": colour}), (result.holding, "holding", _HOLDING)
    equities = [_equity_line(*own), _equity_line(*held)]
    matched = result.matched_curve
    if matched is not None:
        name = f"holding at {result.summary['net_exposure']:.0%} exposure"
        equities.append(line(name, traded_times(result), matched, {"color": GREY, "width": 1.2}))
    return [
        _equity_panel(equities),
        _drawdown_panel([_drawdown_line(*own) | _filled(colour), _drawdown_line(*held)]),
        _position_panel(result, colour),
    ]


def _equity_line(result: Performance, name: str, style: dict[str, Any]) -> Trace:
    return line(name, traded_times(result), result.equity_curve, style, legendgroup=style["color"] + name)


def _equity_panel(traces: list[Trace], title: str = "Equity") -> Panel:
    values = np.concatenate([trace["y"] for trace in traces])
    wide = len(values) and values.max() > values[0] * _LOG_SCALE_FROM and values.min() > values[0] / 1000
    if wide:
        return Panel(
            f"{title}, on a log scale", 220, traces, {"type": "log", "tickformat": ".3~s", "hoverformat": ",.2f"}
        )
    return Panel(title, 220, traces, {"hoverformat": ",.2f"})


def _drawdown_line(result: Performance, name: str, style: dict[str, Any]) -> Trace:
    times = traded_times(result)
    falls = metrics.drawdowns(metrics.with_opening(result.equity_curve, result.starting_equity))
    falls = falls[len(falls) - len(times) :]
    return line(name, times, falls, style | {"width": 1.1}, legendgroup=style["color"] + name, showlegend=False)


def _drawdown_panel(traces: list[Trace]) -> Panel:
    return Panel("Drawdown", 90, traces, {"tickformat": "~%", "hoverformat": ".2%", "nticks": 4, "rangemode": "tozero"})


def _position_panel(result: Performance, colour: str) -> Panel:
    times, equity, exposure = traded_times(result), result.equity_curve, result.exposure

    def share_of(value: metrics.Curve) -> metrics.Curve:
        return np.divide(value, equity, out=np.zeros(len(equity)), where=equity > 0)

    net, style = share_of(exposure.net), {"color": colour, "width": 1, "shape": "hv"}
    traces = [line("net position", times, net, style, showlegend=False) | _filled(colour)]
    if len(net) > LINE_POINTS and len(result.ledger.fills) > _CROWDED_FILLS:
        # The position's range is then a solid block, so it is drawn pale, behind its average.
        firsts = np.arange(_CROWDED_FILLS) * len(net) // _CROWDED_FILLS
        means = np.add.reduceat(net, firsts) / np.diff(firsts, append=len(net))
        traces[0] |= {"line": style | {"color": GRID}, "fill": "none"}
        traces.append(line("average position", times[firsts], means, style, showlegend=False))
    if not np.allclose(np.abs(exposure.net), exposure.gross):
        traces.append(line("long plus short", times, share_of(exposure.gross), style | {"color": INK}))
    axis = {"tickformat": ",.0%", "hoverformat": ".1%", "nticks": 4, "rangemode": "tozero"}
    return Panel("Position, as a share of equity", 80, traces, axis)


def _history_panel(result: Performance, periods: Sequence[Period]) -> Panel:
    tape, last = result.tape, result.ledger.last_step
    held = Performance("holding", tape, result.settings, hold(tape, result.settings, 0, last))
    growth = held.equity_curve / held.starting_equity - 1
    trace = line("holding", traded_times(held), growth, {"color": GREY, "width": 1.1}, showlegend=False)
    axis = {"tickformat": "+,.0%", "hoverformat": "+,.1%", "nticks": 3}
    return Panel("Holding over all the bars", 70, [trace], axis, _bands(tape, periods, 0, last), own_time=True)


def _bands(tape: Tape, periods: Sequence[Period], first: int, last: int) -> list[tuple[str, int, int]]:
    clipped = [(label, max(start, first), min(stop, last)) for label, start, stop in periods]
    return [(label, tape.times.item(start), tape.times.item(stop)) for label, start, stop in clipped if start < stop]


def _filled(colour: str) -> Trace:
    red, green, blue = bytes.fromhex(colour[1:])
    return {"fill": "tozeroy", "fillcolor": f"rgba({red},{green},{blue},0.14)"}
