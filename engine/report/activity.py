"""What a run did in each symbol, read from its ledger and drawn on that symbol's candles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.analysis.performance import Performance
from engine.kernel.state import AT_TARGET, LEG_UNITS, OPEN, REASONS, REJECTED, ROLES, STATUSES
from engine.market.timeframes import bar_ends
from engine.report import layers
from engine.report.candles import candle_panels
from engine.report.charts import Chart, Panel
from engine.report.layers import MOST_ROWS, Style, Values
from engine.report.packing import Columns

_MOST_SYMBOLS = 500
_LEAD_IN = 50  # bars of history before the run, to show what led to its first trade
_MOVED = len(STATUSES)  # the status of a price that an order left for another


class Activity:
    def __init__(self, result: Performance, first_step: int) -> None:
        """The candles begin a little before `first_step`. Results that share it share their bars in a page."""
        self.result = result
        self.tape, self.ledger = result.tape, result.ledger
        firsts, ends = (self.tape.rows_before(step) for step in (first_step, self.ledger.last_step + 1))
        self._rows = {
            slot: slice(max(first - _LEAD_IN, 0), end)
            for slot, (first, end) in enumerate(zip(firsts, ends, strict=True))
            if first < end
        }
        self._fills, self._orders = _by_slot(self._read_fills()), _by_slot(self._read_orders())

    def busiest_slots(self) -> list[int]:
        """The symbols that have bars in the run: those with the most fills first, and then those with orders."""
        count = len(self.tape.symbols)
        fills, orders = (np.bincount(table["slot"], minlength=count) for table in (self._fills, self._orders))
        return sorted(self._rows, key=lambda slot: (-fills[slot], -orders[slot]))

    def charts(self) -> Iterator[tuple[str, Chart]]:
        """The busiest symbols get single bars, for as long as there is room in the page."""
        room = MOST_ROWS
        for slot in self.busiest_slots()[:_MOST_SYMBOLS]:
            series, panels = self.tape.series[slot], self.panels(slot, room)
            room -= len(panels[0].layers[0].levels[0].table)
            if series.symbol in self.result.positions:
                style = Style("Units held", "grey", "steps", 1, filled=True, in_legend=False)
                units = layers.line(style, self.result.times, self.result.positions[series.symbol].to_numpy(), ".6g")
                panels.append(Panel("Units held at the close", 50, [units], from_zero=True))
            yield series.symbol, Chart.over(series.times[self._rows[slot]], self.tape.bar_length, panels)

    def panels(self, slot: int, most: int = MOST_ROWS) -> list[Panel]:
        series, rows = self.tape.series[slot], self._rows[slot]
        bars = series.columns(rows.start, rows.stop)
        fills, orders = _of_slot(self._fills, slot), _of_slot(self._orders, slot)
        # A market order has no price of its own, so it is marked at its bar's open.
        opens = bars["open"].take(bars["times"].searchsorted(orders["time"]), mode="clip")
        orders["price"] = np.where(orders["price"] > 0, orders["price"], opens)
        plots = self._plots(slot, bars["times"])
        return candle_panels(series.symbol, bars, self.tape.bar_length, fills, orders, plots, most)

    def _plots(self, slot: int, times: NDArray[np.int64]) -> dict[str, dict[str, Values]]:
        """The latest value that the strategy had been given by each bar's close."""
        plots: dict[str, dict[str, Values]] = {}
        for plot in self.result.plots:
            lines, table = plots.setdefault(plot.name, {}), np.column_stack([plot.arrays[slot]])
            given_at = self.tape.times[plot.bus.decision_steps(slot, np.arange(len(table)))]
            rows = given_at.searchsorted(times, "right")
            for column, values in enumerate(table.T):
                label = f"{plot.name} {plot.columns[column]}" if plot.columns else plot.name
                lines[f"{label} {len(lines) + 1}" if label in lines else label] = np.append(np.nan, values)[rows]
        return plots

    def _read_fills(self) -> Columns:
        fills = self.ledger.fills
        rows = fills["order_id"] - 1
        kinds = (self.ledger.orders["limit"][rows] > 0) + 2 * (self.ledger.orders["stop"][rows] > 0)
        own = {"side": _texts(("sell", "buy"), fills["qty"] > 0), "qty": np.abs(fills["qty"]), "fee": fills["fee"]}
        return self._of_orders(rows, kinds) | own | {"time": self.tape.times[fills["step"]], "price": fills["price"]}

    def _read_orders(self) -> Columns:
        """A row for each price that an order stood at, and one for each market order that ended unfilled."""
        orders, moves, last_step = self.ledger.orders, self.ledger.moves, self.ledger.last_step
        ends = np.where(orders["status"] == OPEN, last_step, orders["end_step"])
        # An order's earlier prices, and then its last. Each stood through a step, and the next from the step after.
        rows = np.concatenate([moves["order_id"], orders["id"]]) - 1
        in_turn = np.argsort(rows, kind="stable")
        rows, through = rows[in_turn], np.concatenate([moves["step"], ends])[in_turn]
        limits, stops = (np.concatenate([moves[name], orders[name]])[in_turn] for name in ("limit", "stop"))
        status = np.concatenate([np.full(len(moves), _MOVED), orders["status"]])[in_turn]
        causes = np.where(status == _MOVED, 0, orders["cause"][rows])
        # An entry's legs stand from its fill, and other orders from the bar after the call.
        placed = orders["step"][rows] + (orders["sizing"][rows] != LEG_UNITS)
        first = np.where(np.diff(rows, prepend=-1) > 0, placed, np.roll(through, 1) + 1)
        first = np.where(status == REJECTED, through, first)

        stood = (first <= through) & (through >= 0)
        unfilled = (limits + stops == 0) & (orders["filled"][rows] == 0) & (causes != AT_TARGET) & (status != OPEN)
        by_kind = [np.flatnonzero(stood & kept) for kept in (unfilled, limits > 0, stops > 0)]
        kinds, kept = np.repeat([0, 1, 2], list(map(len, by_kind))), np.concatenate(by_kind)
        return self._of_orders(rows[kept], kinds) | {
            "time": self.tape.times[np.maximum(first[kept], 0)],
            "end": bar_ends(self.tape.times[through[kept]], self.tape.bar_length),
            "side": _texts(("sell", "buy"), orders["side"][rows[kept]] > 0),
            "qty": self.result.orders["qty"].to_numpy()[rows[kept]],
            "price": np.where(kinds == 1, limits[kept], stops[kept]),
            "status": _texts((*STATUSES, "moved"), status[kept]),
            "reason": _texts(REASONS, causes[kept]),
        }

    def _of_orders(self, rows: NDArray[Any], kinds: NDArray[Any]) -> Columns:
        """What fills and orders share. An order that the broker made is named by its role, not by its kind."""
        orders = self.ledger.orders
        roles = orders["role"][rows]
        return {
            "slot": orders["slot"][rows],
            "order_id": orders["id"][rows],
            "type": np.where(roles, _texts(ROLES, roles), _texts(("market", "limit", "stop", "stop-limit"), kinds)),
            "tag": _texts(self.ledger.labels, orders["tag"][rows]),
        }


def _texts(names: Sequence[str], codes: NDArray[Any]) -> NDArray[np.object_]:
    return np.array(names, object)[codes.astype(np.intp)]


def _by_slot(table: Columns) -> Columns:
    in_order = np.lexsort([table["time"], table["slot"]])
    return {name: values[in_order] for name, values in table.items()}


def _of_slot(table: Columns, slot: int) -> Columns:
    first, stop = table["slot"].searchsorted([slot, slot + 1])
    return {name: values[first:stop] for name, values in table.items() if name != "slot"}
