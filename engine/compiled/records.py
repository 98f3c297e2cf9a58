"""Teaches numba the kernel's records, so that compiled code reads and writes the same bytes as `ctypes` does.

A record is a bare pointer, with no reference count and no copy. From Python it is passed as its address.
"""

import ctypes
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from engine.kernel.records import CACHE_LINE, clear, prefetch

_BYTE = ir.IntType(8)
_WORD = ir.IntType(64)
_OWN_TYPES: dict[Any, Any] = {}


class RecordType(types.Type):
    """A subclass that names a `kind` is that record's type, and can have methods of its own."""

    kind: Any

    def __init_subclass__(cls) -> None:
        _OWN_TYPES[cls.kind] = cls
        register_model(cls)(models.OpaqueModel)

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        super().__init__(kind.__name__)

    @property
    def fields(self) -> dict[str, Any]:
        return dict(self.kind._fields_)


class PointerType(types.Type):
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"{item.__name__}*")


register_model(RecordType)(models.OpaqueModel)
register_model(PointerType)(models.OpaqueModel)


def type_of(kind: Any) -> Any:
    """Every integer is read as 64 bits, as in Python, so that a function is compiled for one set of types."""
    if issubclass(kind, ctypes.Structure):
        return _OWN_TYPES.get(kind, RecordType)(kind)
    if issubclass(kind, ctypes._Pointer):
        return PointerType(kind._type_)
    return {ctypes.c_double: types.float64, ctypes.c_bool: types.boolean}.get(kind, types.int64)


def _stored_as(kind: Any) -> Any:
    if issubclass(kind, ctypes._Pointer):
        return _BYTE.as_pointer()
    return ir.DoubleType() if kind is ctypes.c_double else ir.IntType(8 * ctypes.sizeof(kind))


def _set_apart(builder: Any, access: Any, name: str) -> None:
    """Tell LLVM that no other field shares these bytes, so that it can keep values in registers."""
    module = builder.module
    start = ir.Constant(_WORD, 0)
    kind = module.add_metadata([name, module.add_metadata(["candlebus"]), start])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, start]))


def _load(builder: Any, address: Any, kind: Any, name: str) -> Any:
    if issubclass(kind, ctypes.Structure):
        return address
    value = builder.load(builder.bitcast(address, _stored_as(kind).as_pointer()))
    _set_apart(builder, value, name)
    if kind is ctypes.c_bool:
        return builder.icmp_unsigned("!=", value, _BYTE(0))
    return builder.sext(value, _WORD) if type_of(kind) == types.int64 else value


def _store(builder: Any, address: Any, kind: Any, name: str, value: Any) -> None:
    if issubclass(kind, ctypes.Structure):
        copy = builder.module.declare_intrinsic("llvm.memcpy", [address.type, address.type, _WORD])
        builder.call(copy, [address, value, _WORD(ctypes.sizeof(kind)), ir.IntType(1)(0)])
        return
    stored = _stored_as(kind)
    if isinstance(stored, ir.IntType):
        value = builder.zext(value, stored) if kind is ctypes.c_bool else builder.trunc(value, stored)
    _set_apart(builder, builder.store(value, builder.bitcast(address, stored.as_pointer())), name)


def _field(builder: Any, record: Any, value: Any, name: str) -> tuple[Any, Any, str]:
    address = builder.gep(value, [_WORD(getattr(record.kind, name).offset)], inbounds=True)
    return address, record.fields[name], f"{record.name}.{name}"


def _item(builder: Any, pointer: Any, value: Any, index: Any) -> tuple[Any, Any, str]:
    offset = builder.mul(index, _WORD(ctypes.sizeof(pointer.item)))
    return builder.gep(value, [offset], inbounds=True), pointer.item, pointer.name


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return type_of(record.fields[name]) if name in record.fields else None


@lower_getattr_generic(RecordType)
def _get_field(context: Any, builder: Any, record: Any, value: Any, name: str) -> Any:
    return _load(builder, *_field(builder, record, value, name))


@lower_setattr_generic(RecordType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, arguments[1], given, type_of(record.fields[name]))
    _store(builder, *_field(builder, record, arguments[0], name), value)


@type_callable(operator.getitem)
def _type_get_item(context: Any) -> Any:
    return lambda pointer, index: type_of(pointer.item) if isinstance(pointer, PointerType) else None


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return _load(builder, *_item(builder, signature.args[0], arguments[0], index))


@type_callable(operator.setitem)
def _type_set_item(context: Any) -> Any:
    return lambda pointer, index, value: types.none if isinstance(pointer, PointerType) else None


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, index_type, given = signature.args
    index = context.cast(builder, arguments[1], index_type, types.int64)
    value = context.cast(builder, arguments[2], given, type_of(pointer.item))
    _store(builder, *_item(builder, pointer, arguments[0], index), value)
    return context.get_dummy_value()


type_callable(clear)(lambda context: lambda record: types.none)
type_callable(prefetch)(lambda context: lambda items, index: types.none)


@lower_builtin(clear, RecordType)
def _clear(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cgutils.memset(builder, arguments[0], _WORD(ctypes.sizeof(signature.args[0].kind)), 0)
    return context.get_dummy_value()


@lower_builtin(prefetch, types.Any, types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    items, (first, index) = signature.args[0], arguments
    if isinstance(items, PointerType):
        size = ctypes.sizeof(items.item)
    else:
        size, first = items.dtype.bitwidth // 8, context.make_array(items)(context, builder, first).data
    address = builder.gep(builder.bitcast(first, _BYTE.as_pointer()), [builder.mul(index, _WORD(size))])
    options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # to read, into the nearest cache, as data
    kind = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    for offset in range(0, size, CACHE_LINE):
        builder.call(fetch, [builder.gep(address, [_WORD(offset)]), *options])
    return context.get_dummy_value()


@type_callable(bool)
def _type_truth(context: Any) -> Any:
    return lambda pointer: types.boolean if isinstance(pointer, PointerType) else None


@lower_builtin(bool, PointerType)
def _truth(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.icmp_unsigned("!=", arguments[0], arguments[0].type(None))


@lower_cast(RecordType, PointerType)
def _point_at(context: Any, builder: Any, record: Any, pointer: Any, value: Any) -> Any:
    return value


@unbox(RecordType)
def _from_address(record: Any, address: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.pyapi.long_as_voidptr(address))


def pointer_at(kind: Any) -> Any:
    """A function for compiled code, from an address to a pointer to the records or numbers that are there."""

    def typer(context: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], _BYTE.as_pointer())

        return PointerType(kind)(types.int64), lower

    return intrinsic(typer)


@intrinsic
def copy_items(context: Any, destination: Any, first: Any, source: Any, source_first: Any, count: Any) -> Any:
    """Between two contiguous arrays. numba's slice assignment allocates, and a loop takes far longer."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, given = (context.make_array(signature.args[place])(context, builder, arguments[place]) for place in (0, 2))
        starts = builder.gep(to.data, [arguments[1]]), builder.gep(given.data, [arguments[3]])
        cgutils.raw_memcpy(builder, *starts, arguments[4], source.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.none(destination, types.int64, source, types.int64, types.int64), lower
