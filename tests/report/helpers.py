import numpy as np
import pandas as pd

from engine import Strategy, VectorStrategy, load_strategy, run
from tests.core.helpers import candles, random_bars

MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;%{x}<!--'


class Quoter(Strategy):
    """Quotes on every bar: to buy when flat, and to sell when long."""

    offset: float = 0.005
    tag: str = ""

    def on_bar(self, bar):
        if self.position:
            self.sell(limit=bar.close * (1 + self.offset), good_for=1, tag=self.tag)
        else:
            self.buy(limit=bar.close * (1 - self.offset), good_for=1, tag=self.tag)


class Fader(VectorStrategy):
    """Long after a fall; after a rise, at the weight `otherwise`."""

    sizing = "weight"
    weight: float = 1.0
    otherwise: float = 0.0

    def targets(self, bars):
        return np.where(bars["close"] < bars["open"], self.weight, self.otherwise)


class Idle(Strategy):
    def on_bar(self, bar):
        pass


class Bet(Strategy):
    weight: float = 1.0

    def on_bar(self, bar):
        if not self.position:
            self.target(weight=self.weight)


def from_closes(closes, freq="1D", start="2024-01-01"):
    """Each bar opens at the close before it."""
    closes = np.asarray(closes, float)
    opens = np.concatenate([closes[:1], closes[:-1]])
    columns = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes), "close": closes}
    return pd.DataFrame(columns | {"volume": 1e6}, pd.date_range(start, periods=len(closes), freq=freq, tz="UTC"))


def autoregressive(random, count, memory):
    values = random.normal(size=count + 100)
    return np.convolve(values, memory ** np.arange(100))[100 : count + 100]


def market(seed, count, memory=0.0, drift=0.0):
    """With `memory` below zero, returns revert, and Fader has an edge."""
    returns = 0.01 * autoregressive(np.random.default_rng(seed), count, memory) + drift
    return from_closes(100 * np.exp(np.cumsum(returns)))


def named(name, result):
    result.name = name
    return result


def awkward_runs():
    """Lists of results that a report must cope with."""
    bars = random_bars(1, 300)
    basket = {f"S{seed}": random_bars(seed, 60)[seed % 7 :] for seed in range(40)}
    basket["gone"] = random_bars(99, 5)
    crash = candles([[100, 101, 99, 100]] * 3 + [[40, 41, 39, 40]] * 40)
    return {
        "no fills": [run(bars, Idle)],
        "one bar": [run(bars[:1], Quoter)],
        "two bars": [run(bars[:2], Bet)],
        "flat prices": [run(from_closes([5] * 100), Bet)],
        "wiped out": [run(crash, Bet(weight=5), leverage=5)],
        "short": [run(bars, Fader(otherwise=-1), allow_short=True)],
        "basket": [run(basket, Fader(weight=0.02, otherwise=-0.02), allow_short=True, start="2024-01-10")],
        "halted": [run(bars[:100], Quoter), run(bars, load_strategy("sma_cross"))],
    }
