"""Buys an equal weight of each symbol after its first bar, and keeps it."""

from engine import Bar, Strategy


class BuyAndHold(Strategy):
    def on_start(self) -> None:
        self.unbought = {symbol for symbol, position in self.positions.items() if not position}

    def on_bar(self, bar: Bar) -> None:
        if bar.symbol in self.unbought:
            self.unbought.remove(bar.symbol)
            self.target(weight=1 / len(self.positions))
