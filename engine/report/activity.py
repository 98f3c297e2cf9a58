"""What a run did in each symbol, read from its ledger and drawn on that symbol's candles."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from engine.analysis.performance import Performance
from engine.market.series import microseconds
from engine.report import layers
from engine.report.candles import candle_panels
from engine.report.charts import Chart, Panel
from engine.report.layers import MOST_ROWS, Style
from engine.report.packing import Columns

MOST_SYMBOLS = 500


class Activity:
    def __init__(self, result: Performance) -> None:
        self.result = result
        self.tape, self.ledger = result.tape, result.ledger
        firsts, ends = (self.tape.rows_before(step) for step in (self.ledger.first_step, self.ledger.last_step + 1))
        self._rows = list(map(range, firsts, ends))
        self._orders, self._fills = _orders_and_fills(result)

    def busiest_slots(self) -> list[int]:
        """The symbols that have bars in the run: those with the most fills first, and then those with orders."""
        fills, orders = (np.bincount(table["slot"], minlength=len(self._rows)) for table in (self._fills, self._orders))
        slots = [slot for slot, rows in enumerate(self._rows) if rows]
        return sorted(slots, key=lambda slot: (-fills[slot], -orders[slot]))

    def charts(self) -> Iterator[tuple[str, Chart]]:
        """The busiest symbols get single bars, for as long as there is room in the page."""
        room = MOST_ROWS
        for slot in self.busiest_slots()[:MOST_SYMBOLS]:
            series, rows = self.tape.series[slot], self._rows[slot]
            panels = self.panels(slot, room)
            room -= len(panels[0].layers[0].levels[0].table)
            if series.symbol in self.result.positions:
                panels.append(self._units_panel(series.symbol))
            yield series.symbol, Chart.over(series.times[rows.start : rows.stop], self.tape.bar_length, panels)

    def panels(self, slot: int, most: int = MOST_ROWS) -> list[Panel]:
        series, rows = self.tape.series[slot], self._rows[slot]
        bars = series.columns(rows.start, rows.stop)
        fills, orders = _of_slot(self._fills, slot), _of_slot(self._orders, slot)
        return candle_panels(series.symbol, bars, self.tape.bar_length, fills, orders, {}, most)

    def _units_panel(self, symbol: str) -> Panel:
        style = Style("Units held", "grey", "steps", 1, filled=True, in_legend=False)
        line = layers.line(style, self.result.times, self.result.positions[symbol].to_numpy(), ".6g")
        return Panel("Units held at the close", 50, [line], from_zero=True)


def _of_slot(table: Columns, slot: int) -> Columns:
    """`table` is sorted by slot."""
    first, stop = table["slot"].searchsorted([slot, slot + 1])
    return {name: values[first:stop] for name, values in table.items() if name != "slot"}


def _orders_and_fills(result: Performance) -> list[Columns]:
    """An order stands on the first bar that it could meet."""
    tape, orders = result.tape, result.orders
    steps = tape.times.searchsorted(microseconds(pd.Index(orders["time"])), "right")
    times = tape.times[np.minimum(steps, result.ledger.last_step)]
    fills = result.fills.assign(type=orders["type"].to_numpy()[result.fills["order_id"] - 1])
    fills["time"] = microseconds(pd.Index(fills["time"]))
    orders = orders.assign(time=times, end=times + tape.bar_length, price=orders["limit"].fillna(orders["stop"]))
    shared = ("slot", "time", "side", "qty", "price", "order_id", "type", "tag")
    tables = []
    for table, own in ((orders[orders["price"] > 0], ("end", "status", "reason")), (fills, ("fee",))):
        table = table.assign(slot=pd.Index(tape.symbols).get_indexer(pd.Index(table["symbol"]))).sort_values(
            "slot", kind="stable"
        )
        tables.append({name: table[name].to_numpy() for name in (*shared, *own)})
    return tables
