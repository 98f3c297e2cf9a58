"""The scores over two parameters. A broad plateau is more to be trusted than a lone peak."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.errors import UserError, did_you_mean
from engine.report.figures import INK, Figure, base_layout, plain
from engine.research.space import Axis
from engine.research.study import Study
from engine.research.text import value_text

_MOST_CELLS = 60  # along one side
_LOSS, _NEUTRAL, _GAIN = "#c2410c", "#dfe3ea", "#1d4ed8"


def varied_axes(study: Study) -> list[str]:
    return [axis.name for axis in study.plan.axes if len(axis.values) != 1]


def heat_map(study: Study, x: str | None = None, y: str | None = None) -> Figure:
    """Each cell shows the best of its trials."""
    axes = study.plan.axes
    names = [axis.name for axis in axes]
    for name in filter(None, (x, y)):
        if name not in names:
            raise UserError(f"the sweep did not vary {name!r}; {did_you_mean(name, names)}")
    others = iter([name for name in varied_axes(study) if name not in (x, y)])
    x, y = x or next(others, None), y or next(others, None)

    ranking = study.ranking()
    # Scattered trials would leave a fine map mostly empty.
    most = _MOST_CELLS if study.plan.settings.method == "grid" else min(max(int(len(ranking) ** 0.5), 12), _MOST_CELLS)
    (columns, x_labels), (rows, y_labels) = (
        _cells(axes[names.index(name)], [study.points[key][names.index(name)] for key in ranking], most)
        if name
        else ([0] * len(ranking), [""])
        for name in (x, y)
    )
    scores: list[list[float | None]] = [[None] * len(x_labels) for _ in y_labels]
    texts = [[""] * len(x_labels) for _ in y_labels]
    for key, row, column in reversed(list(zip(ranking, rows, columns, strict=True))):
        scores[row][column] = study.stored[key].score
        texts[row][column] = "<br>".join(plain(f"{n} = {value_text(v)}") for n, v in study.params(key).items())

    objective = plain(study.plan.objective_name)
    cells = {
        "type": "heatmap",
        "z": scores,
        "text": texts,
        "hovertemplate": "%{text}<br><b>%{z:.4g}</b><extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
        "colorbar": {"title": {"text": objective}, "thickness": 12},
        **_colours([score for key in ranking if (score := study.stored[key].score) is not None]),
    }
    box = {"x0": columns[0] - 0.5, "x1": columns[0] + 0.5, "y0": rows[0] - 0.5, "y1": rows[0] + 0.5}
    layout = base_layout(
        height=min(170 + 30 * len(y_labels), 520),
        xaxis=_side(x, x_labels),
        yaxis=_side(y, y_labels),
        shapes=[{"type": "rect", "line": {"color": INK, "width": 2.5}, **box}],
    )
    return {"data": [cells], "layout": layout}


def _cells(axis: Axis, places: Sequence[float], most: int) -> tuple[list[int], list[str]]:
    """The cell of each place, and each cell's label. Many values share cells, each labelled with its middle."""
    distinct = sorted(set(places))
    if len(distinct) <= most:
        cell = {place: number for number, place in enumerate(distinct)}
        return [cell[place] for place in places], [value_text(axis.at(place)) for place in distinct]
    edges = np.linspace(distinct[0], distinct[-1], most + 1)
    middles = [axis.at(float(place)) for place in (edges[:-1] + edges[1:]) / 2]
    labels = [f"{value:.3g}" if isinstance(value, float) else value_text(value) for value in middles]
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
