"""Results as JSON and CSV files."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from engine.analysis.performance import Performance
from engine.outputs import json_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TABLES: dict[str, Callable[[Performance], pd.DataFrame]] = {
    "fills.csv": lambda result: result.fills,
    "orders.csv": lambda result: result.orders,
    "trades.csv": lambda result: result.trades,
    "round_trips.csv": lambda result: result.round_trips,
    "equity.csv": lambda result: result.equity.reset_index(),
    "holdings.csv": lambda result: result.weights.reset_index(allow_duplicates=True),
}


def result_files(strategies: Iterable[str], report: bool) -> list[str]:
    """The paths that the results of these strategies will take in their folder."""
    tables = [f"{strategy}/{name}" for strategy in strategies for name in _TABLES]
    return ["summary.json", *tables, *(["report.html"] if report else [])]


def write_tables(results: Sequence[Performance], folder: Path) -> None:
    """`summary.json`, and each strategy's CSV files."""
    summaries = {result.name: result.summary | {"verdict": result.verdict.as_json()} for result in results}
    (folder / "summary.json").write_bytes(json_bytes(summaries))
    for result in results:
        (folder / result.name).mkdir()
        for name, table_of in _TABLES.items():
            write_csv(table_of(result), folder / result.name / name)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Numbers keep every digit. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_as_text(str(name)) for name in table.columns)
    columns = {str(place): _cells(values) for place, (_, values) in enumerate(table.items())}
    with path.open("wb") as file:
        file.write(header.getvalue().encode(errors="replace"))
        pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False))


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
