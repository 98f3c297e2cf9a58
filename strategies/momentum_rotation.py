"""Holds the symbols that rose most, in equal weights, and chooses again every `every` timestamps."""

import math
from collections.abc import Mapping

from engine import Bar, Count, Strategy


class MomentumRotation(Strategy):
    lookback: Count = 126
    top: Count = 3
    every: Count = 21

    def on_start(self) -> None:
        self.warmup = self.lookback
        self.momentum = self.indicator(lambda bars: bars["close"] / bars["close"].shift(self.lookback) - 1)
        self.timestamps = 0

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        if self.timestamps % self.every == 0:
            known = [symbol for symbol in self.listed if not math.isnan(self.momentum[symbol][-1])]
            ranked = sorted([(-self.momentum[symbol][-1], symbol) for symbol in known])
            self.rebalance({symbol: 1 / self.top for _, symbol in ranked[: self.top]})
        self.timestamps += 1
