"""Holds the symbols that rose most, in equal weights, and chooses again every `every` timestamps."""

from collections.abc import Mapping

import numpy as np

from engine import Bar, Count, Strategy


class MomentumRotation(Strategy):
    lookback: Count = 126
    top: Count = 3
    every: Count = 21

    def on_start(self) -> None:
        self.warmup = self.lookback
        self.growth = self.indicator(lambda bars: (bars["close"] / bars["close"].shift(self.lookback)).fillna(0))
        self.weights = dict.fromkeys(self.positions, 0.0)
        self.timestamps = 0

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        if self.timestamps % self.every == 0:
            for symbol in self.positions:
                self.weights[symbol] = 0.0
            listed = self.listed
            growth = np.zeros(len(listed))
            for place, symbol in enumerate(listed):
                growth[place] = self.growth[symbol][-1]  # 0 for one that is too new
            for _ in range(min(self.top, len(listed))):
                best = growth.argmax()
                if growth[best] > 0:
                    self.weights[listed[best]] = 1 / self.top
                    growth[best] = 0
            self.rebalance(self.weights)
        self.timestamps += 1
