"""What a reader must know before trusting a run's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engine.analysis.curves import Curves
from engine.analysis.metrics import blocks
from engine.core.ledger import Ledger
from engine.kernel.state import DELISTED, FILL, SCALED
from engine.market.series import BarSeries, as_datetime
from engine.market.tape import Tape
from engine.terminal import counted, name_some

_SMALLEST_SPLIT = 1.5
_SPLIT_TOLERANCE = 0.04  # for the market's own move that night


def warnings(figures: Mapping[str, Any], tape: Tape, ledger: Ledger, curves: Curves) -> Iterator[str]:
    """The gravest first."""
    causes = ledger.causes
    if figures["wiped_out"]:
        yield f"The account was wiped out on the bar of {figures['wiped_out']}, and stopped trading."
    yield from split_warnings(tape, ledger, curves, "was held")
    if figures["forced_exits"]:
        yield f"Positions closed by force at the maintenance margin: {figures['forced_exits']:,}."
    if figures["rejected"]:
        yield f"Orders rejected: {figures['rejected']:,} of {figures['orders']:,}; the orders table gives each reason."
    if (figures["max_volume_share"] or 0) > 1:
        yield f"One bar's fills were {figures['max_volume_share']:,.1f} times its volume; see max_volume_share."
    if scaled := int(np.count_nonzero(causes == SCALED)):
        yield f"Weights that together exceeded the leverage were scaled down to fit it: {counted(scaled, 'target')}."
    if delisted := [tape.symbols[slot] for slot in sorted(set(ledger.orders["slot"][causes == DELISTED].tolist()))]:
        yield (
            f"Delisted, after 14 days with no bar: {name_some(delisted)}. Open orders were cancelled, and positions "
            "were closed at the last close times delist_recovery."
        )


def split_warnings(tape: Tape, ledger: Ledger, curves: Curves, was_held: str) -> Iterator[str]:
    if jumps := sorted(_jumps_while_held(tape, ledger, curves)):
        time, symbol, before, after = jumps[0]
        others = f" There were {len(jumps):,} such jumps." if len(jumps) > 1 else ""
        yield (
            f"{symbol} {was_held} when its price jumped from {before:,.6g} to {after:,.6g} on "
            f"{as_datetime(time):%Y-%m-%d}, as at a split. If it was one, the gain or loss is not real: give adjusted "
            f"prices, or a split_ratio column.{others}"
        )


def largest_volume_share(tape: Tape, curves: Curves) -> float | None:
    """Of all a symbol's fills on one bar. Bars without volume are left out."""
    largest = 0.0
    for slot, entries in curves.entries.items():
        series, steps = tape.series[slot], entries["step"].astype(np.intp)
        if len(steps):
            firsts = np.flatnonzero(np.append(True, steps[1:] != steps[:-1]))
            units = np.add.reduceat(np.abs(entries["qty"]) * (entries["kind"] == FILL), firsts)
            rows = steps[firsts] if len(series) == len(tape) else series.times.searchsorted(tape.times[steps[firsts]])
            volume = series.volume.take(rows, mode="clip") * (rows < len(series))  # a delisting has no bar
            largest = max(largest, float(np.divide(units, volume, out=np.zeros(len(units)), where=volume > 0).max()))
    return largest or None


def _jumps_while_held(tape: Tape, ledger: Ledger, curves: Curves) -> Iterator[tuple[int, str, float, float]]:
    for slot in curves.entries:
        series = tape.series[slot]
        for row in _split_like_rows(series):
            before = int(tape.times.searchsorted(series.times[row])) - 1 - ledger.first_step
            if 0 <= before < curves.all_rows.stop - 1 and curves.positions(slot, slice(before, before + 1))[0]:
                yield series.times.item(row), series.symbol, series.close.item(row - 1), series.open.item(row)


def _split_like_rows(series: BarSeries) -> Iterator[int]:
    """Where it opened at a whole multiple or fraction of its last close, with no split to explain that."""
    least, splits = _SMALLEST_SPLIT * (1 - _SPLIT_TOLERANCE), series.columns().get("split_ratio")
    for rows in blocks(len(series) - 1):
        gaps = series.open[1:][rows] / series.close[rows]
        if gaps.max() >= least or gaps.min() <= 1 / least:
            ratios = np.maximum(gaps, 1 / gaps)
            nearest = np.where(ratios < 1.75, _SMALLEST_SPLIT, ratios.round())
            found = rows.start + 1 + np.flatnonzero(np.abs(ratios / nearest - 1) <= _SPLIT_TOLERANCE)
            yield from (row for row in found.tolist() if splits is None or not splits[row] > 0 or splits[row] == 1)
