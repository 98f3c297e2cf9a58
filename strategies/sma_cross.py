"""Long while the fast moving average is above the slow one, with an equal share of equity for each symbol."""

from engine import Bar, Count, Strategy


class SmaCross(Strategy):
    fast: Count = 10
    slow: Count = 30

    def on_start(self) -> None:
        self.spread = self.indicator(
            lambda bars: bars["close"].rolling(self.fast).mean() - bars["close"].rolling(self.slow).mean()
        )
        self.share = 1 / len(self.positions)

    def on_bar(self, bar: Bar) -> None:
        spread = self.spread[-1]
        if spread > 0 and not self.position:
            self.target(weight=self.share)
        elif spread < 0 and self.position:
            self.close()
