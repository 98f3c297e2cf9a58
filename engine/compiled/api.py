"""`Strategy`'s reads and orders, and the objects that they give, for compiled code.

Nothing here decides anything: it reads the records that Python reads, and fills in the same request for the kernel.
"""

import ctypes
import operator
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, lower_cast
from numba.np.numpy_support import as_dtype

from engine.compiled import handles
from engine.compiled.functions import attribute, helper, method, operation, overload
from engine.compiled.handles import (
    CURSOR,
    ITEMS,
    CursorType,
    Handle,
    Items,
    RunType,
    address_of,
    ask_host,
    maker,
    string_of,
)
from engine.compiled.kernel import call
from engine.compiled.records import pointer_at
from engine.compiled.times import new_time
from engine.kernel import accounting, step
from engine.kernel.book import newest_open, older_open
from engine.kernel.carry import is_listed
from engine.kernel.state import BUY, BY_STRATEGY, REASONS, ROLES, STATUSES
from engine.market.series import FIELDS

ADVICE = "candlebus: "  # starts a typing error that is already in the user's words
WORDS = ("sell", "buy", "taker", "maker", *STATUSES, *ROLES, *REASONS)
_SIDES, _LIQUIDITY, _STATUSES, _ROLES, _REASONS = 0, 2, 4, 4 + len(STATUSES), 4 + len(STATUSES) + len(ROLES)

_ROWS_AHEAD = 128  # how early prices are fetched from memory

_runs_at, _slots_at, _bytes_at = map(pointer_at, (handles.Run, ctypes.c_int64, ctypes.c_int8))


class Self(Handle):
    """A strategy. `engine.compiled.program` makes a subclass for each, and keeps its attributes at address `_a`."""


class Base(Handle):
    """What every strategy inherits. It is a type of its own, so that its methods are compiled once for all."""


@lower_cast(Self, Base)
def _as_base(context: Any, builder: Any, kind: Any, base: Any, strategy: Any) -> Any:
    return strategy


class Bar(Handle): ...  # slot, row


class Order(Handle): ...  # id


class Fill(Handle): ...  # row of the ledger


class Rejection(Handle): ...  # order id


class History(Handle): ...  # slot


class Indicator(Handle):
    """Its number, and a slot or -1 for the current one. `detail` has the dtype, the columns and the one picked."""


class Session(Handle): ...  # step


class RunInfo(Handle): ...


class Window(Handle): ...  # the column's label, and n


class Symbols(Items): ...


class BySymbol(Items):
    """A mapping, such as `positions`. `detail` has "symbol", by which it iterates, and the kind of its values."""


class Table(Handle):
    """A strategy's own dict by symbol: the addresses of its values and of which are there. `detail` has their dtype."""


class Trade(NamedTuple):
    entry_price: float
    entry_time: Any
    bars: int
    profit: float
    best_price: float


_new_bar, _new_order, _new_fill, _new_rejection = map(maker, (Bar(), Order(), Fill(), Rejection()))
_new_history, _new_session, _new_info, _new_window = map(maker, (History(), Session(), RunInfo(), Window()))
BARS = BySymbol("symbol", "bar")
_new_cursors, _new_symbols, _new_bars = map(maker, (Items("cursor"), Symbols("symbol"), BARS))
_new_positions, _new_histories = maker(BySymbol("symbol", "position")), maker(BySymbol("symbol", "history"))


# The broker and the focus of `engine.core.loop`.

attribute(RunType, "state")(lambda run: run.states[0])
method(RunType, "fill")(lambda run, row: _new_fill(run, row, 0))
method(RunType, "rejection")(lambda run, order_id: _new_rejection(run, order_id, 0))
attribute(CursorType, "bar")(lambda cursor: _new_bar(_runs_at(cursor.run)[0], cursor.slot, cursor.row))


@helper
def _call(run: Any, action: int, slot: int) -> Any:
    outcome = call(run.states[0], action, run.now, slot)
    return outcome if outcome >= 0 else ask_host(run, ("call_again", outcome, action, slot))


method(RunType, "call")(_call)


@method(RunType)
def match(run: Any) -> None:
    run.wake = _call(run, step.STEP, 0)


@method(RunType)
def next_moment(run: Any) -> Any:
    moment, count = run.moment, 0
    run.moment = moment + 1
    if run.symbol_count == 1:  # the loop would cost more than a bar on which nothing happens
        _move(run.cursors[0], moment)
        return _new_cursors(run, address_of(run.every), 1)
    for slot in range(run.symbol_count):
        cursor = run.cursors[slot]
        row = cursor.row + 1
        if run.is_aligned or (row < cursor.columns.rows and cursor.columns.times[row] == run.times[moment]):
            _move(cursor, moment)
            run.moved[count] = slot
            count += 1
    return _new_cursors(run, address_of(run.moved), count)


@helper
def _move(cursor: Any, moment: int) -> None:
    cursor.row += 1
    cursor.moment = moment
    if not cursor.row & 7:  # eight prices fill a cache line
        step.expect_bar(cursor.columns, cursor.row + _ROWS_AHEAD)


@method(RunType, "bars")
def _warm_bars(run: Any, cursors: Any) -> Any:
    count = 0
    for cursor in cursors:
        if cursor.row >= run.warmup:
            run.warm[count] = cursor.slot
            count += 1
    if count:
        run.cursor = run.cursors[run.warm[0]]
    return _new_bars(run, address_of(run.warm), count)


# Symbols and labels are numbers inside. The host is asked for each text once, and the answer is remembered.


@helper
def _number(run: Any, what: str, salt: int, text: Any) -> Any:
    digest, characters = salt, _bytes_at(address_of(text._data))
    for place in range(text._length * text._kind):
        digest = (digest ^ characters[place]) * 1099511628211  # FNV-1a, which may overflow
    known = run.known[(digest ^ (digest >> 29)) & run.known_mask]
    if known.digest != digest:
        known.number = ask_host(run, (what, text))
        known.digest = digest
    return known.number


@helper
def _find(run: Any, symbol: Any) -> Any:
    """Its slot, or -1."""
    return _number(run, "find_symbol", -3750763034362895579, symbol)


@helper
def _slot(run: Any, symbol: Any) -> Any:
    if symbol is None:
        return run.cursor[0].slot
    slot = _find(run, symbol)
    return slot if slot >= 0 else ask_host(run, ("refuse_symbol", symbol))


def _label(run: Any, text: Any) -> Any: ...


@overload(_label)
def _label_for(run: Any, text: Any) -> Any:
    if isinstance(text, types.UnicodeType):
        return lambda run, text: _number(run, "number_label", 7809847782465536322, text)
    return lambda run, text: ask_host(run, ("number_label", text))


# What there is for each symbol.


def _item(name: str, kind: Any, function: Any) -> None:
    ITEMS[name] = (helper(function), kind)


def _add_pairs(name: str) -> None:
    function, kind = ITEMS[name]
    pair = types.Tuple([types.unicode_type, kind])
    _item(f"{name} pair", pair, lambda run, slot: (string_of(run.symbols[slot]), function(run, slot)))


_item("cursor", CURSOR, lambda run, slot: run.cursors[slot])
_item("symbol", types.unicode_type, lambda run, slot: string_of(run.symbols[slot]))
_item("bar", Bar(), lambda run, slot: _new_bar(run, slot, run.cursors[slot].row))
_item("position", types.float64, lambda run, slot: run.states[0].assets[slot].position.qty)
_item("history", History(), lambda run, slot: _new_history(run, slot, 0))
for _name in ("bar", "position", "history"):
    _add_pairs(_name)


@helper
def _place_of(items: Any, symbol: Any) -> Any:
    """Where a symbol is in a list of slots, which ascend; or -1."""
    slot, slots, low, high = _find(items._run, symbol), _slots_at(items._a), 0, items._b
    while low < high:
        middle = (low + high) // 2
        if slots[middle] < slot:
            low = middle + 1
        else:
            high = middle
    return low if low < items._b and slots[low] == slot else -1


operation(operator.contains, Items, types.UnicodeType)(lambda items, symbol: _place_of(items, symbol) >= 0)


@method(Symbols)
def index(symbols: Any, symbol: Any) -> Any:
    place = _place_of(symbols, symbol)
    if place < 0:
        raise ValueError("that symbol is not among these")
    return place


@operation(operator.getitem, Symbols, types.Integer)
def _symbol_at(symbols: Any, place: Any) -> Any:
    if not -symbols._b <= place < symbols._b:
        raise IndexError("there are not so many symbols")
    return string_of(symbols._run.symbols[_slots_at(symbols._a)[place % symbols._b]])


@overload(operator.getitem)
def _value_for(mapping: Any, symbol: Any) -> Any:
    if not (isinstance(mapping, BySymbol) and isinstance(symbol, types.UnicodeType)):
        return None
    item = ITEMS[mapping.detail[1]][0]

    def value(mapping: Any, symbol: Any) -> Any:
        place = _place_of(mapping, symbol)
        if place < 0:
            ask_host(mapping._run, ("refuse_key", symbol))
        return item(mapping._run, _slots_at(mapping._a)[place])

    return value


def _add_view(name: str, kind_for: Any) -> None:
    @method(BySymbol, name, choose=True)
    def view_for(mapping: Any) -> Any:
        new = maker(kind_for(mapping.detail[1]))
        return lambda mapping: new(mapping._run, mapping._a, mapping._b)


_add_view("keys", lambda _: Symbols("symbol"))
_add_view("values", Items)
_add_view("items", lambda value: Items(f"{value} pair"))
method(BySymbol, "get")(lambda mapping, symbol: mapping[symbol] if symbol in mapping else None)  # noqa: SIM401


# Bars, history and indicators. Arrays end at the current bar, and a strategy's indexing is bounds-checked.


def _array_at(dtype: Any, dimensions: int = 1) -> Any:
    """A function for compiled code, from an address, a shape and strides to a read-only array over that memory."""
    kind = types.Array(dtype, dimensions, "C", readonly=True)

    def typer(context: Any, address: Any, shape: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array = context.make_array(kind)(context, builder)
            size = context.get_constant(types.intp, as_dtype(dtype).itemsize)
            shape = [builder.extract_value(values[1], axis) for axis in range(dimensions)]
            strides = [builder.mul(shape[1], size), size] if dimensions > 1 else [size]
            data = builder.inttoptr(values[0], array.data.type)
            context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
            return array._getvalue()

        return kind(types.int64, types.UniTuple(types.int64, dimensions)), lower

    return intrinsic(typer)


def _column_reader(name: str) -> Any:
    def typer(context: Any, cursor: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            columns = context.get_getattr(CURSOR, "columns")(context, builder, CURSOR, values[0], "columns")
            return context.get_getattr(kind, name)(context, builder, kind, columns, name)

        kind = context.resolve_getattr(CURSOR, "columns")
        return context.resolve_getattr(kind, name)(CURSOR), lower

    return intrinsic(typer)


def _add_column(name: str, dtype: Any, shown_as: str) -> None:
    column, array = _column_reader(name), _array_at(dtype)
    if name in FIELDS:
        attribute(Bar, name)(lambda bar: column(bar._run.cursors[bar._a])[bar._b])

    @attribute(History, shown_as)
    def so_far(history: Any) -> Any:
        cursor = history._run.cursors[history._a]
        return array(address_of(column(cursor)), (cursor.row + 1,))


for _name in FIELDS:
    _add_column(_name, types.float64, _name)
_add_column("times", types.NPDatetime("us"), "time")
attribute(Bar, "symbol")(lambda bar: string_of(bar._run.symbols[bar._a]))
attribute(Bar, "time")(lambda bar: new_time(bar._run, bar._run.cursors[bar._a].columns.times[bar._b], 0))
operation(len, History)(lambda history: history._run.cursors[history._a].row + 1)
operation(bool, Bar)(lambda bar: True)


@helper
def _cursor_of(indicator: Any) -> Any:
    return indicator._run.cursor[0] if indicator._b < 0 else indicator._run.cursors[indicator._b]


def _so_far(indicator: Any) -> Any: ...


@overload(_so_far)
def _so_far_for(indicator: Any) -> Any:
    dtype, columns, picked = indicator.detail
    width, array = len(columns), _array_at(numba.from_dtype(np.dtype(dtype)), 2 if columns else 1)

    @helper
    def address(indicator: Any) -> Any:
        return indicator._run.indicators[indicator._a * indicator._run.symbol_count + _cursor_of(indicator).slot]

    if not columns:
        return lambda indicator: array(address(indicator), (_cursor_of(indicator).row + 1,))
    if picked is None:
        return lambda indicator: array(address(indicator), (_cursor_of(indicator).row + 1, width))
    return lambda indicator: array(address(indicator), (_cursor_of(indicator).row + 1, width))[:, picked]


@cache
def _pick_column(indicator: Any, name: str, by_key: bool = False) -> Any:
    dtype, columns, _ = indicator.detail
    new = maker(Indicator(dtype, columns, columns.index(name)))
    if by_key:
        return lambda indicator, key: new(indicator._run, indicator._a, indicator._b)
    return lambda indicator: new(indicator._run, indicator._a, indicator._b)


@cache
def add_column_name(name: str) -> None:
    """Let `indicator.name` pick that column of a DataFrame."""
    chooser = attribute(Indicator, name, choose=True)
    chooser(lambda indicator: _pick_column(indicator, name) if name in indicator.detail[1] else None)


@overload(operator.getitem, literals=True)
def _indicator_item(indicator: Any, key: Any) -> Any:
    if not isinstance(indicator, Indicator):
        return None
    if isinstance(key, types.StringLiteral) and key.literal_value in indicator.detail[1]:
        return _pick_column(indicator, key.literal_value, by_key=True)
    if isinstance(types.unliteral(key), types.UnicodeType):
        new = maker(indicator)
        return lambda indicator, key: new(indicator._run, indicator._a, _slot(indicator._run, key))
    if not isinstance(key, types.Integer | types.SliceType):
        raise TypingError(f"{ADVICE}index an indicator with one integer, slice, symbol or column name at a time")
    if isinstance(key, types.SliceType):
        return lambda indicator, key: _so_far(indicator)[key]

    def value(indicator: Any, key: Any) -> Any:
        values = _so_far(indicator)
        if not -len(values) <= key < len(values):
            raise IndexError("an indicator's index reaches outside the bars so far; set `warmup` to wait for more")
        return values[key]

    return value


operation(len, Indicator)(lambda indicator: _cursor_of(indicator).row + 1)


@helper
def _window_values(window: Any) -> Any:
    run = window._run
    values = np.empty((min(max(window._b, 0), run.moment), len(_listed(run))))
    ask_host(run, ("fill_window", window._a, window._b, values))
    return values


attribute(Window, "values")(_window_values)
method(Window, "to_numpy")(_window_values)


# Orders, fills and rejections.


@helper
def _record(order: Any) -> Any:
    return order._run.states[0].orders[order._a]


@helper
def _time_at(run: Any, step: int) -> Any:
    return new_time(run, run.states[0].timeline.times[max(step, 0)], 0)


@helper
def _or_none(value: float) -> Any:
    return value if value else None


for _kind in (Order, Rejection):
    attribute(_kind, "id" if _kind is Order else "order_id")(lambda order: order._a)
    attribute(_kind, "symbol")(lambda order: string_of(order._run.symbols[_record(order).slot]))
    attribute(_kind, "side")(lambda order: string_of(order._run.words[_SIDES + (_record(order).side == BUY)]))
    attribute(_kind, "reason")(lambda order: string_of(order._run.words[_REASONS + _record(order).cause]))
    attribute(_kind, "tag")(lambda order: string_of(order._run.labels[_record(order).tag]))
attribute(Rejection, "time")(lambda rejection: _time_at(rejection._run, _record(rejection).end_step))
attribute(Order, "qty")(lambda order: _or_none(accounting.order_qty(order._run.states[0], _record(order))))
attribute(Order, "filled")(lambda order: _record(order).filled)
attribute(Order, "limit")(lambda order: _or_none(_record(order).limit))
attribute(Order, "stop")(lambda order: _or_none(_record(order).stop))
attribute(Order, "status")(lambda order: string_of(order._run.words[_STATUSES + _record(order).status]))
attribute(Order, "role")(lambda order: string_of(order._run.words[_ROLES + _record(order).role]))
attribute(Order, "parent_id")(lambda order: _record(order).parent_id)
operation(bool, Order)(lambda order: True)
operation(operator.eq, Order, Order)(lambda one, other: one._a == other._a)
operation(operator.ne, Order, Order)(lambda one, other: one._a != other._a)


@helper
def _entry(fill: Any) -> Any:
    return fill._run.states[0].entries[fill._a]


attribute(Fill, "time")(lambda fill: _time_at(fill._run, _entry(fill).step))
attribute(Fill, "symbol")(lambda fill: string_of(fill._run.symbols[_entry(fill).slot]))
attribute(Fill, "side")(lambda fill: string_of(fill._run.words[_SIDES + (_entry(fill).qty > 0)]))
attribute(Fill, "qty")(lambda fill: abs(_entry(fill).qty))
attribute(Fill, "price")(lambda fill: _entry(fill).price)
attribute(Fill, "fee")(lambda fill: _entry(fill).fee)
attribute(Fill, "liquidity")(lambda fill: string_of(fill._run.words[_LIQUIDITY + _entry(fill).maker]))
attribute(Fill, "order_id")(lambda fill: _entry(fill).order_id)
attribute(Fill, "tag")(lambda fill: _new_order(fill._run, _entry(fill).order_id, 0).tag)

attribute(Session, "is_last_bar")(lambda session: session._run.ends_session[session._a])
attribute(Session, "is_week_end")(lambda session: session._run.ends_week[session._a])
attribute(Session, "is_month_end")(lambda session: session._run.ends_month[session._a])
attribute(Session, "closes_at")(lambda session: new_time(session._run, session._run.session_ends[session._a], 0))
attribute(RunInfo, "symbols")(lambda info: _new_symbols(info._run, address_of(info._run.every), info._run.symbol_count))


# A strategy's own dict by symbol.


def _cell(table: Any, symbol: Any) -> Any: ...


@overload(_cell)
def _cell_for(table: Any, symbol: Any) -> Any:
    values_at = pointer_at(np.ctypeslib.as_ctypes_type(np.dtype(table.detail[0])))
    return lambda table, symbol: (values_at(table._a), _bytes_at(table._b), _slot(table._run, symbol))


@operation(operator.contains, Table, types.UnicodeType)
def _table_has(table: Any, symbol: Any) -> Any:
    _, present, slot = _cell(table, symbol)
    return present[slot] != 0


@operation(operator.getitem, Table, types.UnicodeType)
def _table_value(table: Any, symbol: Any) -> Any:
    values, present, slot = _cell(table, symbol)
    if not present[slot]:
        ask_host(table._run, ("refuse_key", symbol))
    return values[slot]


@overload(operator.setitem)
def _table_store_for(table: Any, symbol: Any, value: Any) -> Any:
    if not isinstance(table, Table):
        return None
    if not np.can_cast(as_dtype(types.unliteral(value)), table.detail[0], "same_kind"):
        raise TypingError(f"{ADVICE}this dict starts with {table.detail[0]} values, so it cannot hold a {value}")

    def store(table: Any, symbol: Any, value: Any) -> None:
        values, present, slot = _cell(table, symbol)
        values[slot] = value
        present[slot] = 1

    return store


@operation(operator.delitem, Table, types.UnicodeType)
def _table_delete(table: Any, symbol: Any) -> None:
    _table_value(table, symbol)
    _, present, slot = _cell(table, symbol)
    present[slot] = 0


helper(_table_value)
method(Table, "get")(lambda table, symbol, default=None: table[symbol] if symbol in table else default)  # noqa: SIM401


# The strategy itself. `engine.compiled.program` gives it those of these that it has not replaced.

READS: dict[str, Any] = {}
METHODS: dict[str, Any] = {}


def _read(function: Any) -> None:
    READS[function.__name__] = function


def _method(function: Any) -> None:
    METHODS[function.__name__] = function


READS["position"] = lambda self: self._run.states[0].assets[self._run.cursor[0].slot].position.qty
READS["positions"] = lambda self: _new_positions(self._run, address_of(self._run.every), self._run.symbol_count)
READS["history"] = lambda self: _new_history(self._run, self._run.cursor[0].slot, 0)
READS["histories"] = lambda self: _new_histories(self._run, address_of(self._run.every), self._run.symbol_count)
READS["cash"] = lambda self: self._run.states[0].account.cash
READS["free_cash"] = lambda self: accounting.free_cash(self._run.states[0].account)
READS["run_info"] = lambda self: _new_info(self._run, 0, 0)
READS["listed"] = lambda self: _listed(self._run)


@_read
def equity(self: Any) -> Any:
    _call(self._run, step.MARK, 0)
    return accounting.equity(self._run.states[0].account)


@_read
def trade(self: Any) -> Any:
    run, slot = self._run, self._run.cursor[0].slot
    asset = run.states[0].assets[slot]
    position = asset.position
    if not position.qty:
        return None
    _call(run, step.UPDATE_TRADE, slot)
    entry_time, bars = _time_at(run, position.entry_step), accounting.bars_held(run.states[0], asset)
    return Trade(position.entry_price, entry_time, bars, accounting.open_profit(asset), position.best_price)


@helper
def _open_ids(run: Any, first_slot: int, last_slot: int, count: int) -> Any:
    """Each symbol's ascend."""
    state, ids = run.states[0], np.empty(count, np.int64)
    for slot in range(last_slot, first_slot - 1, -1):
        order_id = newest_open(state, state.assets[slot])
        while order_id:
            count -= 1
            ids[count] = order_id
            order_id = older_open(state, state.orders[order_id])
    return ids


@_read
def orders(self: Any) -> Any:
    run, slot = self._run, self._run.cursor[0].slot
    ids = _open_ids(run, slot, slot, run.states[0].assets[slot].book.open_count)
    return [_new_order(run, order_id, 0) for order_id in ids]


@_read
def all_orders(self: Any) -> Any:
    run = self._run
    ids = _open_ids(run, 0, run.symbol_count - 1, run.states[0].account.open_count)
    ids.sort()
    return [_new_order(run, order_id, 0) for order_id in ids]


@helper
def _listed(run: Any) -> Any:
    state = run.states[0]
    _call(run, step.STEP, 0)
    if run.listing_changes != state.listing_changes:
        run.listing_changes = state.listing_changes
        run.listed_count = 0
        for slot in range(run.symbol_count):
            if is_listed(state, state.assets[slot]):
                run.listed[run.listed_count] = slot
                run.listed_count += 1
    return _new_symbols(run, address_of(run.listed), run.listed_count)


@_read
def session(self: Any) -> Any:
    if not self._run.ends_session:
        ask_host(self._run, ("show_sessions",))
    return _new_session(self._run, self._run.now, 0)


@helper
def _ask_at_close(run: Any, at: Any) -> None:
    if _label(run, at) != run.close_label:
        run.close_label = ask_host(run, ("need_sessions", "at", at))
    run.states[0].request.at_close = True


def _ask_good_for(run: Any, good_for: Any) -> None: ...


@overload(_ask_good_for)
def _ask_good_for_for(run: Any, good_for: Any) -> Any:
    def for_day(run: Any, good_for: Any) -> None:
        if _label(run, good_for) != run.day_label:
            run.day_label = ask_host(run, ("need_sessions", "good_for", good_for))
        run.states[0].request.for_day = True

    def for_bars(run: Any, good_for: Any) -> None:
        run.states[0].request.good_for = good_for

    return for_day if isinstance(good_for, types.UnicodeType) else for_bars


@helper
def _place(run: Any, action: int, slot: int) -> Any:
    order_id = _call(run, action, slot)
    run.wake = 0
    return order_id


def _order_method(action: int) -> Any:
    def place(
        self: Any,
        qty: Any = None,
        weight: Any = None,
        limit: Any = None,
        stop: Any = None,
        stop_loss: Any = None,
        take_profit: Any = None,
        stop_loss_frac: Any = None,
        take_profit_frac: Any = None,
        trail: Any = None,
        good_for: Any = None,
        at: Any = None,
        reduce_only: Any = None,
        post_only: Any = None,
        oco: Any = None,
        symbol: Any = None,
        tag: Any = None,
    ) -> Any:
        run, request = self._run, self._run.states[0].request
        slot = _slot(run, symbol)
        if at is not None:
            _ask_at_close(run, at)
        if good_for is not None:
            _ask_good_for(run, good_for)
        if qty is not None:
            request.qty = qty
        if weight is not None:
            request.weight = weight
        if limit is not None:
            request.limit = limit
        if stop is not None:
            request.stop = stop
        if stop_loss is not None:
            request.stop_loss = stop_loss
        if take_profit is not None:
            request.take_profit = take_profit
        if stop_loss_frac is not None:
            request.stop_loss_frac = stop_loss_frac
        if take_profit_frac is not None:
            request.take_profit_frac = take_profit_frac
        if trail is not None:
            request.trail = trail
        if reduce_only is not None:
            request.reduce_only = reduce_only
        if post_only is not None:
            request.post_only = post_only
        if tag is not None:
            request.tag = _label(run, tag)
        if oco is not None:
            request.group = _label(run, oco)
        return _new_order(run, _place(run, action, slot), 0)

    return place


METHODS["buy"], METHODS["sell"] = _order_method(step.PLACE_BUY), _order_method(step.PLACE_SELL)


@helper
def _target(run: Any, slot: int, qty: Any, weight: Any, at: Any, tag: Any) -> Any:
    request = run.states[0].request
    if at is not None:
        _ask_at_close(run, at)
    if qty is not None:
        request.qty = qty
    if weight is not None:
        request.weight = weight
    if tag is not None:
        request.tag = _label(run, tag)
    order_id = _place(run, step.SET_TARGET, slot)
    return _new_order(run, order_id, 0) if order_id else None


@_method
def target(self: Any, qty: Any = None, weight: Any = None, at: Any = None, symbol: Any = None, tag: Any = None) -> Any:
    return _target(self._run, _slot(self._run, symbol), qty, weight, at, tag)


@_method
def close(self: Any, symbol: Any = None, at: Any = None, tag: Any = None) -> Any:
    return _target(self._run, _slot(self._run, symbol), 0.0, None, at, tag)


@_method
def rebalance(self: Any, weights: Any) -> None:
    run, wanted = self._run, np.zeros(self._run.symbol_count)
    _read_weights(run, weights, wanted)
    for slot in range(run.symbol_count):
        asset = run.states[0].assets[slot]
        if wanted[slot] or asset.position.qty or asset.book.open_count:
            _target(run, slot, None, wanted[slot], None, None)


def _read_weights(run: Any, weights: Any, wanted: Any) -> None: ...


@overload(_read_weights)
def _read_weights_for(run: Any, weights: Any, wanted: Any) -> Any:
    def from_dict(run: Any, weights: Any, wanted: Any) -> None:
        for symbol, weight in weights.items():
            wanted[_slot(run, symbol)] = weight

    def from_table(run: Any, weights: Any, wanted: Any) -> None:
        for slot in range(run.symbol_count):
            wanted[slot] = weights.get(string_of(run.symbols[slot]), 0.0)

    return from_table if isinstance(weights, Table) else from_dict


@_method
def amend(self: Any, order: Any, qty: Any = None, limit: Any = None, stop: Any = None) -> None:
    request, order_id = self._run.states[0].request, order._a
    request.order_id = order_id
    if qty is not None:
        request.qty = qty
    if limit is not None:
        request.limit = limit
    if stop is not None:
        request.stop = stop
    _place(self._run, step.AMEND, self._run.states[0].orders[order_id].slot)


@_method
def protect(
    self: Any,
    stop_loss: Any = None,
    take_profit: Any = None,
    trail: Any = None,
    trail_after: Any = None,
    symbol: Any = None,
) -> None:
    request, slot = self._run.states[0].request, _slot(self._run, symbol)
    if stop_loss is not None:
        request.stop_loss = stop_loss
    if take_profit is not None:
        request.take_profit = take_profit
    if trail is not None:
        request.trail = trail
    if trail_after is not None:
        request.trail_after = trail_after
    _place(self._run, step.PROTECT, slot)


@_method
def cancel(self: Any, order: Any) -> None:
    if order is not None:
        request = self._run.states[0].request
        request.order_id = order._a
        request.cause = BY_STRATEGY
        _call(self._run, step.CANCEL, 0)


@_method
def cancel_all(self: Any, symbol: Any = None) -> None:
    slot = _slot(self._run, symbol)
    self._run.states[0].request.cause = BY_STRATEGY
    _call(self._run, step.CANCEL_ALL, slot)


@_method
def window(self: Any, column: Any, n: Any) -> Any:
    return _new_window(self._run, _label(self._run, column), n)


@_method
def add_note(self: Any, text: Any) -> None:
    ask_host(self._run, ("add_note", text))


for _name, _function in READS.items():
    attribute(Base, _name)(_function)
for _name, _function in METHODS.items():
    method(Base, _name)(_function)


def log_method(keywords: set[str]) -> Any:
    """numba has no **keywords, so `log` is given every keyword that the strategy's code uses anywhere."""
    names = sorted(keywords - {"self", "event"})
    parameters, pairs = "".join(f", {name}=None" for name in names), "".join(f", {name!r}, {name}" for name in names)
    source = f"lambda self, event{parameters}: ask_host(self._run, ('log', event{pairs}))"
    return eval(source, {"ask_host": ask_host, "__name__": __name__})
