"""Panels of the account over time: equity beside holding, drawdown and exposure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.analysis import metrics
from engine.analysis.holding import hold
from engine.analysis.result import Result
from engine.analysis.verdict import matched_curve, matched_share
from engine.core.tape import Tape
from engine.report.figures import GREY, INK, Figure, Panel, Trace, colour_of, line, stack

_HOLDING = {"color": INK, "width": 1.2, "dash": "dot"}
_LOG_SCALE_FROM = 20  # the ratio of the highest equity to the lowest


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


def longest(results: Sequence[Result]) -> Result:
    """A strategy may have halted before the others."""
    return max(results, key=lambda result: result.summary["bars"])


def traded_times(result: Result) -> NDArray[np.int64]:
    return result.tape.times[result.ledger.first_step : result.ledger.last_step + 1]


def overview(results: Sequence[Result], periods: Sequence[Period]) -> Figure:
    """Every strategy beside holding, under a strip of all the bars if some periods were not traded."""
    main = longest(results)
    drawn = [(result, result.name, {"color": colour_of(place)}) for place, result in enumerate(results)]
    drawn.append((main.holding, "holding", _HOLDING))
    bands = _bands(main.tape, periods, main.ledger.first_step, main.ledger.last_step)
    equities = [_equity_line(*one) for one in drawn]
    panels = [
        Panel("Equity", 290, equities, _equity_axis(equities), bands),
        _drawdown_panel([_drawdown_line(*one) for one in drawn]),
    ]
    if any(period.start < main.ledger.first_step for period in periods):
        panels.insert(0, _history_panel(main, periods))
    return stack(panels)


def account_panels(result: Result, colour: str) -> list[Panel]:
    """One strategy beside holding, in full and at its own exposure; its drawdown; and its position."""
    times, style = traded_times(result), {"color": colour}
    equities = [_equity_line(result, result.name, style), _equity_line(result.holding, "holding", _HOLDING)]
    matched = matched_curve(result)
    if matched is not None:
        name = f"holding at {matched_share(result):.0%} exposure"
        equities.append(line(name, times, matched, {"color": GREY, "width": 1.2}))
    return [
        Panel("Equity", 220, equities, _equity_axis(equities)),
        _drawdown_panel([_drawdown_line(result, result.name, style) | _filled(colour)]),
        _position_panel(result, colour),
    ]


def _equity_line(result: Result, name: str, style: dict[str, Any]) -> Trace:
    return line(name, traded_times(result), result.equity_curve, style, legendgroup=style["color"] + name)


def _equity_axis(traces: list[Trace]) -> dict[str, Any]:
    values = np.concatenate([trace["y"] for trace in traces])
    wide = len(values) and 0 < values.min() * _LOG_SCALE_FROM < values.max()
    return {"type": "log" if wide else "linear", "hoverformat": ",.2f"}


def _drawdown_line(result: Result, name: str, style: dict[str, Any]) -> Trace:
    times = traded_times(result)
    falls = metrics.drawdowns(metrics.with_opening(result.equity_curve, result.starting_equity))
    falls = falls[len(falls) - len(times) :]
    return line(name, times, falls, style | {"width": 1.1}, legendgroup=style["color"] + name, showlegend=False)


def _drawdown_panel(traces: list[Trace]) -> Panel:
    return Panel("Drawdown", 90, traces, {"tickformat": "~%", "hoverformat": ".2%", "nticks": 4, "rangemode": "tozero"})


def _position_panel(result: Result, colour: str) -> Panel:
    times, equity, exposure = traded_times(result), result.equity_curve, result.exposure

    def share_line(name: str, value: metrics.Curve, colour: str) -> Trace:
        share = np.divide(value, equity, out=np.zeros(len(equity)), where=equity > 0)
        return line(name, times, share, {"color": colour, "width": 1, "shape": "hv"}, showlegend=False)

    traces = [share_line("net position", exposure.net, colour) | _filled(colour)]
    if not np.allclose(np.abs(exposure.net), exposure.gross):
        traces.append(share_line("long plus short", exposure.gross, INK) | {"showlegend": True})
    axis = {"tickformat": ",.0%", "hoverformat": ".1%", "nticks": 4, "rangemode": "tozero"}
    return Panel("Position, as a share of equity", 80, traces, axis)


def _history_panel(result: Result, periods: Sequence[Period]) -> Panel:
    tape, last = result.tape, result.ledger.last_step
    held = Result("holding", tape, result.settings, hold(tape, result.settings, 0, last))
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
