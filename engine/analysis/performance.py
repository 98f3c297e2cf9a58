"""The numbers of one run, each made when it is first asked for. `docs/results.md` defines them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.analysis import metrics, tables
from engine.analysis.benchmark import Benchmark, follow_prices, hold, risk_free_returns
from engine.analysis.curves import Curves, Values
from engine.analysis.metrics import (
    AverageExposure,
    Curve,
    Drawdown,
    DrawdownWithLength,
    Regression,
    Returns,
    Spread,
    SpreadWithDownside,
    blocks,
    ratio,
    total_of,
)
from engine.analysis.notes import largest_volume_share, split_warnings, warnings
from engine.analysis.settings import CASH, DEFAULT_RUN, HOLDING, DatedValues, RunSettings
from engine.analysis.trades import Trades
from engine.analysis.verdict import Verdict, judge
from engine.core.indicators import Plot
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.state import CASH_INTEREST, DIVIDEND, FILL, FUNDING, INTEREST, MARGIN_CALL, NEVER, REJECTED
from engine.market.calendars import periods_per_year
from engine.market.tape import Tape
from engine.market.timeframes import DAY, YEAR

_SHORTEST_COMPOUNDED = 90 * DAY  # an hour's small gain makes millions of percent a year


@dataclass(eq=False, repr=False)
class Performance:
    name: str
    tape: Tape
    settings: BrokerSettings
    ledger: Ledger
    params: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    run: RunSettings = DEFAULT_RUN
    # The slow part of the look-ahead check. It raises, or gives sentences on what it could not check.
    finish_check: Callable[[], list[str]] = list
    plots: list[Plot] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.times):
            self.run.check_begun(self.times.item(0))

    # Tables

    @cached_property
    def fills(self) -> pd.DataFrame:
        return tables.fills_table(self.tape, self.ledger)

    @cached_property
    def orders(self) -> pd.DataFrame:
        return tables.orders_table(self.tape, self.ledger)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Each exit beside the entries that it closed, first in first out. `pnl` is net of both fees."""
        return tables.trades_table(self.tape, self.ledger, self.lots)

    @cached_property
    def round_trips(self) -> pd.DataFrame:
        """From flat to flat, or from an entry to its own legs. Those still open come last."""
        return tables.round_trips_table(self.tape, self.ledger, self._trades.round_trips())

    @cached_property
    def equity(self) -> "pd.Series[float]":
        """At each close."""
        return pd.Series(self.equity_curve, self.index, name="equity", copy=False)

    @cached_property
    def returns(self) -> "pd.Series[float]":
        """Of each bar, from the close before it."""
        index = self.index[self._first_return :][: len(self.period_returns)]
        return pd.Series(self.period_returns, index, name=self.name)

    @cached_property
    def benchmark_returns(self) -> "pd.Series[float]":
        """Beside `returns`. Its times are in UTC but carry no zone, since quantstats takes a benchmark only so."""
        returns = self._returns().take(self.benchmark.equity_curve)
        index = self.index[self._first_return :][: len(returns)].tz_localize(None)
        return pd.Series(returns, index, name=self.benchmark.name)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Signed units at each close, with a column for each symbol that was ever held."""
        curves = self._curves
        columns = {self.tape.symbols[slot]: curves.positions(slot, curves.all_rows) for slot in curves.entries}
        return pd.DataFrame(columns, self.index)

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Each position's signed value as a share of the equity, in the shape of `positions`."""
        values = self._curves.notionals(self._curves.all_rows)
        table = pd.DataFrame({self.tape.symbols[slot]: value for slot, value in values}, self.index)
        return table.div(np.where(self.equity_curve > 0, self.equity_curve, np.nan), axis=0)

    # The account

    @property
    def final_equity(self) -> float:
        return self.ledger.final_equity

    @property
    def starting_equity(self) -> float:
        return self.ledger.opening_equity

    @property
    def total_return(self) -> float:
        return self.final_equity / self.starting_equity - 1

    @property
    def sharpe(self) -> float | None:
        """As in the summary to the bit, without the work of its other figures."""
        spread, first = Spread(), self._first_return
        for rows in blocks(len(self.times)):
            spread.add(self.excess_returns[max(rows.start - first, 0) : rows.stop - first])
        return spread.sharpe(self._rewarded_periods)

    @property
    def max_drawdown(self) -> float:
        drawdown = Drawdown(self.starting_equity)
        for rows in blocks(len(self.times)):
            drawdown.add(self.equity_curve[rows])
        return drawdown.depth

    @property
    def times(self) -> NDArray[np.int64]:
        """The scored timestamps, in microseconds."""
        return self.tape.times[self.ledger.first_step : self.ledger.last_step + 1]

    @property
    def index(self) -> pd.DatetimeIndex:
        return self.tape.index[self.ledger.first_step : self.ledger.last_step + 1]

    @cached_property
    def periods_per_year(self) -> float | None:
        """From the scored bars, if there are enough to tell: symbols listed since may have changed the calendar."""
        times = self.times
        if 1 < len(times) < len(self.tape) and times[-1] - times[0] >= YEAR // 2:
            return periods_per_year(times, self.tape.bar_length)
        return self.tape.periods_per_year

    @cached_property
    def equity_curve(self) -> Curve:
        return self._curves.equity(self._curves.all_rows)

    @cached_property
    def period_returns(self) -> Curve:
        return self._returns().take(self.equity_curve)

    @cached_property
    def excess_returns(self) -> Curve:
        """Over the risk-free rate."""
        return self._returns(self._risk_free).take(self.equity_curve) if self.run.risk_free else self.period_returns

    @cached_property
    def exposure(self) -> Values:
        return self._curves.values(self._curves.all_rows)

    @cached_property
    def lots(self) -> NDArray[np.void]:
        return self._trades.lots()

    # The comparison

    @cached_property
    def holding(self) -> Self:
        """Holding the traded symbols over the same bars, from the same equity."""
        return self.held_from(self.ledger.first_step)

    def held_from(self, step: int, symbols: Collection[str] | None = None) -> Self:
        """The same from another step, or of these symbols alone."""
        settings = msgspec.structs.replace(self.settings, cash=self.starting_equity)
        symbols = set(self.tape.symbols) - self.tape.watched if symbols is None else symbols
        ledger = hold(self.tape, settings, symbols, step, self.ledger.last_step)
        run = self.run if step == self.ledger.first_step else DEFAULT_RUN
        return type(self)("buy_and_hold", self.tape, settings, ledger, run=run)

    @cached_property
    def benchmark(self) -> Benchmark:
        chosen = self.run.benchmark
        if isinstance(chosen, DatedValues):
            return follow_prices(chosen, self.times, self.tape.bar_length, self.starting_equity)
        held = self.holding if chosen == HOLDING else self.held_from(self.ledger.first_step, {chosen} - {CASH})
        doubts = partial(split_warnings, self.tape, held.ledger, held._curves, "was in the benchmark")
        return Benchmark(chosen, held.starting_equity, len(self.times), held._curves.equity, doubts=doubts)

    @cached_property
    def paired_returns(self) -> tuple[Curve, Curve]:
        """Its own excess returns and the benchmark's, on the same bars. Those of cash are zero."""
        own, other = self.excess_returns, self._returns(self._risk_free).take(self.benchmark.equity_curve)
        shared = min(len(own), len(other))  # a wiped-out account's end early
        return own[:shared], other[:shared] * (self.run.benchmark != CASH)

    @property
    def matched_curve(self) -> Curve | None:
        """The equity from keeping the strategy's average net exposure in the benchmark, and the rest in cash."""
        share, start = self.summary["net_exposure"], self.starting_equity
        if share is None or self.run.benchmark == CASH:
            return None
        return np.asarray(start + share * (self.benchmark.equity_curve - start))

    @cached_property
    def summary(self) -> dict[str, Any]:
        tape, ledger, bars = self.tape, self.ledger, len(self.times)
        figures = {
            "start": tape.time_at(ledger.first_step).isoformat() if bars else None,
            "end": tape.time_at(ledger.last_step).isoformat() if bars else None,
            "bars": bars,
            "periods_per_year": self.periods_per_year,
            **self._money(),
            **self._over_time(),
            **self._trading(),
            "gap_fill": self.settings.gap_fill,
            "ambiguous_bars": ledger.ambiguous_bars,
            "max_volume_share": largest_volume_share(tape, self._curves),
            "wiped_out": None if ledger.wiped_out_step == NEVER else tape.time_at(ledger.wiped_out_step).isoformat(),
        }
        notes = sorted(self.notes, key=lambda note: note in tape.notes)  # those on the data are the most routine
        return figures | {"notes": [*warnings(figures, tape, ledger, self._curves), *self.benchmark.notes, *notes]}

    @cached_property
    def verdict(self) -> Verdict:
        """Whether it beat the benchmark by more than luck, with bootstrap intervals."""
        return judge(
            self.summary,
            self.excess_returns,
            self.equity_curve,
            self.benchmark.equity_curve,
            self.matched_curve,
            entries=len(np.unique(self.lots["entry_order"])),
            notes=self.notes,
            caveats=[*self.benchmark.doubts(), *self.finish_check()],
        )

    # What the figures share

    @cached_property
    def _curves(self) -> Curves:
        return Curves(self.tape, self.ledger)

    @cached_property
    def _trades(self) -> Trades:
        return Trades(self.ledger, self._curves)

    @cached_property
    def _first_return(self) -> int:
        """The first bar has a return only if it already changed the equity."""
        return int(not len(self.times) or self._curves.equity(slice(0, 1))[0] == self.starting_equity)

    def _returns(self, rate: float | Curve = 0.0) -> Returns:
        return Returns(self.starting_equity, self._first_return, rate)

    @cached_property
    def _risk_free(self) -> float | Curve:
        return risk_free_returns(self.run.risk_free, self.times, self.periods_per_year)

    @property
    def _rewarded_periods(self) -> float | None:
        """The bars in a year, unless nothing was ever held: interest alone is no reward for risk."""
        return self.periods_per_year if self._curves.entries else None

    @property
    def _compounding_periods(self) -> float | None:
        """The bars in a year, unless the run is too short to say what a year would make."""
        times = self.times
        return self.periods_per_year if len(times) and times[-1] - times[0] >= _SHORTEST_COMPOUNDED else None

    # The summary's parts

    def _money(self) -> dict[str, Any]:
        ledger, (closed, still_open) = self.ledger, self._trades.profits()
        costs = np.bincount(ledger.entries["kind"], ledger.entries["fee"], DIVIDEND + 1).astype(float).tolist()
        return {
            "starting_equity": self.starting_equity,
            "final_equity": ledger.final_equity,
            "final_cash": ledger.final_cash,
            "total_return": self.total_return,
            "realized_pnl": closed - sum(costs[kind] for kind in (INTEREST, CASH_INTEREST, FUNDING, DIVIDEND)),
            "unrealized_pnl": still_open,
            "fees": costs[FILL],
            "interest": costs[INTEREST],
            "interest_earned": 0.0 - costs[CASH_INTEREST],
            "funding": 0.0 - costs[FUNDING],
            "dividends": 0.0 - costs[DIVIDEND],
        }

    def _over_time(self) -> dict[str, Any]:
        """The figures of the curves, in one pass."""
        benchmark, bars, per_year = self.benchmark, len(self.times), self.periods_per_year
        plain, own, other = self._returns(), self._returns(self._risk_free), self._returns(self._risk_free)
        spread, risk, regression = Spread(), SpreadWithDownside(), Regression()
        drawdown, exposure, all_equity = DrawdownWithLength(self.starting_equity), AverageExposure(), 0.0
        for rows in blocks(bars):
            equity, net, gross = self._curves.values(rows)
            risk.add(excess := own.take(equity))
            if self.run.risk_free:
                spread.add(plain.take(equity))
            if self.run.benchmark != CASH:
                regression.add(excess, other.take(benchmark.equity_at(rows)))
            drawdown.add(equity)
            exposure.add(equity, net, gross)
            all_equity += total_of(equity)

        cagr = metrics.compounded(1 + self.total_return, ratio(self._compounding_periods, bars - self._first_return))
        peak, end = (self.ledger.first_step + row for row in drawdown.longest())
        days = (self.tape.times[end] - self.tape.times[max(peak, 0)]) / DAY if end > peak else 0.0
        alpha, beta = regression.alpha_and_beta(self._compounding_periods)
        exposures = exposure.figures()
        share = exposures["net_exposure"]
        return {
            "cagr": cagr,
            "volatility": (spread if self.run.risk_free else risk).volatility(per_year),
            "sharpe": risk.sharpe(self._rewarded_periods),
            "sortino": risk.sortino(self._rewarded_periods),
            "calmar": ratio(cagr, -drawdown.depth),
            "max_drawdown": drawdown.depth,
            "max_drawdown_bars": end - peak,
            "max_drawdown_days": float(days),
            "benchmark": benchmark.name,
            "benchmark_return": benchmark.total_return,
            "buy_and_hold_return": self.holding.total_return,
            "exposure_matched_return": None if share is None else share * benchmark.total_return + 0.0,
            "alpha": alpha,
            "beta": beta,
            **exposures,
            "turnover": ratio(self._trades.value_traded * per_year, max(all_equity, 0.0)) if per_year else None,
        }

    def _trading(self) -> dict[str, Any]:
        ledger, pnl = self.ledger, self._trades.closed_round_trip_profits()
        return {
            "fills": len(ledger.fills),
            "orders": len(ledger.orders),
            "rejected": int(np.count_nonzero(ledger.orders["status"] == REJECTED)),
            "forced_exits": int(np.count_nonzero(ledger.causes == MARGIN_CALL)),
            "trades": len(pnl),
            "win_rate": ratio(int(np.count_nonzero(pnl > 0)), len(pnl)),
            "profit_factor": ratio(total_of(np.maximum(pnl, 0.0)), -total_of(np.minimum(pnl, 0.0))),
        }
