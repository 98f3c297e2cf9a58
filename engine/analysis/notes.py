"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engine.analysis import curves
from engine.core.ledger import Ledger
from engine.market.series import as_datetime
from engine.market.tape import Tape

_SMALLEST_SPLIT = 1.5
_SPLIT_TOLERANCE = 0.04  # for the market's own move that night


def warnings(figures: Mapping[str, Any], tape: Tape, ledger: Ledger) -> Iterator[str]:
    """The gravest first."""
    if figures["wiped_out"]:
        yield f"The account was wiped out on the bar of {figures['wiped_out']}, and stopped trading."
    if jumps := sorted(_split_like_jumps(tape, ledger)):
        time, symbol, before, after = jumps[0]
        others = f" Held positions met {len(jumps):,} such jumps." if len(jumps) > 1 else ""
        yield (
            f"{symbol} was held when its price jumped from {before:,.6g} to {after:,.6g} on "
            f"{as_datetime(time):%Y-%m-%d}, as at a split. If it was one, the gain or loss is not real: give adjusted "
            f"prices, or a split_ratio column.{others}"
        )
    if figures["forced_exits"]:
        yield f"Positions closed by force at the maintenance margin: {figures['forced_exits']:,}."
    if figures["rejected"]:
        yield f"Orders rejected: {figures['rejected']:,} of {figures['orders']:,}; the orders table gives each reason."
    if (figures["max_volume_share"] or 0) > 1:
        yield f"One bar's fills were {figures['max_volume_share']:,.1f} times its volume; see max_volume_share."


def largest_volume_share(tape: Tape, ledger: Ledger) -> float | None:
    """Of all a symbol's fills on one bar. Bars without volume are left out."""
    largest = None
    for slot, fills in curves.fills_by_slot(ledger).items():
        if len(fills):
            series, firsts = tape.series[slot], np.flatnonzero(np.diff(fills["step"], prepend=-2))
            steps = fills["step"][firsts]
            volume = series.volume[steps if len(series) == len(tape) else series.times.searchsorted(tape.times[steps])]
            if volume.any():
                units = np.add.reduceat(np.abs(fills["qty"]), firsts)
                largest = max(largest or 0.0, float((units[volume > 0] / volume[volume > 0]).max()))
    return largest


def _split_like_jumps(tape: Tape, ledger: Ledger) -> Iterator[tuple[int, str, float, float]]:
    """Where a held symbol opened at a whole multiple or fraction of its last close, with no split to explain it."""
    for slot, fills in curves.fills_by_slot(ledger).items():
        series = tape.series[slot]
        gaps = series.open[1:] / series.close[:-1]
        least = _SMALLEST_SPLIT * (1 - _SPLIT_TOLERANCE)
        if not len(gaps) or (gaps.max() < least and gaps.min() > 1 / least):
            continue
        ratios = np.maximum(gaps, 1 / gaps)
        nearest = np.where(ratios < 1.75, _SMALLEST_SPLIT, ratios.round())
        rows = 1 + np.flatnonzero(np.abs(ratios / nearest - 1) <= _SPLIT_TOLERANCE)
        splits = series.columns().get("split_ratio")
        positions = curves.position_curve(ledger, slot, fills)
        for row, step in zip(rows, tape.times.searchsorted(series.times[rows]) - ledger.first_step, strict=True):
            if 0 < step < len(positions) and positions[step - 1] and not (splits is not None and splits[row] > 0):
                yield series.times.item(row), series.symbol, series.close.item(row - 1), series.open.item(row)
