"""Holds a coin and is short as much of its perpetual, for as long as the longs pay funding to the shorts."""

from collections.abc import Mapping

from engine import Bar, Strategy, UserError


class FundingCarry(Strategy):
    enter_above: float = 0.08  # the last week's funding, as a yearly rate
    exit_below: float = 0.0
    weight: float = 0.45  # of equity, on each side; without leverage the two must stay under 1

    def on_start(self) -> None:
        by_kind = {self.run_info.broker.of("kind", symbol): symbol for symbol in self.positions}
        if by_kind.keys() != {"spot", "perpetual"} or len(self.positions) != 2:
            raise UserError("funding_carry needs two symbols: a coin, and one whose broker.kind is 'perpetual'")
        self.spot, self.perpetual = by_kind["spot"], by_kind["perpetual"]
        self.rate = self.indicator(lambda bars: bars["funding"].rolling("7D").sum() * 365 / 7, symbol=self.perpetual)

    def on_bars(self, bars: Mapping[str, Bar]) -> None:
        if len(self.listed) < 2:  # one side alone is no hedge
            for symbol in self.listed:
                self.target(0.0, symbol=symbol)
        elif len(bars) == 2:
            held, qty = self.positions[self.spot], 0.0
            if self.rate[-1] > (self.exit_below if held else self.enter_above):
                qty = self.weight * self.equity / bars[self.spot].close
            if abs(held - qty) > 0.1 * qty:  # a smaller drift is not worth the fees
                self.target(qty, symbol=self.spot)
                self.target(-qty, symbol=self.perpetual)
