"""Many orders of every kind on each bar, on margin, so that the two fill rules part at once."""

import random

from engine import Strategy


class Crowded(Strategy):
    def on_start(self):
        self.random = random.Random(0)

    def on_fill(self, fill):
        if self.random.random() < 0.2:
            self.buy(20, limit=fill.price * 0.999, good_for=5)

    def on_bar(self, bar):
        for _ in range(2):
            draw, near = self.random.random(), bar.close * 0.001 * self.random.random()
            if draw < 0.2:
                self.buy(150, limit=bar.close - near, stop_loss=bar.close * 0.996, take_profit=bar.close * 1.002)
            elif draw < 0.3:
                self.buy(100, stop=bar.close + near, trail=0.002)
            elif draw < 0.35:
                self.buy(50, stop=bar.close + near, limit=bar.close + 1.1 * near, good_for=9)
            elif draw < 0.5:
                self.sell(100, limit=bar.close + near)
            elif draw < 0.55:
                self.target(weight=self.random.uniform(-100, 150))
            elif draw < 0.6:
                self.cancel_all()
