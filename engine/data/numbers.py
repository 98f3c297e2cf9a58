"""Reads prices and volumes exactly, through decimal commas, thousands marks, currency signs and K/M/B."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.table import (
    SAMPLED_ROWS,
    UNKNOWN_LETTER,
    Cells,
    Floats,
    Table,
    as_text,
    is_missing,
    is_text,
    normalized,
)
from engine.errors import UserError

# A blank cell becomes NaN and an unreadable one this, so that validation can tell them apart.
UNREADABLE = np.inf

_CURRENCY = rf"{UNKNOWN_LETTER}|[A-Z]{{0,2}}\p{{Sc}}|USDT?|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY|Rs\.?|kr\.?|zł"
_MULTIPLES = {"k": "e3", "m": "e6", "b": "e9", "t": "e12", "万": "e4", "亿": "e8"}
_SPELLINGS = {"(?i)^true$": "1", "(?i)^false$": "0", r"^\((.+)\)$": r"-\1", r"^(\d.*)-$": r"-\1", r"\pZ*%$": "e-2"}
_OTHER_MARK = {".": ",", ",": "."}


def parse_numbers(column: Cells, decimal: str, multiples: bool = False) -> Floats:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return _to_numpy(column.cast(pa.float64(), safe=False))
    if not is_text(column):
        column, decimal = as_text(column), "."
    # Each step costs more than the one before, and most files need only the first.
    if (values := _parse_bare(column, decimal)) is not None:
        return values
    text = as_text(column)
    text = pc.if_else(is_missing(text), None, text)
    if (values := _parse_bare(text, decimal)) is not None:
        return values
    return _parse_decorated(text, decimal, multiples)


def parse_values(column: Cells, decimal: str) -> Floats:
    """A column that is no part of the bar. It may hold percentages, accountants' negatives, or true and false."""
    if not is_text(column):
        return parse_numbers(column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column, decimal)
    if (values := _parse_bare(column, decimal)) is not None:
        return values
    text = as_text(column)
    for spelling, plain in _SPELLINGS.items():
        text = pc.replace_substring_regex(text, spelling, plain)
    return parse_numbers(text, decimal, multiples=True)


def parse_event(field: str, column: Cells, decimal: str) -> Floats:
    """Dividends or split ratios, with 0 for none. A ratio may be written as 4:1 or 4/1, the new shares first."""
    values = parse_numbers(column, decimal)
    if field == "split_ratio" and is_text(column) and np.isinf(values).any():
        parts = pc.extract_regex(column.fill_null(""), r"(?s)^(?P<new>.*?)(?:[:/](?P<old> *\d.*))?$")
        new, old = (parse_numbers(pc.struct_field(parts, name), decimal) for name in ("new", "old"))
        values = new / np.where(old > 0, old, 1)
    return np.where(np.isnan(values) | ((values == 1) & (field == "split_ratio")), 0.0, values)


def sample_numbers(table: Table, column: int) -> Floats:
    """The first values of a column, for telling what it holds before the decimal mark is settled."""
    head = table.columns[column][:SAMPLED_ROWS]
    decimal = "," if is_text(head) and _proofs([head], ",") > _proofs([head], ".") else "."
    values = parse_numbers(head, decimal, multiples=True)
    return np.where(np.isfinite(values), values, np.nan)


def find_decimal(table: Table, used: list[int], dayfirst: bool | None) -> str:
    """The decimal mark, decided once for the whole table."""
    texts = {index: table.columns[index] for index in used if is_text(table.columns[index])}
    heads = [column[: 10 * SAMPLED_ROWS] for column in texts.values()]
    if any(_proves_point(head) for head in heads):
        return "."
    others = [column for index, column in enumerate(table.columns) if index not in used and is_text(column)]
    percentages = [column.filter(pc.ends_with(column, "%")) for column in (other[:SAMPLED_ROWS] for other in others)]
    for columns in (heads + percentages, list(texts.values())):
        points, commas = _proofs(columns, "."), _proofs(columns, ",")
        # One mistyped cell must not turn every 1.234 of the file into 1234.
        if commas > points and (commas > 1 or not any(_count(column, r"\.") for column in columns)):
            return ","
        if points:
            return "."
    # 1.234 is taken at face value, except among the semicolons and dates of countries that group with a point.
    unclear = r"\d[.,]\d{3}(\D|$)" if table.separator == ";" and dayfirst else r"\d,\d{3}(\D|$)"
    for index, column in texts.items():
        if (row := pc.index(pc.match_substring_regex(column, unclear), True).as_py()) >= 0:
            raise UserError(
                f"{table.place(row)}: the mark in {column[row].as_py()!r} ({table.label(index)}) could set off "
                'thousands or decimals; name the decimal mark with decimal = "." or decimal = ","'
            )
    return "."


def _proves_point(column: Cells) -> bool:
    """A quick answer for the usual file, whose first price is like 12.5."""
    whole, _, fraction = (column[0].as_py() or "").partition(".")
    return whole.isdecimal() and fraction.isdecimal() and len(fraction) != 3 and _parse_bare(column, ".") is not None


def _proofs(columns: list[Cells], mark: str) -> int:
    """How many cells make sense only if `mark` is the decimal one: 1.5, 0.123, 1234.567 or 1,234,567."""
    point, group = f"[{mark}]", f"[{_OTHER_MARK[mark]}]"
    as_decimal = rf"({point}(\d\d?|\d{{4,}})|(^\D*0|\d{{4}}|\d\D\d{{3}}){point}\d+)([^\d.,]|$)"
    pattern = rf"{as_decimal}|\d{group}\d{{2,3}}{group}\d{{3}}(\D|$)"
    marked_once = [column.filter(pc.less(pc.count_substring(column, mark), 2)) for column in columns]
    return sum(_count(column, pattern) for column in marked_once)


def _count(column: Cells, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(column, pattern)).as_py() or 0)


def _parse_bare(text: Cells, decimal: str) -> Floats | None:
    if decimal == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        text[:SAMPLED_ROWS].cast(pa.float64())  # a cast that fails on every row is slow to say so
        return _to_numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _parse_decorated(text: Cells, decimal: str, multiples: bool) -> Floats:
    text = pc.replace_substring_regex(normalized(text), rf"^(-?)(?:{_CURRENCY}) *| *(?:{_CURRENCY})$", r"\1")
    group = f"[{_OTHER_MARK[decimal]} '\u2019{UNKNOWN_LETTER}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"  # pairs of digits are India's lakhs
    ending = r"[eE][+-]?\d+" + ("| ?[KMBTkmbt万亿]" if multiples else "")
    readable = pc.match_substring_regex(text, rf"^[+-]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)({ending})?$")
    text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), ",", ".")
    if multiples:
        text = pc.ascii_lower(text)
        for letter, exponent in _MULTIPLES.items():
            text = pc.replace_substring(text, letter, exponent)  # multiplying would round twice
    return _to_numpy(pc.if_else(readable, text, str(UNREADABLE)).cast(pa.float64()))


def _to_numpy(column: Cells) -> Floats:
    return np.asarray(column.to_numpy(), dtype=np.float64)
