"""The numbers of one run. Each table and figure is made when it is first asked for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.analysis import curves, metrics, tables
from engine.analysis.holding import hold
from engine.analysis.metrics import defined, ratio
from engine.analysis.trades import match_lots
from engine.analysis.verdict import Verdict, judge
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.marks import worth
from engine.kernel.state import MARGIN_CALL, NEVER, REJECTED
from engine.market.calendars import periods_per_year
from engine.market.tape import Tape
from engine.market.timeframes import DAY, YEAR


@dataclass(eq=False, repr=False)
class Performance:
    name: str
    tape: Tape
    settings: BrokerSettings
    ledger: Ledger
    params: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return _summarise(self)

    @cached_property
    def fills(self) -> pd.DataFrame:
        return tables.fills_table(self.tape, self.ledger)

    @cached_property
    def orders(self) -> pd.DataFrame:
        return tables.orders_table(self.tape, self.ledger)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Round trips, first in first out. `pnl` is net of both fees."""
        return tables.trades_table(self.tape, self.ledger, self.lots)

    @cached_property
    def equity(self) -> "pd.Series[float]":
        """At each close."""
        return pd.Series(self.equity_curve, self.index, name="equity", copy=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Signed units at each close, with a column for each symbol that was ever held."""
        held = curves.fills_by_slot(self.ledger).items()
        columns = {self.tape.symbols[slot]: curves.position_curve(self.ledger, slot, fills) for slot, fills in held}
        return pd.DataFrame(columns, self.index)

    @cached_property
    def holding(self) -> Self:
        """Buying and holding over the same bars, from the same equity."""
        settings = msgspec.structs.replace(self.settings, cash=self.starting_equity)
        ledger = hold(self.tape, settings, self.ledger.first_step, self.ledger.last_step)
        return type(self)("buy_and_hold", self.tape, settings, ledger)

    @property
    def final_equity(self) -> float:
        return self.ledger.final_equity

    @property
    def starting_equity(self) -> float:
        return self.ledger.opening_cash + sum(worth(*held) for held in self.ledger.opening_positions.values())

    @property
    def total_return(self) -> float:
        return self.final_equity / self.starting_equity - 1

    @property
    def times(self) -> NDArray[np.int64]:
        return self.tape.times[self.ledger.first_step : self.ledger.last_step + 1]

    @property
    def index(self) -> pd.DatetimeIndex:
        """The traded timestamps."""
        return self.tape.index[self.ledger.first_step : self.ledger.last_step + 1]

    @cached_property
    def periods_per_year(self) -> float | None:
        """From the traded bars, if there are enough to tell: symbols listed since may have changed the calendar."""
        times = self.times
        if 1 < len(times) < len(self.tape) and times[-1] - times[0] >= YEAR // 2:
            return periods_per_year(times, self.tape.bar_length)
        return self.tape.periods_per_year

    @cached_property
    def equity_curve(self) -> NDArray[np.float64]:
        return curves.equity_curve(self.tape, self.ledger)

    @cached_property
    def returns(self) -> NDArray[np.float64]:
        return metrics.simple_returns(metrics.with_opening(self.equity_curve, self.starting_equity))

    @cached_property
    def exposure(self) -> curves.Exposure:
        return curves.exposure_curves(self.tape, self.ledger)

    @cached_property
    def lots(self) -> NDArray[np.void]:
        return match_lots(self.tape, self.ledger)

    @cached_property
    def verdict(self) -> Verdict:
        """Whether it beat holding by more than luck, with bootstrap intervals."""
        entries = len(np.unique(self.lots["entry_order"]))
        return judge(self.summary, self.returns, self.equity_curve, self.holding.equity_curve, entries, self.notes)


def _summarise(result: Performance) -> dict[str, Any]:
    tape, ledger = result.tape, result.ledger
    bars = ledger.last_step + 1 - ledger.first_step
    figures = {
        "start": tape.time_at(ledger.first_step).isoformat() if bars else None,
        "end": tape.time_at(ledger.last_step).isoformat() if bars else None,
        "bars": bars,
        "periods_per_year": result.periods_per_year,
        **_account(result),
        **_risk(result),
        **_against_holding(result),
        **_trading(result),
        "gap_fill": result.settings.gap_fill,
        "ambiguous_bars": ledger.ambiguous_bars,
        "max_volume_share": _largest_volume_share(tape, ledger),
        "wiped_out": None if ledger.wiped_out_step == NEVER else tape.time_at(ledger.wiped_out_step).isoformat(),
    }
    return figures | {"notes": [*result.notes, *_warnings(figures)]}


def _account(result: Performance) -> dict[str, Any]:
    ledger, lots = result.ledger, result.lots
    closed = lots["exit_order"] > 0
    interest = float(ledger.interest["amount"].sum())
    return {
        "starting_equity": result.starting_equity,
        "final_equity": ledger.final_equity,
        "final_cash": ledger.final_cash,
        "total_return": result.total_return,
        "realized_pnl": float(lots["pnl"][closed].sum()) - interest,
        "unrealized_pnl": float(lots["pnl"][~closed].sum()),
        "fees": float(ledger.fills["fee"].sum()),
        "interest": interest,
    }


def _risk(result: Performance) -> dict[str, Any]:
    tape, ledger, returns, per_year = result.tape, result.ledger, result.returns, result.periods_per_year
    falls = metrics.drawdowns(metrics.with_opening(result.equity_curve, result.starting_equity))
    peak, end = metrics.longest_drawdown(falls)
    first = ledger.last_step + 1 - len(falls)
    days = (tape.times[max(first + end, 0)] - tape.times[max(first + peak, 0)]) / DAY if end > peak else 0.0
    cagr = metrics.compounded(1 + result.total_return, ratio(per_year, len(falls) - 1))
    return {
        "cagr": cagr,
        "volatility": metrics.volatility(returns, per_year),
        "sharpe": metrics.sharpe(returns, per_year),
        "sortino": metrics.sortino(returns, per_year),
        "calmar": ratio(cagr, -float(falls.min())),
        "max_drawdown": float(falls.min()),
        "max_drawdown_bars": end - peak,
        "max_drawdown_days": float(days),
    }


def _against_holding(result: Performance) -> dict[str, Any]:
    holding, equity, exposure = result.holding, result.equity_curve, result.exposure
    own, market = result.returns, holding.returns
    # Either may lack the first bar's return, which was then zero; a wiped-out account's end early.
    own_lead = len(metrics.with_opening(equity, result.starting_equity)) - len(equity)
    market_lead = len(metrics.with_opening(holding.equity_curve, holding.starting_equity)) - len(equity)
    if own_lead != market_lead:
        own, market = np.pad(own, (1 - own_lead, 0)), np.pad(market, (1 - market_lead, 0))
    shared = min(len(own), len(market))
    alpha, beta = metrics.alpha_and_beta(own[:shared], market[:shared], result.periods_per_year)

    solvent = slice(None) if not len(equity) or equity.min() > 0 else equity > 0
    net, gross = (
        defined((value[solvent] / equity[solvent]).mean()) if len(equity[solvent]) else None
        for value in (exposure.net, exposure.gross)
    )
    return {
        "buy_and_hold_return": holding.total_return,
        "exposure_matched_return": None if net is None else net * holding.total_return + 0.0,
        "alpha": alpha,
        "beta": beta,
        "exposure": gross,
        "time_in_market": ratio(int(np.count_nonzero(exposure.gross)), len(equity)),
    }


def _trading(result: Performance) -> dict[str, Any]:
    ledger, equity = result.ledger, result.equity_curve
    pnl = result.lots["pnl"][result.lots["exit_order"] > 0]
    traded = float((np.abs(ledger.fills["qty"]) * ledger.fills["price"]).sum())
    mean_equity = max(float(equity.mean()), 0.0) if len(equity) else None
    return {
        "fills": len(ledger.fills),
        "orders": len(ledger.orders),
        "rejected": int(np.count_nonzero(ledger.order_column("state", np.int8) == REJECTED)),
        "forced_exits": int(np.count_nonzero(ledger.order_column("cause", np.int8) == MARGIN_CALL)),
        "trades": len(pnl),
        "win_rate": ratio(int(np.count_nonzero(pnl > 0)), len(pnl)),
        "profit_factor": ratio(float(pnl[pnl > 0].sum()), -float(pnl[pnl < 0].sum())),
        "turnover": ratio(ratio(traded, mean_equity), ratio(len(equity), result.periods_per_year)),
    }


def _largest_volume_share(tape: Tape, ledger: Ledger) -> float | None:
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


def _warnings(figures: dict[str, Any]) -> list[str]:
    notes = []
    if figures["wiped_out"]:
        notes.append(f"The account was wiped out on the bar of {figures['wiped_out']}, and stopped trading.")
    if figures["forced_exits"]:
        notes.append(f"Positions closed by force at the maintenance margin: {figures['forced_exits']}.")
    if figures["rejected"]:
        notes.append(
            f"Orders rejected: {figures['rejected']} of {figures['orders']}; the orders table gives each reason."
        )
    if (figures["max_volume_share"] or 0) > 1:
        notes.append(f"One bar's fills were {figures['max_volume_share']:,.1f} times its volume; see max_volume_share.")
    return notes
