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
        bids = self.orders
        if not bids:
            for rung in range(self.rungs):
                self.bid(bar.close * (1 - self.step) ** (rung + self.first))
        elif bar.close * (1 - self.step) ** (self.first + 1) > max([bid.limit or 0.0 for bid in bids]):
            # The price has left the grid behind, so the grid follows it.
            for rung, bid in enumerate(bids):
                self.amend(bid, limit=bar.close * (1 - self.step) ** (rung + self.first))

    def on_fill(self, fill: Fill) -> None:
        if fill.side == "sell":
            self.bid(fill.price / (1 + self.step))

    def bid(self, price: float) -> None:
        share = self.weight / self.rungs / len(self.listed)
        self.buy(weight=share, limit=price, take_profit_frac=self.step)
