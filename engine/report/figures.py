"""The charts' look, and panels stacked on one time axis. A figure is a plain dict in Plotly's schema."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve
from engine.report.thinning import line_rows

Figure = dict[str, Any]
Trace = dict[str, Any]

INK, GREY, GRID = "#1c2430", "#7b8594", "#e9ecf1"
_COLOURS = ("#2563eb", "#d97706", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0891b2", "#92400e")
_TITLE_ROOM, _TICK_ROOM, _LEGEND_ROOM = 30, 36, 64  # pixels


@dataclass(frozen=True)
class Panel:
    title: str
    height: int  # pixels
    traces: list[Trace]
    axis: dict[str, Any] = field(default_factory=dict)
    bands: Sequence[tuple[str, int, int]] = ()  # a label, and the times that it lies between
    own_time: bool = False  # it covers other dates than the panels below


def plain(text: str) -> str:
    """Text that Plotly will show as it is, where it would otherwise follow tags and links."""
    return html.escape(text, quote=False)


def colour_of(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def dates(times: NDArray[np.int64]) -> NDArray[np.datetime64]:
    return times.view("M8[us]").astype("M8[ms]")


def base_layout(**changes: Any) -> dict[str, Any]:
    return {
        "font": {"family": "system-ui, -apple-system, 'Segoe UI', Roboto, Arial, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hoverlabel": {"bgcolor": "white", "bordercolor": GRID, "font": {"color": INK}, "namelength": 40},
        "margin": {"l": 48, "r": 8, "t": _TITLE_ROOM, "b": _LEGEND_ROOM},
    } | changes


def line(name: str, times: NDArray[np.int64], values: Curve, style: dict[str, Any], **more: Any) -> Trace:
    rows = line_rows(values)
    return {
        "type": "scatter",
        "mode": "lines" if len(rows) > 2 else "lines+markers",
        "name": plain(name),
        "x": dates(times[rows]),
        "y": values[rows],
        "line": {"width": 1.6, **style},
        **more,
    }


def stack(panels: Sequence[Panel]) -> Figure:
    """Top to bottom. Zooming the dates of one panel zooms the others."""
    gaps = [_TITLE_ROOM + _TICK_ROOM // 2 * panel.own_time for panel in panels[:-1]] + [0]
    height = sum(panel.height for panel in panels) + sum(gaps)
    layout = base_layout(
        height=height + _TITLE_ROOM + _LEGEND_ROOM,
        hovermode="x unified",
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": -_TICK_ROOM / height, "yanchor": "top", "traceorder": "normal"},
        annotations=[],
        shapes=[],
    )
    data: list[Trace] = []
    top = height
    for place, (panel, gap) in enumerate(zip(panels, gaps, strict=True)):
        # Numbered from the bottom, so that the shared dates are the first axis.
        number = str(len(panels) - place) if place < len(panels) - 1 else ""
        x, y = f"x{number}" if panel.own_time else "x", f"y{number}"
        domain = [(top - panel.height) / height, top / height]
        layout[f"yaxis{number}"] = _VALUE_AXIS | {"domain": domain, "anchor": x} | panel.axis
        if panel.own_time or not number:
            layout[f"xaxis{number}"] = _TIME_AXIS | {"anchor": y}
        layout["annotations"].append(_TITLE | {"text": f"<b>{plain(panel.title)}</b>", "yref": f"{y} domain"})
        _mark_bands(layout, panel.bands, x, y)
        data += [trace | {"xaxis": x, "yaxis": y} for trace in panel.traces]
        top -= panel.height + gap
    if all(len(trace["x"]) == 1 for trace in panels[-1].traces):
        # Around a single time, Plotly would show a millisecond.
        layout["xaxis"]["range"] = [str(data[-1]["x"][0] + np.timedelta64(hours, "h")) for hours in (-1, 1)]
    return {"data": data, "layout": layout}


def _mark_bands(layout: dict[str, Any], bands: Sequence[tuple[str, int, int]], x: str, y: str) -> None:
    labelled = math.ceil(len(bands) / 6)  # every so many, so that the labels do not collide
    for place, (label, *ends) in enumerate(bands):
        start, middle, stop = map(str, dates(np.array([ends[0], sum(ends) // 2, ends[1]])))
        where = {"xref": x, "yref": f"{y} domain"}
        shade = _SHADES.get(label, _SHADES["validation" if place % 2 else "train"])
        layout["shapes"].append(_BAND | where | {"x0": start, "x1": stop, "fillcolor": shade})
        if place % labelled == 0:
            text = {"text": plain(label), "x": middle}
            layout["annotations"].append(_BAND_LABEL | where | text)


_TIME_AXIS = {
    "type": "date",
    "tickangle": 0,
    "gridcolor": GRID,
    "linecolor": GRID,
    "rangeslider": {"visible": False},
    "spikethickness": 1,
    "spikecolor": GREY,
}
_VALUE_AXIS = {"gridcolor": GRID, "zerolinecolor": "#c5cbd5", "automargin": True, "fixedrange": True}
_TITLE = {"showarrow": False, "x": 0, "xref": "paper", "xanchor": "left", "y": 1, "yanchor": "bottom", "yshift": 3}
_BAND_LABEL = {"showarrow": False, "y": 1, "yanchor": "top", "font": {"size": 11, "color": "#566072"}}
_BAND = {"type": "rect", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
_SHADES = {"train": "rgba(123,133,148,0.09)", "validation": "rgba(217,119,6,0.09)", "test": "rgba(37,99,235,0.05)"}
