"""The scores over two parameters. A broad plateau is more to be trusted than a lone peak."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.errors import UserError, did_you_mean
from engine.report.figures import LIGHT, Figure, base_layout, plain

_MOST_CELLS = 60  # along one side
_MOST_NUMBERED = 25  # along one side; smaller cells have no room for their scores
_SHADES = {-1: "orange", 0: "grid", 1: "blue"}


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


@dataclass(frozen=True)
class Grid:
    """The best score at each pair of values. The lists of cells are by row, and then by column."""

    objective: str
    x: str
    y: str
    x_labels: list[str]
    y_labels: list[str]
    scores: list[list[float | None]]
    trials: list[list[list[str]]]  # a line for each parameter of a cell's best trial
    winner: tuple[int, int]  # its row and column
    scale: list[tuple[float, int]]  # rising scores, each with its shade: 1 for good, 0 for neutral and -1 for a loss

    @property
    def is_numbered(self) -> bool:
        return max(len(self.x_labels), len(self.y_labels)) <= _MOST_NUMBERED

    def shade(self, score: float) -> float:
        scores, shades = np.array(self.scale).T
        return float(np.interp(score, scores, shades))

    def text(self, score: float) -> str:
        """Three significant digits of the largest score, and as many decimals in every cell."""
        largest = max(abs(score) for score, _ in self.scale) or 1.0
        return f"{score:,.{max(2 - math.floor(math.log10(largest)), 0)}f}"


def score_grid(trials: Scores, x: str | None = None, y: str | None = None) -> Grid:
    """By default, over the first two parameters that vary."""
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
    best: list[list[list[str]]] = [[[] for _ in x_labels] for _ in y_labels]
    for rank, (row, column) in enumerate(zip(rows, columns, strict=True)):
        if scores[row][column] is None:
            scores[row][column] = trials.values[rank]
            best[row][column] = [f"{name} = {one.label(one.places[rank], 6)}" for name, one in parameters.items()]
    scale = _scale([score for row in scores for score in row if score is not None], trials.minimize)
    return Grid(trials.objective, x or "", y or "", x_labels, y_labels, scores, best, (rows[0], columns[0]), scale)


def heat_map(trials: Scores, x: str | None = None, y: str | None = None) -> Figure:
    """The grid as a Plotly figure, for notebooks."""
    grid = score_grid(trials, x, y)
    (low, _), *_, (high, _) = grid.scale
    cells = {
        "type": "heatmap",
        "z": grid.scores,
        "zmin": low,
        "zmax": high,
        "colorscale": [[(score - low) / (high - low), LIGHT[_SHADES[shade]]] for score, shade in grid.scale],
        "colorbar": {"title": {"text": plain(grid.objective)}, "thickness": 12},
        "text": [["<br>".join(map(plain, lines)) for lines in row] for row in grid.trials],
        "texttemplate": "%{z:.3~r}" if grid.is_numbered else "",
        "hovertemplate": "%{text}<br><b>%{z:.4g}</b><extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
    }
    row, column = grid.winner
    box = {"x0": column - 0.5, "x1": column + 0.5, "y0": row - 0.5, "y1": row + 0.5}
    layout = base_layout(
        height=min(170 + 30 * len(grid.y_labels), 520),
        xaxis=_side(grid.x, grid.x_labels),
        yaxis=_side(grid.y, grid.y_labels),
        shapes=[{"type": "rect", "line": {"color": LIGHT["ink"], "width": 2.5}, **box}],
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


def _scale(scores: list[float], minimize: bool) -> list[tuple[float, int]]:
    """The best score is the deepest blue, unless it should be high and is a loss."""
    low, high = min(scores), max(scores)
    if low == high:
        return [(low - (abs(low) or 1.0), 0), (high, 0)]
    if minimize:
        return [(low, 1), (high, 0)]
    if low < 0 < high:
        reach = max(-low, high)
        return [(-reach, -1), (0.0, 0), (reach, 1)]
    return [(low, -1), (high, 0)] if high <= 0 else [(low, 0), (high, 1)]


def _side(name: str, labels: list[str]) -> dict[str, Any]:
    shown = range(0, len(labels), -(-len(labels) // 20))
    return {
        "title": {"text": plain(name)},
        "tickvals": list(shown),
        "ticktext": [plain(labels[place][:40]) for place in shown],
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
    }
