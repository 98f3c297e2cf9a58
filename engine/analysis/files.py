"""Writes results to a folder: all of the files, or none."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from engine.analysis.result import Result
from engine.errors import UserError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def new_run_folder(stem: str) -> Path:
    """The next free `runs/STEM-N`, claimed so that no other process takes it."""
    with _naming_failures(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in count(1):
            folder = Path("runs", f"{stem}-{number}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    return folder


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once all are written. Other files there are left alone."""
    with _naming_failures(folder):
        existed = folder.is_dir()
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=folder))
        try:
            yield scratch
            for file in [path for path in scratch.rglob("*") if path.is_file()]:
                destination = folder / file.relative_to(scratch)
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
        finally:
            shutil.rmtree(scratch)
            if not existed and not any(folder.iterdir()):
                folder.rmdir()


def write_tables(results: Sequence[Result], folder: Path) -> None:
    """`summary.json`, and each strategy's CSV files."""
    summaries = {result.name: result.summary for result in results}
    (folder / "summary.json").write_text(json.dumps(summaries, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    for result in results:
        (folder / result.name).mkdir()
        tables = {"fills": result.fills, "orders": result.orders, "trades": result.trades}
        for name, table in (tables | {"equity": result.equity.reset_index()}).items():
            write_csv(table, folder / result.name / f"{name}.csv")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Numbers keep every digit. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = [_cells(values) for _, values in table.items()]
    csv.write_csv(pa.table(columns, names=[_as_text(str(name)) for name in table.columns]), str(path), _OPTIONS)


def _cells(values: "pd.Series[float]") -> pa.Array:
    cells = pa.array(values, from_pandas=True)
    if pa.types.is_timestamp(cells.type):
        whole_seconds = not (values.to_numpy("M8[us]").view("i8") % 10**6).any()
        return cells.cast(pa.timestamp("s", cells.type.tz)) if whole_seconds else cells
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        cells = pa.chunked_array(cells).combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        coded = cells.dictionary_encode()
        return pa.array([_as_text(text) for text in coded.dictionary.to_pylist()], pa.string()).take(coded.indices)
    return cells


def _as_text(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


@contextmanager
def _naming_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror or error}") from None


_OPTIONS = csv.WriteOptions(quoting_header="none")
