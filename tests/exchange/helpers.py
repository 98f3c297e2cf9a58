import threading
import time

from pandas.testing import assert_frame_equal

BTC, ETH = "BTC/USDT", "ETH/USDT"
START = "2024-01-01"


def same(frame, expected):
    assert_frame_equal(frame, expected, check_freq=False, check_exact=True)


def history(adapter, exchange, /, start=START, **keys):
    """The first symbol's bars."""
    return next(iter(adapter.load_history(exchange.settings(start=start, **keys))[0].values()))


def served(moments, symbol=BTC):
    candles = [candle for moment in moments for candle in moment.candles if candle.symbol == symbol]
    return [(c.time_ms, c.open, c.high, c.low, c.close, c.volume) for c in candles]


def expected(exchange, rows, symbol=BTC):
    return [(exchange.time_ms(row), *exchange.bars[symbol].iloc[row]) for row in rows]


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
