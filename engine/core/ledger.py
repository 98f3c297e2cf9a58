"""The record of a run. Its arrays have the fields of `Entry`, `Order` and `Move` in `engine.kernel.state`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.kernel.state import FILL


class Carried(NamedTuple):
    """A position that the run began with."""

    qty: float
    price: float  # the last close before the run
    basis: float  # as in an entry


@dataclass
class Ledger:
    first_step: int
    last_step: int
    opening_cash: float
    opening_equity: float
    entries: NDArray[np.void]  # every change to the cash or a position, in order
    orders: NDArray[np.void]  # the order with id n is row n - 1
    moves: NDArray[np.void]
    labels: list[str]  # the text of an order's `tag` and `group`
    multipliers: NDArray[np.float64]  # by slot
    final_equity: float
    final_cash: float
    ambiguous_bars: int
    wiped_out_step: int
    opening_positions: dict[int, Carried] = field(default_factory=dict)  # by slot

    @cached_property
    def fills(self) -> NDArray[np.void]:
        return self.entries if not self.entries["kind"].any() else self.entries_of(FILL)

    @cached_property
    def causes(self) -> NDArray[np.int8]:
        """Each order's, gathered once, since the table may be far larger than the processor's cache."""
        return np.ascontiguousarray(self.orders["cause"])

    def entries_of(self, kind: int) -> NDArray[np.void]:
        entries: NDArray[np.void] = self.entries[self.entries["kind"] == kind]
        return entries
