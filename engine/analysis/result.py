"""What a run returns. Each table and figure is made when it is first asked for."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.analysis import curves, metrics, tables
from engine.analysis.holding import hold
from engine.analysis.summary import summarise
from engine.analysis.trades import match_lots
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.marks import worth
from engine.market.calendars import periods_per_year
from engine.market.tape import Tape
from engine.market.timeframes import YEAR

if TYPE_CHECKING:
    from engine.analysis.verdict import Verdict


@dataclass(eq=False, repr=False)
class Result:
    name: str
    tape: Tape
    settings: BrokerSettings
    ledger: Ledger
    params: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self)

    @cached_property
    def fills(self) -> pd.DataFrame:
        return tables.fills_table(self.tape, self.ledger)

    @cached_property
    def orders(self) -> pd.DataFrame:
        return tables.orders_table(self.tape, self.ledger)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Round trips, first in first out. `pnl` is net of both fees."""
        return tables.trades_table(self.tape, self.ledger, self.lots)

    @cached_property
    def equity(self) -> "pd.Series[float]":
        """At each close."""
        return pd.Series(self.equity_curve, self.index, name="equity", copy=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Signed units at each close, with a column for each symbol that was ever held."""
        held = curves.fills_by_slot(self.ledger).items()
        columns = {self.tape.symbols[slot]: curves.position_curve(self.ledger, slot, fills) for slot, fills in held}
        return pd.DataFrame(columns, self.index)

    @cached_property
    def holding(self) -> "Result":
        """Buying and holding over the same bars, from the same equity."""
        settings = msgspec.structs.replace(self.settings, cash=self.starting_equity)
        ledger = hold(self.tape, settings, self.ledger.first_step, self.ledger.last_step)
        return Result("buy_and_hold", self.tape, settings, ledger)

    @property
    def final_equity(self) -> float:
        return self.ledger.final_equity

    @property
    def starting_equity(self) -> float:
        return self.ledger.opening_cash + sum(worth(*held) for held in self.ledger.opening_positions.values())

    @property
    def total_return(self) -> float:
        return self.final_equity / self.starting_equity - 1

    @property
    def index(self) -> pd.DatetimeIndex:
        """The traded timestamps."""
        return self.tape.index[self.ledger.first_step : self.ledger.last_step + 1]

    @cached_property
    def periods_per_year(self) -> float | None:
        """From the traded bars, if there are enough to tell: symbols listed since may have changed the calendar."""
        times = self.tape.times[self.ledger.first_step : self.ledger.last_step + 1]
        if 1 < len(times) < len(self.tape) and times[-1] - times[0] >= YEAR // 2:
            return periods_per_year(times, self.tape.bar_length)
        return self.tape.periods_per_year

    @cached_property
    def equity_curve(self) -> NDArray[np.float64]:
        return curves.equity_curve(self.tape, self.ledger)

    @cached_property
    def returns(self) -> NDArray[np.float64]:
        return metrics.simple_returns(metrics.with_opening(self.equity_curve, self.starting_equity))

    @cached_property
    def exposure(self) -> curves.Exposure:
        return curves.exposure_curves(self.tape, self.ledger)

    @cached_property
    def lots(self) -> NDArray[np.void]:
        return match_lots(self.tape, self.ledger)

    @cached_property
    def verdict(self) -> "Verdict":
        """Whether it beat holding by more than luck, with bootstrap intervals."""
        from engine.analysis.verdict import judge

        return judge(self)

    def plot(self, symbol: str | None = None) -> Any:
        """A Plotly figure of equity, drawdown, position and one symbol's candles: by default the most traded."""
        from engine.report.notebook import result_figure

        return result_figure(self, symbol)

    def report(self, path: str | Path = "report.html") -> Path:
        """Write the HTML report, and return its path."""
        from engine.report.page import write_report

        write_report([self], Path(path), title=self.name)
        return Path(path)

    def _repr_html_(self) -> str:
        from engine.report.notebook import result_html

        return result_html(self)

    def __repr__(self) -> str:
        from engine.analysis.comparison import comparison_text

        return comparison_text([self])
