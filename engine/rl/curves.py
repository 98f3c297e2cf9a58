"""The learning curves, as a table and a picture."""

import io
from collections.abc import Sequence
from pathlib import Path

import msgspec
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from engine.rl.checkpoint import Point
from engine.rl.model_file import Card, write_whole

_TITLES = {
    "reward": "Reward per step, exploring",
    "validation_return": "Validation return",
    "entropy": "Entropy",
    "kl": "KL divergence per update",
    "loss": "Loss",
}


def write_curves(points: Sequence[Point], kept: Card, model_path: Path, holding: float | None) -> tuple[Path, Path]:
    """Beside the model. `holding` is what that made on the validation bars."""
    table = pd.DataFrame(msgspec.to_builtins(points))
    table_path, picture_path = model_path.with_suffix(".curves.csv"), model_path.with_suffix(".curves.png")
    write_whole(table_path, table.to_csv(index=False, lineterminator="\n").encode())
    write_whole(picture_path, _picture(table, kept, holding))
    return table_path, picture_path


def _picture(table: pd.DataFrame, kept: Card, holding: float | None) -> bytes:
    columns = [column for column in _TITLES if table[column].notna().any()]
    figure = Figure(figsize=(8, 1.9 * len(columns) + 0.6), layout="constrained")
    panels = figure.subplots(len(columns), sharex=True)
    for panel, column in zip(panels, columns, strict=True):
        panel.ticklabel_format(axis="y", style="plain", useOffset=False)
        for seed, rows in table.groupby("seed"):
            panel.plot(rows["steps"], rows[column].astype(float), marker=".", label=f"seed {seed}")
        if column == "validation_return" and holding is not None:
            panel.axhline(holding, color="grey", linestyle="--")
            panel.margins(y=0.12)
            panel.plot(kept.steps, kept.validation_return, "ko", fillstyle="none", markersize=11)
            panel.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")
        circled = " (the saved model is circled; holding is dashed)" if column == "validation_return" else ""
        panel.set_title(_TITLES[column] + circled, loc="left", fontsize=10)
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel("env steps")
    panels[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=6, frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
