"""Joins a symbol's pieces into one frame, in order of time and without duplicates."""

import numpy as np
import pandas as pd

from engine.data.checks import Findings
from engine.data.names import FIELDS
from engine.data.pieces import Piece
from engine.data.settings import DataSettings
from engine.data.table import Floats, Ints, show_time
from engine.errors import UserError


def assemble(symbol: str, pieces: list[Piece]) -> tuple[pd.DataFrame, Ints, Findings]:
    """The frame, which may be empty; the table row that each bar came from; and what was done on the way."""
    findings = Findings(pieces[0].findings.drop)
    for piece in pieces:
        findings.counts.update(piece.findings.counts)
        findings.faults += piece.findings.faults
        findings.notes += piece.findings.notes
    times, rows = np.concatenate([piece.times for piece in pieces]), np.concatenate([piece.rows for piece in pieces])
    values = np.empty((len(FIELDS), len(times)))
    for field, column in zip(FIELDS, values, strict=True):
        np.concatenate([piece.values[field] for piece in pieces], out=column)
    if not (times[1:] > times[:-1]).all():
        if any(_shuffled(piece.times) for piece in pieces):
            findings.notes.append("The rows were out of order and were sorted by time.")
        order = _without_duplicates(times, values, rows, pieces, findings)
        times, values, rows = times[order], values.take(order, axis=1), rows[order]
    index = pd.DatetimeIndex(times, dtype="datetime64[us, UTC]", name="time", copy=False)
    frame = pd.DataFrame(values.T, index=index, columns=list(FIELDS), copy=False)
    frame.attrs.update(symbol=symbol, notes=findings.sentences())
    return frame, rows, findings


def without_empty(frames: dict[str, pd.DataFrame], name: str, settings: DataSettings) -> dict[str, pd.DataFrame]:
    """Leaves out symbols that have no bars, and says so. It is an error if one was asked for, or none is left."""
    kept = {symbol: frame for symbol, frame in frames.items() if len(frame)}
    empty = [symbol for symbol in frames if symbol not in kept]
    if empty and (settings.symbols or not kept):
        span = "".join(f" {word} {at}" for word, at in (("from", settings.start), ("before", settings.end)) if at)
        notes = [note for note in frames[empty[0]].attrs["notes"] if note.startswith("Dropped")]
        of = f" of {empty[0]!r}" if len(frames) > 1 else ""
        raise UserError(" ".join([f"{name}: there are no bars{of}{span}.", *notes]).removesuffix("."))
    if empty:
        next(iter(kept.values())).attrs["notes"].append(f"Left out for having no bars: {', '.join(empty[:20])}.")
    return kept


def _shuffled(times: Ints) -> bool:
    return bool((times[1:] > times[:-1]).any() and (times[1:] < times[:-1]).any())


def _without_duplicates(times: Ints, values: Floats, rows: Ints, pieces: list[Piece], findings: Findings) -> Ints:
    """The positions to keep, in order of time."""
    order = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(times[order[1:]] == times[order[:-1]]) + 1
    if not len(repeats):
        return order
    ends = np.cumsum([len(piece.times) for piece in pieces])

    def place(at: int) -> str:
        return pieces[int(np.searchsorted(ends, order[at], side="right"))].place(int(rows[order[at]]))

    def describe(at: int) -> str:
        return (
            f"{place(at)}: a duplicate of the bar for {show_time(times[order[at]])} at {place(at - 1)}, with other "
            "values (for two symbols, see the columns and path options; for a change of the clocks, timezone)"
        )

    conflicts = repeats[(values[:, order[repeats]] != values[:, order[repeats - 1]]).any(axis=0)]
    findings.reject(conflicts, describe)
    # Nothing tells which version is right, so none is kept.
    disputed = np.isin(times[order], times[order[conflicts]])
    findings.counts["bad"] += int(np.count_nonzero(disputed)) - len(conflicts)
    findings.counts["duplicate"] += int(np.count_nonzero(~disputed[repeats]))
    keep = ~disputed
    keep[repeats] = False
    return order[keep]
