"""Seeded markets, settings and strategies. `scenario` and `OneAtATime` also run on release 0.1.0."""

import os

import hypothesis.strategies
import numpy as np

from engine import Strategy
from tests.core.helpers import random_bars

SEEDS = hypothesis.strategies.integers(0, 2**32)


def examples(count):
    """The same few on every run. `EXAMPLES=100 pytest tests/core` tries a hundred times as many."""
    return hypothesis.settings(
        max_examples=count * int(os.environ.get("EXAMPLES", "1")), derandomize=True, deadline=None
    )


def scenario(seed, count=80, **fixed):
    random = np.random.default_rng([seed, 1])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    bars = {}
    for number in range(pick(1, 1, 3)):
        frame = random_bars([seed, number], count, volatility=pick(0.02, 0.02, 0.08))
        bars[f"S{number}"] = frame[random.random(len(frame)) < 0.85].iloc[number * 7 :] if number else frame
    settings = {
        "cash": 1000,
        "maker_fee": pick(0, 0.001, -0.0002),
        "taker_fee": pick(0, 0.002),
        "slippage": pick(0, 0, 0.003),
        "epsilon": pick(0, 0, 0.002),
        "gap_fill": pick("open", "book", "limit"),
        "market_fill": pick("next_open", "next_open", "close"),
        "tick": pick(None, 0.05),
        "lot": pick(None, 0.1, 1),
        "min_notional": pick(None, None, 30),
        "max_volume_share": pick(None, None, 0.1),
        "allow_short": pick(False, True),
        "leverage": pick(1, 1, 3, 20),
        "borrow_rate": pick(0, 0.3),
    }
    return bars, settings | fixed


def random_order(random, close, side, legs):
    order = [{}, {"qty": int(random.integers(1, 60)) / 10}, {"weight": random.uniform(0.05, 1.5)}][random.integers(3)]
    legs = legs and (order or side > 0) and random.random() < 0.4
    options = {
        "limit": (0.4, close * np.exp(random.normal(0, 0.02))),
        "stop": (0.25, close * np.exp(random.normal(0, 0.02))),
        "good_for": (0.6, int(random.integers(1, 5))),
        "stop_loss": (0.7 * legs, close * (1 - side * random.uniform(0.002, 0.04))),
        "take_profit": (0.7 * legs, close * (1 + side * random.uniform(0.002, 0.04))),
        "trail": (0.3 * legs, random.uniform(0.005, 0.05)),
    }
    return order | {name: value for name, (chance, value) in options.items() if random.random() < chance}


class OneAtATime(Strategy):
    """Never has more than one order open, or with `legs` one entry and then its legs."""

    seed: int = 0
    legs: bool = False

    def on_start(self):
        self.random = np.random.default_rng(self.seed)

    def on_bar(self, bar):
        random = self.random
        if self.orders:
            if random.random() < 0.2:
                self.cancel_all()
        elif random.random() < 0.2:
            self.target(weight=random.uniform(-0.5, 2))
        else:
            side = random.choice([1, -1])
            order = random_order(random, bar.close, side, self.legs and not self.position)
            (self.buy if side > 0 else self.sell)(**order)


class RandomOrders(Strategy):
    """Keeps a crowded book, with every kind of call."""

    seed: int = 0
    rate: float = 1.0  # calls per bar

    def on_start(self):
        self.random = np.random.default_rng(self.seed)
        self.equities = {}

    def on_bar(self, bar):
        self.equities[bar.time] = self.equity
        for _ in range(self.random.poisson(self.rate)):
            self.act(bar.close, self.random)

    def act(self, close, random):
        choice, side = random.random(), np.sign(self.position)
        if choice < 0.04:
            self.cancel_all()
        elif choice < 0.08:
            self.close()
        elif choice < 0.14:
            self.target(weight=random.uniform(-0.5, 2))
        elif choice < 0.17:
            self.target(int(random.integers(-5, 9)))
        elif choice < 0.25 and self.orders:
            order, price = self.orders[random.integers(len(self.orders))], close * np.exp(random.normal(0, 0.02))
            if order.limit:
                self.amend(order, limit=price)
        elif choice < 0.3 and side:
            exits = {"stop_loss": close * (1 - side * 0.03), "take_profit": close * (1 + side * 0.03), "trail": 0.02}
            self.protect(**{name: value for name, value in exits.items() if random.random() < 0.6})
        else:
            self.place(close, random.choice([1, -1], p=[0.55, 0.45]), random)

    def place(self, close, side, random):
        order = random_order(random, close, side, legs=side * self.position >= 0)
        has_legs = order.keys() & {"stop_loss", "take_profit", "trail"}
        if "stop_loss" in order and random.random() < 0.3:
            order["stop_loss_frac"] = abs(order.pop("stop_loss") / close - 1)
        flags = {
            "reduce_only": (0.15 * (not has_legs), True),
            "post_only": (0.2 * ("limit" in order and "stop" not in order), True),
            "oco": (0.2, "group"),
        }
        order |= {name: value for name, (chance, value) in flags.items() if random.random() < chance}
        (self.buy if side > 0 else self.sell)(**order)
