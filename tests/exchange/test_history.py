from datetime import date
from email.utils import formatdate

import ccxt
import pandas as pd
import pytest

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError
from engine.schema import convert
from tests.exchange.faults import TRANSIENT, Fault, rate_limit
from tests.exchange.helpers import BTC, ETH, START, history, same
from tests.exchange.server import exchange_bars


@pytest.mark.parametrize("protocol", ["binance", "coinbase"])
def test_pages_through_gaps_longer_than_a_page(adapter, serve, protocol):
    exchange = serve(protocol, count=4000, closed=3500)
    exchange.hide(BTC, 0, 700)
    exchange.hide(BTC, 1000, 2200)
    bars = history(adapter, exchange)
    same(bars, exchange.bars[BTC].iloc[[*range(700, 1000), *range(2200, 3500)]])
    assert bars.attrs["symbol"] == BTC
    assert bars.attrs["notes"] == [
        f"{protocol} has less history than asked for: BTC/USDT starts at 2024-01-01 11:40:00, not 2024-01-01.",
        "BTC/USDT lacks 1,200 of its candles (gaps: 1); the longest gap is 1,200 from 2024-01-01 16:40:00.",
    ]


def test_kraken_has_only_the_newest_720(adapter, serve):
    exchange = serve("kraken", closed=1500)
    frames, defaults = adapter.load_history(exchange.settings(start=START))
    same(frames[BTC], exchange.bars[BTC].iloc[781:1500])
    assert "less history than asked for" in frames[BTC].attrs["notes"][0]
    assert (defaults["maker_fee"], defaults["taker_fee"], defaults["tick"]) == (0.0025, 0.004, 0.01)
    with pytest.raises(UserError, match="no finished BTC/USDT 1m candles from 2024-01-01 to 2024-01-01 01:00:00"):
        history(adapter, exchange, end="2024-01-01T01:00")


def test_pages_that_shrink_silently_and_repeat_rows(adapter, serve):
    exchange = serve()
    exchange.page_limit, exchange.repeats_rows = 7, True
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


def test_broker_defaults_are_by_symbol_only_where_symbols_differ(adapter, serve):
    exchange = serve(symbols=[BTC, ETH])
    exchange.rules[ETH] = (0.01, 0.0001, 5.0)
    frames, defaults = adapter.load_history(exchange.settings(start=date(2024, 1, 1)))
    same(frames[ETH], exchange.bars[ETH].iloc[:100])
    assert defaults == {
        "tick": 0.01,
        "lot": {BTC: 0.00001, ETH: 0.0001},
        "min_qty": {BTC: 0.00001, ETH: 0.0001},
        "min_notional": 5.0,
        "maker_fee": 0.001,
        "taker_fee": 0.001,
        "gap_fill": "book",
        "reserve": True,
    }
    assert not exchange.asked("unknown")


def test_a_candle_is_not_stored_until_it_is_final(adapter, serve):
    exchange = serve()
    exchange.lag_ms = 3000  # candle 99 has closed by the clock, but is still served unfinished
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:99])
    exchange.hide(BTC, 100)  # no later candle comes to vouch for it
    exchange.clock.advance(6)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


def test_a_full_page_that_ends_with_the_last_closed_candle(adapter, serve):
    exchange = serve(closed=1000)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:1000])


def test_a_month_is_unfinished_on_its_31st_day(adapter, serve):
    exchange = serve(timeframe="1M", count=6, closed=2)
    exchange.clock.advance(30.5 * 86400)
    bars = history(adapter, exchange)
    same(bars, exchange.bars[BTC].iloc[:2])
    assert bars.attrs["notes"] == []
    exchange.close_candles(2)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:4])


@pytest.mark.parametrize("protocol", ["binance", "kraken", "coinbase"])
@pytest.mark.parametrize("endpoint", ["markets", "time", "candles"])
def test_every_transient_fault_in_a_row(adapter, serve, protocol, endpoint):
    exchange = serve(protocol)
    for name in TRANSIENT:
        exchange.fail(name, endpoint=endpoint)
    same(history(adapter, exchange, retries=30, ccxt={"timeout": 200}), exchange.bars[BTC].iloc[:100])
    assert sum(request.fault is not None for request in exchange.requests) == len(TRANSIENT)


@pytest.mark.parametrize("fault", TRANSIENT)
def test_a_fault_between_pages_leaves_no_hole(adapter, serve, fault):
    exchange = serve(count=2200, closed=2100)
    exchange.fail(fault, after=1)
    same(history(adapter, exchange, ccxt={"timeout": 300}), exchange.bars[BTC].iloc[:2100])


def test_a_burst_of_empty_replies_is_not_cached_as_a_gap(adapter, serve):
    exchange = serve(count=1500, closed=9000)
    exchange.fail("empty list", times=4, after=1)
    same(history(adapter, exchange, end="2024-01-02"), exchange.bars[BTC].iloc[:1440])


def test_a_client_can_be_made_for_every_spot_exchange_with_candles(adapter):
    described = [getattr(ccxt, name)() for name in ccxt.exchanges]
    for api in described:
        if api.has["spot"] and api.has["fetchOHLCV"]:
            timeframe = next(text for text in ("1d", "1h", "1m") if text in (api.timeframes or [text]))
            feed = adapter.open_feed(ExchangeSettings(exchange=api.id, symbols=(BTC,), timeframe=timeframe))
            assert feed.now_ms() is None  # opening sends no request
            feed.close()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(adapter, serve, as_date):
    exchange = serve()
    exchange.fail(rate_limit(formatdate(exchange.clock.now_ms() / 1000 + 1, usegmt=True) if as_date else 1))
    history(adapter, exchange, ccxt={"rateLimit": 0})
    refused, retried = exchange.asked()
    assert retried.at >= refused.at + 1


def test_a_garbled_candle_is_asked_for_again(adapter, serve):
    exchange = serve()
    exchange.fail(Fault(body=f'[[{exchange.time_ms(0)},"100","90","110","100","1"]]'))
    exchange.fail(Fault(body=f'[[{exchange.time_ms(0)},"100","100","100",null,"1"]]'))
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


def test_a_candle_that_stays_impossible_is_left_out_and_a_near_miss_widened(adapter, serve, capsys):
    exchange = serve()
    exchange.revise(BTC, 5, low=0)
    exchange.revise(BTC, 6, open=100, high=100.01, low=100, close=100.02)
    bars = history(adapter, exchange)
    assert list(bars.index) == list(exchange.bars[BTC].index[:100].delete(5))
    assert bars["high"].iloc[5] == 100.02
    assert "lacks 1 of its candles" in bars.attrs["notes"][0]
    assert "impossible candle left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        ("451", "refuses requests from this region", 1),
        ("-1121", "does not know the symbol", 1),
        (rate_limit(7200, 418), "allows no request for 120 minutes", 1),
        (Fault(502, "\x1b[2J<b>bad\ngateway"), r"failed 4 times in a row \(HTTP 502[^\x1b\n]*$", 4),
    ],
)
def test_faults_that_end_a_download(adapter, serve, fault, message, requests):
    exchange = serve()
    exchange.fail(fault, times=100)
    with pytest.raises(UserError, match=message):
        history(adapter, exchange, retries=3)
    assert len(exchange.asked()) == requests


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"symbols": ("btcusdt",)}, "unknown symbol 'btcusdt'.*did you mean 'BTC/USDT'"),
        ({"symbols": (BTC, "ETH/BTC")}, "priced in BTC and USDT"),
        ({"symbols": ()}, "needs data.symbols"),
        ({"exchange": "binanse"}, "did you mean 'binance'"),
        ({"timeframe": "7m"}, "binance has no '7m' candles; it has 1s, 1m"),
        ({"start": None}, "needs data.start"),
        ({"start": "2031-01-01"}, "no finished BTC/USDT 1m candles from 2031-01-01 on"),
        ({"ccxt": {"timeout": "10s"}}, "data.ccxt.timeout must be milliseconds"),
        ({"ccxt": {"timeuot": 1}}, "unknown key 'data.ccxt.timeuot'; did you mean 'timeout'"),
    ],
)
def test_mistakes_are_named(adapter, serve, keys, message):
    with pytest.raises(UserError, match=message):
        history(adapter, serve(), **keys)


def test_no_request_goes_to_a_url_that_was_not_overridden(adapter, serve):
    exchange, bystander = serve(), serve()
    connection = adapter.connection.Connection(exchange.settings(), print)
    connection.api.urls["api"]["public"] = bystander.url
    with pytest.raises(UserError, match="override that URL too"):
        connection.attempt(connection.api.fetch_time)
    assert bystander.requests == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ccxt": {"apiKey": "hunter2"}}, "ccxt.apiKey is a credential"),
        ({"start": "01/02/2024"}, "start '01/02/2024' is not a date"),
        ({"start": "2024-02-01", "end": date(2024, 1, 1)}, "must come before"),
        ({"symbols": [BTC, BTC]}, "twice"),
        ({"grace": -1}, "grace must be zero or more"),
    ],
)
def test_bad_settings(keys, message):
    with pytest.raises(UserError, match=message) as caught:
        convert(keys, ExchangeSettings, "data")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("start", ["2024", 2024, "2024-01", date(2024, 1, 1), "2024-01-01T02:00+02:00"])
def test_ways_to_write_a_date(start):
    assert ExchangeSettings(start=start).start_ms == pd.Timestamp("2024-01-01").value // 10**6


def test_candles_off_the_grid_are_kept(adapter, serve):
    bars = exchange_bars(30)
    bars.index = bars.index.where(bars.index < bars.index[14], bars.index - pd.Timedelta(seconds=40))
    exchange = serve(bars={BTC: bars}, closed=25)
    exchange.page_limit = 7
    same(history(adapter, exchange), bars.iloc[:25])
