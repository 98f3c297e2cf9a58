"""Buys a break above the recent high. Once the trade is in profit, its stop moves to break-even and then trails."""

from engine import Bar, Count, Strategy


class Breakout(Strategy):
    lookback: Count = 20
    risk: float = 0.03  # the first stop's distance; a profit of this size moves it to break-even
    trail: float = 0.06

    def on_start(self) -> None:
        self.warmup = self.lookback
        self.highest = self.indicator(lambda bars: bars["high"].rolling(self.lookback).max(), plot="breakout level")

    def on_bar(self, bar: Bar) -> None:
        trade = self.trade
        if trade is not None:
            if trade.best_price >= trade.entry_price * (1 + self.risk):
                self.protect(stop_loss=trade.entry_price, trail=self.trail)
        elif self.orders:
            self.amend(self.orders[0], stop=self.highest[-1])
        elif bar.symbol in self.listed:
            self.buy(weight=1 / len(self.listed), stop=self.highest[-1], stop_loss_frac=self.risk)
