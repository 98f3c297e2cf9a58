"""JSON candles: arrays, records or columns, bare or inside an exchange's reply."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from engine.data.names import role_of
from engine.data.table import Table, looks_like_time, make_column
from engine.errors import UserError

_DEEPEST = 4


def read_json(name: str, data: bytes) -> Table:
    document = _parse(name, data.decode())
    tables = list(_tables(name, document, _DEEPEST))
    if len(tables) > 1:
        tables = [table for table in tables if not table.names or "close" in (role_of(key)[0] for key in table.names)]
    if len(tables) > 1:
        raise UserError(f"{name}: it holds {len(tables)} lists that could be candles; save each to its own file")
    if not tables:
        raise UserError(f"{name}: there are no candles in it; it starts {data[:120].decode(errors='replace')!r}")
    tables[0].unit, tables[0].facts = "candle", {"format": "JSON"}
    return tables[0]


def _parse(name: str, text: str) -> Any:
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            return json.loads("[" + text.strip().replace("\n", ",\n") + "]")  # one candle a line
    except json.JSONDecodeError as error:
        raise UserError(
            f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}, column {error.colno})"
        ) from None
    except (RecursionError, ValueError):
        raise UserError(f"{name}: this JSON is nested too deeply or has an endless number") from None


def _tables(name: str, node: Any, depth: int) -> Iterator[Table]:
    if isinstance(node, list) and node:
        if all(isinstance(row, list) for row in node):
            yield _from_arrays(name, node)
        elif all(isinstance(row, dict) for row in node):
            yield _from_records(name, node)
    elif isinstance(node, dict) and node and depth:
        if table := _from_object(name, node):
            yield table
        else:
            for child in node.values():
                yield from _tables(name, child, depth - 1)


def _from_object(name: str, node: dict[str, Any]) -> Table | None:
    """The layouts of DataFrame.to_json, of Alpha Vantage, and of charting feeds with an array for each field."""
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        table = _from_arrays(name, [[str(label) for label in node["columns"]], *node["data"]])
        if isinstance(node.get("index"), list) and len(node["index"]) == len(table) and table.names:
            table.names, table.columns = ["", *table.names], [make_column(node["index"]), *table.columns]
        return table
    if all(isinstance(child, dict) for child in node.values()) and looks_like_time(next(iter(node))):
        return _from_records(name, [{"": time, **record} for time, record in node.items()])
    closes = [child for key, child in node.items() if role_of(key)[0] == "close" and isinstance(child, list | dict)]
    if not closes:
        return None
    fields: dict[str, Any] = {key: child for key, child in node.items() if type(child) is type(closes[0])}
    if isinstance(closes[0], dict):
        fields = {"": list(closes[0])} | {key: list(map(child.get, closes[0])) for key, child in fields.items()}
    if len({len(values) for values in fields.values()}) > 1:
        raise UserError(
            f"{name}: its arrays differ in length: { {key: len(values) for key, values in fields.items()} }"
        )
    return Table(name=name, columns=[make_column(values) for values in fields.values()], names=list(fields))


def _from_arrays(name: str, rows: list[list[Any]]) -> Table:
    has_header = any(isinstance(cell, str) and role_of(cell)[0] for cell in rows[0])
    names, rows = ([str(cell) for cell in rows[0]], rows[1:]) if has_header else (None, rows)
    width = len(names) if names else Counter(map(len, rows)).most_common(1)[0][0]
    columns = [make_column(values) for values, _ in zip(zip_longest(*rows), range(width), strict=False)]
    widths = {number: len(row) for number, row in enumerate(rows) if len(row) != width}
    return Table(name=name, columns=columns, names=names and names[: len(columns)], widths=widths)


def _from_records(name: str, records: list[dict[str, Any]]) -> Table:
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        if isinstance(values[0], dict):  # OANDA's {"mid": {"o": ...}}
            for inner in values[0]:
                columns[f"{key}.{inner}"] = [value.get(inner) if isinstance(value, dict) else None for value in values]
        else:
            columns[key] = values
    return Table(name=name, columns=[make_column(values) for values in columns.values()], names=list(columns))
