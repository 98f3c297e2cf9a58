import numpy as np
import pytest

from engine import load_strategy, run
from engine.analysis.stress import stress_test
from engine.report.figures import base_layout, plain
from engine.report.page import Period, Section, Table, split_periods, write_report
from engine.report.shell import write_page
from tests.core.helpers import random_bars
from tests.report.helpers import MARKUP, Quoter, awkward_runs, named


def traces(chart):
    return {trace["name"]: trace for trace in reversed(chart.evaluate("chart => chart.data"))}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    bars = random_bars(3, 1500)
    strategies = {"quoter": Quoter(), "sma": load_strategy("sma_cross")}
    results = [named(name, run(bars, strategy, start=bars.index[1200])) for name, strategy in strategies.items()]
    path = tmp_path_factory.mktemp("pair") / "report.html"
    stress = {"quoter": stress_test(results[0], Quoter)}
    write_report(results, path, periods=split_periods((960, 1200), 1500), stress=stress)
    return results, path


def test_the_page_shows_the_run(visit, pair):
    (quoter, sma), path = pair
    page = visit(path)
    assert f"{sma.total_return:+.2%}" in page.inner_text("#comparison tbody tr:nth-child(2)")
    assert sma.verdict.headline in page.inner_text("#verdicts")
    assert f"{sma.verdict.sharpe.low:.2f} to {sma.verdict.sharpe.high:.2f}" in page.inner_text("#verdicts")

    overview = page.locator("#comparison .chart")
    assert {"train", "validation", "test", "Drawdown"} <= set(overview.locator(".annotation-text").all_text_contents())
    assert traces(overview)["sma"]["y"] == sma.equity.tolist()
    assert overview.evaluate("chart => chart._fullLayout.xaxis.range[0]") == f"{sma.index[0]:%Y-%m-%d}"

    marks, orders = traces(page.locator("#strategy-1 .candles .chart")), quoter.orders
    assert marks["buy"]["y"] == quoter.fills.query("side == 'buy'")["price"].tolist()
    assert marks["sell quote, unfilled"]["y"] == orders.query("side == 'sell' and filled == 0")["limit"].tolist()
    assert marks["buy quote, filled"]["x"] == marks["buy"]["x"]
    assert page.locator("#strategy-1 .stress tbody tr").count() == 6
    assert page.locator("#strategy-1 .trades tbody tr").count() == len(quoter.trades)


def test_the_controls_work(visit, pair):
    (quoter, sma), path = pair
    page = visit(path)
    page.click("#strategy-1 .trades th:text('P&L')")
    assert f"{quoter.trades['pnl'].max():+,.2f}" in page.inner_text("#strategy-1 .trades tbody tr")

    page.select_option("#strategy-1 select", label="Last 120 bars")
    page.wait_for_function("() => document.querySelector('.candles .chart').data[0].x.length === 120")

    overview = page.locator("#comparison .chart")
    height = "chart => chart.layout.yaxis2.range[1] - chart.layout.yaxis2.range[0]"
    whole = overview.evaluate(height)
    dates = [f"{time:%Y-%m-%d}" for time in sma.index[[0, 5]]]
    overview.evaluate("async (chart, dates) => { await Plotly.relayout(chart, {'xaxis.range': dates}) }", dates)
    assert overview.evaluate(height) < whole / 2

    page.click(".tabs button:text('sma')")
    page.wait_for_selector("#strategy-2 .candles .chart[data-drawn]")
    assert page.is_hidden("#strategy-1")
    assert len(traces(page.locator("#strategy-2 .candles .chart"))["buy"]["y"]) == (sma.fills["side"] == "buy").sum()


def test_it_fits_a_phone(visit, pair):
    page = visit(pair[1], width=360)
    assert fits(page)
    labels = [
        page.locator(f".annotation-text:text-is('{text}')").first.bounding_box() for text in ("train", "validation")
    ]
    assert labels[0]["x"] + labels[0]["width"] < labels[1]["x"]


def test_users_text_stays_text(visit, tmp_path):
    result = named(MARKUP, run({MARKUP: random_bars(1, 60)}, Quoter(tag=MARKUP)))
    result.notes.append(MARKUP)
    section = Section(MARKUP, [MARKUP], Table([MARKUP], [[MARKUP]]))
    path = tmp_path / "report.html"
    write_report([result, result], path, title=MARKUP, periods=[Period(MARKUP, 0, 30)], sections=[section])
    page = visit(path, width=360)
    assert page.title() == f"{MARKUP} · Candlebus"
    assert page.locator("img, .chart a[*|href]").count() == 0
    for place in ("h1", "#comparison td", ".notes li", ".tabs button", ".trades td:last-child", ".legendtext"):
        assert page.locator(place).first.text_content() == MARKUP
    assert {MARKUP, f"{MARKUP}, 1d candles"} <= set(page.locator(".annotation-text").all_text_contents())
    assert fits(page)


def test_a_single_bar_draws(visit, tmp_path):
    write_report(awkward_runs()["one bar"], tmp_path / "report.html")
    page = visit(tmp_path / "report.html", width=360)
    assert page.locator(".chart[data-drawn]").count() == 2
    assert fits(page)


def test_a_year_of_minutes_is_small_and_keeps_its_extremes(visit, tmp_path):
    bars = random_bars(5, 525_600, "1min", 0.001)
    bars.loc[bars.index[123_457], "high"] *= 3
    bars.loc[bars.index[400_001], "low"] /= 3
    result = run(bars, Quoter(offset=0.002))
    assert result.summary["orders"] == len(bars)
    path = result.report(tmp_path / "report.html")
    assert path.stat().st_size < 7e6

    page = visit(path)
    drawn = page.locator("#comparison .chart").evaluate("chart => chart.data.map(trace => trace.y)")
    assert (min(drawn[0]), max(drawn[0]), drawn[0][-1]) == (
        result.equity.min(),
        result.equity.max(),
        result.final_equity,
    )
    assert min(drawn[3]) == result.summary["max_drawdown"]
    marks = traces(page.locator(".candles .chart"))
    assert (min(marks["price"]["low"]), max(marks["price"]["high"])) == (bars["low"].min(), bars["high"].max())
    assert marks["price"]["close"][-1] == bars["close"].iloc[-1]
    assert min(marks["buy"]["y"] + marks["sell"]["y"]) == result.fills["price"].min()
    listed = page.inner_text(".trades")
    assert all(f"{pnl:+,.2f}" in listed for pnl in result.trades["pnl"].agg(["min", "max"]))


def test_the_shell_serves_other_pages(visit, tmp_path):
    heat = {"type": "heatmap", "z": np.array([[1, np.nan], [3, 4]]), "x": np.arange(2), "y": [plain("<b>"), "b"]}
    write_page(tmp_path / "map.html", "Map", [Section("Grid", figure={"data": [heat], "layout": base_layout()})])
    page = visit(tmp_path / "map.html")
    assert page.locator(".chart").evaluate("chart => chart.data[0].z") == [[1, None], [3, 4]]
    assert page.locator(".ytick").all_text_contents()[-2:] == ["<b>", "b"]
