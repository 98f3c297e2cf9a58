"""Charts as Plotly figures, for notebooks. A figure here is a plain dict in Plotly's schema."""

import html
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.report.charts import COLOURS, Chart, Panel
from engine.report.layers import Layer, Style, Times

Figure = dict[str, Any]
Trace = dict[str, Any]

LIGHT = {name: light for name, (light, _) in COLOURS.items()}
_TITLE_ROOM, _TICK_ROOM, _LEGEND_ROOM = 30, 40, 30  # pixels
_PIXELS = 3000  # a figure cannot fetch more detail after a zoom, so it gets more than a screen holds
_FILLS_LISTED = 6  # in a candle's tooltip


def chart_figure(chart: Chart) -> Figure:
    height = sum(panel.height + _TITLE_ROOM for panel in chart.panels) - _TITLE_ROOM
    dates = [str(date) for date in _dates(np.array(chart.extent))]
    layout = base_layout(
        height=height + _TITLE_ROOM + _TICK_ROOM + _LEGEND_ROOM,
        hovermode="x unified",
        legend={"orientation": "h", "x": 0, "y": -_TICK_ROOM / height, "yanchor": "top", "traceorder": "normal"},
        xaxis={"type": "date", "range": dates, "gridcolor": LIGHT["grid"], "rangeslider": {"visible": False}},
        annotations=[],
    )
    data, top = [], height
    for place, panel in enumerate(chart.panels):
        # Numbered from the bottom, so that the dates are beside the first axis.
        number = str(len(chart.panels) - place) if place < len(chart.panels) - 1 else ""
        layout[f"yaxis{number}"] = _axis(panel) | {"domain": [(top - panel.height) / height, top / height]}
        captions = [layer.level_for(_PIXELS).caption for layer in panel.layers]
        title = " ".join([f"<b>{plain(panel.title)}</b>", *filter(None, captions)])
        layout["annotations"].append(_TITLE | {"text": title, "yref": f"y{number} domain"})
        for layer in panel.layers:
            data += [trace | {"yaxis": f"y{number}"} for trace in _traces(layer, panel, chart.bar_length // 2)]
        top -= panel.height + _TITLE_ROOM
    return {"data": data, "layout": layout}


def base_layout(**changes: Any) -> dict[str, Any]:
    return {
        "font": {"family": "system-ui, 'Segoe UI', Roboto, Arial, sans-serif", "size": 12, "color": LIGHT["ink"]},
        "paper_bgcolor": LIGHT["paper"],
        "plot_bgcolor": LIGHT["paper"],
        "hoverlabel": {"bgcolor": LIGHT["paper"], "font": {"color": LIGHT["ink"]}, "namelength": 40},
        "margin": {"l": 52, "r": 8, "t": _TITLE_ROOM, "b": _TICK_ROOM + _LEGEND_ROOM},
    } | changes


def plain(text: str) -> str:
    """Text that Plotly will show as it is, where it would otherwise follow tags and links."""
    return html.escape(text, quote=False)


def _axis(panel: Panel) -> dict[str, Any]:
    return {
        "type": "log" if panel.log else None,
        "rangemode": "tozero" if panel.from_zero else "normal",
        "tickformat": ",~%" if panel.percent else "",
        "hoverformat": ",.2%" if panel.percent else ",.8~r",
        "gridcolor": LIGHT["grid"],
        "zerolinecolor": LIGHT["grid"],
        "automargin": True,
    }


def _traces(layer: Layer, panel: Panel, half_bar: int) -> Iterator[Trace]:
    columns = layer.level_for(_PIXELS).table.columns
    times = columns["time"]
    if layer.kind == "candles":
        outline = {"line": {"color": LIGHT["grey"], "width": 1}}
        yield {
            "type": "candlestick",
            "name": "price",
            "showlegend": False,
            "x": _dates((times + columns["end"]) // 2 - half_bar),
            **{name: columns[name] for name in ("open", "high", "low", "close")},
            "text": _fills_by_candle(panel.layers[-1], times),
            "increasing": outline | {"fillcolor": LIGHT["paper"]},
            "decreasing": outline | {"fillcolor": LIGHT["grey"]},
        }
    for place, style in enumerate(layer.styles):
        if layer.kind != "events":
            yield _scatter(style, times, columns[f"y{place}"])
        elif (own := columns["style"] == place).any():
            x, y = times[own], columns["price"][own]
            if style.shape == "span":
                x = np.column_stack([x, columns["end"][own], x]).ravel() - half_bar
                y = np.outer(y, [1, 1, np.nan]).ravel()
            # Plotly would list the nearest mark under any date, so the candles list the fills instead.
            yield _scatter(style, x, y) | {"hoverinfo": "skip"}


def _scatter(style: Style, times: Times, values: NDArray[np.float64]) -> Trace:
    colour = LIGHT[style.colour]
    trace: Trace = {"type": "scatter", "name": plain(style.name), "x": _dates(times), "y": values}
    trace |= {"legendgroup": style.colour + style.name, "showlegend": style.in_legend, "opacity": 1 - style.pale / 2}
    if style.shape not in ("line", "dots", "steps", "span"):
        return trace | {"mode": "markers", "marker": {"symbol": style.shape, "color": colour, "size": 8}}
    line = {"color": colour, "width": style.width, "shape": "hv" if style.shape == "steps" else "linear"}
    trace |= {"mode": "lines", "line": line | {"dash": "dot" if style.shape == "dots" else "solid"}}
    red, green, blue = bytes.fromhex(colour[1:])
    return trace | {"fill": "tozeroy", "fillcolor": f"rgba({red},{green},{blue},0.15)"} if style.filled else trace


def _fills_by_candle(fills: Layer, opens: Times) -> list[str] | None:
    if not fills.complete:
        return None
    table = fills.levels[0].table
    firsts = table.columns["time"].searchsorted(opens).tolist()

    def describe(row: int) -> str:
        phrases = ((words, table.columns[name][row], table.formats.get(name, "")) for words, name in fills.phrases)
        return plain("".join(f"{words}{value:{spec}}" for words, value, spec in phrases if value))

    texts = []
    for rows in map(range, firsts, [*firsts[1:], len(table)]):
        more = [f"and {len(rows) - _FILLS_LISTED:,} more"] * (len(rows) > _FILLS_LISTED)
        texts.append("<br>".join([*map(describe, rows[:_FILLS_LISTED]), *more]))
    return texts


def _dates(times: Times) -> NDArray[np.datetime64]:
    return times.view("M8[us]").astype("M8[ms]")


_TITLE = {"showarrow": False, "x": 0, "xref": "paper", "xanchor": "left", "y": 1, "yanchor": "bottom", "yshift": 3}
