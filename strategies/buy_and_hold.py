"""Holds an equal weight of each symbol, and trades again only when one lists or is delisted."""

from collections.abc import Mapping

from engine import Bar, Strategy


class BuyAndHold(Strategy):
    def on_start(self) -> None:
        self.held = [symbol for symbol, position in self.positions.items() if position]

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        listed = self.listed
        if listed != self.held:
            self.held = listed
            self.rebalance({symbol: 1 / len(listed) for symbol in listed})
