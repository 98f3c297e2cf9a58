"""Cells as a file or a DataFrame holds them, before any is taken for a time or a price."""

import re
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = Any  # a pyarrow ChunkedArray
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

SAMPLED_ROWS = 200
UNKNOWN_LETTER = "\ufffd"  # what decoding leaves of a letter that is not in the encoding
MISSING = ("", "null", "nan", "nat", "none", "na", "n/a", "#n/a", "<na>", "-", "--", "–", "—", ".", "\\n")

_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d(?:[\d.,'\u2019\ufffd]|\s\d{3})*(?:[eE][+-]?\d+)?\s?(?:[KMBTkmbt]|[^\w\s])?")
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(?:\d{1,4}(?:[-/]|[^\w,] ?|[年년] ?)\d{1,2}(?:[-/.] ?|[月월] ?)\d{1,4}|\d{4}-\d\d$|\d{8}[ t]+\d"
    r"|\d{1,4}\w{0,2}[-/ ]?[a-z]{3,9}[-/., ]*\d{2}|[a-z]{3,9}[-/. ]+\d{1,4}\w{0,2}(?:[-/, ]+\d{2}|(?<=\d{4})$))",
    re.IGNORECASE,
)
GROUPED_EPOCH = r"\d{1,3}(?:[,.\s]\d{3}){3,}"  # as a spreadsheet's number format leaves it
_STAMP = re.compile(rf"-?\d{{8,19}}(?:[.,]\d*)?|\d[.,]\d+[eE]\+?(?:0?9|1[258])|{GROUPED_EPOCH}")


class Table(msgspec.Struct, kw_only=True):
    name: str  # what messages call it
    columns: list[Cells]
    names: list[str] | None = None  # None when there is no header
    tickers: list[str] | None = None  # the symbol over each column, where a header row gives one
    title: str = ""  # the text above the header
    separator: str = ""
    unit: str = "row"  # what messages call a row
    first: int = 1  # the number of the first row
    numbers: Ints | None = None  # the number of each row, when they do not simply count up
    ragged: dict[int, list[str]] = {}  # rows with too few or too many cells; `columns` has them padded or cut
    is_grid: bool = False  # laid out for people: the header, titles and totals are still among the rows
    time_column: int | None = None  # set when the source says so, as a DataFrame's index does
    originals: list[tuple[Any, Any]] = []  # a DataFrame's own label and array for each column
    format: str = ""
    notes: list[str] = []

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.first + row if self.numbers is None else self.numbers[row]}"

    def heading(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def label(self, column: int) -> str:
        return repr(self.heading(column)) if self.heading(column) else f"column {column}"

    def cell(self, column: int, row: int) -> str:
        return str(as_text(self.columns[column][row : row + 1])[0].as_py() or "")

    def sample(self, column: int) -> list[str]:
        """The first cells of a column that are not blank, as text."""
        cells = as_text(self.columns[column][:SAMPLED_ROWS]).to_pylist()
        return [cell for cell in cells if cell and cell.lower() not in MISSING]


def make_column(values: Any) -> Cells:
    """A list or a pandas column as an Arrow one. Values of mixed types become text."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array([None if value is None else str(value) for value in values], pa.string())
    return plain(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))


def plain(column: Cells) -> Cells:
    """Without the encodings that Arrow's text functions do not take."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def is_text(column: Cells) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def as_text(column: Cells) -> Cells:
    try:
        return pc.utf8_trim_whitespace(column if is_text(column) else column.cast(pa.string()))
    except pa.ArrowException:  # lists, structs and the like
        return make_column([str(value) for value in column.to_pylist()])


def normalized(text: Cells) -> Cells:
    """With full-width digits, no-break spaces and typographic minus signs made plain."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")


def is_missing(text: Cells) -> Cells:
    return pc.or_(pc.is_null(text), pc.is_in(pc.ascii_lower(text), pa.array(MISSING)))


def distinct(text: Cells) -> tuple[list[str], Ints]:
    """The different texts in a column, in order of appearance, and which of them each row holds."""
    encoded = text.fill_null("").dictionary_encode().combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def looks_like_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def looks_like_date(cell: str) -> bool:
    return _DATE.match(cell) is not None and not re.fullmatch(r"\d+[.,]\d+|\d{1,3}(\D\d{3})+([.,]\d+)?", cell)


def looks_like_clock(cell: str) -> bool:
    return re.match(r"\s*(\d\d?:\d\d|\d\d? ?[AaPp][Mm])", cell) is not None


def looks_like_time(cell: str) -> bool:
    """A date in any spelling, or a number long enough to be an epoch."""
    return looks_like_date(cell) or _STAMP.fullmatch(cell) is not None


def show_time(microseconds: int) -> str:
    text = str(np.datetime64(int(microseconds), "us")).replace("T", " ")
    return text.removesuffix(".000000").removesuffix(":00").removesuffix(" 00:00")
