import json

import pytest
from numpy.testing import assert_allclose

from engine import backtest
from engine.core.feed import FundedFeed
from engine.errors import UserError
from tests.exchange.faults import TRANSIENT
from tests.exchange.helpers import BTC, START, history, same
from tests.exchange.server import HOUR, MARK_ABOVE, seeded_rates

PERP = "BTC/USDT:USDT"
EXCHANGES = {"binance": PERP, "binanceusdm": PERP, "bybit": PERP, "okx": PERP, "hyperliquid": "BTC/USDC:USDC"}


def due_at(exchange, rows, symbol=PERP):
    """The funding of each of these consecutive bars, one payment at a time."""
    opens = [exchange.time_ms(row) for row in rows]
    spans = zip([opens[0] - exchange.length_ms, *opens], opens, strict=False)
    rates = exchange.funding[symbol].items()
    return [sum(rate for due, rate in rates if before < due <= opened) for before, opened in spans]


def candles(moments, symbol=PERP):
    return [candle for moment in moments for candle in moment.candles if candle.symbol == symbol]


def funding(moments, symbol=PERP):
    return [candle.funding for candle in candles(moments, symbol)]


def reschedule(exchange, after_row, hours):
    """From that bar's open on, funding is due every so many hours."""
    at = exchange.time_ms(after_row)
    kept = {due: rate for due, rate in exchange.funding[PERP].items() if due <= at}
    exchange.funding[PERP] = kept | seeded_rates(range(at + hours * HOUR, at + 2000 * HOUR, hours * HOUR))


@pytest.mark.parametrize(("protocol", "symbol"), EXCHANGES.items())
def test_history_and_the_live_feed_give_candles_funding_marks_and_rules(adapter, listen, serve, protocol, symbol):
    exchange = serve(protocol, symbols=[symbol], timeframe="4h", count=500, closed=450)
    size, has_marks = 0.01 if protocol == "okx" else 1, protocol != "hyperliquid"
    frames, defaults = adapter.load_history(exchange.settings(start=START))
    bars, served = frames[symbol], exchange.bars[symbol]
    same(bars.iloc[:, :5], served.assign(volume=served["volume"] / size).iloc[:450])
    assert_allclose(bars["funding"], due_at(exchange, range(450), symbol))
    assert bars["mark"].equals(bars["open"] + MARK_ABOVE) if has_marks else "mark" not in bars
    assert len(bars.attrs["notes"]) == (not has_marks)
    assert (defaults["kind"], defaults["multiplier"], defaults["lot"]) == ("perpetual", size, 0.00001)
    assert 0 < defaults["maker_fee"] < defaults["taker_fee"] < 0.001

    listener = listen(exchange, after=449)
    assert listener.feed.broker_defaults() == defaults
    moments = listener.feed.history(300)
    for row in range(450, 453):
        exchange.close_candles()
        listener.until_row(row)
    live = candles([*moments, *listener.moments], symbol)
    assert_allclose([candle.funding for candle in live], due_at(exchange, range(150, 453), symbol))
    assert [candle.mark for candle in live] == [candle.open + MARK_ABOVE if has_marks else None for candle in live]
    assert not exchange.asked("unknown")


@pytest.mark.parametrize("protocol", ["binance", "bybit", "okx"])
def test_a_spot_symbol_beside_its_perpetual(adapter, listen, serve, protocol):
    exchange = serve(protocol, symbols=[BTC, PERP], timeframe="1h")
    frames, defaults = adapter.load_history(exchange.settings(start=START))
    same(frames[BTC], exchange.bars[BTC].iloc[:100])
    assert (defaults["kind"], defaults["taker_fee"].keys()) == ({PERP: "perpetual"}, {BTC, PERP})
    moments = listen(exchange).feed.history(100)
    assert (funding(moments), funding(moments, BTC)) == (frames[PERP]["funding"].tolist(), [None] * 100)


CARRY = f"""
from engine import Strategy

class Carry(Strategy):
    def on_bar(self, bar):
        if not self.position:
            self.sell(qty=500) if bar.symbol == "{PERP}" else self.buy(qty=5)
"""


def test_a_carry_trade_earns_the_funding_and_is_told_its_fees(serve, tmp_path, capsys):
    exchange = serve("okx", symbols=[BTC, PERP], timeframe="1h")
    (tmp_path / "carry.py").write_text(CARRY)
    (tmp_path / "carry.toml").write_text(exchange.toml(start=START) + '[[strategies]]\nuse = "carry.py"\n')
    backtest.main([str(tmp_path / "carry.toml"), "--out", str(tmp_path / "out"), "--no-report"])
    marks = exchange.bars[PERP]["open"].iloc[2:100] + MARK_ABOVE  # it sells at the open of bar 1
    earned = 500 * 0.01 * (marks * due_at(exchange, range(2, 100))).sum()
    assert json.loads((tmp_path / "out/summary.json").read_text())["carry"]["funding"] == pytest.approx(earned)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"Fees for {PERP}: 0.02% maker and 0.05% taker, from ccxt's table of okx's lowest tier." in printed


@pytest.mark.parametrize("protocol", ["binance", "bybit"])
def test_no_rate_is_lost_when_the_interval_was_shorter_than_today(adapter, serve, protocol):
    exchange = serve(protocol, symbols=[PERP], timeframe="1d", count=60, closed=50)
    reschedule(exchange, 5, hours=1)
    reschedule(exchange, 35, hours=8)
    for fault in TRANSIENT.keys() - {"silence", "403", "empty list", "null rows"}:
        exchange.fail(fault, endpoint="funding")
    exchange.fail("empty list", times=2, endpoint="funding", after=2)
    assert_allclose(history(adapter, exchange, retries=30)["funding"], due_at(exchange, range(50)))


def test_a_cached_perpetual_needs_no_network(adapter, serve):
    exchange = serve(symbols=[PERP], timeframe="1h")
    ends = {"2024-01-02": 0, "2024-01-05": 1}  # the second is within a day of now, so later rates are still looked for
    first = {end: history(adapter, exchange, end=end) for end in ends}
    exchange.fail("dropped", times=10**6, endpoint=None)
    for end, requests in ends.items():
        exchange.requests.clear()
        same(history(adapter, exchange, end=end), first[end])
        assert len(exchange.requests) == requests


def test_a_rate_that_was_published_late_is_fetched_later(adapter, serve):
    exchange = serve(symbols=[PERP], timeframe="1h", closed=98)
    exchange.funding_lag_ms = 3 * HOUR
    assert len(history(adapter, exchange)) == 96
    exchange.funding_lag_ms = 0
    assert_allclose(history(adapter, exchange)["funding"], due_at(exchange, range(98)))


def test_with_less_funding_history_than_candles_the_bars_start_later(adapter, listen, serve):
    exchange = serve("okx", symbols=[PERP], timeframe="1d", count=130, closed=120)
    bars = history(adapter, exchange)
    assert_allclose(bars["funding"].iloc[-89:], due_at(exchange, range(31, 120)))
    assert len(bars) <= 90  # and no position comes into the first
    assert "bars whose funding is unknown" in bars.attrs["notes"][0]
    feed = listen(exchange).feed
    assert_allclose(funding(feed.history(120)), due_at(exchange, range(31, 120)))
    assert feed.status.notes == (f"{PERP} has no warm-up bars before 2024-02-01, because their funding is unknown.",)


def test_a_hole_in_the_rates_stops_a_backtest_and_a_live_run_and_shortens_a_warm_up(adapter, listen, serve):
    exchange = serve(symbols=[PERP], timeframe="1h")
    del exchange.funding[PERP][exchange.time_ms(48)]
    with pytest.raises(UserError, match="missing between 2024-01-02 16:00 and 2024-01-03 08:00"):
        history(adapter, exchange)
    assert len(listen(exchange).feed.history(100)) == 51
    listener = listen(exchange, after=40)
    with pytest.raises(UserError, match=f"lacks a funding rate of {PERP} that was due by 2024-01-03,"):
        listener.until(lambda: False)
    assert listener.moments[-1].time_ms == exchange.time_ms(47)


@pytest.mark.parametrize("hours", [8, 4], ids=["as before", "sooner than before"])
def test_a_bar_waits_for_the_funding_that_is_due_at_it(listen, serve, hours):
    row = (8 + hours) * 60
    exchange = serve(symbols=[BTC, PERP], closed=row - 2)
    reschedule(exchange, 480, hours)
    exchange.funding_lag_ms = 600_000
    listener = listen(exchange, after=row - 4)
    listener.until_row(row - 3)
    exchange.close_candles(5)
    listener.until(lambda: listener.feed.status.state == "stale")
    assert listener.feed.status.detail == f"waiting for the funding rate of {PERP} at 2024-01-01 {8 + hours}:00:00"
    assert listener.moments[-1].time_ms == exchange.time_ms(row - 1)
    exchange.funding_lag_ms = 0
    listener.until_row(row + 2)
    assert funding(listener.moments) == due_at(exchange, range(row - 3, row + 3))
    assert len(candles(listener.moments, BTC)) == 6


def test_a_start_just_after_a_payment_fell_due_waits_for_it(listen, serve):
    exchange = serve(symbols=[PERP], closed=483)
    exchange.funding_lag_ms = 600_000
    listener = listen(exchange, after=479)
    assert [moment.time_ms for moment in listener.feed.history(2)] == [exchange.time_ms(478), exchange.time_ms(479)]
    listener.until(lambda: listener.feed.status.state == "stale")
    assert listener.moments == []


def test_a_longer_interval_holds_nothing_up(listen, serve):
    exchange = serve(symbols=[PERP], timeframe="1h", closed=97)
    reschedule(exchange, 0, hours=4)
    reschedule(exchange, 96, hours=8)
    listener = listen(exchange, after=95)
    for row in range(96, 106):
        listener.until_row(row)
        exchange.close_candles()
    assert funding(listener.moments)[:10] == due_at(exchange, range(96, 106))


def test_a_rate_that_nothing_foretold_goes_into_a_later_bar(listen, serve):
    exchange = serve(symbols=[PERP], timeframe="1h", closed=100)
    listener = listen(exchange, after=98)
    listener.until_row(99)
    exchange.funding[PERP][exchange.time_ms(99)] = 0.005
    for row in (100, 101):
        exchange.close_candles()
        listener.until_row(row)
    assert funding(listener.moments) == [0, 0.005, 0]


def test_the_funding_at_a_candle_that_was_never_traded_is_paid_once_after_a_restart(listen, serve):
    exchange = serve(symbols=[BTC, PERP], closed=484)
    listener = listen(exchange, after=481)
    assert isinstance(listener.feed, FundedFeed)
    listener.feed.continue_from({BTC: exchange.time_ms(481), PERP: exchange.time_ms(479)})
    listener.until_row(483)
    assert funding(listener.moments) == [exchange.funding[PERP][exchange.time_ms(480)], 0]


def test_a_delisted_perpetual_with_no_more_rates_does_not_hold_up_the_others(listen, serve):
    exchange = serve(symbols=[BTC, PERP], closed=479)
    listener = listen(exchange, after=477)
    listener.until_row(478)
    exchange.funding_lag_ms = 4 * HOUR
    exchange.delisted.add(PERP)
    exchange.close_candles(4)
    listener.until_row(482)
    assert (funding(listener.moments), listener.feed.status.delisted) == ([0, 0], (PERP,))


@pytest.mark.parametrize(
    ("protocol", "symbols", "message"),
    [
        ("binance", ["BTC/USD:BTC"], "BTC/USD:BTC is an inverse contract"),
        ("binance", ["BTC/USDT:USDT-250328-60000-C"], "is an option"),
        ("binance", ["BTC/USDT:USDT-250328"], "is a dated future"),
        ("binance", ["ETH/USD:BTC"], "settled in BTC, a second cash currency"),
        ("binance", [BTC, "BTC/USDC:USDC"], "priced in USDC and USDT, but an account has no second cash currency"),
        ("binance", ["BTC/USTD:USTD"], "did you mean 'BTC/USDT:USDT'"),
        ("binanceusdm", [BTC], "binanceusdm has no spot candles"),
        ("kraken", [PERP], "those come from binance, binanceusdm, bybit, hyperliquid, okx only"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(adapter, serve, protocol, symbols, message):
    settings = serve(protocol, symbols=[PERP]).settings(symbols=tuple(symbols), start=START)
    with pytest.raises(UserError, match=message):
        adapter.load_history(settings)
    with pytest.raises(UserError, match=message):
        adapter.open_feed(settings).broker_defaults()
