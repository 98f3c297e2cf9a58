"""One account's memory: numpy arrays that the kernel's `State` points into, and the text that it has numbers for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.kernel.book import heaps_before
from engine.kernel.records import CACHE_LINE, dtype_of
from engine.kernel.state import ABSENT, CANCELLED, NEVER, Asset, Entry, Move, Node, Notice, Order, Request, State
from engine.kernel.step import room_needed

STATE, ASSET, ORDER, ENTRY, MOVE, NOTICE, NODE = map(dtype_of, (State, Asset, Order, Entry, Move, Notice, Node))
_BLANK_REQUEST = Request(**{name: ABSENT for name, hint in Request.__annotations__.items() if hint is float})
_SPARE_ROWS = 1024


class Tables:
    """A table is replaced when it grows, so hold no record of one across a call to the kernel."""

    def __init__(self, symbols: list[str]) -> None:
        self.symbols = symbols
        self.labels = [""]  # tags and oco names
        self._numbers = {"": 0}
        self._state = zeros(1, STATE)
        self.assets = zeros(len(symbols), ASSET)
        self.assets["slot"] = np.arange(len(symbols))
        self.assets["book"]["heaps"] = [heaps_before(slot) for slot in range(len(symbols))]
        self.assets["book"]["period_step"] = self.assets["bar"]["step"] = NEVER
        self.assets["position"]["volume_step"] = self.assets["position"]["stalled_step"] = NEVER
        self.assets["columns"]["delisting_step"] = NEVER
        self.assets["book"]["period"] = self.assets["bar"]["row"] = -1
        self.orders = zeros(1, ORDER)
        self.orders["status"] = CANCELLED
        self.entries, self.moves, self.notices = zeros(0, ENTRY), zeros(0, MOVE), zeros(0, NOTICE)
        self.nodes = zeros(heaps_before(len(symbols)), NODE)
        self.nodes["key"][0] = np.inf
        self.groups = np.zeros(16, np.int32)
        self._attach()

        state, account = self.state, self.state.account
        state.asset_count, state.node_count = len(symbols), len(self.nodes)
        state.request = state.blank_request = _BLANK_REQUEST
        account.step = -1
        account.marked_step = account.wiped_out_step = account.ambiguous_step = account.session_end_step = NEVER
        self.make_room()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "state"}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._attach()
        self.link()

    def _attach(self) -> None:
        self.state = State.from_buffer(self._state.view(np.uint8).data)
        self.address = address_of(self._state)

    def make_room(self, progress: float = 1.0, expected: int = 0) -> None:
        """Enlarge what is nearly full, or cannot take the orders `expected`.

        A run that is `progress` of the way through gets room for the rest at its pace.
        """
        account, most = self.state.account, room_needed(self.state) + 1
        pace = min(1.5 / max(progress, 1e-9), 200.0)
        self.orders = _enlarged(self.orders, account.order_count + 1, most + expected, pace)
        self.entries = _enlarged(self.entries, account.entry_count, most + expected, pace)
        self.moves = _enlarged(self.moves, account.move_count, most, 1.0)
        self.notices = _enlarged(self.notices, account.notice_count, most, 1.0)
        self.nodes = _enlarged(self.nodes, self.state.node_count, most, 1.0)
        self.link()

    def link(self) -> None:
        """Point the state at these arrays."""
        state = self.state
        self._saved = np.empty(len(self.nodes), ORDER)
        self.point("trial", "saved", self._saved)
        for name in ("assets", "orders", "entries", "moves", "notices", "nodes", "groups"):
            self._state[name] = address_of(getattr(self, name))
        state.order_room, state.entry_room, state.move_room = len(self.orders), len(self.entries), len(self.moves)
        state.notice_room, state.node_room = len(self.notices), len(self.nodes)

    def point(self, record: str, field: str, values: NDArray[Any]) -> None:
        """Point a field of one of the state's records at an array, which the caller must keep."""
        self._state[record][field] = address_of(values)

    def number(self, label: object) -> int:
        """Of a tag or an oco name."""
        if type(label) is not str:
            label = str(label)
        if label not in self._numbers:
            self._numbers[label] = len(self.labels)
            self.labels.append(label.encode(errors="backslashreplace").decode())  # text that every file can hold
            if len(self.labels) > len(self.groups):
                self.groups = np.concatenate([self.groups, np.zeros_like(self.groups)])
                self._state["groups"] = address_of(self.groups)
        return self._numbers[label]


def zeros(rows: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`np.zeros` walks through a record's fields, which takes twenty times as long."""
    return np.frombuffer(bytearray(rows * dtype.itemsize), dtype)


def address_of(values: NDArray[Any]) -> int:
    return values.ctypes.data


def _enlarged(table: NDArray[Any], used: int, most: int, pace: float) -> NDArray[Any]:
    if used + most <= len(table):
        return table
    rows = int(used * max(pace, 2.0) + 1.25 * most) + _SPARE_ROWS  # unused ones cost no memory
    larger = np.empty(rows * table.itemsize + CACHE_LINE, np.uint8)
    larger = larger[-address_of(larger) % CACHE_LINE :][: rows * table.itemsize]
    larger[: used * table.itemsize] = table.view(np.uint8)[: used * table.itemsize]
    return np.frombuffer(larger, table.dtype)
