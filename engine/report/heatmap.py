"""The scores over two parameters. A broad plateau is more to be trusted than a lone peak."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.errors import UserError, did_you_mean
from engine.report.figures import INK, Figure, base_layout, plain

_MOST_CELLS = 60  # along one side
_LOSS, _NEUTRAL, _GAIN = "#c2410c", "#dfe3ea", "#1d4ed8"


@dataclass(frozen=True)
class SweptParameter:
    places: list[float]  # where each trial lies along it
    label: Callable[[float, int], str]  # the value at a place, to so many significant digits
    varied: bool  # whether it was given more than one value


@dataclass(frozen=True)
class Scores:
    """The trials that have a score, best first."""

    objective: str
    minimize: bool
    on_grid: bool
    values: list[float]
    parameters: dict[str, SweptParameter]

    @property
    def varied(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.varied]


def heat_map(trials: Scores, x: str | None = None, y: str | None = None) -> Figure:
    """Each cell shows the best of its trials."""
    parameters, count = trials.parameters, len(trials.values)
    for name in filter(None, (x, y)):
        if name not in parameters:
            raise UserError(f"the sweep did not vary {name!r}; {did_you_mean(name, parameters)}")
    others = iter([name for name in trials.varied if name not in (x, y)])
    x, y = x or next(others, None), y or next(others, None)

    # Scattered trials would leave a fine map mostly empty.
    most = _MOST_CELLS if trials.on_grid else min(max(int(count**0.5), 12), _MOST_CELLS)
    (columns, x_labels), (rows, y_labels) = (
        _cells(parameters[name], most) if name else ([0] * count, [""]) for name in (x, y)
    )
    scores: list[list[float | None]] = [[None] * len(x_labels) for _ in y_labels]
    texts = [[""] * len(x_labels) for _ in y_labels]
    for rank, (row, column) in enumerate(zip(rows, columns, strict=True)):
        if scores[row][column] is None:
            scores[row][column] = trials.values[rank]
            lines = (f"{name} = {one.label(one.places[rank], 6)}" for name, one in parameters.items())
            texts[row][column] = "<br>".join(map(plain, lines))

    objective = plain(trials.objective)
    cells = {
        "type": "heatmap",
        "z": scores,
        "text": texts,
        "hovertemplate": "%{text}<br><b>%{z:.4g}</b><extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
        "colorbar": {"title": {"text": objective}, "thickness": 12},
        **_colours(trials.values),
    }
    box = {"x0": columns[0] - 0.5, "x1": columns[0] + 0.5, "y0": rows[0] - 0.5, "y1": rows[0] + 0.5}
    layout = base_layout(
        height=min(170 + 30 * len(y_labels), 520),
        xaxis=_side(x, x_labels),
        yaxis=_side(y, y_labels),
        shapes=[{"type": "rect", "line": {"color": INK, "width": 2.5}, **box}],
    )
    return {"data": [cells], "layout": layout}


def _cells(parameter: SweptParameter, most: int) -> tuple[list[int], list[str]]:
    """The cell of each place, and each cell's label. Many values share cells, each labelled with its middle."""
    places = parameter.places
    distinct = sorted(set(places))
    if len(distinct) <= most:
        cell = {place: number for number, place in enumerate(distinct)}
        return [cell[place] for place in places], [parameter.label(place, 6) for place in distinct]
    edges = np.linspace(distinct[0], distinct[-1], most + 1)
    labels = [parameter.label(float(place), 3) for place in (edges[:-1] + edges[1:]) / 2]
    return np.digitize(places, edges[1:-1]).tolist(), labels


def _colours(scores: list[float]) -> dict[str, Any]:
    if min(scores) < 0 < max(scores):
        return {"colorscale": [[0, _LOSS], [0.5, _NEUTRAL], [1, _GAIN]], "zmid": 0}
    return {"colorscale": [[0, _LOSS], [1, _NEUTRAL]] if max(scores) <= 0 else [[0, _NEUTRAL], [1, _GAIN]]}


def _side(name: str | None, labels: list[str]) -> dict[str, Any]:
    shown = range(0, len(labels), -(-len(labels) // 20))
    return {
        "title": {"text": plain(name or "")},
        "tickvals": list(shown),
        "ticktext": [plain(labels[place][:40]) for place in shown],
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
    }
