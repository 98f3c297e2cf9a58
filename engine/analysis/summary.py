"""The figures of one run. `docs/results.md` defines them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.analysis import metrics
from engine.analysis.curves import fills_by_slot
from engine.analysis.metrics import defined, ratio
from engine.core.ledger import Ledger
from engine.kernel.state import MARGIN_CALL, NEVER, REJECTED
from engine.market.tape import Tape
from engine.market.timeframes import DAY

if TYPE_CHECKING:
    from engine.analysis.result import Result


def summarise(result: Result) -> dict[str, Any]:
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


def _account(result: Result) -> dict[str, Any]:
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


def _risk(result: Result) -> dict[str, Any]:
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


def _against_holding(result: Result) -> dict[str, Any]:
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


def _trading(result: Result) -> dict[str, Any]:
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
    for slot, fills in fills_by_slot(ledger).items():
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
