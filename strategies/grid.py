"""Bids at even steps below the price. Each rung that fills is offered one step higher, and then bid for again."""

from engine import Bar, Count, Fill, Strategy


class Grid(Strategy):
    rungs: Count = 10
    step: float = 0.005  # as a fraction of the price
    first: float = 1.0  # how many steps below the price the top rung is
    weight: float = 0.9  # the share of equity that all the rungs hold together

    def on_bar(self, bar: Bar) -> None:
        if self.position or bar.symbol not in self.listed:
            return
        bids, price = self.orders, bar.close * (1 - self.first * self.step)
        if not bids:
            for _ in range(self.rungs):
                self.bid(price)
                price *= 1 - self.step
        elif not [bid for bid in bids if (bid.limit or 0.0) > price * (1 - self.step)]:
            for bid in bids:  # the price has left the grid behind, so the grid follows it
                self.amend(bid, limit=price)
                price *= 1 - self.step

    def on_fill(self, fill: Fill) -> None:
        if fill.side == "sell" and fill.symbol in self.listed:
            self.bid(fill.price / (1 + self.step))

    def bid(self, price: float) -> None:
        self.buy(weight=self.weight / self.rungs / len(self.listed), limit=price, take_profit_frac=self.step)
