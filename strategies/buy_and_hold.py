"""Holds an equal weight of each symbol, and trades again only when one lists or is delisted."""

from collections.abc import Mapping

from engine import Bar, Strategy


class BuyAndHold(Strategy):
    def on_start(self) -> None:
        self.weights = dict.fromkeys(self.positions, 0.0)
        self.held = {symbol: position != 0 for symbol, position in self.positions.items()}

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        listed, has_changed = self.listed, False
        for symbol in self.positions:
            has_changed |= self.held[symbol] != (symbol in listed)
            self.held[symbol] = symbol in listed
            self.weights[symbol] = 1 / len(listed) if symbol in listed else 0.0
        if has_changed:
            self.rebalance(self.weights)
