"""The record of a run, the same whether the broker or a compiled loop made it."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.orders import Order

# `qty` is signed; `cash` and `position` are what the fill left.
FILL = np.dtype(
    [
        ("step", "i8"),
        ("slot", "i8"),
        ("order_id", "i8"),
        ("qty", "f8"),
        ("price", "f8"),
        ("fee", "f8"),
        ("maker", "?"),
        ("cash", "f8"),
        ("position", "f8"),
    ],
    align=True,
)
_PACKED_FILL = struct.Struct("qqqddd?dd")
pack_fill = _PACKED_FILL.pack
FillRow = tuple[int, int, int, float, float, float, bool, float, float]
INTEREST = np.dtype([("step", "i8"), ("amount", "f8"), ("cash", "f8")])
InterestRow = tuple[int, float, float]


class FillLog:
    """Rows of FILL, kept packed: a tuple for each would cost more than the fill itself."""

    def __init__(self) -> None:
        self.packed = bytearray()

    def __len__(self) -> int:
        return len(self.packed) // FILL.itemsize

    def __getitem__(self, key: int | slice) -> Any:
        """A FillRow, or a list of them."""
        rows = range(len(self))[key]
        if isinstance(rows, int):
            return _PACKED_FILL.unpack_from(self.packed, rows * FILL.itemsize)
        return [_PACKED_FILL.unpack_from(self.packed, row * FILL.itemsize) for row in rows]

    def as_array(self) -> NDArray[np.void]:
        return np.frombuffer(bytes(self.packed), FILL)


@dataclass
class Ledger:
    first_step: int
    last_step: int
    opening_cash: float
    fills: NDArray[np.void]
    interest_rows: list[InterestRow] | NDArray[np.void]
    orders: list[Order] | NDArray[np.void]
    final_equity: float
    final_cash: float
    ambiguous_bars: int
    wiped_out_step: int
    opening_positions: dict[int, tuple[float, float]] = field(default_factory=dict)  # slot: units, price

    @cached_property
    def interest(self) -> NDArray[np.void]:
        return np.asarray(self.interest_rows, INTEREST)

    @cached_property
    def tags(self) -> list[str]:
        """Of every order; empty after a compiled loop, which has none."""
        return [order.tag for order in self.orders] if isinstance(self.orders, list) else []

    def order_column(self, name: str, dtype: Any) -> NDArray[Any]:
        """One field of every order. A compiled loop's orders have only the kernel's fields."""
        if isinstance(self.orders, list):
            read: Callable[[Order], Any] = attrgetter(name)
            return np.fromiter(map(read, self.orders), dtype, len(self.orders))
        if name in (self.orders.dtype.names or ()):
            return self.orders[name].astype(dtype)
        return np.zeros(len(self.orders), dtype)
