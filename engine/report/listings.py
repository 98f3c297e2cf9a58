"""One strategy's figures, months, symbols and trades, as text."""

import math
from typing import NamedTuple

import numpy as np

from engine.analysis.performance import Performance
from engine.analysis.tables import trades_table
from engine.market.timeframes import DAY, MINUTE, MONTH, period_start
from engine.report.equity import traded_times
from engine.report.shell import Table
from engine.terminal import figure

_LATEST_TRADES, _EXTREME_TRADES = 300, 100
_SHORTEST_COMPOUNDED = 90 * DAY  # an hour's small gain makes millions of percent a year
_FIGURES = (
    ("Final equity", "final_equity", ",.2f"),
    ("Return", "total_return", "+,.2%"),
    ("Holding", "buy_and_hold_return", "+,.2%"),
    ("Holding, same exposure", "exposure_matched_return", "+,.2%"),
    ("Return a year", "cagr", "+,.1%"),
    ("Volatility", "volatility", ",.1%"),
    ("Sortino", "sortino", ",.2f"),
    ("Longest drawdown, days", "max_drawdown_days", ",.1f"),
    ("Average gross exposure", "exposure", ".0%"),
    ("Beta", "beta", ".2f"),
    ("Trades", "trades", ","),
    ("Win rate", "win_rate", ".0%"),
    ("Profit factor", "profit_factor", ",.2f"),
    ("Realized P&L", "realized_pnl", "+,.2f"),
    ("Unrealized P&L", "unrealized_pnl", "+,.2f"),
    ("Ambiguous bars", "ambiguous_bars", ","),
)


class Year(NamedTuple):
    number: int
    months: list[float | None]
    total: float | None


def key_figures(result: Performance) -> list[tuple[str, str]]:
    times = traded_times(result)
    is_short = not len(times) or times[-1] - times[0] < _SHORTEST_COMPOUNDED
    summary = result.summary | ({"cagr": None} if is_short else {})
    return [(label, readable(summary[key], spec)) for label, key, spec in _FIGURES]


def readable(value: float | None, spec: str) -> str:
    """A compounded gain can have hundreds of digits."""
    scaled = (value or 0.0) * (100 if spec.endswith("%") else 1)
    return figure(value, spec) if abs(scaled) < 1e12 else f"{scaled:+.2e}{'%' * spec.endswith('%')}"


def monthly_returns(result: Performance) -> list[Year]:
    """By calendar month in UTC. A month has no return if it has no bars, or began with nothing left."""
    months = _period_returns(result, MONTH)
    return [
        Year(1970 + first // 12, [months.get(first + month) for month in range(12)], total)
        for first, total in _period_returns(result, 12 * MONTH).items()
    ]


def _period_returns(result: Performance, length: int) -> dict[int, float | None]:
    """Keyed by each period's first month, counted from 1970."""
    times = traded_times(result)
    returns: dict[int, float | None] = {}
    row, before = 0, result.starting_equity
    while row < len(times):
        start, stop = (period_start(times[row : row + 1], length, later) for later in (0, 1))
        row = int(times.searchsorted(stop[0]))
        after = float(result.equity_curve[row - 1])
        returns[start.view("M8[us]").astype("M8[M]").view(np.int64).item()] = after / before - 1 if before > 0 else None
        before = after
    return returns


def symbol_table(result: Performance) -> Table:
    """Each symbol that was held, the most profitable first."""
    lots, count = result.lots, len(result.tape.symbols)
    closed, slots = lots["exit_order"] > 0, lots["slot"]
    trades, realized, unrealized, fees, units = (
        np.bincount(slots, weights, count)
        for weights in (closed, lots["pnl"] * closed, lots["pnl"] * ~closed, lots["fees"], lots["qty"] * ~closed)
    )
    rows = [
        [
            result.tape.symbols[slot],
            f"{trades[slot]:,.0f}",
            *(readable(money[slot], "+,.2f") for money in (realized, unrealized)),
            readable(fees[slot], ",.2f"),
            _amount(units[slot]),
        ]
        for slot in sorted(np.unique(slots), key=lambda slot: -realized[slot] - unrealized[slot])
    ]
    return Table(("Symbol", "Trades", "Realized", "Unrealized", "Fees", "Units at the end"), rows)


def trade_list(result: Performance) -> tuple[Table, str]:
    """The table, and a sentence on what it leaves out."""
    lots = result.lots
    rows = np.flatnonzero(lots["exit_order"] > 0)
    note = "" if len(rows) else "No trade was closed."
    if len(rows) > _LATEST_TRADES + 2 * _EXTREME_TRADES:
        note = (
            f"Of {len(rows):,} trades, these are the {_EXTREME_TRADES} best, the {_EXTREME_TRADES} worst and the last "
            f"{_LATEST_TRADES}. All are in trades.csv, or in result.trades."
        )
        ranked = rows[np.argpartition(lots["pnl"][rows], [_EXTREME_TRADES, -_EXTREME_TRADES])]
        rows = np.unique(np.concatenate([ranked[:_EXTREME_TRADES], ranked[-_EXTREME_TRADES:], rows[-_LATEST_TRADES:]]))
    trades = trades_table(result.tape, result.ledger, lots[rows])
    length = result.tape.bar_length
    pattern = "%Y-%m-%d" + " %H:%M" * (length < DAY) + ":%S" * (length < MINUTE)
    columns = {
        "Symbol": trades["symbol"],
        "Side": trades["side"],
        "Opened": trades["entry_time"].dt.strftime(pattern),
        "Closed": trades["exit_time"].dt.strftime(pattern),
        "Units": trades["qty"].map(_amount),
        "Entry": trades["entry_price"].map(_amount),
        "Exit": trades["exit_price"].map(_amount),
        "Fees": trades["fees"].map("{:,.2f}".format),
        "P&L": trades["pnl"].map("{:+,.2f}".format),
        "Return": trades["return"].map("{:+,.2%}".format),
    }
    if (trades["tag"] != "").any():
        columns["Tag"] = trades["tag"]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), left=(0, 1, 2, 3, 10)), note


def _amount(value: float) -> str:
    """Six significant digits, and two decimals at least."""
    return f"{value:,.{max(2, 5 - math.floor(math.log10(abs(value))))}f}" if value else "0"
