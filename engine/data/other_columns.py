"""The columns beside a table's bars: which of them are kept, and their values."""

from typing import Any, NamedTuple

import numpy as np

from engine.data.columns import Layout
from engine.data.names import EVENTS, role_of, words
from engine.data.numbers import parse_values
from engine.data.settings import DataSettings
from engine.data.table import Mask, Table, as_text, is_text
from engine.errors import UserError, did_you_mean
from engine.market.series import FIELDS

_ALWAYS_KEPT = ("funding", "mark")
_LISTED = 12


class Kept(NamedTuple):
    values: dict[Any, Any]  # for every row of the table
    unreadable: dict[int, Mask]  # the rows with text, for each column of numbers that has any
    notes: list[str]


def keep_columns(table: Table, layout: Layout, settings: DataSettings, decimal: str) -> dict[str, Kept]:
    """For each ticker of the layout. A DataFrame's columns stay as they are, and a file's become numbers or text."""
    taken = {layout.time, layout.clock, layout.symbol}
    for fields in layout.series.values():
        for field, column in fields.items():
            # Left beside adjusted prices, an event would be applied again by `run`. Yahoo's are known not to be raw.
            spent = table.heading(column) == field or (settings.adjust and column not in layout.yahoo_events)
            if field != "adj_volume" and (field not in EVENTS or spent):
                taken.add(column)
    others: dict[str, dict[str, int]] = {ticker: {} for ticker in layout.series}
    for column in range(len(table.columns)):
        name = table.heading(column) if table.names or table.originals else table.label(column)
        if column not in taken and name not in ("", *FIELDS) and role_of(name)[0] not in ("adj_close", "symbol"):
            ticker = table.tickers[column] if table.tickers and len(others) > 1 else ""
            for own in [others.get(ticker, {})] if ticker else others.values():
                own[f"{name} ({column})" if name in own else name] = column
    return {ticker: _keep(table, own, settings, decimal) for ticker, own in others.items()}


def _keep(table: Table, others: dict[str, int], settings: DataSettings, decimal: str) -> Kept:
    keep, kept = settings.keep, Kept({}, {}, [])
    names = {name: name for name in others if keep is True}
    for wanted in (*([keep] if isinstance(keep, str) else keep if isinstance(keep, list) else ()), *_ALWAYS_KEPT):
        if found := [wanted] * (wanted in others) or [name for name in others if words(name) == words(wanted)]:
            names[found[0]] = wanted
        elif wanted not in _ALWAYS_KEPT:
            hint = "adjust = false gives events" if role_of(wanted)[0] in EVENTS else did_you_mean(wanted, others)
            raise UserError(f"{table.name}: keep asks for {wanted!r}, which is not among its other columns; {hint}")
    for name, wanted in names.items():
        if table.originals:
            kept.values.update([table.originals[others[name]]])
            continue
        values = parse_values(cells := table.columns[others[name]], decimal)
        unreadable = np.isinf(values)
        if wanted not in _ALWAYS_KEPT and unreadable.sum() > np.isfinite(values).sum():
            values = (as_text(cells) if is_text(cells) else cells).to_pandas().array
        elif unreadable.any():
            kept.unreadable[others[name]] = unreadable
        kept.values[wanted] = values
    routine = ("time", "close_time", "adj_volume", *EVENTS)
    left = [repr(name) for name in others if name not in names and role_of(name)[0] not in routine]
    if left and table.names and keep is not False:
        listed = ", ".join(left[:_LISTED]) + f" and {len(left) - _LISTED} more" * (len(left) > _LISTED)
        kept.notes.append(f"Dropped the column{'s' * (len(left) > 1)} {listed}; name any that you need in keep.")
    return kept
