"""A strategy to start from: buy a breakout, and leave by a trailing stop."""

from engine import Bar, Strategy


class Breakout(Strategy):
    lookback: int = 20
    trail: float = 0.05

    def on_start(self) -> None:
        self.ceiling = self.indicator(lambda bars: bars["high"].rolling(self.lookback).max().shift(1), plot="ceiling")

    def on_bar(self, bar: Bar) -> None:
        if bar.close > self.ceiling[-1] and not self.position and not self.orders:
            self.buy(weight=1 / len(self.listed), trail=self.trail, tag="breakout")
