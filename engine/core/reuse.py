"""Starts each run of a strategy clean, and leaves what it did to be looked at until the next one.

State may live on the instance or, as `closes = []` does, on its class. Before a run, whatever the last run changed on
either is put back. What the user has set in between is kept.
"""

import io
import pickle
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from inspect import isroutine
from types import ModuleType
from typing import Any

from engine.core.parameters import given_parameters
from engine.core.strategy import Strategy

_RECORD = "__changed_by_last_run__"
_running: dict[type, dict[str, "_Snapshot"]] = {}


@contextmanager
def as_new(strategy: Strategy) -> Iterator[None]:
    with ExitStack() as stack:
        # A list given as a parameter may be the caller's, there to be filled.
        stack.enter_context(_undone_next_time(strategy, shared=given_parameters(strategy)))
        for kind in type(strategy).__mro__:
            if kind in _running:  # as in a paper run with two strategies of one class
                for name, snapshot in _running[kind].items():
                    if snapshot.is_mutable and getattr(strategy, name, None) is vars(kind).get(name):
                        setattr(strategy, name, snapshot.copy())
            elif kind is not object and not _is_engines(kind):
                _running[kind] = stack.enter_context(_undone_next_time(kind))
                stack.callback(_running.pop, kind, None)
        yield


@contextmanager
def _undone_next_time(owner: Any, shared: Collection[str] = ()) -> Iterator[dict[str, "_Snapshot"]]:
    """Undo the last run's changes to the attributes of an instance or a class, and record this run's."""
    if _RECORD in vars(owner):
        for name, (left, snapshot) in vars(owner)[_RECORD].items():
            if name in vars(owner) and vars(owner)[name] is left:
                if snapshot:
                    setattr(owner, name, snapshot.copy() if snapshot.has_changed() else snapshot.value)
                else:
                    delattr(owner, name)
        delattr(owner, _RECORD)
    before = {name: _Snapshot(value, name in shared) for name, value in _state(owner).items()}
    try:
        yield before
    finally:
        changed = {
            name: (value, before.get(name))
            for name, value in _state(owner).items()
            if name not in before or before[name].value is not value or before[name].has_changed()
        }
        if changed:
            setattr(owner, _RECORD, changed)


def _state(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if not name.startswith("__")}


class _Snapshot:
    """A value with all that it holds, at any depth. Pickling both copies and compares whatever the user may keep."""

    def __init__(self, value: Any, shared: bool) -> None:
        self.value = value
        is_fixed = shared or isinstance(value, int | float | str | None) or _is_code(value)
        self._pickled, self._left_out = (b"", []) if is_fixed else _Pickler.dumps(value)
        self.is_mutable = bool(self._pickled)
        self._length = len(value) if isinstance(value, list | dict) else None

    def has_changed(self) -> bool:
        if not self.is_mutable:
            return False
        if self._length is not None and len(self.value) != self._length:
            return True
        pickled, left_out = _Pickler.dumps(self.value)
        return pickled != self._pickled or not all(map(_is_same, left_out, self._left_out))

    def copy(self) -> Any:
        return _Unpickler(self._pickled, self._left_out).load()


class _Pickler(pickle.Pickler):
    """Leaves out code, the engine's objects and things such as open files, which a copy then shares."""

    left_out: list[Any]

    @classmethod
    def dumps(cls, value: Any) -> tuple[bytes, list[Any]]:
        pickler = cls(stream := io.BytesIO(), protocol=4)
        pickler.left_out = []
        try:
            pickler.dump(value)
        except RecursionError:  # such as a long linked list
            return b"", []
        return stream.getvalue(), pickler.left_out

    def reducer_override(self, value: Any) -> Any:
        if value is _LeftOut:
            return NotImplemented
        if not (_is_code(value) or isinstance(value, Strategy) or _is_engines(type(value))):
            with suppress(Exception):
                if not isinstance(recipe := value.__reduce_ex__(4), str):
                    return recipe
        self.left_out.append(value)
        return _LeftOut, (len(self.left_out) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, left_out: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._left_out = left_out

    def find_class(self, module: str, name: str) -> Any:
        return self._left_out.__getitem__  # every other class and function was left out


class _LeftOut:
    """Stands in the pickle for a look-up by index."""


def _is_same(left: Any, right: Any) -> bool:
    return left is right or (isroutine(left) and left == right)  # a method is bound anew each time it is read


def _is_code(value: Any) -> bool:
    return isinstance(value, type | ModuleType | property) or isroutine(value)


def _is_engines(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == __name__.partition(".")[0]
