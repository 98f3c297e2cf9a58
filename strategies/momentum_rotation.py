"""Holds the symbols that rose most, in equal weights, and chooses again every `every` timestamps."""

from datetime import datetime

from engine import Bar, Count, Strategy


class MomentumRotation(Strategy):
    lookback: Count = 126
    top: Count = 3
    every: Count = 21

    def on_start(self) -> None:
        self.warmup = self.lookback
        self.momentum = self.indicator(lambda bars: bars["close"] / bars["close"].shift(self.lookback) - 1)
        self.last_time: datetime | None = None
        self.timestamps = 0
        self.last_seen = dict.fromkeys(self.histories, -1)

    def on_bar(self, bar: Bar) -> None:
        # Every symbol's bar is in before the first on_bar of a timestamp, so that call can decide for all.
        if bar.time == self.last_time:
            return
        self.last_time = bar.time
        if self.timestamps % self.every == 0:
            self.rebalance()
        self.timestamps += 1

    def rebalance(self) -> None:
        seen = {symbol: len(history) for symbol, history in self.histories.items()}
        # One with no bar since the last rebalance has stopped trading.
        listed = [symbol for symbol, count in seen.items() if count > max(self.lookback, self.last_seen[symbol])]
        self.last_seen = seen
        leaders = set(sorted(listed, key=lambda symbol: -self.momentum[symbol][-1])[: self.top])
        for symbol in seen:
            self.target(weight=1 / self.top if symbol in leaders else 0, symbol=symbol)
