"""What a result is compared with, and from when."""

import json
import pickle
from pathlib import Path

import empyrical
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from engine import Strategy, UserError, VectorStrategy, run
from engine.analysis import metrics
from engine.analysis.stress import stress_test
from engine.report.text import comparison_text
from tests.commands.helpers import command
from tests.core.helpers import candles, random_bars

FREE = {"maker_fee": 0, "taker_fee": 0}


class Hold(Strategy):
    """Buys equal weights of these symbols at the first chance."""

    names: tuple[str, ...] = ("A",)

    def on_bar(self, bar):
        if bar.symbol in self.names and not self.position and not self.orders:
            self.target(weight=1 / len(self.names))


class Late(Hold):
    warmup = 200


class Flip(Strategy):
    def on_bar(self, bar):
        if bar.symbol == "A":
            self.target(weight=float(bar.close > bar.open))


def steps(prices, start="2024-01-01"):
    return candles([[price] * 4 for price in prices], start)


@pytest.fixture(scope="module")
def pair():
    return {"A": random_bars(1, 400), "B": random_bars(2, 400)}


def test_symbols_that_ended_long_ago_are_not_held(pair):
    ended = {"OLD": random_bars(3, 100, start="2020-01-01")}
    result = run(pair | ended, Hold(names=("A", "B")), start="2024-03-01")
    assert result.summary["buy_and_hold_return"] == result.total_return
    assert result.verdict.headline == "The same as holding"


def test_a_later_listing_changes_nothing_before_it(pair):
    alone = run(pair, Hold).holding.equity
    joined = run(pair | {"NEW": random_bars(3, 50, start="2024-12-01")}, Hold).holding
    assert list(joined.equity[:"2024-12-01"]) == list(alone[:"2024-12-01"])
    assert list(joined.weights.loc["2024-12-02"]) == approx([1 / 3] * 3, abs=0.02)


def test_holding_moves_a_delisted_symbols_money_to_the_others():
    bars = {"A": steps([100] * 30 + [200] * 5), "B": steps([100, 100, 50])}
    assert run(bars, Hold, cash=1000, **FREE).holding.final_equity == approx((500 + 250) * 2)


def test_scoring_starts_after_the_warm_up(pair):
    result = run({"A": pair["A"]}, Late)
    assert (result.summary["bars"], result.equity.index[0]) == (200, pair["A"].index[200])
    assert result.verdict.headline == "The same as holding"
    text = comparison_text([result, run({"A": pair["A"]}, Hold)])
    assert f"Late: Scored from 2024-07-19 to 2025-02-03. Holding made {result.total_return:+.2%}" in text


def test_one_strategys_rejections_come_before_anothers_dates(pair):
    class Greedy(Hold):
        def on_bar(self, bar):
            self.buy(1e9)

    text = comparison_text([run(pair["A"], Late), run(pair["A"], Greedy)])
    assert text.index("Greedy: Orders rejected") < text.index("Late: Scored from")


def test_scoring_starts_with_the_first_longer_bar():
    class Daily(Hold):
        timeframe = "1d"

    result = run({"A": random_bars(1, 100, "1h")}, Daily)
    assert (result.summary["start"], result.verdict.headline) == ("2024-01-01T23:00:00+00:00", "The same as holding")


def test_a_watched_symbol_is_not_held_or_traded(pair):
    assert run(pair, Hold, watch=["B"]).verdict.headline == "The same as holding"
    with pytest.raises(ValueError, match="watch"):
        run(pair, Hold(names=("B",)), watch="B")


def test_a_watched_symbols_longer_history_does_not_start_the_scoring(pair):
    bars = {"A": pair["A"], "VIX": random_bars(3, 700, start="2023-01-01")}
    assert run(bars, Late, watch="VIX").summary["start"].startswith("2024-07-19")

    class Early(Late):
        def on_bar(self, bar):
            self.target(1, symbol="A")

    assert run(bars, Early, watch="VIX").summary["start"].startswith("2023-07-20")


@pytest.mark.parametrize("watch", [(), ["B"]])
def test_a_symbol_as_the_benchmark(pair, watch):
    result = run(pair, Flip, benchmark="B", watch=watch)
    held = run(pair, Hold(names=("B",)))
    summary = result.summary
    assert summary["benchmark_return"] == approx(held.total_return)
    assert summary["buy_and_hold_return"] == run(pair, Flip, watch=watch).holding.total_return
    assert (summary["alpha"], summary["beta"]) == approx(
        tuple(empyrical.alpha_beta(result.returns, held.returns, annualization=365))
    )
    assert result.verdict.over_holding.estimate == approx(result.total_return - held.total_return)
    assert "Against B" in str(result)


def test_cash_as_the_benchmark(pair):
    result = run(pair, Flip, benchmark="cash")
    assert (result.summary["benchmark_return"], result.summary["beta"]) == (0, None)
    assert "cash made +0.00%" in str(result.verdict)
    earning = run(pair, Flip, benchmark="cash", cash_rate=0.05)
    assert earning.summary["benchmark_return"] == approx(0.056, abs=0.002)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Tokyo"])
def test_prices_as_the_benchmark_are_matched_by_date(pair, zone):
    closes = pair["A"]["close"]
    result = run(pair, Hold, benchmark=closes.tz_localize(None).tz_localize(zone).rename("Index"), start="2024-02-01")
    assert result.summary["benchmark_return"] == approx(closes.iloc[-1] / closes["2024-02-01"] - 1)
    assert result.summary["beta"] == approx(1, abs=0.01)
    assert "Index made" in str(result)


def test_a_benchmark_that_ends_early_is_noted(pair):
    assert "prices end on 2024-04-09" in run(pair, Hold, benchmark=pair["B"][:100]).summary["notes"][-1]


def test_the_risk_free_rate_enters_sharpe_sortino_and_alpha(pair):
    result = run(pair, Flip, risk_free=0.05)
    summary, returns, daily = result.summary, result.returns, 1.05 ** (1 / 365) - 1
    assert summary["sharpe"] == approx(empyrical.sharpe_ratio(returns, daily, annualization=365))
    assert summary["sortino"] == approx(empyrical.sortino_ratio(returns, daily, annualization=365))
    assert summary["alpha"] == approx(empyrical.alpha(returns, result.holding.returns, daily, annualization=365))
    assert result.verdict.sharpe.estimate == summary["sharpe"]

    rates = pd.Series({"2023-01-01": 0.0, "2024-07-01": 0.05})
    expected = empyrical.sharpe_ratio(returns - daily * (returns.index >= "2024-07-01"), annualization=365)
    assert run(pair, Flip, risk_free=rates).summary["sharpe"] == approx(expected)


def test_idle_cash_has_no_sharpe_ratio(pair):
    summary = run(pair, Hold(names=()), cash_rate=0.05, risk_free=0.02).summary
    assert (summary["sharpe"], summary["sortino"]) == (None, None)


def test_end_leaves_out_its_own_bar_and_later_ones(pair):
    cut = {symbol: bars[:"2024-05-31"] for symbol, bars in pair.items()}
    assert run(pair, Flip, end="2024-06-01").summary == run(cut, Flip).summary


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"benchmark": "cahs"}, "did you mean 'cash'"),
        ({"benchmark": pd.Series([1.0, 2.0])}, "by date"),
        ({"benchmark": pd.Series({"2024-01-01": 0.01, "2024-01-02": -0.01})}, "not of returns"),
        ({"benchmark": pd.Series({"2024-06-01": 100.0})}, "begins on 2024-06-01"),
        ({"risk_free": pd.Series({"2024-06-01": 0.01})}, "begins on 2024-06-01"),
        ({"benchmark": [1, 2]}, "a symbol or a Series"),
        ({"benchmrk": "cash"}, "did you mean 'benchmark'"),
        ({"risk_free": 5}, "0.05 is 5%"),
        ({"risk_free": float("nan")}, "risk_free"),
        ({"end": "2020-01-01"}, "leaves no bars"),
        ({"end": "soon"}, "not a date"),
        ({"start": "2024-06-01", "end": "2024-03-01"}, "start=2024-06-01 is after"),
        ({"watch": ["C"]}, "'C'"),
    ],
)
def test_a_mistake_is_named_by_run(pair, keywords, message):
    with pytest.raises(UserError, match=message):
        run(pair, Hold, **keywords)


def test_a_config_takes_the_same_settings(pair, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bars").mkdir()
    for symbol, bars in pair.items():
        bars.to_csv(f"bars/{symbol}.csv")
    pair["B"].to_csv("index.csv")
    Path("rates.csv").write_text("DATE,DGS3MO\n2023-01-01,0\n2024-01-01,0.05\n")
    top = 'benchmark = "index.csv"\nrisk_free = "rates.csv"\nwatch = ["B"]\nend = 2024-12-01\n'
    tables = '[data]\npath = "bars"\n[[strategies]]\nuse = "buy_and_hold"\n'
    Path("my.toml").write_text(top + tables)
    assert command("backtest", "my.toml", "--out=out", "--no-report", "--stress") == 0

    summary = json.loads(Path("out/summary.json").read_text())["buy_and_hold"]
    expected = run(pair, Hold, benchmark=pair["B"], risk_free=0.05, watch="B", end="2024-12-01").summary
    for key in ("bars", "benchmark_return", "buy_and_hold_return", "sharpe", "alpha"):
        assert summary[key] == approx(expected[key])
    assert capsys.readouterr().out.count("Against index") == 2

    Path("my.toml").write_text(tables + top)
    assert command("backtest", "my.toml") == 2
    assert "belongs at the top" in capsys.readouterr().err


def test_a_short_run_has_no_yearly_return():
    summary = run({"A": random_bars(0, 15, "1h")}, Flip).summary
    assert (summary["cagr"], summary["calmar"], summary["alpha"]) == (None, None, None)


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
def test_returns_compound_to_the_total(pair, market_fill):
    result = run(pair, Hold, market_fill=market_fill)
    assert (1 + result.returns).prod() - 1 == approx(result.total_return)
    assert list(result.returns[-5:].items()) == list(result.equity.pct_change()[-5:].items())
    assert list(result.benchmark_returns) == list(result.holding.returns)
    assert result.benchmark_returns.index.equals(result.returns.index.tz_localize(None))


def test_figures_do_not_depend_on_where_the_blocks_end(pair, monkeypatch):
    rates = pd.Series(np.linspace(0, 0.1, 400), pair["A"].index)
    whole = run(pair, Flip, risk_free=rates).summary
    monkeypatch.setattr(metrics, "_BLOCK", 7)
    result = run(pair, Flip, risk_free=rates)
    assert result.summary | {"notes": 0} == approx(whole | {"notes": 0})
    assert (result.sharpe, result.max_drawdown) == (result.summary["sharpe"], result.summary["max_drawdown"])


def test_a_result_survives_pickling(pair):
    result = run(pair, Flip, benchmark=pair["B"])
    for _ in ("before its figures are made", "after"):
        assert pickle.loads(pickle.dumps(result)).verdict == result.verdict


def test_notes_that_matter_come_first():
    class Greedy(Strategy):
        def on_bar(self, bar):
            self.add_note("From the strategy.")
            self.buy(1e9)

    bars = random_bars(0)
    bars.attrs["notes"] = ["Routine."]
    notes = run(bars, Greedy).summary["notes"]
    assert [note.split()[0] for note in notes] == ["Orders", "From", "Routine."]


def test_a_note_on_many_symbols_files_is_printed_once():
    bars = {symbol: random_bars(0) for symbol in "ABCDE"}
    for frame in bars.values():
        frame.attrs["notes"] = ["Routine."]
    assert str(run(bars, Hold(names=()))).endswith("\n\n* 5 symbols: Routine.")


def test_the_verdict_names_a_column_that_was_computed_beforehand(pair):
    class Predicted(VectorStrategy):
        def targets(self, bars):
            return bars["pred"]

    result = run(pair["A"].assign(pred=pair["A"]["close"].diff().shift(-1) > 0), Predicted)
    assert "your column 'pred'" in str(result.verdict)
    assert "your column 'pred'" in str(result)


@pytest.mark.parametrize(
    ("prices", "noted"),
    [
        ([400, 400, 404, 100, 101], True),
        ([10, 10, 10, 99, 100], True),
        ([300, 300, 300, 201, 200], True),
        ([400, 100, 100, 100, 100], False),  # bought after it
        ([400, 400, 400, 165, 165], False),
    ],
)
def test_a_held_position_that_meets_a_split_like_jump_is_noted(prices, noted):
    notes = run({"A": steps(prices)}, Hold).summary["notes"]
    assert any("on 2024-01-04, as at a split" in note for note in notes) == noted
    assert len(notes) == noted
    assert ("A was in the benchmark when" in str(run({"A": steps(prices)}, Hold(names=())).verdict)) == noted


def test_stress_doubles_fees_by_the_unit_and_takes_settings_by_symbol(pair):
    result = run(pair, Hold, fee_per_unit=0.01, min_fee=1, slippage={"A": 0.001})
    changes = {one.scenario: one.change for one in stress_test(result, Hold)}
    assert changes["Doubled fees"] == "maker_fee = 0, taker_fee = 0, fee_per_unit = 0.02, min_fee = 2"
    assert changes["Slippage"] == "slippage by symbol"
