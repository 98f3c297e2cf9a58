import importlib
import json
import threading
import time

import pytest
from structlog.testing import capture_logs

from engine.core.feed import FeedStopped
from engine.errors import UserError
from tests.exchange.faults import TRANSIENT, Fault, rate_limit

BTC, ETH = "BTC/USDT", "ETH/USDT"


class Listener:
    """Reads a feed's stream on the test's own thread."""

    def __init__(self, adapter, exchange, after=99, **keys):
        self.exchange = exchange
        self.stop = threading.Event()
        self.feed = adapter.open_feed(exchange.settings(**keys), self.stop)
        self.stream = self.feed.stream(None if after is None else exchange.time_ms(after))
        self.batches = []

    @property
    def moments(self):
        return [moment for batch in self.batches for moment in batch]

    def until(self, condition):
        give_up = time.monotonic() + 100
        while not condition():
            assert time.monotonic() < give_up
            self.batches.append(next(self.stream))

    def until_row(self, row):
        self.until(lambda: self.moments and self.moments[-1].time_ms >= self.exchange.time_ms(row))

    def until_asked(self, endpoint, times=3):
        enough = len(self.exchange.asked(endpoint)) + times
        self.until(lambda: len(self.exchange.asked(endpoint)) >= enough)


@pytest.fixture
def listen(adapter, monkeypatch):
    """Makes listeners, whose feeds wait a fraction of the usual time."""
    waits = {
        "feed": {"_HEARTBEAT": 0, "_STOP_CHECK": 0.01},
        "clock": {"_UNSTEADY_SAMPLING": 0.02},
        "assembler": {"_SECOND_LOOK": 0.5},
        "client": {"_LONGEST_BACKOFF": 0.01},
    }
    for module, values in waits.items():
        for name, value in values.items():
            monkeypatch.setattr(importlib.import_module(f"{adapter.__name__}.{module}"), name, value)
    listeners = []

    def make(*arguments, **keys):
        listeners.append(Listener(adapter, *arguments, **keys))
        return listeners[-1]

    yield make
    for listener in listeners:
        listener.feed.close()


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield lambda event: [entry for entry in entries if entry["event"] == event]


def served(moments, symbol=BTC):
    candles = [candle for moment in moments for candle in moment.candles if candle.symbol == symbol]
    return [(c.time_ms, c.open, c.high, c.low, c.close, c.volume) for c in candles]


def expected(exchange, rows, symbol=BTC):
    return [(exchange.time_ms(row), *exchange.bars[symbol].iloc[row]) for row in rows]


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
