"""Declares C structures with annotations, so that Python, numba, numpy and mypy all read one definition."""

import ctypes
import inspect
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, get_origin

import numpy as np

T = TypeVar("T")
R = TypeVar("R", bound="type[Record]")

CACHE_LINE = 64  # bytes

Int8 = Annotated[int, ctypes.c_int8]
Int32 = Annotated[int, ctypes.c_int32]
_SCALARS = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_bool}

if TYPE_CHECKING:

    class Record(ctypes.Structure): ...

    class Pointer(Generic[T]):
        """The first of several records or numbers. It is false while it points nowhere."""

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...

else:
    Record = ctypes.Structure

    class Pointer:
        def __class_getitem__(cls, item: Any) -> Any:
            return ctypes.POINTER(_c_type(item))


def record(kind: R) -> R:
    """Give a `Record` its annotations as fields."""
    kind._fields_ = [(name, _c_type(hint)) for name, hint in inspect.get_annotations(kind).items()]
    return kind


def clear(one: Record) -> None:
    """Set every field to 0."""
    ctypes.memset(ctypes.byref(one), 0, ctypes.sizeof(one))


def prefetch(items: Any, index: int) -> None:
    """Compiled, it starts loading an item that is needed soon, from a pointer or an array. Any index is safe."""


def _c_type(hint: Any) -> Any:
    return hint.__metadata__[0] if get_origin(hint) is Annotated else _SCALARS.get(hint, hint)


def dtype_of(kind: Any) -> np.dtype[Any]:
    """The same layout for numpy, with a pointer as its address."""
    if issubclass(kind, ctypes._Pointer):
        return np.dtype(np.uintp)
    if not issubclass(kind, ctypes.Structure):
        scalar: np.dtype[Any] = np.dtype(kind)
        return scalar
    names = [field[0] for field in kind._fields_]
    formats = [dtype_of(field[1]) for field in kind._fields_]
    offsets = [getattr(kind, name).offset for name in names]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": ctypes.sizeof(kind)})
