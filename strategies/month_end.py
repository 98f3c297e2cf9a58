"""Holds the listed symbols in equal weights, and goes back to those after each month's last close. Needs a calendar."""

from collections.abc import Mapping

from engine import Bar, Strategy


class MonthEnd(Strategy):
    invested: float = 1.0  # the share of equity that is not left in cash

    def on_start(self) -> None:
        self.weights = dict.fromkeys(self.positions, 0.0)
        self.has_begun = False

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        session = self.session
        if not self.has_begun or (session.is_month_end and session.is_last_bar):
            listed = self.listed
            for symbol in self.positions:
                self.weights[symbol] = self.invested / len(listed) if symbol in listed else 0.0
            self.rebalance(self.weights)
            self.has_begun = len(listed) > 0
