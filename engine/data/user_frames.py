"""Takes a DataFrame of any shape through the same reading and checks as a file."""

from typing import Any

import pandas as pd

from engine.data.assemble import assemble, without_empty
from engine.data.names import FIELDS, role_of
from engine.data.options import read_options
from engine.data.pieces import Reading
from engine.data.symbols import select
from engine.data.table import Table, make_column
from engine.errors import UserError


def convert_frame(frame: pd.DataFrame, key: str | None, options: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """`key` is the frame's symbol when it came in a dict."""
    settings = read_options(options)
    name = f"the bars of {key!r}" if key else "the DataFrame"
    table, labels, sources = _as_table(frame, name)
    reading = Reading(table, settings)
    found = {symbol: (fields, rows) for symbol, fields, rows in reading.symbols()}
    if key and len(found) == 1:
        chosen = {next(iter(found)): key}
    else:
        chosen = select(found, [key] if key else settings.symbols, name, [symbol for symbol in found if symbol])
    layout, frames = reading.layout, {}
    taken = {layout.time, layout.clock, layout.symbol, *layout.used}
    for symbol, label in chosen.items():
        label = label or str(frame.attrs.get("symbol") or "asset")
        bars, rows, _ = assemble(label, [reading.piece(*found[symbol])])
        extras = {
            labels[column]: sources[column].array.take(rows)
            for column in range(len(labels))
            if column not in taken and _is_extra(table, column, symbol, len(found))
        }
        attrs = {**frame.attrs, **bars.attrs}
        attrs["notes"] = list(dict.fromkeys([*frame.attrs.get("notes", ()), *bars.attrs["notes"]]))
        frames[label] = pd.concat([bars, pd.DataFrame(extras, index=bars.index)], axis=1) if extras else bars
        frames[label].attrs = attrs
    return without_empty(frames, name, settings)


def _is_extra(table: Table, column: int, symbol: str, symbols: int) -> bool:
    name = table.names[column] if table.names else ""
    if not name or name in FIELDS or role_of(name)[0] in ("adj_close", "symbol"):
        return False  # a second pass would take these for part of the bar
    return not table.tickers or symbols == 1 or table.tickers[column] in (symbol, "")


def _as_table(frame: pd.DataFrame, name: str) -> tuple[Table, list[Any], list[Any]]:
    """The table, and the label and the values of each of its columns. Levels of the index come after the rest."""
    labels, tickers = _split_levels(frame.columns, name)
    sources: list[Any] = [frame.iloc[:, column] for column in range(frame.shape[1])]
    time_column = None
    for level in range(frame.index.nlevels):
        values = frame.index.get_level_values(level)
        if isinstance(values, pd.PeriodIndex):
            values = values.to_timestamp()
        if isinstance(values, pd.DatetimeIndex):
            time_column = len(sources)
        elif values.name is None and pd.api.types.is_integer_dtype(values) and not (values > 10**8).all():
            continue  # row numbers
        sources.append(values)
        is_symbol = frame.index.nlevels > 1 and values.inferred_type in ("string", "categorical")
        is_symbol = is_symbol and role_of(str(values.name))[0] != "time"
        unnamed = "time" if pd.api.types.is_integer_dtype(values) else ""
        labels.append("symbol" if is_symbol else values.name or unnamed)
    headerless = labels[: frame.shape[1]] == list(range(frame.shape[1]))
    if headerless:  # as `pd.DataFrame(exchange.fetch_ohlcv(...))` gives; the time must come first
        order = [*range(frame.shape[1], len(sources)), *range(frame.shape[1])]
        labels, sources = [labels[at] for at in order], [sources[at] for at in order]
        time_column = None if time_column is None else order.index(time_column)
    table = Table(
        name=name,
        columns=[make_column(values) for values in sources],
        names=None if headerless else [str(label) for label in labels],
        tickers=tickers and tickers + [""] * (len(labels) - len(tickers)),
        first=0,
        time_column=time_column,
    )
    return table, labels, sources


def _split_levels(columns: pd.Index, name: str) -> tuple[list[Any], list[str] | None]:
    """The label and the ticker of each column. yfinance has a level for each, in either order."""
    if columns.nlevels == 1:
        return list(columns.get_level_values(0)), None
    if columns.nlevels > 2:
        raise UserError(
            f"{name} has {columns.nlevels} levels of columns; leave one for the field and one for the symbol"
        )
    levels = [list(columns.get_level_values(level)) for level in range(2)]
    tickers, labels = sorted(levels, key=lambda level: len({str(label).lower() for label in level} & set(FIELDS)))
    # A column added later, such as frame["signal"], has its name in the first level whichever that is.
    pairs = [
        (label, str(ticker)) if label != "" else (ticker, "") for label, ticker in zip(labels, tickers, strict=True)
    ]
    return [label for label, _ in pairs], [ticker for _, ticker in pairs]
