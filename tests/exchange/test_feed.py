import json

import pytest

from engine.core.feed import FeedStopped
from engine.errors import UserError
from tests.exchange.faults import TRANSIENT, Fault, rate_limit
from tests.exchange.helpers import BTC, ETH, expected, served


@pytest.mark.parametrize(
    ("protocol", "ccxt"),
    [("binance", {}), ("kraken", {}), ("coinbase", {}), ("binance", {"has": {"fetchTime": False}})],
)
def test_history_then_each_candle_once(listen, serve, protocol, ccxt):
    exchange = serve(protocol, symbols=[BTC, ETH], closed=500)
    listener = listen(exchange, after=499, ccxt=ccxt)
    assert listener.feed.broker_defaults()["tick"] == 0.01
    assert served(listener.feed.history(400), ETH) == expected(exchange, range(100, 500), ETH)
    for row in range(500, 503):
        exchange.close_candles()
        listener.until_row(row)
    for symbol in (BTC, ETH):
        assert served(listener.moments, symbol) == expected(exchange, range(500, 503), symbol)
    assert not any(moment.late for moment in listener.moments)
    assert listener.feed.now_ms() >= exchange.time_ms(503)
    assert bool(exchange.asked("time")) == (not ccxt)


def test_history_reaches_past_a_gap_and_leaves_an_incomplete_timestamp_to_the_stream(listen, serve):
    exchange = serve(symbols=[BTC, ETH])
    for symbol in (BTC, ETH):
        exchange.hide(symbol, 80, 95)
    exchange.hide(ETH, 99)
    feed = listen(exchange).feed
    assert served(feed.history(10)) == expected(exchange, [*range(74, 80), *range(95, 99)])
    assert len(feed.history(500)) == 84
    assert feed.history(0) == []


def test_with_no_cursor_the_stream_starts_at_the_next_close(listen, serve):
    exchange = serve(symbols=[BTC, ETH])
    exchange.clock.advance(30)
    exchange.hide(ETH, 100)
    listener = listen(exchange, after=None)
    listener.until_asked("time")
    exchange.close_candles()
    listener.until_asked("time")
    exchange.reveal(ETH)
    listener.until_row(100)
    assert served(listener.moments) == expected(exchange, [100])


def test_a_resume_backfills_in_one_late_batch(listen, serve):
    exchange = serve(symbols=[BTC, ETH], count=3000, closed=2500)
    exchange.clock.advance(20)
    listener = listen(exchange)
    listener.until_row(2499)
    assert served(listener.batches[-1], ETH) == expected(exchange, range(100, 2500), ETH)
    assert all(moment.late for moment in listener.moments)


def test_an_outage_is_reported_and_backfilled(listen, serve, logs):
    exchange = serve()
    listener = listen(exchange, retries=0)
    listener.until_asked("time")
    exchange.fail("503", times=10**6, endpoint=None)
    exchange.close_candles(4)
    listener.until(lambda: len(logs("retrying")) > 15)
    assert listener.feed.status.state == "retrying"
    exchange.recover()
    listener.until_row(103)
    assert served(listener.moments) == expected(exchange, range(100, 104))
    assert [moment.late for moment in listener.moments] == [True, True, False, False]
    listener.until(lambda: listener.feed.status.state == "live")


def test_every_fault_at_a_close(listen, serve):
    exchange = serve(symbols=[BTC, ETH])
    listener = listen(exchange, ccxt={"timeout": 200})
    for row, fault in enumerate(TRANSIENT, start=100):
        exchange.fail(fault, endpoint="time")
        exchange.fail(fault, times=2, symbol=ETH)
        exchange.close_candles()
        listener.until_row(row)
    for symbol in (BTC, ETH):
        assert served(listener.moments, symbol) == expected(exchange, range(100, 100 + len(TRANSIENT)), symbol)


@pytest.mark.parametrize(("timeframe", "speed"), [("1s", 50), ("1m", 3000), ("1d", 4_000_000)])
def test_a_fast_clock_and_random_faults(listen, serve, timeframe, speed):
    exchange = serve(symbols=[BTC, ETH], timeframe=timeframe, count=10_000, speed=speed)
    exchange.fail_at_random(0.2, names=[name for name in TRANSIENT if name not in ("silence", "empty list")])
    listener = listen(exchange)
    listener.until_row(140)
    for symbol in (BTC, ETH):
        assert served(listener.moments, symbol) == expected(exchange, range(100, 100 + len(listener.moments)), symbol)


def test_a_clock_that_jumps_back_repeats_nothing(listen, serve):
    exchange = serve(closed=103)
    listener = listen(exchange)
    listener.until_row(102)
    exchange.clock.set(exchange.time_ms(50))
    listener.until_asked("time")
    exchange.clock.set(exchange.time_ms(104) + 1)
    listener.until_row(103)
    assert served(listener.moments) == expected(exchange, range(100, 104))


def test_a_closed_candle_that_is_still_served_unfinished_is_waited_for(listen, serve):
    exchange = serve(closed=101)
    exchange.lag_ms = 3000
    listener = listen(exchange)
    listener.until_asked("candles", 6)
    assert listener.moments == []
    exchange.shows_unfinished = False
    exchange.clock.advance(5)
    listener.until_row(100)
    assert served(listener.moments) == expected(exchange, [100])


def test_a_revision_is_logged_once_and_not_given_again(listen, serve, logs):
    exchange = serve(closed=101)
    listener = listen(exchange)
    listener.until_row(100)
    exchange.revise(BTC, 100, volume=1.5)
    for row in (101, 102):
        exchange.close_candles()
        listener.until_row(row)
    assert served(listener.moments) == expected(exchange, range(100, 103))
    (entry,) = logs("candle revised, not traded again")
    assert (entry["time"], entry["ohlcv"][-1]) == ("2024-01-01 01:40:00", 1.5)
    assert logs("late candle, not traded") == []


def test_a_slow_symbol_is_waited_for(listen, serve):
    exchange = serve(symbols=[BTC, ETH], closed=101)
    exchange.hide(ETH, 100)
    listener = listen(exchange)
    listener.until_asked("time", 15)
    assert listener.moments == []
    exchange.reveal(ETH)
    listener.until_row(100)
    assert [candle.symbol for candle in listener.moments[0].candles] == [BTC, ETH]


def test_a_candle_skipped_in_one_reply_is_fetched(listen, serve):
    exchange = serve(closed=103)
    rows = [*expected(exchange, [100, 102]), (exchange.time_ms(103), 1, 1, 1, 1, 0)]
    exchange.fail(Fault(body=json.dumps(rows)))
    listener = listen(exchange)
    listener.until_row(102)
    assert served(listener.moments) == expected(exchange, range(100, 103))


def test_a_silent_symbol_is_left_behind_and_its_late_candle_logged(listen, serve, logs):
    exchange = serve(symbols=[BTC, ETH], closed=101)
    exchange.hide(ETH, 100)
    exchange.clock.advance(11)
    listener = listen(exchange)
    listener.until_row(100)
    listener.until(lambda: listener.feed.status.state == "stale")
    assert listener.feed.status.detail == "no new candle for ETH/USDT"
    exchange.reveal(ETH)
    exchange.close_candles()
    listener.until_row(101)
    listener.until(lambda: listener.feed.status.state == "live")
    assert served(listener.moments) == expected(exchange, [100, 101])
    assert served(listener.moments, ETH) == expected(exchange, [101], ETH)
    assert [entry["symbol"] for entry in logs("late candle, not traded")] == [ETH]
    assert len(logs("stale data")) == len(logs("data is fresh again")) == 1


def test_a_symbol_whose_requests_always_fail_is_left_behind(listen, serve):
    exchange = serve(symbols=[ETH, BTC], closed=102)
    exchange.fail("500", times=10**6, symbol=ETH)
    listener = listen(exchange, patience=0.05)
    listener.until_row(100)
    assert served(listener.moments) == expected(exchange, [100])


def test_stale_data_and_a_gap_are_reported(listen, serve, logs):
    exchange = serve(closed=103)
    exchange.hide(BTC, 100, 103)
    listener = listen(exchange)
    listener.until(lambda: listener.feed.status.state == "stale")
    exchange.close_candles()
    listener.until_row(103)
    assert served(listener.moments) == expected(exchange, [103])
    assert len(logs("gap in the exchange's candles")) == 1


@pytest.mark.parametrize(("fault", "message"), [("451", "this region"), ("-1121", "does not know the symbol")])
def test_fatal_faults_stop_the_stream(listen, serve, fault, message):
    exchange = serve()
    exchange.fail(fault)
    with pytest.raises(UserError, match=message):
        listen(exchange).until(lambda: False)


def test_an_unknown_symbol_stops_the_stream(listen, serve):
    with pytest.raises(UserError, match="unknown symbol 'BTC/USDD'"):
        listen(serve(), symbols=("BTC/USDD",)).until(lambda: False)


@pytest.mark.parametrize("fault", [rate_limit(86400, 418), "silence"])
def test_heartbeats_go_on_and_stop_ends_a_day_long_wait(listen, serve, fault):
    exchange = serve()
    exchange.fail(fault)
    listener = listen(exchange, ccxt={"timeout": 86_400_000})
    listener.until(exchange.asked)
    requests = len(exchange.requests)
    assert [next(listener.stream) for _ in range(20)] == [[]] * 20
    assert len(exchange.requests) == requests
    listener.stop.set()
    assert list(listener.stream) == []
    with pytest.raises(FeedStopped):
        listener.feed.history(10)


def test_a_clock_behind_the_last_bar_is_reported_as_stale(serve, listen):
    exchange = serve()
    listener = listen(exchange, after=110)
    listener.until_asked("time", times=4)
    assert listener.feed.status.state == "stale"
    assert "clock is behind the last bar" in listener.feed.status.detail
    exchange.close_candles(13)
    listener.until_row(111)
    listener.until(lambda: listener.feed.status.state != "stale")


def test_deep_history_fetches_each_candle_once_and_ends_where_the_exchange_does(listen, serve):
    exchange = serve("coinbase", count=3000, closed=2500)
    exchange.hide(BTC, 700, 1500)
    feed = listen(exchange).feed
    assert served(feed.history(900)) == expected(exchange, range(1600, 2500))
    exchange.close_candles(2)
    exchange.requests.clear()
    assert served(feed.history(1100)) == expected(exchange, [*range(602, 700), *range(1500, 2502)])
    asked_from = [int(request.query["start"]) * 1000 for request in exchange.asked()]
    assert not [since for since in asked_from if exchange.time_ms(1600) < since < exchange.time_ms(2200)]
    assert len(feed.history(256_000)) == 1702
    assert len(exchange.asked()) < 100


@pytest.mark.parametrize("how", ["delisted", "removed"])
def test_a_delisted_market_is_reported_and_left_alone(listen, serve, logs, how):
    exchange = serve(symbols=[BTC, ETH], closed=101)
    listener = listen(exchange)
    listener.until_row(100)
    getattr(exchange, how).add(ETH)
    exchange.hide(ETH, 101)
    exchange.clock.advance(71)
    listener.until(lambda: listener.feed.status.detail == "ETH/USDT is delisted or suspended")
    assert listener.feed.status.delisted == (ETH,)
    for row in (102, 103):  # the others no longer wait for it
        exchange.requests.clear()
        exchange.close_candles()
        listener.until_row(row)
    assert {request.symbol for request in exchange.asked()} == {BTC}
    assert [entry["symbol"] for entry in logs("market delisted or suspended")] == [ETH]

    resumed = listen(exchange)
    resumed.until_row(103)
    assert resumed.feed.status.delisted == (ETH,)
