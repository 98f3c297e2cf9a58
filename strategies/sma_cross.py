"""Long while the fast moving average is above the slow one, with an equal share of equity for each listed symbol."""

from engine import Bar, Count, Strategy


class SmaCross(Strategy):
    fast: Count = 10
    slow: Count = 30

    def on_start(self) -> None:
        self.spread = self.indicator(
            lambda bars: bars["close"].rolling(self.fast).mean() - bars["close"].rolling(self.slow).mean()
        )

    def on_bar(self, bar: Bar) -> None:
        spread = self.spread[-1]
        if spread > 0 and not self.position and bar.symbol in self.listed:
            self.target(weight=1 / len(self.listed))
        elif spread < 0 and self.position:
            self.close()
