"""What a chart draws, at several levels of detail, like a map.

All thinning is done here. The page picks the finest level that fits the dates in view, and a notebook's figure
the finest that fits the whole run.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from engine.market.resample import merge_bars
from engine.market.series import FIELDS
from engine.market.timeframes import bar_ends, format_timeframe, parse_timeframe, period_start
from engine.report.packing import Columns, Rows

Times = NDArray[np.int64]
Values = NDArray[np.float64]
Phrases = Sequence[tuple[str, str]]  # a tooltip: words, and the column whose value follows them if it has one
Kind = Literal["line", "bands", "candles", "events"]

MOST_ROWS = 1_000_000  # in one level; past that, the finest levels are left out
PRICE = ".8g"
_ROWS_PER_PIXEL: dict[Kind, int] = {"line": 4, "bands": 3, "candles": 1, "events": 2}
_NARROWEST = 400  # pixels; the coarsest level fits these
_CANDLE_LENGTHS = ("5s", "15s", "1m", "5m", "15m", "1h", "4h", "1d", "1w", "1M", "3M", "12M")


@dataclass(frozen=True)
class Style:
    name: str  # styles of one name and colour share an entry in the legend
    colour: str  # one of charts.COLOURS
    shape: Literal["line", "dots", "steps", "band", "span", "triangle-up", "triangle-down", "x", "circle"] = "line"
    width: float = 1.2
    pale: bool = False
    filled: bool = False  # down to zero
    in_legend: bool = True


@dataclass(frozen=True)
class Level:
    table: Rows
    caption: str = ""  # what the reader should know while this level is drawn


@dataclass(frozen=True)
class Layer:
    """A line draws the column `y0`, and band `n` the column `yn`. An event has its style's number in `style`."""

    kind: Kind
    styles: Sequence[Style]
    phrases: Phrases
    levels: list[Level]  # finest first
    complete: bool  # whether the finest level has every row
    rows_per_pixel: int

    def level_for(self, pixels: int) -> Level:
        fitting = (level for level in self.levels if len(level.table) <= pixels * self.rows_per_pixel)
        return next(fitting, self.levels[-1])


def line(style: Style, times: Times, values: Values, spec: str, most: int = MOST_ROWS, label: str = "") -> Layer:
    """Coarser levels keep the first, lowest, highest and last value of each stretch, so no peak or exit is lost."""

    def levels() -> Iterator[Level]:
        rows = np.arange(len(values))
        while True:
            kept = rows[np.diff(rows, prepend=-1) > 0]
            if style.shape == "steps":
                kept = kept[_changed(values[kept, None])]
            yield Level(Rows({"time": times[kept], "y0": values[kept]}, {"y0": spec}))
            stretches = np.pad(rows, (0, -len(rows) % 16), "edge").reshape(-1, 16)
            within = values[stretches]
            lowest = np.where(np.isnan(within), np.inf, within).argmin(1)
            highest = np.where(np.isnan(within), -np.inf, within).argmax(1)
            places = np.sort(np.column_stack(np.broadcast_arrays(0, lowest, highest, 15)))
            rows = np.take_along_axis(stretches, places, 1).ravel()

    return _layer("line", [style], [(f"{label or style.name}: ", "y0")], levels(), most)


def bands(styles: Sequence[Style], times: Times, shares: Values, most: int) -> Layer:
    """Stacked shares, with a column for each style. Coarser levels are samples, since the bands must add up."""
    names = [f"y{place}" for place in range(len(styles))]

    def levels() -> Iterator[Level]:
        every = 1
        while True:
            kept = np.union1d(np.arange(0, len(times), every), [len(times) - 1])
            kept = kept[_changed(shares[kept])]
            columns = {"time": times[kept], **dict(zip(names, shares[kept].T, strict=True))}
            caption = f"One close in {every:,} is drawn." if every > 1 else ""
            yield Level(Rows(columns, dict.fromkeys(names, ".1%")), caption)
            every *= 3

    phrases = [(f"\n{style.name}: ", name) for style, name in zip(styles, names, strict=True)]
    return _layer("bands", styles, phrases, levels(), most)


def candles(bars: Columns, bar_length: int, most: int) -> Layer:
    """Coarser levels are longer candles, with the true highs and lows."""
    bars = {name: bars[name] for name in ("times", *FIELDS)}

    def level(bars: Columns, ends: Times, length: int) -> Level:
        columns = {"time": bars["times"], "end": ends} | {name: bars[name] for name in FIELDS}
        caption = f"Candles of {format_timeframe(length)}." if length else ""
        return Level(Rows(columns, dict.fromkeys(FIELDS, PRICE) | {"volume": ".4g"}), caption)

    def levels() -> Iterator[Level]:
        yield level(bars, bar_ends(bars["times"], bar_length), bar_length)
        for length in map(parse_timeframe, _CANDLE_LENGTHS):
            if length >= 3 * bar_length:
                merged = merge_bars(bars, length)
                yield level(merged, period_start(merged["times"], length, later=1), length)

    phrases = [("Open ", "open"), *((f", {name} ", name) for name in FIELDS[1:])]
    return _layer("candles", [], phrases, levels(), most)


def events(name: str, styles: Sequence[Style], columns: Columns, formats: Mapping[str, str], phrases: Phrases) -> Layer:
    """Points at a `time` and `price`, or lines to an `end`. Coarser levels keep each stretch's highest and lowest."""

    def levels() -> Iterator[Level]:
        yield Level(Rows(columns, formats))
        drawn: Columns = {key: columns[key] for key in ("time", "end", "price", "style") if key in columns}
        start, span = drawn["time"][0], np.ptp(drawn["time"]) + 1
        count = len(drawn["time"]) // 64
        while count:
            groups = ((drawn["time"] - start) / span * count).astype(np.int64) * len(styles) + drawn["style"]
            order = np.lexsort([drawn["price"], groups])
            edges = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
            kept = np.union1d(order[edges[:-1]], order[edges[1:] - 1])
            drawn = {key: values[kept] for key, values in drawn.items()}
            yield Level(Rows(drawn, formats), f"Only the highest and lowest {name} are drawn.")
            count //= 4

    return _layer("events", styles, phrases, levels(), MOST_ROWS)


def _layer(kind: Kind, styles: Sequence[Style], phrases: Phrases, levels: Iterable[Level], most: int) -> Layer:
    """With the finest level of at most `most` rows, and coarser ones until one fits a narrow screen."""
    kept: list[Level] = []
    complete = True
    for level in levels:
        if len(level.table) <= _NARROWEST * _ROWS_PER_PIXEL[kind]:
            break
        if len(level.table) <= (len(kept[-1].table) // 2 if kept else most):
            kept.append(level)
        complete = complete and bool(kept)
    return Layer(kind, styles, phrases, [*kept, level], complete, _ROWS_PER_PIXEL[kind])


def _changed(values: Values) -> NDArray[np.bool_]:
    """The rows that a line of steps needs: the two ends, and those that differ from the one before."""
    needed = np.ones(len(values), bool)
    needed[1:-1] = (values[1:-1] != values[:-2]).any(1)
    return needed
