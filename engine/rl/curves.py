"""The learning curves: as a table, as a page of charts, and for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from engine.errors import UserError
from engine.outputs import begins_with, check_file, is_page, writing_file
from engine.report.charts import colour_of
from engine.report.figures import LIGHT
from engine.rl.model_file import WRITER

_PAGE_HEAD = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Learning curves · Candlebus</title>\n'
_TITLES = {
    "reward": "Reward per step, exploring",
    "profit": "Realized profit since the last point, exploring",
    "validation_return": "Validation return",
    "entropy": "Entropy",
    "kl": "KL divergence per update",
    "loss": "Loss",
}


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """One row of the learning curves."""

    seed: int
    steps: int
    reward: float  # per env step, before any incentive
    validation_return: float | None
    entropy: float
    kl: float | None = None
    loss: float | None = None
    profit: float | None = None  # only when trading by the unit


def curve_files(model: Path) -> tuple[Path, Path]:
    """The table and the page beside a model. It raises if either would replace a file of the user's."""
    table, page = model.with_suffix(".curves.csv"), model.with_suffix(".curves.html")
    check_file(table, _is_table, WRITER)
    check_file(page, is_page, WRITER)
    return table, page


def write_curves(points: Sequence[Point], model: Path, holding: float | None) -> None:
    """`holding` is what that made on the validation bars."""
    rows = pd.DataFrame(msgspec.to_builtins(points))
    table, page = curve_files(model)
    with writing_file(table, _is_table, WRITER) as scratch:
        rows.to_csv(scratch, index=False, lineterminator="\n")
    with writing_file(page, is_page, WRITER) as scratch:
        scratch.write_text(_PAGE_HEAD + _figure(rows, holding).to_html(full_html=False), encoding="utf-8")


def tensorboard_writer(folder: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs TensorBoard: pip install 'candlebus[tensorboard]'") from None
    return SummaryWriter(str(folder))


def log_point(writer: Any, point: Point) -> None:
    for column in _TITLES:
        if (value := getattr(point, column)) is not None:
            writer.add_scalar(column, value, point.steps)
    writer.flush()


def _is_table(path: Path) -> bool:
    return begins_with(path, b"seed,steps,reward,validation_return,")


def _figure(rows: pd.DataFrame, holding: float | None) -> Any:
    from plotly.subplots import make_subplots

    columns = [column for column in _TITLES if rows[column].notna().any()]
    figure = make_subplots(len(columns), shared_xaxes=True, subplot_titles=[_TITLES[column] for column in columns])
    for place, column in enumerate(columns, 1):
        for number, (seed, own) in enumerate(rows.groupby("seed")):
            style = {"name": f"seed {seed}", "legendgroup": number, "line_color": LIGHT[colour_of(number)]}
            figure.add_scatter(x=own["steps"], y=own[column], showlegend=place == 1, row=place, col=1, **style)
        figure.update_yaxes(exponentformat="e", tickformat="+.1%" * (column == "validation_return"), row=place)
        if column == "validation_return":
            figure.add_hline(holding, line_dash="dash", line_color=LIGHT["grey"], annotation_text="holding", row=place)
    figure.update_xaxes(title_text="steps", row=len(columns))
    return figure.update_layout(template="plotly_white", height=100 + 190 * len(columns))
