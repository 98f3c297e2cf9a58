"""JSON: rows as arrays or records, or an array for each column, bare or inside an exchange's reply."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from statistics import mode
from typing import Any

from engine.data.table import Table, make_column
from engine.errors import UserError

_DEEPEST = 4


def read_json(name: str, text: str) -> dict[str, Table]:
    tables = dict(_tables(name, _parse(name, text), ()))
    if not tables:
        raise UserError(f"{name}: there are no candles in it; it starts {text[:120]!r}")
    return tables


def _parse(name: str, text: str) -> Any:
    try:
        if re.match(r"\s*[\[{].*[\]}]\s*\n\s*[\[{]", text):  # one row a line
            text = "[" + re.sub(r"(?<=\S)(\s*\n)", r",\1", text.strip()) + "]"
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{error.msg}, column {error.colno}"
        raise UserError(f"{name}, line {error.lineno}: this is not valid JSON ({problem})") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name}: this JSON is nested too deeply or has an endless number") from None


def _tables(name: str, node: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Table]]:
    if not node or not isinstance(node, list | dict) or len(keys) > _DEEPEST:
        return
    if isinstance(node, list) and all(isinstance(row, list) for row in node):
        yield "/".join(keys), _from_arrays(name, node)
    elif columns := _from_records(node) if isinstance(node, list) else _from_object(name, node):
        yield "/".join(keys), _table(name, list(columns.values()), list(columns))
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _tables(name, child, (*keys, key))


def _table(name: str, columns: list[Any], names: list[str] | None) -> Table:
    return Table(name=name, columns=list(map(make_column, columns)), names=names, unit="candle", format="JSON")


def _from_arrays(name: str, rows: list[list[Any]]) -> Table:
    has_header = rows[0] and all(isinstance(cell, str) and not cell[:1].isdecimal() for cell in rows[0])
    names, rows = (rows[0], rows[1:]) if has_header else (None, rows)
    columns = list(zip_longest(*rows))[: len(names) if names else mode(map(len, rows))]
    table = _table(name, columns, names and names[: len(columns)])
    table.ragged = {at: list(map(str, row)) for at, row in enumerate(rows) if len(row) != len(columns)}
    return table


def _from_records(records: list[Any]) -> dict[str, list[Any]]:
    if not all(isinstance(record, dict) for record in records):
        return {}
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        if isinstance(values[0], dict):  # OANDA's {"mid": {"o": ...}}
            for inner in values[0]:
                columns[f"{key}.{inner}"] = [value.get(inner) if isinstance(value, dict) else None for value in values]
        else:
            columns[key] = values
    return columns


def _from_object(name: str, node: dict[str, Any]) -> dict[str, list[Any]]:
    """The layouts of DataFrame.to_json, of Alpha Vantage, and of charting feeds with an array for each field."""
    flat = {key: child for key, child in node.items() if _is_flat(child)}
    arrays = {key: child for key, child in flat.items() if isinstance(child, list)}
    if "columns" in arrays and isinstance(rows := node.get("data"), list) and all(map(_is_flat, rows)):
        index = {"": arrays["index"]} if len(arrays.get("index", ())) == len(rows) else {}
        return index | dict(zip(map(str, arrays["columns"]), map(list, zip_longest(*rows)), strict=False))
    if len(arrays) > 1 and len(arrays) == sum(isinstance(child, list) and bool(child) for child in node.values()):
        if len(set(map(len, arrays.values()))) > 1:
            raise UserError(f"{name}: its arrays differ in length: { {key: len(one) for key, one in arrays.items()} }")
        return arrays
    if arrays or len(flat) < len(node):
        return {}
    first_key, first = next(iter(flat.items()))
    if re.search(r"\d{4}", first_key):  # a record for each time
        return _from_records([{"": time, **record} for time, record in flat.items()])
    if re.search(r"\d", next(iter(first))):  # each column's values by time or by row number
        return {"": list(first)} | {key: list(map(child.get, first)) for key, child in flat.items()}
    return {}


def _is_flat(node: Any) -> bool:
    values = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return bool(values) and not isinstance(next(iter(values)), list | dict)
