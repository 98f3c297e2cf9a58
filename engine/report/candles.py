"""Candles with a strategy's fills and quotes on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.analysis.metrics import Curve, drawdowns
from engine.analysis.performance import Performance
from engine.market.resample import merge_bars
from engine.market.series import BarSeries, as_datetime
from engine.market.timeframes import MILLISECOND, MONTH, format_timeframe, parse_timeframe, period_start
from engine.report.figures import Figure, Panel, Trace, dates, stack
from engine.report.thinning import extreme_rows, stretch_firsts

MAX_SYMBOLS = 12
_MAX_BARS = 3000  # drawn one by one; more are merged into at most _MERGED_CANDLES
_MERGED_CANDLES = 750
_MAX_MARKS = 3000  # of one kind; more are thinned to the extremes of each of _MARK_STRETCHES
_MARK_STRETCHES = 50
_CLOSE_UP_BARS = 120
_LENGTHS = ("5s", "15s", "1m", "5m", "15m", "1h", "4h", "12h", "1d", "1w", "1M", "3M", "12M")
_SIDES = (("buy", 1, "#047857", "triangle-up"), ("sell", -1, "#dc2626", "triangle-down"))


@dataclass(frozen=True)
class _Marks:
    """One kind of point, in time order."""

    times: NDArray[np.int64]
    prices: Curve
    style: Trace
    units: Curve | None = None


class CandleCharts:
    def __init__(self, result: Performance) -> None:
        self.result = result
        self.tape, self.ledger = result.tape, result.ledger
        limits = self.ledger.order_column("limit_price", np.float64)
        self._quotes = {"limit_price": limits[limits > 0]}
        for name in ("slot", "step", "direction", "filled"):
            kind = np.float64 if name == "filled" else np.int64
            self._quotes[name] = self.ledger.order_column(name, kind)[limits > 0] if limits.any() else limits[:0]

    def busiest_slots(self) -> list[int]:
        """The symbols that have traded bars, those with the most money traded first."""
        fills, tape = self.ledger.fills, self.tape
        traded = np.bincount(fills["slot"], np.abs(fills["qty"]) * fills["price"], len(tape.symbols))
        firsts, ends = tape.rows_before(self.ledger.first_step), tape.rows_before(self.ledger.last_step + 1)
        quoted = set(np.unique(self._quotes["slot"]).tolist())
        slots = [slot for slot in range(len(traded)) if ends[slot] > firsts[slot]]
        return sorted(slots, key=lambda slot: (-traded[slot], slot not in quoted))

    def views(self, symbols: int = MAX_SYMBOLS) -> list[tuple[str, Figure]]:
        """The whole run of each of the busiest symbols, and close-ups of single bars where those are hard to see."""
        views, slots = [], self.busiest_slots()[:symbols]
        for slot in slots:
            symbol, marks = self.tape.symbols[slot], self._marks(slot)
            for label, rows in self._windows(slot, symbols // len(slots)).items():
                name = f"{symbol}: {label}" if len(self.tape.symbols) > 1 else label.capitalize()
                views.append((name, stack([_panel(self.tape.series[slot], self.tape.bar_length, rows, marks)])))
        return views

    def panel(self, slot: int) -> Panel:
        return _panel(self.tape.series[slot], self.tape.bar_length, self._traded_rows(slot), self._marks(slot))

    def _traded_rows(self, slot: int) -> range:
        steps = (self.ledger.first_step, self.ledger.last_step + 1)
        return range(*(self.tape.rows_before(step)[slot] for step in steps))

    def _windows(self, slot: int, most_parts: int) -> dict[str, range]:
        rows = self._traded_rows(slot)
        windows = {"whole run": rows}
        if len(rows) > 2 * _CLOSE_UP_BARS:
            windows[f"last {_CLOSE_UP_BARS} bars"] = rows[-_CLOSE_UP_BARS:]
            trough = self.ledger.first_step + int(drawdowns(self.result.equity_curve).argmin())
            middle = self.tape.series[slot].rows_before(self.tape.times[trough]) - rows.start
            first = min(max(middle - _CLOSE_UP_BARS // 2, 0), len(rows) - _CLOSE_UP_BARS)
            windows["around the deepest drawdown"] = rows[first : first + _CLOSE_UP_BARS]
        if _MAX_BARS < len(rows) <= most_parts * _MAX_BARS:
            for number, first in enumerate(range(0, len(rows), _MAX_BARS), 1):
                opened = as_datetime(self.tape.series[slot].times[rows[first]])
                windows[f"part {number}, from {opened:%Y-%m-%d}"] = rows[first : first + _MAX_BARS]
        return windows

    def _marks(self, slot: int) -> list[_Marks]:
        quotes = {name: column[self._quotes["slot"] == slot] for name, column in self._quotes.items()}
        # A quote stands on the first bar that it could meet, or on the last if it met none.
        series, placed = self.tape.series[slot], quotes["step"].astype(np.int64)
        rows = np.where(placed < 0, 0, series.times.searchsorted(self.tape.times[placed], "right"))
        quoted_times = series.times[np.minimum(rows, self._traded_rows(slot).stop - 1)]
        fills, marks = self.ledger.fills, []
        for filled, outcome in ((False, "unfilled"), (True, "filled")):
            for side, direction, colour, _ in _SIDES:
                chosen = (quotes["direction"] == direction) & ((quotes["filled"] > 0) == filled)
                dash = {"symbol": "line-ew", "size": 7, "line": {"color": colour, "width": 2 if filled else 1}}
                style = {"name": f"{side} quote, {outcome}", "marker": dash, "opacity": 1 if filled else 0.5}
                marks.append(_Marks(quoted_times[chosen], quotes["limit_price"][chosen], style))
        for side, direction, colour, shape in _SIDES:
            chosen = (fills["slot"] == slot) & (fills["qty"] * direction > 0)
            times, units = self.tape.times[fills["step"][chosen]], np.abs(fills["qty"][chosen])
            triangle = {"symbol": shape, "color": colour, "line": {"color": "white", "width": 0.5}}
            marks.append(_Marks(times, fills["price"][chosen], {"name": side, "marker": triangle}, units))
        return marks


def _panel(series: BarSeries, bar_length: int, rows: range, marks: list[_Marks]) -> Panel:
    bars = series.columns(rows.start, rows.stop)
    times = bars["times"]
    length = _merged_length(times, bar_length) if len(rows) > _MAX_BARS else 0
    drawn = merge_bars(bars, length) if length else bars
    candles: Trace = {
        "type": "candlestick",
        "name": "price",
        "showlegend": False,
        "x": dates(drawn["times"]),
        **{name: drawn[name] for name in ("open", "high", "low", "close")},
        "increasing": {"line": {"color": "#a3adbb", "width": 1}, "fillcolor": "white"},
        "decreasing": {"line": {"color": "#7b8594", "width": 1}, "fillcolor": "#7b8594"},
    }
    if length:
        period = f"M{length // MONTH}" if length % MONTH == 0 else length // MILLISECOND
        candles |= {"xperiod": period, "xperiod0": str(candles["x"][0]), "xperiodalignment": "middle"}

    traces, thinned = [candles], False
    for kind in marks:
        shown = np.arange(kind.times.searchsorted(times[0]), kind.times.searchsorted(times[-1], "right"))
        if len(shown) > _MAX_MARKS:
            stretches = stretch_firsts(kind.times[shown], times[:: math.ceil(len(times) / _MARK_STRETCHES)])
            shown, thinned = shown[extreme_rows(kind.prices[shown], stretches)], True
        if len(shown):
            traces.append(_scatter(kind, shown))
    title = f"{series.symbol}, {format_timeframe(length or bar_length)} candles" if bar_length else series.symbol
    return Panel(title + thinned * " (extreme marks only)", 340, traces, {"hoverformat": ",.8~r"})


def _merged_length(times: NDArray[np.int64], bar_length: int) -> int:
    """The shortest round length that leaves few enough candles."""
    for length in map(parse_timeframe, _LENGTHS):
        may_do = len(times) * bar_length / length <= _MERGED_CANDLES  # spares a pass over the bars
        if may_do and np.count_nonzero(np.diff(period_start(times, length))) < _MERGED_CANDLES:
            break
    return length


def _scatter(kind: _Marks, shown: NDArray[Any]) -> Trace:
    trace = {"type": "scatter", "mode": "markers", "x": dates(kind.times[shown]), "y": kind.prices[shown], **kind.style}
    if kind.units is None:
        return trace
    marker = kind.style["marker"] | {"size": 11 if len(shown) < 80 else 7}
    return trace | {"marker": marker, "customdata": kind.units[shown], "hovertemplate": "%{customdata:,.6~r} at %{y}"}
