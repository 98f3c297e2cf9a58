"""Limits, stops, legs and trailing stops, with state that only a replay can bring back."""

from engine import Strategy


class Busy(Strategy):
    def on_start(self):
        self.count = 0

    def on_bar(self, bar):
        self.count += 1
        if self.count == 2:
            self.buy(10, stop_loss=bar.close * 0.8, take_profit=bar.close * 1.2, tag="bracket")
        elif self.count == 5:
            self.buy(5, trail=0.03, tag="trailed")
        elif self.count == 8:
            self.buy(3, limit=bar.close * 0.9, stop_loss=bar.close * 0.7, good_for=500, tag="deep")
        elif self.count % 10 == 0:
            self.buy(1, limit=bar.close * 0.9995, good_for=3, tag=f"dip {self.count}")
