"""The ways in which exchanges differ, each through ccxt's own client for that exchange."""

from types import SimpleNamespace

import numpy as np
import pytest

from engine.core.settings import broker_settings
from engine.data.exchange_settings import ExchangeSettings
from engine.data.fees import fee_notes
from engine.errors import UserError
from tests.exchange.faults import HTML, Fault
from tests.exchange.helpers import BTC, ETH, START, expected, history, same, served
from tests.exchange.server import exchange_bars

SPOT = "binance coinbase bybit okx mexc hollaex bullish bitbank gate bitfinex bitstamp backpack upbit".split()  # noqa: SIM905


@pytest.mark.parametrize("protocol", SPOT)
def test_a_download_is_whole_across_halts_and_a_live_feed_follows(adapter, listen, serve, protocol):
    exchange = serve(protocol, count=3400, closed=3300)
    # Each halt is longer than some window. Between them lies a short run that a long stride would pass over.
    for halt in ((0, 130), (200, 900), (910, 1500), (1600, 2900)):
        exchange.hide(BTC, *halt)
    rows = [*range(130, 200), *range(900, 910), *range(1500, 1600), *range(2900, 3300)]
    same(history(adapter, exchange), exchange.bars[BTC].iloc[rows])
    assert not exchange.asked("unknown")

    listener = listen(exchange, after=3299)
    assert served(listener.feed.history(450)) == expected(exchange, rows[-450:])
    exchange.close_candles(2)
    listener.until_row(3301)
    assert served(listener.moments) == expected(exchange, [3300, 3301])


@pytest.mark.parametrize("protocol", ["mexc", "bullish", "bitbank"])
def test_no_candle_is_lost_among_random_gaps(adapter, serve, protocol):
    exchange = serve(protocol, timeframe="1h", count=1200, closed=1100)
    edges = np.sort(np.random.default_rng(0).choice(1050, 12, replace=False)).reshape(-1, 2)
    for start, stop in edges:
        exchange.hide(BTC, start, stop)
    rows = np.setdiff1d(range(1100), np.concatenate([np.arange(*edge) for edge in edges]))
    same(history(adapter, exchange), exchange.bars[BTC].iloc[rows])


def test_a_page_that_loses_its_oldest_candle(adapter, serve):
    exchange = serve("bullish", closed=300)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:300])


def test_a_start_date_that_ccxt_rounds_up(adapter, serve):
    exchange = serve("bybit", timeframe="1w", count=12, closed=10)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:10])


def test_years_before_the_listing_are_crossed_in_long_strides(adapter, serve):
    exchange = serve("mexc", timeframe="1h", closed=1500)
    same(history(adapter, exchange, start="2021-01-01"), exchange.bars[BTC].iloc[:1500])
    assert len(exchange.asked()) < 3 * 365 * 24 / 499 + 15


def test_a_day_a_request_and_none_before_the_listing(adapter, listen, serve):
    exchange = serve("bitbank", timeframe="1h", closed=95)
    same(history(adapter, exchange, start="2023-11-05T07:30"), exchange.bars[BTC].iloc[:95])
    listener = listen(exchange, after=94)
    exchange.close_candles(3)  # over midnight
    listener.until_row(97)
    assert served(listener.moments) == expected(exchange, range(95, 98))


def test_a_refusal_of_old_dates_is_the_start_of_history(adapter, serve):
    exchange = serve("gate", count=12_001, closed=12_000)
    exchange.hide(BTC, 2500, 11_900)
    bars = history(adapter, exchange, start="2020-01-01")
    same(bars, exchange.bars[BTC].iloc[[*range(2001, 2500), *range(11_900, 12_000)]])
    assert bars.attrs["notes"][0].endswith("BTC/USDT starts at 2024-01-02 09:21:00, not 2020-01-01.")
    assert len(exchange.asked()) < 70


def test_a_feed_resumes_past_what_the_exchange_still_keeps(listen, serve, logs):
    exchange = serve("gate", count=12_001, closed=12_000)
    exchange.hide(BTC, 2500, 11_900)
    listener = listen(exchange)
    listener.until_row(11_999)
    assert [listener.moments[0].time_ms, len(listener.moments)] == [exchange.time_ms(2001), 599]
    assert len(logs("gap in the exchange's candles")) == 2


@pytest.mark.parametrize("refusals", [1, 2, 3])
def test_a_passing_refusal_is_not_the_start_of_history(adapter, serve, refusals):
    exchange = serve()
    exchange.fail(Fault(404, HTML), times=refusals)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


@pytest.fixture
def pauses(adapter, monkeypatch):
    """The seconds that a connection waits, which here pass at once, with the real pauses in force."""
    waited = []
    connection = adapter.connection
    real_time = connection.time
    monkeypatch.undo()
    clock = SimpleNamespace(time=real_time.time, monotonic=lambda: real_time.monotonic() + sum(waited))
    monkeypatch.setattr(connection, "time", clock)
    monkeypatch.setattr(connection.Connection, "wait", lambda _, seconds: seconds > 0.01 and waited.append(seconds))
    return waited


@pytest.mark.parametrize(
    ("protocol", "status", "times", "seconds"),
    [("bybit", 403, 1, [600]), ("binance", 403, 2, [2, 8]), ("binance", 418, 1, [120])],
)
def test_a_ban_is_sat_out(adapter, serve, pauses, protocol, status, times, seconds):
    exchange = serve(protocol)
    exchange.fail(Fault(status, HTML), times)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])
    assert pauses == pytest.approx(seconds, abs=0.5)


def test_retries_outlast_a_block_of_a_minute(adapter, serve, pauses):
    exchange = serve("bitfinex")
    exchange.fail(Fault(429, '{"error":"ERR_RATE_LIMIT"}'), times=4)
    assert len(history(adapter, exchange)) == 100
    assert pauses[-1] > 60


def test_a_403_from_the_first_request_on_ends_a_download(adapter, serve):
    exchange = serve("bybit")
    exchange.fail("403", times=100, endpoint=None)
    with pytest.raises(UserError, match=r"no request for 10 minutes.*your region"):
        history(adapter, exchange)
    assert len(exchange.requests) == 1


def test_bitfinex_is_asked_under_30_times_a_minute_and_its_clock_costs_no_requests(adapter, serve, monkeypatch):
    exchange = serve("bitfinex")
    monkeypatch.undo()
    settings = exchange.settings(ccxt={"enableRateLimit": True})
    client = adapter.client.Client(settings, print)
    api, costs = client.connection.api, []
    api.throttle = costs.append
    client.markets()
    now = [client.now_ms() for _ in range(50)][-1]
    assert 0 <= now - exchange.time_ms(100) < 10_000
    assert exchange.asked() == []
    client.connection.candles(BTC, "1m", None, 1)
    assert 60_000 / (api.rateLimit * costs[-1]) < 30


@pytest.mark.parametrize(("protocol", "timeframe"), [("bitstamp", "1w"), ("kraken", "2w")])
def test_a_timeframe_that_ccxt_maps_to_another_length_is_refused(adapter, serve, protocol, timeframe):
    exchange = serve(protocol)
    with pytest.raises(UserError, match=f"{protocol} has no '{timeframe}' candles"):
        history(adapter, exchange, timeframe=timeframe)
    assert exchange.requests == []


def test_candles_of_another_length_are_refused(adapter, listen, serve):
    exchange = serve(timeframe="3d", count=40, closed=30)
    with pytest.raises(UserError, match="binance's '1w' candles are 3d apart"):
        history(adapter, exchange, timeframe="1w")
    with pytest.raises(UserError, match="binance's '1w' candles are 3d apart"):
        listen(exchange, timeframe="1w").feed.history(10)


@pytest.mark.parametrize(
    ("protocol", "given", "sentence"),
    [
        ("kraken", {}, "0.4% maker and 0.8% taker, from Kraken's lowest tier as of September 2026"),
        ("mexc", {}, "0% maker and 0.1% taker, from mexc's list of markets"),
        ("gate", {}, "0.2% maker and 0.2% taker, from gate's list of markets"),
        ("backpack", {}, "0.05% maker and 0.05% taker, from Candlebus's defaults, as backpack publishes none"),
        ("binance", {"maker_fee": 0, "taker_fee": 0.00075}, "0% maker and 0.075% taker, from [broker]"),
        (
            "binance",
            {"maker_fee": 0},
            "0% maker and 0.1% taker, from [broker] and ccxt's table of binance's lowest tier",
        ),
    ],
)
def test_the_fees_in_force_and_their_source(adapter, listen, serve, protocol, given, sentence):
    exchange = serve(protocol)
    exchange.states_fees = False
    frames, defaults = adapter.load_history(exchange.settings(start=START))
    source = frames[BTC].attrs["fee_source"]
    assert fee_notes([BTC], broker_settings(given, defaults), defaults, source) == [f"Fees for {BTC}: {sentence}."]
    feed = listen(exchange).feed
    assert (feed.broker_defaults(), feed.status.fee_source) == (defaults, source)


def test_binance_spot_data_comes_from_the_host_that_serves_every_region(adapter):
    def urls(**config):
        settings = ExchangeSettings(exchange="binance", symbols=(BTC,), ccxt=config)
        return adapter.connection.Connection(settings, print).api.urls["api"]  # this sends nothing

    assert urls()["public"] == "https://data-api.binance.vision/api/v3"
    assert "testnet" in urls(sandbox=True)["public"]


def test_a_download_says_that_a_market_is_delisted_and_keeps_one_that_was_removed(adapter, serve):
    exchange = serve(symbols=[BTC, ETH], count=100, closed=9000)
    exchange.delisted.add(BTC)
    note = "binance no longer lists {} as trading: it is delisted or suspended."
    frames = adapter.download(exchange.settings(start=START))
    assert [frame.attrs["notes"] for frame in frames.values()] == [[note.format(BTC)], []]
    exchange.removed.add(ETH)
    exchange.requests.clear()
    frames = adapter.download(exchange.settings(start=START))
    assert (len(frames[ETH]), frames[ETH].attrs["notes"]) == (100, [note.format(ETH)])
    assert len(exchange.asked()) < 25  # the days since the delisting are not searched again


@pytest.mark.parametrize(("protocol", "tick"), [("upbit", 1000), ("bitfinex", 0.0001)])
def test_a_tick_that_depends_on_the_price_is_read_from_the_prices(adapter, listen, serve, protocol, tick):
    bars = exchange_bars(200)
    prices = ["open", "high", "low", "close"]
    bars[prices] = (bars[prices] * 100 * tick).round(4)
    exchange = serve(protocol, bars={BTC: bars})
    frames, defaults = adapter.load_history(exchange.settings(start=START))
    feed = listen(exchange).feed
    assert defaults["tick"] == feed.broker_defaults()["tick"] == tick
    assert frames[BTC].attrs["notes"] == list(feed.status.notes)
    assert f"no fixed tick for {BTC}; {tick} is the step" in feed.status.notes[0]
