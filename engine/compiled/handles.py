"""The types that stand for Python's objects in a compiled strategy, and its way back into Python.

A handle is three words: the `Run`, and two numbers that say which bar, order or series it is. It owns no memory.
"""

from typing import Any, Final

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_jitable,
    register_model,
    unbox,
)

from engine.compiled.functions import operation
from engine.compiled.records import RecordType
from engine.kernel.records import Int32, Pointer, Record, record
from engine.kernel.state import Columns, State


@record
class Text(Record):
    """A string's characters, as CPython and numba both keep them."""

    address: int
    length: int
    width: int
    is_ascii: int


@record
class Known(Record):
    """A remembered answer to "which number has this text?"."""

    digest: int
    number: int


@record
class Cursor(Record):
    slot: Int32
    row: Int32
    moment: Int32  # of that row
    columns: Columns
    run: int


@record
class Run(Record):
    """For `engine.core.loop`, it is both the broker and the focus."""

    host: int  # the Python function that `ask_host` calls
    now: int
    wake: int
    first_step: int
    moment: int  # the next
    warmup: int
    symbol_count: int
    listed_count: int
    listing_changes: int  # when `listed` was filled
    known_mask: int
    close_label: int  # of "close" and "day", once the calendar has been checked for them
    day_label: int
    calls_on_bars: bool
    is_aligned: bool  # every symbol has a bar at every moment
    states: Pointer[State]
    cursor: Pointer[Cursor]
    cursors: Pointer[Cursor]
    times: Pointer[int]  # by moment
    # Lists of slots.
    every: Pointer[int]
    moved: Pointer[int]
    warm: Pointer[int]
    listed: Pointer[int]
    indicators: Pointer[int]  # the address of each one's values for each slot
    symbols: Pointer[Text]
    labels: Pointer[Text]
    words: Pointer[Text]
    known: Pointer[Known]
    ends_session: Pointer[bool]
    ends_week: Pointer[bool]
    ends_month: Pointer[bool]
    session_ends: Pointer[int]


class RunType(RecordType):
    kind = Run


class CursorType(RecordType):
    kind = Cursor


RUN, CURSOR = RunType(Run), CursorType(Cursor)


class Handle(types.Type):
    """Each subclass is one kind of object. `detail` tells apart those that give different types."""

    def __init__(self, *detail: Any) -> None:
        self.detail = detail
        super().__init__(f"{type(self).__name__}{list(detail) or ''}")

    def __init_subclass__(cls) -> None:
        register_model(cls)(_HandleModel)


class _HandleModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("run", RUN), ("a", types.int64), ("b", types.int64)])


register_model(Handle)(_HandleModel)
for _name in ("run", "a", "b"):
    make_attribute_wrapper(Handle, _name, f"_{_name}")


def maker(kind: Any) -> Any:
    """A function for compiled code, from a run and two numbers to a handle of this type."""

    def typer(context: Any, run: Any, a: Any, b: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return cgutils.make_anonymous_struct(builder, values)

        return kind(RUN, types.int64, types.int64), lower

    return intrinsic(typer)


@unbox(Handle)
def _from_words(kind: Any, words: Any, unboxer: Any) -> Any:
    run, a, b = (unboxer.pyapi.tuple_getitem(words, place) for place in range(3))
    values = [unboxer.pyapi.long_as_voidptr(run), *map(unboxer.pyapi.long_as_longlong, (a, b))]
    return NativeValue(cgutils.make_anonymous_struct(unboxer.builder, values))


@box(Handle)
def _to_words(kind: Any, handle: Any, boxer: Any) -> Any:
    run, a, b = cgutils.unpack_tuple(boxer.builder, handle, 3)
    words = cgutils.pack_array(boxer.builder, [boxer.builder.ptrtoint(run, a.type), a, b])
    return boxer.box(types.UniTuple(types.int64, 3), words)


class Items(Handle, types.IterableType):
    """One item for each slot in a list, whose address and length it holds. `detail` names the function of `ITEMS`."""

    @property
    def item(self) -> tuple[Any, Any]:
        return ITEMS[self.detail[0]]

    @property
    def iterator_type(self) -> Any:
        return _ItemIterator(self)


ITEMS: dict[str, tuple[Any, Any]] = {}  # the function from a run and a slot to an item, and the item's type


class _ItemIterator(types.SimpleIteratorType):
    def __init__(self, items: Items) -> None:
        self.items = items
        super().__init__(f"iter({items})", items.item[1])


@register_model(_ItemIterator)
class _IteratorModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("items", kind.items), ("place", types.EphemeralPointer(types.int64))])


@lower_builtin("getiter", Items)
def _iterate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [values[0], cgutils.alloca_once_value(builder, ir.IntType(64)(0))])


@lower_builtin("iternext", _ItemIterator)
@iternext_impl(RefType.NEW)
def _next_item(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    items, counter = cgutils.unpack_tuple(builder, values[0], 2)
    run, address, count = cgutils.unpack_tuple(builder, items, 3)
    place = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", place, count))
    with builder.if_then(result.is_valid(), likely=True):
        slot = builder.load(builder.gep(builder.inttoptr(address, place.type.as_pointer()), [place]))
        function = context.typing_context.resolve_value_type(signature.args[0].items.item[0])
        call = function.get_call_type(context.typing_context, (RUN, types.int64), {})
        result.yield_(context.get_function(function, call)(builder, [run, slot]))
        builder.store(builder.add(place, place.type(1)), counter)


@operation(len, Items)
def _item_count(items: Any) -> Any:
    return items._b


@operation(bool, Items)
def _has_items(items: Any) -> Any:
    return items._b > 0


@intrinsic
def address_of(context: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, _, values: builder.ptrtoint(values[0], ir.IntType(64))


@intrinsic
def string_of(context: Any, text: Any) -> Any:
    """A numba string over a `Text`'s characters, with no copy."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], ir.IntType(64).as_pointer())
        address, length, width, is_ascii = (builder.load(cgutils.gep(builder, words, place)) for place in range(4))
        string = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        string.data, string.length, string.hash = builder.inttoptr(address, string.data.type), length, length.type(-1)
        string.kind, string.is_ascii = builder.trunc(width, string.kind.type), builder.trunc(is_ascii, string.kind.type)
        return string._getvalue()

    return types.unicode_type(text), lower


class HostError(Exception):
    """The host has kept the real exception, and raises it once the compiled code has returned."""


@intrinsic
def _call_python(context: Any, address: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python, kind = context.get_python_api(builder), signature.args[1]
        gil = python.gil_ensure()
        context.nrt.incref(builder, kind, values[1])  # boxing takes a reference
        boxed = python.from_native_value(kind, values[1], context.get_env_manager(builder))
        answer = python.call(builder.inttoptr(values[0], python.pyobj), boxed)
        number = python.long_as_longlong(answer)
        python.decref(answer)
        python.decref(boxed)
        python.gil_release(gil)
        return number

    return types.int64(types.int64, types.Tuple([types.unliteral(one) for one in arguments])), lower


HOST_FAILED: Final = -(2**62)


@register_jitable(no_cfunc_wrapper=True)
def ask_host(run: Any, arguments: Any) -> Any:
    """Call the `Runner` method that the first argument names, for what is rare or needs Python. It gives an integer."""
    answer = _call_python(run.host, arguments)
    if answer == HOST_FAILED:
        raise HostError
    return answer
