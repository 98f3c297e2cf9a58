"""Excel and OpenDocument workbooks, each sheet as a grid of text cells."""

from io import BytesIO

import pandas as pd

from engine.data.table import Table, make_column
from engine.errors import UserError


def read_workbook(name: str, data: bytes) -> dict[str, Table]:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(BytesIO(data), None, header=None, dtype=str, engine="calamine", na_filter=False)
    except (CalamineError, ValueError) as error:
        raise UserError(f"{name}: it cannot be read as a spreadsheet ({error!s:.200})") from None
    tables = {}
    for key, sheet in sheets.items():
        # A cell that holds a date comes with a time of day.
        if columns := [make_column(cells.str.removesuffix(" 00:00:00")) for _, cells in sheet.items()]:
            tables[key] = Table(name=name, columns=columns, is_grid=True, format=f"the sheet {key!r}")
    if not tables:
        raise UserError(f"{name} is empty")
    return tables
