import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Strategy, UserError, run
from engine.backtest import main
from engine.core.settings import BrokerSettings, settle
from engine.market.tape import Tape
from engine.report import layers, listings
from engine.report.activity import Activity
from engine.report.equity import history_chart, overview_chart
from engine.report.listings import key_figures, monthly_returns, open_positions, profit_sources, trade_groups
from engine.report.page import Period, split_periods, write_report
from engine.report.provenance import data_hash, provenance
from engine.simulation import simulate
from tests.core.helpers import FLAT, FREE, Scripted, candles, play, random_bars
from tests.report.helpers import MARKUP, Bet, Idle, Quoter, awkward_runs, from_closes, named

pytestmark = pytest.mark.filterwarnings("error")


def words(path):
    return path.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]


def finest(layer):
    return layer.levels[0].table.columns


def amount(text):
    return float(text.replace(",", ""))


@pytest.fixture
def config(tmp_path):
    random_bars(1, 400).to_csv(tmp_path / "bars.csv", index_label="time")
    path = tmp_path / "run.toml"
    path.write_text('[data]\npath = "bars.csv"\n[split]\ntest = 0.5\n[[strategies]]\nuse = "sma_cross"\n')
    return path


def test_the_command_writes_the_report_and_the_stress_figures(config, tmp_path, capsys):
    main([str(config), "--out", str(tmp_path / "out"), "--stress"])
    summary = json.loads((tmp_path / "out/summary.json").read_text())["sma_cross"]
    configured, doubled = summary["stress"][:2]
    assert doubled["total_return"] < configured["total_return"] == summary["total_return"]
    for text in (capsys.readouterr().out, words(tmp_path / "out/report.html")):
        assert f"{doubled['total_return']:+.2%}" in text


def test_no_report_loads_no_report_code_and_leaves_no_stale_page(config, tmp_path):
    main([str(config), "--out", str(tmp_path / "out")])
    code = "import sys; from engine.backtest import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, config, "--out", tmp_path / "out", "--no-report"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "engine.simulation" in loaded
    assert not loaded & {"plotly", "jinja2", "engine.report.page"}
    assert not (tmp_path / "out/report.html").exists()


def test_awkward_runs_are_reported_and_plotted(tmp_path):
    for case, results in awkward_runs().items():
        write_report(results, tmp_path / "report.html")
        text = words(tmp_path / "report.html")
        assert results[0].verdict.headline in text, case
        assert "nan" not in text.replace("maintenance", "").replace("provenance", ""), case
        assert results[0].plot().data[0].y.tolist() == results[0].equity.tolist()


@pytest.mark.parametrize("history", [0, 5])
def test_a_run_that_traded_no_bars(tmp_path, history):
    tape = Tape.of({"A": random_bars(1)[:history]}, bar_length=86_400 * 10**6)
    result = simulate(Quoter(), tape, settle(BrokerSettings(), tape), first_step=history)
    assert "No bars were traded" in words(result.report(tmp_path / "report.html"))
    assert len(result.plot().data[0].y) == 0


def test_a_halted_strategy_is_dated_and_holding_covers_the_rest(tmp_path):
    write_report(awkward_runs()["halted"], tmp_path / "report.html")
    text = words(tmp_path / "report.html")
    assert "Quoter: Scored from 2024-01-01 to 2024-04-09" in text
    assert "<p>asset, 2024-01-01 to 2024-10-26: 300 bars" in text


def test_the_same_run_gives_the_same_file(tmp_path):
    first, second = (run(random_bars(1), Quoter).report(tmp_path / "new" / name) for name in ("a.html", "b.html"))
    assert first.read_bytes() == second.read_bytes()


def test_a_path_that_cannot_be_written_is_a_plain_error(tmp_path):
    result = run(random_bars(1), Idle)
    with pytest.raises(UserError, match="is a folder"):
        result.report(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write"):
        result.report(tmp_path / "file/report.html")


def test_monthly_returns_compound_across_a_new_year():
    bars = from_closes([100, 110, 121, 60.5, 121], freq="16D", start="2023-11-30")
    old, new = monthly_returns(run(bars, Bet, taker_fee=0))
    assert (old.number, new.number) == (2023, 2024)
    assert old.months == pytest.approx([None] * 10 + [0, 0.1])
    assert new.months == pytest.approx([-0.45, 1] + [None] * 10)
    assert (old.total, new.total) == pytest.approx((0.1, 0.1))


def test_each_table_of_profits_adds_up_to_the_account():
    result = awkward_runs()["basket"][0]
    *sources, total = (amount(row[1]) for row in profit_sources(result).rows)
    assert total == pytest.approx(result.final_equity - result.starting_equity, abs=0.005)
    assert sum(sources) == pytest.approx(total, abs=0.03)
    groups = trade_groups(result)
    assert list(groups) == ["By exit reason", "By symbol"]
    for table in groups.values():
        assert sum(amount(row[2]) for row in table.rows) == pytest.approx(total + result.summary["interest"], abs=0.2)
    unrealized = sum(amount(row[4]) for row in open_positions(result).rows)
    assert unrealized == pytest.approx(result.summary["unrealized_pnl"], abs=0.2)


def test_trades_are_grouped_by_exit_reason_and_by_tag():
    rows = [FLAT, FLAT, [100, 100, 90, 100], FLAT, [100, 111, 100, 100], FLAT, [104] * 4, [104, 105, 104, 105]]
    dip = [("buy", {"qty": 1, "stop_loss": 95, "take_profit": 110, "tag": "dip"})]
    calls = {0: dip, 2: dip, 4: [("buy", {"qty": 2})], 5: [("sell", {"qty": 2, "tag": "late"})], 6: dip}
    result = play(rows, calls)
    groups = {heading: table.rows for heading, table in trade_groups(result).items()}
    assert groups["By exit reason"] == [
        ["take-profit", "1", "+10.00", "100%", "+10.00%"],
        ["signal", "1", "+8.00", "100%", "+4.00%"],
        ["open", "1", "+1.00", "100%", "+0.96%"],
        ["stop-loss", "1", "-5.00", "0%", "-5.00%"],
    ]
    assert [tuple(row[:3]) for row in groups["By entry tag"]] == [
        ("(none)", "1", "+8.00"),
        ("dip", "3", "+6.00"),
    ]
    assert [row[0] for row in groups["By exit tag"]] == ["late", "dip", "(none)"]  # legs have their entry's
    assert open_positions(result).rows == [["asset", "1", "104", "105", "+1.00", "10.4%"]]


def test_funding_dividends_and_interest_have_lines_of_their_own():
    bars = {"PERP": candles([FLAT] * 4).assign(funding=0.001), "STOCK": candles([FLAT] * 4).assign(cash_dividend=0.5)}
    buys = [("buy", {"qty": 2, "symbol": symbol}) for symbol in bars]
    result = play(bars, {0: buys}, kind={"PERP": "perpetual", "STOCK": "spot"}, cash_rate=0.05)
    earned = result.summary["interest_earned"]
    assert earned > 0.2
    assert [row[:2] for row in profit_sources(result).rows] == [
        ["Price moves", "+0.00"],
        ["Fees", "+0.00"],
        ["Funding", "-0.40"],
        ["Dividends", "+2.00"],
        ["Interest earned", f"{earned:+.2f}"],
        ["Total", f"{1.6 + earned:+.2f}"],
    ]


def test_the_chosen_benchmark_is_named_and_drawn(tmp_path):
    bars = {"A": random_bars(1), "INDEX": random_bars(2)}
    result = run(bars, Scripted(calls={0: [("buy", {"symbol": "A"})]}), benchmark="INDEX", watch=["INDEX"])
    text = words(result.report(tmp_path / "report.html"))
    assert all(phrase in text for phrase in ("Against INDEX", "Over INDEX", "Return of INDEX")) and "olding" not in text
    drawn = result.plot().data[1]
    assert (drawn.name, drawn.y.tolist()) == ("INDEX", result.benchmark.equity_curve.tolist())


def test_an_account_kept_in_bitcoin_shows_its_fees():
    result = run(from_closes([0.05] * 4), Bet(weight=0.5), cash=1, taker_fee=0.001)
    assert profit_sources(result).rows[1] == ["Fees", f"{-result.summary['fees']:.8f}", "-0.05%"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 39_999), min_size=1, max_size=20), st.sampled_from(["line", "steps"]))
def test_no_level_of_a_line_loses_a_dip_or_invents_a_value(dips, shape):
    values = 1 + np.random.default_rng(0).random(40_000)
    values[dips] = 0
    levels = layers.line(layers.Style("", "ink", shape), np.arange(len(values)), values, ".8g").levels
    assert len(levels) == 4
    for depth, level in enumerate(levels):
        rows, drawn = level.table.columns.values()
        assert drawn.tolist() == values[rows].tolist()
        assert (rows[0], drawn[-1], drawn.max()) == (0, values[-1], values.max())
        for dip in dips:
            assert np.abs(rows[drawn == 0] - dip).min() < 4 ** (depth + 1)
            # The line is back up soon after.
            assert dip > 39_000 or drawn[(rows > dip) & (rows <= dip + 4 ** (depth + 2))].any()


def test_an_order_is_drawn_on_the_bars_that_it_met_at_each_price():
    class Mover(Strategy):
        def on_bar(self, bar):
            day = bar.time.day
            if day == 1:
                self.bid = self.buy(1, limit=90)
                self.cancel(self.buy(1, limit=80))  # it meets no bar
            elif day == 3:
                self.amend(self.bid, limit=95)
                self.sell(1)
            elif day == 5:
                self.buy(1, stop=105, limit=106)
            elif day == 6:
                self.cancel(self.bid)
            elif day == 7:
                self.buy(1, limit=70)  # nor does this

    result = run(candles([FLAT] * 7), Mover, **FREE)
    orders = pd.DataFrame(finest(Activity(result, 0).panels(0)[0].layers[-2]))
    for column in ("time", "end"):
        orders[column] = pd.to_datetime(orders[column], unit="us").dt.day
    assert orders[["time", "end", "type", "price", "status"]].to_numpy().tolist() == [
        [2, 4, "limit", 90, "moved"],
        [4, 5, "market", 100, "rejected"],
        [4, 7, "limit", 95, "cancelled"],
        [6, 8, "limit", 106, "open"],
        [6, 8, "stop", 105, "open"],
    ]


def test_indicators_are_drawn_as_the_strategy_saw_them():
    class Watcher(Strategy):
        def on_start(self):
            self.seen = []
            self.weekly = self.indicator(lambda bars: bars["close"], timeframe="1w", plot="weekly")
            self.indicator(lambda bars: bars[["high", "low"]].rolling(5).mean(), plot="band")
            self.indicator(lambda bars: 80 + 40 * (bars["close"] > bars["open"]), plot="swing")
            self.indicator(lambda bars: bars["volume"] > 30, plot="swing")
            self.indicator(lambda bars: bars["open"])

        def on_bar(self, bar):
            self.seen.append(self.weekly[-1])

    bars, watcher = random_bars(1).assign(split_ratio=0.0), Watcher()
    bars.iloc[41:, :4] /= 4
    bars.loc[bars.index[41], "split_ratio"] = 4
    prices, below = Activity(run(bars, watcher), 0).panels(0)
    assert [layer.styles[0].name for layer in prices.layers[1:-2]] == ["weekly", "band high", "band low"]
    assert (below.title, [layer.styles[0].name for layer in below.layers]) == ("swing", ["swing", "swing 2"])
    np.testing.assert_allclose(finest(prices.layers[1])["y0"], watcher.seen)


def test_past_the_limit_only_longer_candles_are_kept():
    bars = random_bars(1, 5000, "1min")
    layer = layers.candles(Tape.of({"A": bars}).series[0].columns(), 60 * 10**6, most=4000)
    assert [level.caption for level in layer.levels] == ["Candles of 5m.", "Candles of 15m."] and not layer.complete
    assert finest(layer)["high"].tolist() == bars["high"].resample("5min").max().tolist()


def test_past_the_limit_the_best_the_worst_and_the_latest_trades_are_kept(monkeypatch):
    for name, limit in {"_EXTREME_TRADES": 2, "_LATEST_TRADES": 3, "_MOST_GROUPS": 5}.items():
        monkeypatch.setattr(listings, name, limit)
    result = awkward_runs()["basket"][0]
    pnl, trades = result.round_trips["pnl"], listings.trade_list(result)
    kept = {*pnl.nlargest(2).index, *pnl.nsmallest(2).index, *pnl.index[-3:]}
    assert (trades.data["table"].columns["number"] - 1).tolist() == sorted(kept)
    assert trades.note.startswith(f"Of {len(pnl):,} trades")
    groups = trade_groups(result)["By symbol"].rows
    assert groups[-1][0] == "(35 others)" and sum(amount(row[1]) for row in groups) == len(pnl)


def test_strategies_that_start_apart_share_their_bars(tmp_path):
    bars = random_bars(1, 20_000, "1h")
    results = [run(bars, Idle, start=bars.index[start]) for start in (0, 777)]
    for count in (1, 2):
        write_report(results[:count], tmp_path / f"{count}.html")
    one, two = ((tmp_path / f"{count}.html").stat().st_size for count in (1, 2))
    assert two < 1.4 * one


def test_a_fold_has_one_shade_in_both_charts():
    bars = random_bars(1, 100)
    result = run(bars, Bet, start=bars.index[40])
    periods = [Period("train", 0, 40), *(Period(f"fold {start}", start, start + 20) for start in (40, 60, 80))]
    charts = history_chart(result, periods), overview_chart([result], result, periods)
    history, overview = (chart.panels[0].shadings for chart in charts)
    assert history[1:] == overview
    assert [shading.colour for shading in overview] == ["blue", "orange", "blue"]


def test_a_notebooks_candles_list_their_own_fills():
    bids = [("buy", {"qty": 1, "limit": price}) for price in (99, 98)]
    [price] = play([FLAT, [100, 100, 96, 100], FLAT], {0: bids}).plot().select_traces({"type": "candlestick"})
    assert [text.count("Filled: buy 1 at 9") for text in price.text] == [0, 2, 0]


@pytest.mark.parametrize(("last", "scale"), [(1e5, "log"), (300, None), (1e-30, None)])
def test_only_great_growth_gets_a_log_scale(last, scale):
    assert run(from_closes(np.geomspace(100, last, 50)), Bet).plot().layout.yaxis4.type == scale


def test_only_the_parts_that_exist_are_periods():
    assert split_periods((80, 80), 100) == [Period("train", 0, 80), Period("test", 80, 100)]
    assert split_periods((100, 100), 100) == []


def test_the_hash_follows_the_bars():
    bars = random_bars(1)
    edited = bars.copy()
    edited.iloc[40, 4] += 1
    hashes = [data_hash(run(frame, Idle).tape) for frame in (bars, bars.set_axis(bars.index.as_unit("s")), edited)]
    assert hashes[0] == hashes[1] != hashes[2]
    paying = [data_hash(run(bars.assign(cash_dividend=amount, note="a"), Idle).tape) for amount in (0.1, 0.1, 0.2)]
    assert paying[0] == paying[1] != paying[2]


def test_settings_show_no_folder_and_no_credential(tmp_path):
    class Private(Idle):
        model: Path
        api_key: str

    (tmp_path / "weights").write_bytes(b"abc")
    result = run(random_bars(1), Private(model=tmp_path / "weights", api_key="k3y"))
    [(_, shown)] = provenance([result], result, [])["Strategies"]
    assert shown.endswith("model = weights (SHA-256 ba7816bf8f01), api_key = hidden")


def test_a_notebook_gets_a_table_as_text():
    result = named(MARKUP, run({MARKUP: random_bars(1)}, Quoter))
    shown = result._repr_html_()
    assert f"{result.total_return:+.2%}</td>" in shown and result.verdict.headline in shown
    assert "<img" not in shown and "<script" not in shown


def test_plot_draws_the_most_traded_symbol_or_the_one_named():
    class OnlyB(Strategy):
        def on_bar(self, bar):
            self.target(qty=1, symbol="B")

    bars = {"A": random_bars(1), "B": random_bars(2)}
    result = run(bars, OnlyB)
    for asked, drawn in ((None, "B"), ("A", "A")):
        [price] = result.plot(asked).select_traces({"type": "candlestick"})
        assert price.close.tolist() == bars[drawn]["close"].tolist()
    with pytest.raises(UserError, match="no bars of 'C'"):
        result.plot("C")


@pytest.mark.parametrize(("freq", "shown"), [("1min", False), ("1D", True)])
def test_a_short_run_is_not_compounded_into_a_year(freq, shown):
    result = run(from_closes(np.linspace(100, 101, 120), freq), Bet)
    assert dict(key_figures(result))["Return a year"] == (f"{result.summary['cagr']:+.1%}" if shown else "n/a")


def test_accounts_of_different_sizes_are_compared_from_one_level():
    bars = from_closes([100, 100, 110, 120])
    results = [named(str(cash), run(bars, Bet, cash=cash, taker_fee=0)) for cash in (1000, 5000)]
    small, large, held = map(finest, overview_chart(results, results[0], []).panels[0].layers)
    for curve in (small, large, held):
        assert curve["y0"].tolist() == pytest.approx([100, 100, 110, 120])
