"""Agreement with other people's engines and published figures."""

import json
import warnings

import backtesting
import empyrical
import numpy as np
import pandas as pd
import pytest

from engine import Strategy, load_bars, load_strategy, run
from tests.conftest import ROOT
from tests.core.helpers import FLAT, candles, play, random_bars

STOCKS = ["AAPL", "AMZN", "GOOGL", "HD", "JPM", "MSFT", "NVDA", "ORCL", "UNH", "WMT"]


@pytest.fixture(scope="module", params=["sp500", "BTCUSDT_1h", *(f"stocks/{name}" for name in STOCKS)])
def bars(request):
    if request.param == "sp500":
        return load_bars(ROOT / "configs/data/sp500.csv")
    return load_bars(request.getfixturevalue("shared_data") / f"market/{request.param}.csv.gz")


def decide(kind, spread, close, position):
    """The same rule for both engines: "buy" or "sell", and the order's stop or stop-loss."""
    if kind == "market":
        return ("buy", {}) if spread > 0 and not position else ("sell", {}) if spread < 0 and position else None
    if position:
        return ("sell", {"stop": close * 0.99}) if kind == "stop" else ("sell", {}) if spread < 0 else None
    return ("buy", {"stop": close * 1.005} if kind == "stop" else {"sl": close * 0.97}) if spread > 0 else None


@pytest.mark.parametrize("kind", ["market", "stop", "stop_loss"])
def test_fills_and_equity_equal_backtesting_py(bars, kind):
    spreads = (bars["close"].rolling(10).mean() - bars["close"].rolling(30).mean()).to_numpy()

    class Ours(Strategy):
        def on_bar(self, bar):
            if call := decide(kind, spreads[len(self.history) - 1], bar.close, self.position):
                getattr(self, call[0])(1, stop=call[1].get("stop"), stop_loss=call[1].get("sl"), good_for=1)

    class Theirs(backtesting.Strategy):
        def init(self):
            pass

        def next(self):
            for order in self.orders:
                if not order.is_contingent:
                    order.cancel()
            if call := decide(kind, spreads[len(self.data) - 1], self.data.Close[-1], self.position):
                if call == ("sell", {}):
                    self.position.close()  # a plain sale would go short if the stop-loss took the same open
                else:
                    getattr(self, call[0])(size=1, **call[1])

    ours = run(bars, Ours(), cash=1e6, taker_fee=0.0005)
    with warnings.catch_warnings(action="ignore"):
        theirs = backtesting.Backtest(bars.rename(columns=str.title), Theirs, cash=1e6, commission=0.0005).run()

    trades = theirs["_trades"]
    assert len(trades) > 20
    assert list(ours.trades["entry_time"]) == list(trades["EntryTime"])
    assert list(ours.trades["exit_time"]) == list(trades["ExitTime"])
    np.testing.assert_allclose(ours.trades[["entry_price", "exit_price"]], trades[["EntryPrice", "ExitPrice"]], 1e-12)
    assert ours.summary["final_equity"] == pytest.approx(theirs["Equity Final [$]"], abs=1e-5)


def test_metrics_equal_empyrical(bars):
    summary = (result := run(bars, load_strategy("sma_cross"))).summary
    returns = result.equity.pct_change().dropna()
    market = run(bars, load_strategy("buy_and_hold")).equity.pct_change().dropna()
    yearly = {"annualization": 8760 if len(bars) > 10_000 else 252}
    alpha, beta = empyrical.alpha_beta(returns, market, **yearly)
    expected = {
        "total_return": empyrical.cum_returns_final(returns),
        "cagr": empyrical.annual_return(returns, **yearly),
        "volatility": empyrical.annual_volatility(returns, **yearly),
        "sharpe": empyrical.sharpe_ratio(returns, **yearly),
        "sortino": empyrical.sortino_ratio(returns, **yearly),
        "calmar": empyrical.calmar_ratio(returns, **yearly),
        "max_drawdown": empyrical.max_drawdown(returns),
        "alpha": alpha,
        "beta": beta,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected, rel=1e-8)


class CaseStudy(Strategy):
    """The rule that the DQN case study's test trades follow."""

    def on_start(self):
        self.day = 0

    def on_bar(self, bar):
        self.day += 1
        if self.day == 504:
            return
        if self.day == 1 or bar.close - self.history.close[-2] < 0.2:
            self.buy(1)
        elif self.position:
            self.sell(1)


def case_study(**broker):
    return run(load_bars(ROOT / "configs/data/sp500.csv"), CaseStudy(), start="2017-12-29", **broker)


@pytest.mark.parametrize(
    ("market_fill", "fee", "profit"),
    [("close", 0, 1280.40), ("close", 0.0005, 646.92), ("next_open", 0, 1416.14), ("next_open", 0.0005, 782.41)],
)
def test_the_dqn_case_studys_profit(market_fill, fee, profit):
    result = case_study(market_fill=market_fill, taker_fee=fee)
    assert result.summary["realized_pnl"] == pytest.approx(profit, abs=0.005)
    assert (len(result.fills), result.positions.iloc[-1, 0]) == (452, 2)


def test_the_dqn_case_studys_trades(shared_data):
    printed = pd.read_csv(shared_data / "dqn_published_trades.csv")
    result = case_study(market_fill="close", taker_fee=0)
    assert list(result.fills["time"].dt.strftime("%Y-%m-%d")) == list(printed["date"])
    assert list(result.fills["price"]) == pytest.approx(list(printed["price"]))
    assert list(result.trades["pnl"]) == pytest.approx(list(printed["profit"].dropna()), abs=0.006)


def test_trading_figures_match_worked_values():
    bars = [[price, price, price, price, 50] for price in (100, 100, 110, 100, 95, 100)]
    calls = {bar: [("target", {"qty": qty})] for bar, qty in enumerate([5, 0, 5, 0])}
    summary = play(bars, calls).summary
    expected = {
        "win_rate": 0.5,
        "profit_factor": 2,
        "time_in_market": 2 / 6,
        "exposure": (500 / 1000 + 500 / 1050) / 6,
        "turnover": 2025 / 1025 * 365 / 6,
        "max_drawdown": -25 / 1050,
        "max_drawdown_bars": 2,
        "max_drawdown_days": 2,
        "max_volume_share": 0.1,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "bars", [candles([FLAT]), candles([FLAT] * 2), candles([[*FLAT, 0]] * 9), random_bars(0, 3, "1s", 2.0)]
)
@pytest.mark.parametrize("calls", [{}, {0: [("buy", {})]}])
def test_an_undefined_figure_is_null(bars, calls):
    with warnings.catch_warnings(action="error"):
        summary = play(bars, calls).summary
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["win_rate"] is summary["profit_factor"] is None
    assert calls or summary["sharpe"] is None


def test_small_trades_after_huge_ones_are_all_listed():
    sizes = [1e15, 1e-9, 0.1, 3e-12]
    calls = {bar: [("target", {"qty": qty})] for bar, qty in enumerate(qty for size in sizes for qty in (size, 0))}
    assert list(play([FLAT] * 9, calls, cash=1e18).trades["qty"]) == sizes
