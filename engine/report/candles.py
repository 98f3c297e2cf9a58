"""One symbol's candles, with the orders, the fills and the indicators that explain its trades."""

from collections.abc import Mapping

import numpy as np

from engine.market.series import BarSeries
from engine.market.splits import restated
from engine.report import layers
from engine.report.charts import Chart, Panel, colour_of
from engine.report.layers import MOST_ROWS, PRICE, Layer, Style, Values
from engine.report.packing import Columns

Plots = Mapping[str, Mapping[str, Values]]  # by the name given as `plot`, then by line; a value for each bar

_FORMATS = {"price": PRICE, "qty": ".6g", "fee": ".6g"}
_LOG_SCALE_FROM = 10  # the highest price over the lowest


def candle_chart(series: BarSeries, bar_length: int, fills: Columns, orders: Columns) -> Chart:
    """All of `series`, with `fills` and `orders` as `candle_panels` takes them."""
    panels = candle_panels(series.symbol, series.columns(), bar_length, fills, orders, {})
    return Chart.over(series.times, bar_length, panels)


def candle_panels(
    symbol: str, bars: Columns, bar_length: int, fills: Columns, orders: Columns, plots: Plots, most: int = MOST_ROWS
) -> list[Panel]:
    """The prices, and below them each plot that is not a price. Past `most` bars, only longer candles are kept.

    `fills` has the columns time, side, qty, price, fee, order_id, type and tag. `orders` has a row for each price that
    an order stood at: time, end, side, qty, price, order_id, type, status, reason and tag. Both are in time order.
    """
    on_prices, below, count = [layers.candles(bars, bar_length, most)], [], 0
    # After a split, indicators are in the latest shares, while raw prices stay in those of their day.
    closes = restated(BarSeries(symbol, bars), len(bars["close"])).close
    for name, plot in plots.items():
        # The first two colours are those of take-profits and stop-losses.
        styles = [Style(label, colour_of(2 + place % 8)) for place, label in enumerate(plot, count)]
        is_price = all(_moves_like_a_price(values, closes) for values in plot.values())
        scale = bars["close"] / closes if is_price else 1.0
        lines = [layers.line(style, bars["times"], plot[style.name] * scale, ".7g", most) for style in styles]
        count += len(lines)
        if is_price:
            on_prices += lines
        else:
            below.append(Panel(name, 90, lines))
    on_prices += [_order_layer(orders), _fill_layer(fills)]
    is_wide = 0 < _LOG_SCALE_FROM * bars["low"].min(initial=np.inf) < bars["high"].max(initial=0)
    return [Panel(symbol, 360, on_prices, log=bool(is_wide)), *below]


def _moves_like_a_price(values: Values, closes: Values) -> bool:
    """Near the price is not enough: an RSI of 50 is near a stock at 50, but it jumps about far more."""
    known = np.isfinite(values)
    values, closes = values[known], closes[known]
    if len(values) < 2:
        return True
    near = np.median(np.abs(values - closes)) <= 0.5 * np.median(np.abs(closes))
    return bool(near and np.abs(np.diff(values)).mean() <= 2 * np.abs(np.diff(closes)).mean())


def _fill_layer(fills: Columns) -> Layer:
    styles = [Style("buy", "green", "triangle-up"), Style("sell", "red", "triangle-down")]
    phrases = [
        ("Filled: ", "side"),
        (" ", "qty"),
        (" at ", "price"),
        (", fee ", "fee"),
        (", ", "type"),
        (" order ", "order_id"),
        (", tag ", "tag"),
    ]
    columns = fills | {"style": (fills["side"] == "sell").astype(np.int64)}
    return layers.events("fills", styles, columns, _FORMATS, phrases)


def _order_layer(orders: Columns) -> Layer:
    kind, buys, filled = orders["type"], orders["side"] == "buy", orders["status"] == "filled"
    # The first that fits an order draws it.
    styles = {
        Style("rejected", "red", "x"): orders["status"] == "rejected",
        Style("not filled", "grey", "circle"): kind == "market",
        Style("stop-loss", "orange", "span", 2): (kind == "stop-loss") | (kind == "trail"),
        Style("take-profit", "blue", "span", 2): kind == "take-profit",
        Style("buy order", "green", "span", 2): buys & filled,
        Style("sell order", "red", "span", 2): filled,
        Style("buy order, not filled", "green", "span", pale=True): buys,
        Style("sell order, not filled", "red", "span", pale=True): ~buys,
    }
    phrases = [
        ("Order ", "order_id"),
        (": ", "side"),
        (" ", "qty"),
        (", ", "type"),
        (" at ", "price"),
        (" → ", "status"),
        (": ", "reason"),
        (", tag ", "tag"),
    ]
    columns = orders | {"style": np.argmax(list(styles.values()), axis=0)}
    return layers.events("orders", list(styles), columns, _FORMATS, phrases)
