"""More bids on one bar than the cash can pay for, laid once. Each fill is offered back a little higher."""

from engine import Strategy


class Ladder(Strategy):
    def on_start(self):
        self.bids = []

    def on_bar(self, bar):
        if not self.bids:
            self.bids = [self.buy(400, limit=round(bar.close - 0.01 * rung, 2)) for rung in (4, 3, 2, 1)]
            self.floor = self.buy(1, limit=50, tag="floor")

    def on_fill(self, fill):
        if fill.side == "buy":
            self.sell(fill.qty, limit=round(fill.price + 0.3, 2))
        else:
            self.buy(fill.qty, limit=round(fill.price - 0.3, 2), trail=0.05)
