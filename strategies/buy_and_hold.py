"""Holds an equal weight of each symbol, and trades again only when one lists or is delisted."""

from collections.abc import Mapping

from engine import Bar, Strategy


class BuyAndHold(Strategy):
    def on_start(self) -> None:
        self.symbols, self.held = len(self.positions), sum(qty != 0 for qty in self.positions.values())
        self.weights = {symbol: 1 / self.held if qty else 0.0 for symbol, qty in self.positions.items()}

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        if len(bars) == self.held == self.symbols:
            return  # all are held, and all still trade
        listed = self.listed
        if [1 for symbol in listed if self.weights[symbol] != 1 / len(listed)]:
            self.held = len(listed)
            for symbol in self.positions:
                self.weights[symbol] = 1 / self.held if symbol in listed else 0.0
            self.rebalance(self.weights)
