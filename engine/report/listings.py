"""One strategy's figures and tables: its costs, months, open positions, and trades one by one and in groups."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from engine.analysis.performance import Performance
from engine.market.series import microseconds
from engine.market.timeframes import MONTH, period_start
from engine.report.layers import PRICE
from engine.report.packing import Rows
from engine.report.shell import Table
from engine.report.text import money_decimals
from engine.terminal import figure

_LATEST_TRADES, _EXTREME_TRADES = 300_000, 100_000
_MOST_GROUPS = 500
_TIME = "time"  # as a column's format
_GROUPINGS = ("exit_reason", "tag", "exit_tag", "symbol")
_TRADE_HEADINGS = {
    "number": "Trade",
    "symbol": "Symbol",
    "side": "Side",
    "pnl": "P&L",
    "return": "Return",
    "entry_time": "Opened",
    "exit_time": "Closed",
    "qty": "Units",
    "entry_price": "Entry",
    "exit_price": "Exit",
    "exit_reason": "Exit reason",
    "tag": "Entry tag",
    "exit_tag": "Exit tag",
}


class Year(NamedTuple):
    number: int
    months: list[float | None]
    total: float | None


class TradeList(NamedTuple):
    empty: Table  # the headings, under which `scripts/trades.js` lays a page of rows
    data: dict[str, Any]
    note: str  # on what it leaves out


def key_figures(result: Performance) -> list[tuple[str, str]]:
    benchmark, money = result.benchmark.name, f",.{money_decimals(result)}f"
    figures = (
        ("Final equity", "final_equity", money),
        ("Return", "total_return", "+,.2%"),
        (f"Return of {benchmark}", "benchmark_return", "+,.2%"),
        ("At equal exposure", "exposure_matched_return", "+,.2%"),
        ("Return a year", "cagr", "+,.1%"),
        ("Volatility", "volatility", ",.1%"),
        ("Sortino", "sortino", ",.2f"),
        ("Longest drawdown, days", "max_drawdown_days", ",.1f"),
        ("Average gross exposure", "exposure", ".0%"),
        (f"Beta to {benchmark}", "beta", ".2f"),
        ("Closed trades", "trades", ","),
        ("Win rate", "win_rate", ".0%"),
        ("Profit factor", "profit_factor", ",.2f"),
        ("Realized P&L", "realized_pnl", f"+{money}"),
        ("Unrealized P&L", "unrealized_pnl", f"+{money}"),
        ("Ambiguous bars", "ambiguous_bars", ","),
    )
    return [(label, readable(result.summary[key], spec)) for label, key, spec in figures]


def readable(value: float | None, spec: str) -> str:
    """A compounded gain can have hundreds of digits."""
    scaled = (value or 0.0) * (100 if spec.endswith("%") else 1)
    return figure(value, spec) if abs(scaled) < 1e12 else f"{scaled:+.2e}{'%' * spec.endswith('%')}"


def profit_sources(result: Performance) -> Table:
    """What prices, fees and each kind of payment added to the account or took from it."""
    summary, total = result.summary, result.final_equity - result.starting_equity
    payments = {
        "Funding": summary["funding"],
        "Dividends": summary["dividends"],
        "Interest paid": -summary["interest"],
        "Interest earned": summary["interest_earned"],
    }
    amounts = {"Fees": -summary["fees"]} | {name: amount for name, amount in payments.items() if amount}
    amounts = {"Price moves": total - sum(amounts.values())} | amounts | {"Total": total}
    money = f"+z,.{money_decimals(result)}f"
    rows = [
        [name, readable(amount, money), readable(amount / result.starting_equity, "+z,.2%")]
        for name, amount in amounts.items()
    ]
    return Table(("Source", "Amount", "Of starting equity"), rows)


def open_positions(result: Performance) -> Table:
    """What was held at the last close, the largest first. The units left are the last ones bought."""
    lots = pd.DataFrame(result.lots[result.lots["exit_order"] == 0])
    lots["cost"] = lots["qty"] * lots["entry_price"]
    held = lots.groupby("slot").agg({"qty": "sum", "cost": "sum", "pnl": "sum", "exit_price": "last"})
    symbols = [result.tape.symbols[slot] for slot in held.index]
    shares = [result.weights[symbol].iloc[-1] if len(result.times) else 0.0 for symbol in symbols]
    money = f"+,.{money_decimals(result)}f"
    rows = [
        [symbol, _amount(qty), _amount(cost / qty), _amount(last), readable(pnl, money), f"{share:,.1%}"]
        for share, symbol, (qty, cost, pnl, last) in sorted(
            zip(shares, symbols, held.to_numpy().tolist(), strict=True), key=lambda row: -abs(row[0])
        )
    ]
    return Table(("Symbol", "Units", "Entry", "Last", "Unrealized P&L", "Of equity"), rows, sortable=True)


def trade_groups(result: Performance) -> dict[str, Table]:
    """The trades by exit reason, by tag and by symbol, where those say anything. The most profitable come first."""
    trips, money = result.round_trips, f"+,.{money_decimals(result)}f"
    figures = trips[["pnl", "return"]].assign(trades=1, won=trips["pnl"] > 0)
    tables = {}
    for column in _telling(result, _GROUPINGS) if len(trips) else ():
        names, heading = _exit_reasons(trips) if column == "exit_reason" else trips[column], _TRADE_HEADINGS[column]
        sums = figures.groupby(names.replace("", "(none)")).sum()
        sums = sums.sort_values("pnl", key=abs, ascending=False)
        rest = sums[_MOST_GROUPS:]
        groups = sums[:_MOST_GROUPS].sort_values("pnl", ascending=False)
        groups = pd.concat([groups, rest.sum().to_frame(f"({len(rest):,} others)").T]) if len(rest) else groups
        rows = [
            [name, f"{count:,.0f}", readable(pnl, money), f"{won / count:.0%}", readable(returns / count, "+,.2%")]
            for name, pnl, returns, count, won in groups.itertuples()
        ]
        tables[f"By {heading.lower()}"] = Table((heading, "Trades", "P&L", "Won", "Mean return"), rows, sortable=True)
    return tables


def trade_list(result: Performance) -> TradeList | None:
    """Every round trip, numbered in the order of `result.round_trips`. An open one runs to the last close."""
    trips, note = result.round_trips, ""
    if not len(trips):
        return None
    last_close = result.tape.time_at(result.ledger.last_step)
    trips = trips.assign(
        number=np.arange(1, len(trips) + 1),
        exit_reason=_exit_reasons(trips),
        exit_time=trips["exit_time"].fillna(last_close),
    )
    if len(trips) > _LATEST_TRADES + 2 * _EXTREME_TRADES:
        note = (
            f"Of {len(trips):,} trades, these are the {_EXTREME_TRADES:,} best, the {_EXTREME_TRADES:,} worst and the "
            f"last {_LATEST_TRADES:,}. All are in round_trips.csv, and in result.round_trips."
        )
        rank = trips["pnl"].rank(method="first")
        is_extreme = (rank <= _EXTREME_TRADES) | (rank > len(trips) - _EXTREME_TRADES)
        trips = trips[is_extreme | (trips["number"] > len(trips) - _LATEST_TRADES)]

    money = f".{money_decimals(result)}f"
    formats = {"number": ".0f", "entry_time": _TIME, "exit_time": _TIME, "entry_price": PRICE, "exit_price": PRICE}
    formats |= {"qty": ".6g", "return": "+.2%", "pnl": f"+{money}", "carry": f"+{money}", "fees": money}
    shown = _telling(result, _TRADE_HEADINGS)
    columns = {
        name: microseconds(pd.Index(trips[name])) if formats.get(name) == _TIME else trips[name].to_numpy()
        for name in (*shown, "symbol", "fees", "carry")
    }
    left = [place for place, name in enumerate(shown) if formats.get(name, _TIME) == _TIME]
    data = {"table": Rows(columns, formats), "shown": shown, "bar_length": result.tape.bar_length}
    return TradeList(Table([_TRADE_HEADINGS[name] for name in shown], [], left, sortable=True), data, note)


def monthly_returns(result: Performance) -> list[Year]:
    """By calendar month in UTC. A month has no return if it has no bars, or began with nothing left."""
    months = _period_returns(result, MONTH)
    return [
        Year(1970 + first // 12, [months.get(first + month) for month in range(12)], total)
        for first, total in _period_returns(result, 12 * MONTH).items()
    ]


def _period_returns(result: Performance, length: int) -> dict[int, float | None]:
    """Keyed by each period's first month, counted from 1970."""
    times = result.times
    returns: dict[int, float | None] = {}
    row, before = 0, result.starting_equity
    while row < len(times):
        start, stop = (period_start(times[row : row + 1], length, later) for later in (0, 1))
        row = int(times.searchsorted(stop[0]))
        after = float(result.equity_curve[row - 1])
        returns[start.view("M8[us]").astype("M8[M]").view(np.int64).item()] = after / before - 1 if before > 0 else None
        before = after
    return returns


def _telling(result: Performance, columns: Iterable[str]) -> list[str]:
    """Those of the round trips' columns that are worth showing. A stop or a target has its entry's tag."""
    tags, exit_tags = result.round_trips["tag"], result.round_trips["exit_tag"]
    tells = {
        "symbol": len(result.tape.symbols) > 1,
        "tag": (tags != "").any(),
        "exit_tag": ((exit_tags != "") & (exit_tags != tags)).any(),
    }
    return [name for name in columns if tells.get(name, True)]


def _exit_reasons(trips: pd.DataFrame) -> "pd.Series[str]":
    return trips["exit_reason"].mask(trips["open"], "open")


def _amount(value: float) -> str:
    """Eight significant digits at most, and no exponent."""
    return f"{Decimal(f'{value:.8g}'):,f}"
