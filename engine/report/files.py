"""Results as JSON and CSV files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from engine.analysis.performance import Performance
from engine.outputs import json_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_OPTIONS = csv.WriteOptions(quoting_header="none")


def write_tables(results: Sequence[Performance], folder: Path) -> None:
    """`summary.json`, and each strategy's CSV files."""
    summaries = {result.name: result.summary for result in results}
    (folder / "summary.json").write_bytes(json_bytes(summaries))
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
