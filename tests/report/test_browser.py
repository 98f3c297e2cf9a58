import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from engine import Strategy, load_strategy, run, run_sweep
from engine.analysis.stress import stress_test
from engine.market.tape import Tape
from engine.report.candles import candle_chart
from engine.report.packing import Blocks, Rows
from engine.report.page import Period, Section, Table, split_periods, write_report
from engine.report.shell import live_page, live_update, write_page
from tests.core.helpers import FLAT, play, random_bars
from tests.report.browsing import Chart, cells, click, fits, in_both_browsers, settle
from tests.report.helpers import MARKUP, Bet, Fader, Quoter, awkward_runs, named

CANDLES = ".strategy:not([hidden]) .candles .chart"


class Rotation(Strategy):
    """Holds one symbol after another, for ten bars each, and is always short the last."""

    def on_start(self):
        self.count = 0

    def on_bar(self, bar):
        if bar.symbol == "D":
            if self.count % 10 == 0:
                for place, symbol in enumerate("ABC"):
                    self.target(weight=0.6 * (place == self.count // 10 % 3), symbol=symbol)
                self.target(weight=-0.2)
            self.count += 1


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    bars = random_bars(3, 1500)
    strategies = {"quoter": Quoter(), "sma": load_strategy("sma_cross")}
    results = [named(name, run(bars, strategy, start=bars.index[1200])) for name, strategy in strategies.items()]
    path = tmp_path_factory.mktemp("pair") / "report.html"
    stress = {"quoter": stress_test(results[0], Quoter)}
    write_report(results, path, periods=split_periods((960, 1200), 1500), stress=stress)
    return results, path


@pytest.fixture(scope="module")
def rotation(tmp_path_factory):
    result = run({name: random_bars(ord(name), 200) for name in "ABCD"}, Rotation, allow_short=True)
    return result, result.report(tmp_path_factory.mktemp("rotation") / "report.html")


def test_the_page_shows_the_run(visit, pair):
    (quoter, sma), path = pair
    page = visit(path)
    assert f"{sma.total_return:+.2%}" in page.inner_text("#comparison tbody tr:nth-child(2)")
    assert sma.verdict.headline in page.inner_text("#verdicts")
    assert f"{sma.verdict.sharpe.low:.2f} to {sma.verdict.sharpe.high:.2f}" in page.inner_text("#verdicts")
    assert {"train", "validation", "test"} <= set(page.locator("#comparison text").all_text_contents())
    assert page.locator("#strategy-1 .stress tbody tr").count() == 6

    overview = Chart(page, "#comparison .chart >> nth=1")
    assert overview.rows("sma")["y0"].tolist() == pytest.approx(sma.equity.tolist(), abs=0.005)
    day = sma.index[100]
    assert {f"{day:%Y-%m-%d}", f"sma: {sma.equity[day]:,.2f}"} <= set(overview.tooltip_at(day))

    candles, buys = Chart(page, CANDLES), quoter.fills.query("side == 'buy'")
    assert candles.rows("buy")["time"].tolist() == buys["time"].tolist()
    assert candles.rows("buy")["price"].tolist() == pytest.approx(buys["price"].tolist(), rel=1e-7)
    assert candles.rows("buy order")["time"].tolist() == buys["time"].tolist()
    assert candles.marks("buy") == len(buys)
    assert candles.marks("sell order, not filled") == len(quoter.orders.query("side == 'sell' and status == 'expired'"))

    click(page, ".tabs button:text('sma')")
    assert page.is_hidden("#strategy-1")
    assert Chart(page, CANDLES).marks("buy") == (sma.fills["side"] == "buy").sum()


def test_dragging_zooms_and_a_double_click_goes_back(visit, pair):
    (_, sma), path = pair
    page = visit(path)
    overview = Chart(page, "#comparison .chart >> nth=1")
    overview.drag(sma.index[100], sma.index[120])
    assert 20 <= len(overview.rows("sma")) <= 24
    assert overview.rows("sma")["time"].between(*sma.index[[98, 122]]).all()
    overview.press("Later")
    assert overview.rows("sma")["time"].min() > sma.index[110]
    page.mouse.dblclick(*overview.place_of(sma.index[120]))
    settle(page)
    assert len(overview.rows("sma")) == len(sma.index)
    overview.press("sma")
    assert (overview.marks("sma"), overview.marks("holding")) == (0, 2)


def test_a_tooltip_lists_all_of_its_own_bars_fills_and_no_others(visit, tmp_path):
    bids = [("buy", {"qty": 1, "limit": price}) for price in (99, 98, 97)]
    result = play([FLAT, FLAT, [100, 100, 96, 100], FLAT, FLAT], {1: bids, 3: [("sell", {"qty": 3, "tag": "out"})]})
    candles = Chart(visit(result.report(tmp_path / "report.html")), CANDLES)
    filled = [[line for line in candles.tooltip_at(time) if line.startswith("Filled")] for time in result.index]
    assert [len(lines) for lines in filled] == [0, 0, 3, 0, 1]
    assert sorted(line.split(",")[0] for line in filled[2]) == [f"Filled: buy 1 at {price}" for price in (97, 98, 99)]
    assert filled[4] == ["Filled: sell 3 at 100, market order 4, tag out"]
    assert candles.tooltip_at(result.index[2])[:2] == [
        "2024-01-03",
        "Open 100, high 100, low 96, close 100, volume 1,000,000",
    ]


@in_both_browsers
def test_trades_are_sorted_searched_and_opened_from_the_keyboard(visit, rotation):
    result, path = rotation
    page, trips = visit(path), result.round_trips
    page.focus(".trades th button:text('P&L')")
    for extreme in (trips["pnl"].max(), trips["pnl"].min()):
        page.keyboard.press("Enter")
        assert f"{extreme:+,.2f}" in cells(page, ".trades")[0]
    page.click(".trades button:text('Last')")
    assert f"{trips['pnl'].max():+,.2f}" in cells(page, ".trades")[-1]

    page.fill(".trades [name=search]", "b long")
    own = trips.query("symbol == 'B'").sort_values("pnl")
    assert [int(row[0]) for row in cells(page, ".trades")] == (own.index + 1).tolist()
    page.focus(".trades td button")
    page.keyboard.press("Enter")
    page.wait_for_selector(".story")
    settle(page)
    assert page.inner_text(".story p").startswith(f"Trade {own.index[0] + 1}: long")
    assert page.inner_text(f"{CANDLES} h4") == page.inner_text("select option:checked") == "B"
    assert own["exit_time"].iloc[0] in Chart(page, CANDLES).rows("sell")["time"].tolist()
    click(page, "text=Next trade")
    assert page.inner_text(".story p").startswith(f"Trade {own.index[1] + 1}: long")

    page.focus(".groups:has-text('By symbol') th button:text('Trades')")
    page.keyboard.press("Space")
    counts = [int(row[1]) for row in cells(page, ".groups:has-text('By symbol')")]
    assert counts == trips["symbol"].value_counts().tolist()


@in_both_browsers
def test_a_click_on_a_trade_shows_its_bars_with_the_stop_where_it_stood(visit, tmp_path):
    trade = [[100, 100, 100, 100], [100, 110, 100, 110], [110, 110, 105, 108], [108, 120, 108, 120], [120, 120, 90, 90]]
    entry = [("buy", {"qty": 1, "trail": 0.1, "take_profit": 130})]
    result = play([FLAT] * 2000 + trade + [[90, 91, 89, 90]] * 2000, {1999: entry})
    page, days = visit(result.report(tmp_path / "report.html")), result.index[2000:2005]
    candles = Chart(page, CANDLES)
    assert candles.caption.startswith("Candles of 1w.")
    click(page, ".trades tbody tr")
    assert candles.caption == "Candles of 1d."
    assert candles.rows("stop-loss")[["time", "price"]].to_numpy().tolist() == [
        [days[0], 90],
        [days[2], 99],
        [days[4], 108],
    ]
    assert [candles.marks(name) for name in ("buy", "stop-loss", "take-profit", "sell")] == [1, 3, 1, 1]
    assert page.locator(".story li").evaluate_all("all => all.map(one => one.lastChild.data)") == [
        "Filled: buy 1 at 100, market order 1",
        "Order 2: sell 1, trail at 90 → moved",
        "Order 3: sell 1, take-profit at 130 → cancelled: the other protective leg filled",
        "Order 2: sell 1, trail at 99 → moved",
        "Order 2: sell 1, trail at 108 → filled",
        "Filled: sell 1 at 108, trail order 2",
    ]
    assert page.inner_text(".story li:nth-child(4) time") == f"{days[2]:%Y-%m-%d} to {days[3]:%Y-%m-%d}"
    assert "Order 2: sell 1, trail at 99 → moved" in candles.tooltip_at(days[3])


def test_the_holdings_say_what_was_held_then(visit, rotation):
    result, path = rotation
    page, day = visit(path), result.index[45]
    holdings, held = Chart(page, ".holdings .chart"), result.weights.loc[day]
    assert set(holdings.tooltip_at(day)) == {f"{day:%Y-%m-%d}", f"B: {held['B']:.1%}", f"D: {held['D']:.1%}"}
    page.mouse.click(*holdings.place_of(day))
    assert sorted(row[1] for row in cells(page, ".trades")) == ["B", "D"]
    assert [row[0] for row in cells(page, ".positions")] == ["B", "D"]


@in_both_browsers
def test_after_going_back_the_menu_and_the_chart_agree(visit, rotation):
    _, path = rotation
    write_page(path.with_name("other.html"), "Other", [])
    page = visit(path)
    page.select_option("select", label="C")
    settle(page)
    assert page.inner_text(f"{CANDLES} h4") == "C"
    if page.context.browser.browser_type.name == "firefox":
        page.reload()  # which restores forms too; its driver cannot follow a page back out of the cache
    else:
        page.goto(path.with_name("other.html").as_uri())
        page.go_back()
    settle(page)
    assert page.inner_text(f"{CANDLES} h4") == page.inner_text("select option:checked")


def test_a_year_of_minutes_reaches_every_bar_and_trade(visit, tmp_path):
    bars = random_bars(5, 525_600, "1min", 0.001)
    bars.loc[bars.index[123_457], "high"] *= 3
    result = run(bars, Quoter(offset=0.002), maker_fee=0)
    assert result.summary["orders"] == len(bars)
    path = result.report(tmp_path / "report.html")
    assert path.stat().st_size < 25e6

    page = visit(path)
    overview, candles = Chart(page, "#comparison .chart"), Chart(page, CANDLES)
    extremes = [result.equity.min(), result.equity.max()]
    assert overview.rows("Quoter")["y0"].agg(["min", "max"]).tolist() == pytest.approx(extremes, abs=0.005)
    assert set(overview.rows("Net position")["y0"]) == {0, 1}
    assert candles.rows("candles")["high"].max() == pytest.approx(bars["high"].max())
    assert candles.caption.startswith("Candles of 1d. Only the highest and lowest")
    single_bars = "frame => Chart.in(frame).layers[0].levels[0].table.chunks.map(chunk => 'columns' in chunk)"
    assert candles.frame.evaluate(single_bars) == [False] * 65  # none is unpacked yet

    click(page, ".trades th:has-text('Return')")
    click(page, ".trades tbody tr")
    best = result.round_trips.loc[result.round_trips["return"].round(4).idxmax()]
    assert page.inner_text(".story p").startswith(f"Trade {best.name + 1}:")
    assert best["entry_time"] in candles.rows("buy")["time"].tolist()
    assert page.text_content(".story li:last-child").startswith(f"{best['exit_time']:%Y-%m-%d %H:%M}Filled: sell")

    # Across the seam between two chunks.
    candles.go_to(bars.index[40 * 8192])
    assert candles.caption == "Candles of 1m."
    drawn = candles.rows("candles").set_index("time")
    true = bars[drawn.index[0] : drawn.index[-1]]
    assert bars.index[40 * 8192 - 30] in drawn.index and bars.index[40 * 8192 + 30] in drawn.index
    np.testing.assert_allclose(drawn[true.columns], true, rtol=1e-7)
    quotes = [f"{side} order{outcome}" for side in ("buy", "sell") for outcome in ("", ", not filled")]
    assert sum(map(candles.marks, quotes)) == len(drawn)


def test_nights_are_left_out_of_the_candles(visit, tmp_path):
    bars = random_bars(1, 4000, "1min").between_time("14:30", "20:59")
    page = visit(run(bars, Bet).report(tmp_path / "report.html"))
    candles = Chart(page, CANDLES)
    candles.go_to(bars.index[390])
    before, last, first = (candles.place_of(time)[0] for time in bars.index[388:391])
    assert first - last == pytest.approx(last - before, abs=0.3) and last - before > 10
    assert candles.tooltip_at(bars.index[390])[0] == "2024-01-02 14:30"
    candles.go_to(bars.index[340])
    for _ in range(2):
        candles.press("Later")
    assert bars.index[400] in candles.rows("candles")["time"].tolist()


def test_it_works_on_a_phone(visit, pair):
    (quoter, _), path = pair
    page = visit(path, width=360, has_touch=True)
    labels = [
        page.locator(f"#comparison text:text-is('{text}')").first.bounding_box() for text in ("train", "validation")
    ]
    assert labels[0]["x"] + labels[0]["width"] < labels[1]["x"]
    page.tap("#strategy-1 .trades td button")
    page.wait_for_selector("#strategy-1 .story")
    settle(page)
    page.touchscreen.tap(*Chart(page, CANDLES).place_of(quoter.fills["time"][0]))
    assert "Filled: buy" in page.locator(f"{CANDLES} .tooltip:visible").inner_text()
    assert fits(page)


def test_the_theme_follows_the_system_until_it_is_switched(visit, pair):
    page = visit(pair[1], color_scheme="dark")
    colours = "[getComputedStyle(document.body).color, getComputedStyle(document.querySelector('.rising')).fill]"
    assert page.evaluate(colours) == ["rgb(227, 232, 239)", "rgb(23, 28, 36)"]
    page.click("#theme")
    assert page.evaluate(colours) == ["rgb(28, 36, 48)", "rgb(255, 255, 255)"]


def test_users_text_stays_text(visit, tmp_path):
    result = named(MARKUP, run({MARKUP: random_bars(1, 60), "B": random_bars(2, 60)}, Quoter(tag=MARKUP)))
    result.notes.append(MARKUP)
    section = Section(MARKUP, [MARKUP], Table([MARKUP], [[MARKUP]]))
    path = tmp_path / "report.html"
    write_report([result, result], path, title=MARKUP, periods=[Period(MARKUP, 0, 30)], sections=[section])
    page = visit(path, width=360)
    page.fill("#strategy-1 [name=search]", "<img")
    click(page, "#strategy-1 .trades tr:has(td:nth-child(2):has-text('img'))")
    assert page.title() == f"{MARKUP} · Candlebus"
    assert page.locator("img").count() == 0
    for place in (
        "h1",
        "#comparison td",
        ".notes",
        ".tabs",
        ".trades tbody",
        ".legend",
        ".story ol",
        ".candles h4",
        ".plot",
    ):
        assert MARKUP in page.locator(place).first.text_content()
    assert fits(page)


def test_awkward_runs_draw(visit, tmp_path):
    page = None
    for case, results in awkward_runs().items():
        write_report(results, tmp_path / "report.html")
        page = page or visit(tmp_path / "report.html", width=360)
        page.reload()
        settle(page)
        if len(results[0].round_trips):
            click(page, ".trades td button")
        assert Chart(page, CANDLES).tooltip_at(results[0].index[0])[1].startswith("Open "), case
        assert not {"NaN", "undefined", "nan"} & set(page.inner_text("main").replace(",", " ").split()), case
        assert fits(page), case


@in_both_browsers
def test_numbers_and_text_unpack_as_they_were_packed(visit, tmp_path):
    random, count = np.random.default_rng(1), 8200
    wild = random.normal(size=count) * 10.0 ** random.integers(-200, 200, count)
    wild[:4] = np.nan, 0, 9.9999999999, -1000
    columns = {
        "wild": wild,
        "cents": random.integers(-(10**13), 10**13, count) / 100,
        "time": np.sort(random.integers(-(10**15), 4 * 10**15, count)),
        "text": random.choice(np.array(["", "a\nb", "é€", MARKUP], object), count),
    }
    blocks = Blocks()
    number = blocks.add(Rows(columns, {"wild": ".8g", "cents": "+.2f"}))
    write_page(tmp_path / "blank.html", "Blank", [])
    script = "async ([blocks, number]) => JSON.stringify(await allColumns(await unpackJson(blocks, number)))"
    unpacked = json.loads(visit(tmp_path / "blank.html").evaluate(script, [blocks.texts, number]))
    np.testing.assert_allclose(np.array(unpacked.pop("wild"), float), columns.pop("wild"), rtol=5.1e-8)
    assert unpacked == {name: values.tolist() for name, values in columns.items()}


def test_the_sweeps_pages(visit, tmp_path):
    grid = {"weight": [0.2, 0.5, 1.0], "otherwise": [0.0, 0.1]}
    bars = random_bars(1, 200)
    bars.attrs["notes"] = ["A note on the data."]
    sweep = run_sweep(bars, Fader, grid, objective="volatility", minimize=True, workers=1)
    sweep.save(tmp_path)
    page = visit(tmp_path / "sweep.html", width=360)
    assert "A note on the data." in page.inner_text("main") and fits(page)
    scores = sweep.trials.pivot_table("score", "otherwise", "weight").to_numpy()
    np.testing.assert_allclose([list(map(float, row[1:])) for row in cells(page, ".heat")], scores, atol=0.0005)
    depths = page.locator(".heat .good").evaluate_all("all => all.map(one => one.style.getPropertyValue('--depth'))")
    assert np.argmax(np.array(depths, float)) == scores.argmin()
    assert float(page.inner_text(".heat .winner")) == pytest.approx(scores.min(), abs=0.0005)

    page.click("a.link")
    page.wait_for_selector("h1:has-text('Winner of the sweep')")
    settle(page)
    page.click("a.link")
    page.wait_for_selector(".heat")


def test_a_live_page_updates_and_keeps_the_zoom(visit):
    bars = random_bars(1, 300, "1min")
    texts = {name: np.empty(0, object) for name in ("side", "type", "tag", "status", "reason")}
    numbers = {name: np.empty(0) for name in ("qty", "price", "fee")}
    nothing = texts | numbers | {name: np.empty(0, np.int64) for name in ("time", "end", "order_id")}
    shown = [200]

    def sections():
        tape = Tape.of({"A": bars[: shown[0]]})
        chart = candle_chart(tape.series[0], tape.bar_length, nothing, nothing)
        return [Section("A", table=Table(["Bars"], [[f"{shown[0]} {MARKUP}"]]), figure=chart)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if shown:
                self.wfile.write(
                    live_page("Live", sections()).encode() if self.path == "/" else live_update("Live", sections())
                )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        page = visit(f"http://127.0.0.1:{server.server_port}/")
        chart = Chart(page, ".chart")
        chart.go_to(bars.index[199])
        in_view = len(chart.rows("candles"))
        shown[0] = 300
        page.wait_for_selector("td:has-text('300 </script>')")
        settle(page)
        assert chart.rows("candles")["time"].tolist() == bars.index[-in_view:].tolist()
        shown.clear()  # it now answers nothing
        page.wait_for_selector("#silent")
        server.shutdown()
