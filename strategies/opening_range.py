"""Buys a break above the session's first bars, with a stop at their low, and is flat by the close. Needs a calendar."""

from engine import Bar, Count, Strategy


class OpeningRange(Strategy):
    opening_bars: Count = 6  # half an hour of five-minute bars

    def on_start(self) -> None:
        self.closes_at = dict.fromkeys(self.positions, 0.0)  # of the session that each symbol last had a bar in
        self.seen = dict.fromkeys(self.positions, 0)  # its bars in that session

    def on_bar(self, bar: Bar) -> None:
        symbol, session = bar.symbol, self.session
        if session.closes_at.timestamp() != self.closes_at[symbol]:
            self.closes_at[symbol], self.seen[symbol] = session.closes_at.timestamp(), 0
        self.seen[symbol] += 1
        if self.seen[symbol] == self.opening_bars and not session.is_last_bar and symbol in self.listed:
            high, low = self.history.high[-self.opening_bars :].max(), self.history.low[-self.opening_bars :].min()
            self.buy(weight=1 / len(self.listed), stop=high, stop_loss=low, good_for="day")
            self.close(at="close")
