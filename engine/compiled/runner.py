"""Runs a compiled strategy for a `Trader`: shows it the bars, carries its attributes, and answers its calls."""

from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from engine.compiled import api, handles
from engine.compiled.code import Code
from engine.compiled.program import ONLY_DELIVER, program_for
from engine.compiled.times import Time
from engine.core.indicators import Indicator
from engine.core.orders import Order
from engine.core.parameters import parameter_types
from engine.core.strategy import Strategy
from engine.core.tables import address_of
from engine.kernel.records import dtype_of
from engine.market.series import FIELDS, as_datetime

if TYPE_CHECKING:
    from engine.core.trader import Trader

_RUN, _CURSOR, _TEXT, _KNOWN = map(dtype_of, (handles.Run, handles.Cursor, handles.Text, handles.Known))
_NUMBERS = {"b": types.boolean, "i": types.int64, "u": types.int64, "f": types.float64}
_STAGE = 2**17  # bars between two chances for Ctrl-C
_NONE_DUE = np.empty(0, np.int64)


class Texts:
    """Strings that compiled code can read in place."""

    def __init__(self, strings: list[str]) -> None:
        self.records = np.zeros(0, _TEXT)
        self._characters: list[NDArray[Any]] = []
        self.extend(strings)

    def extend(self, strings: list[str]) -> None:
        """Take in those of `strings` that come after the ones it has."""
        if len(strings) > len(self.records):
            self.records = np.resize(self.records, 2 * len(strings))
        for text in strings[len(self._characters) :]:
            codes = [*map(ord, text), 0]
            characters = np.array(codes, np.min_scalar_type(max(codes)))
            self.records[len(self._characters)] = address_of(characters), len(text), characters.itemsize, text.isascii()
            self._characters.append(characters)


_WORDS = Texts(list(api.WORDS))


class Runner:
    def __init__(self, trader: "Trader") -> None:
        self.trader, self.broker, self.strategy = trader, trader.broker, trader.strategy
        self.broker.compile()
        count = len(trader.cursors)
        self._memory = np.zeros(1, _RUN)
        self.run = run = handles.Run.from_buffer(self._memory.view(np.uint8).data)
        self._address = address_of(self._memory)
        self._kept: dict[Any, Any] = {}  # what the run points at, and what that was made from
        self._error: BaseException | None = None
        self._symbols, self._labels = Texts(trader.tape.symbols), Texts([])
        self._cursors = np.zeros(count, _CURSOR)
        self._cursors["slot"], self._cursors["run"] = np.arange(count), self._address
        self._cursors["row"] = [cursor.row for cursor in trader.cursors]
        self._indicators: NDArray[np.int64] = np.zeros((len(trader.indicators), count), np.int64)
        known = np.zeros(1024 << count.bit_length() >> 4, _KNOWN)
        tables = {"cursor": self._cursors, "cursors": self._cursors, "indicators": self._indicators, "known": known}
        tables |= {"symbols": self._symbols.records, "words": _WORDS.records}
        for name, values in (
            tables | {name: np.arange(count) for name in ("every", "moved", "warm", "listed")}
        ).items():
            self._point(name, values)
        self._memory["states"] = self.broker.address
        run.first_step, run.warmup, run.calls_on_bars = (
            trader.first_step,
            trader.focus.warmup,
            trader.focus.calls_on_bars,
        )
        run.symbol_count, run.known_mask = count, len(known) - 1
        run.listing_changes = run.close_label = run.day_label = -1

        self._code = code = Code(type(self.strategy), trader.focus.calls_on_bars)
        self._tables: dict[str, tuple[NDArray[Any], NDArray[np.bool_]]] = {}
        fields, given, refused = self._attributes()
        self._program = program_for(code, fields, refused, trader.bus.aggregator is not None)
        self._values = (0, *given)
        self._given = dict(zip(fields, given, strict=True))

    def _attributes(self) -> tuple[dict[str, Any], list[Any], dict[str, str]]:
        """The type and value of each that the hooks name, and why any other cannot be used."""
        strategy, code = self.strategy, self._code
        fields, values, refused = {}, [], {}
        for name in sorted(code.names - (code.members.keys() - vars(strategy).keys())):
            is_own = name in vars(strategy) or name in ("warmup", "timeframe")
            if is_own or getattr(type(strategy), name, self) is not getattr(Strategy, name, self):
                value = getattr(strategy, name, None)
            elif name in code.stored and name not in ("position", "cash", "equity", "orders", "history"):
                value = None  # the hooks set it first
            else:
                continue
            if type(value) is int and parameter_types(code.kind).get(name) is float:
                value = float(value)
            if typed := self._typed(name, value):
                fields[name] = typed[0]
                values.append(typed[1])
            else:
                holds = (
                    "numbers, booleans, text, numpy arrays, indicators, orders, lists of numbers and dicts by symbol"
                )
                refused[name] = f"self.{name} is a {type(value).__name__}, and compiled code can use only {holds}"
        return fields, values, refused

    def _typed(self, name: str, value: Any) -> tuple[Any, Any] | None:
        if isinstance(value, bool | int | float | np.bool_ | np.integer | np.floating):
            kind = _NUMBERS.get(np.asarray(value).dtype.kind)
            return kind and (kind, np.asarray(value).item())
        if isinstance(value, Order):
            return api.Order(), (self._address, value.id, 0)
        if isinstance(value, Indicator):
            return self._typed_indicator(value)
        if isinstance(value, dict):
            return self._typed_dict(name, value)
        if isinstance(value, list):
            if value and all(type(one) is str for one in value):
                return types.List(types.unicode_type), value
            if not all(isinstance(one, int | float | np.number) for one in value):
                return None
            if not value or not all(isinstance(one, int) for one in value):
                return types.List(types.float64), [*map(float, value)]
            value = tuple(value)  # it cannot change, since numba would silently cut down a float that is put in it
        if isinstance(value, str | tuple | np.ndarray | np.random.Generator | None):
            try:
                return numba.typeof(value), value
            except (ValueError, numba.NumbaError):
                return None
        return None

    def _typed_indicator(self, indicator: Indicator) -> tuple[Any, Any]:
        values, focus = indicator._values, indicator._focus
        filled = [array for array in values.arrays if len(array)] or values.arrays
        width = filled[0].shape[1] if filled[0].ndim > 1 else 0
        columns = tuple(values.columns or map(str, range(width)))
        for column in columns:
            api.add_column_name(column)
        kind = api.Indicator(np.result_type(*{array.dtype for array in filled}).name, columns, indicator._column)
        number = self.trader.indicators.index(values)
        self._kept["dtype", number] = kind.detail[0]
        return kind, (self._address, number, -1 if focus is self.trader.focus else focus.cursor.slot)

    def _typed_dict(self, name: str, table: dict[Any, Any]) -> tuple[Any, Any] | None:
        slots = self.broker.slots
        if not (
            table.keys() <= slots.keys() and all(isinstance(one, int | float | np.number) for one in table.values())
        ):
            return None
        given = np.array(list(table.values()))
        values, present = np.zeros(len(slots), given.dtype), np.zeros(len(slots), np.bool_)
        for symbol, value in table.items():
            values[slots[symbol]], present[slots[symbol]] = value, True
        self._tables[name] = values, present
        return api.Table(values.dtype.name), (self._address, address_of(values), address_of(present))

    def trade(self, due: NDArray[np.intp] | None, last: int) -> None:
        self._show_bars()
        try:
            while self.broker.now < last:
                until = min(self.broker.now + max(_STAGE // self.run.symbol_count, 1), last)
                count = 0 if due is None else int(due.searchsorted(2 * until, "right"))
                self._enter(_NONE_DUE if due is None else due[:count], until)
                due = due if due is None else due[count:]
        finally:
            self._show_attributes()

    def deliver(self) -> None:
        if self.broker.account.notice_count:
            self._show_bars()
            self._enter(_NONE_DUE, ONLY_DELIVER)
            self._show_attributes()

    def _enter(self, due: NDArray[np.intp], last: int) -> None:
        run, broker, host = self.run, self.broker, self._answer
        run.now, run.wake, run.host = broker.now, broker.wake, id(host)
        self._show_labels()
        try:
            self._values = self._program.entry(self._address, self._values, due, last)
        except handles.HostError:
            assert self._error
            raise self._error from None
        finally:
            self._catch_up()

    def _catch_up(self) -> None:
        """Bring Python's side to where the compiled code is."""
        trader = self.trader
        self.broker.now, self.broker.wake = self.run.now, self.run.wake
        for cursor, row in zip(trader.cursors, self._cursors["row"].tolist(), strict=True):
            cursor.row = row
        trader.focus.cursor = trader.cursors[self.run.cursor[0].slot]

    def _point(self, name: str, values: NDArray[Any]) -> None:
        self._kept[name] = values = np.ascontiguousarray(values)
        self._memory[name] = address_of(values)

    def _keep(self, key: Any, values: NDArray[Any], dtype: Any = None) -> int:
        """The address of a contiguous copy, which is made only when `values` is new."""
        if key not in self._kept or self._kept[key][0] is not values:
            copy = np.ascontiguousarray(values, dtype)
            self._kept[key] = values, copy, address_of(copy)
        return int(self._kept[key][2])

    def _show_bars(self) -> None:
        """As they are now: the tape grows, and a split restates them."""
        trader, shown, columns = self.trader, self.trader.bus.shown, self._cursors["columns"]
        columns["rows"] = [len(cursor.series) for cursor in trader.cursors]
        for name in ("times", *FIELDS):
            columns[name] = [self._keep((name, one.slot), getattr(one.series, name)) for one in trader.cursors]
        for number, indicator in enumerate(trader.indicators):
            if dtype := self._kept.get(("dtype", number)):
                arrays = enumerate(indicator.arrays)
                self._indicators[number] = [self._keep((number, slot), array, dtype) for slot, array in arrays]
        self._point("times", shown.times)
        self.run.moment, self.run.is_aligned = trader.moments_seen(), bool((columns["rows"] == len(shown)).all())
        self._memory["ends_session"] = 0

    def _show_labels(self) -> None:
        self._labels.extend(self.broker.tables.labels)
        self._point("labels", self._labels.records)

    def _show_attributes(self) -> None:
        """For `on_stop`, and for whoever looks at the strategy."""
        for (name, kind), value in zip(self._program.fields.items(), self._values[1:], strict=True):
            if isinstance(kind, api.Table):
                values, present = self._tables[name]
                table = getattr(self.strategy, name)
                table.clear()
                table |= {self.trader.tape.symbols[slot]: values.item(slot) for slot in np.flatnonzero(present)}
            elif isinstance(kind, types.List) and name not in self._code.stored:
                getattr(self.strategy, name)[:] = value
            elif name in self._code.stored and not isinstance(kind, api.Indicator) and value is not self._given[name]:
                setattr(self.strategy, name, self._as_object(kind, value))
                self._given[name] = value

    def _as_object(self, kind: Any, value: Any) -> Any:
        kind = kind.type if isinstance(kind, types.Optional) else kind
        if value is None or not isinstance(kind, handles.Handle):
            return value
        _, first, second = value
        if isinstance(kind, Time):
            return as_datetime(first).date() if second else as_datetime(first)
        return self.broker.order(first) if kind == api.Order() else self.trader.bus.shown.series[first].bar(second)

    def _answer(self, name: str, *arguments: Any) -> int:
        """What `ask_host` calls. An exception cannot cross compiled code, so it is kept for `_enter`."""
        try:
            return int(getattr(self, name)(*arguments) or 0)
        except BaseException as error:
            self.broker.forget_request()
            self._error = error
            return handles.HOST_FAILED

    def call_again(self, outcome: int, action: int, slot: int) -> int:
        self.broker.now = self.run.now
        return self.broker.recover(outcome, action, slot)

    def find_symbol(self, symbol: str) -> int:
        return self.broker.slots.get(symbol, -1)

    def refuse_symbol(self, symbol: str) -> None:
        Strategy._slot(self.strategy, symbol)

    def refuse_key(self, symbol: str) -> None:
        raise KeyError(symbol)

    def number_label(self, label: object) -> int:
        number = self.broker.tables.number(label) if label else 0
        self._show_labels()
        return number

    def need_sessions(self, name: str, value: str) -> int:
        self.broker.need_sessions(name, value)
        return self.number_label(value)

    def show_sessions(self) -> None:
        self.trader.tape.require_calendar("self.session")
        for name in ("ends_session", "ends_week", "ends_month", "session_ends"):
            self._point(name, getattr(self.trader.tape, name))

    def fill_window(self, column: int, n: int, values: NDArray[np.float64]) -> None:
        self._catch_up()
        values[...] = Strategy.window(self.strategy, self.broker.tables.labels[column], n).to_numpy()

    def add_note(self, text: str) -> None:
        Strategy.add_note(self.strategy, text)

    def log(self, event: str, *pairs: Any) -> None:
        self._catch_up()
        self.trader.log(
            event, {name: value for name, value in zip(pairs[::2], pairs[1::2], strict=True) if value is not None}
        )
