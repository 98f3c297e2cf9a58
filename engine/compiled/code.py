"""Finds the code that a strategy's hooks reach. It reads bytecode, since a class from a notebook has no file."""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from keyword import iskeyword
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from engine.core.parameters import class_attribute
from engine.core.strategy import Strategy

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "pandas", "scipy"}


class Code:
    """The methods and properties that a strategy's hooks reach, and a digest of all that they call and read."""

    def __init__(self, kind: type[Strategy], calls_on_bars: bool) -> None:
        self.kind: type = kind
        self.members: dict[str, Any] = {}
        self.names: set[str] = set()
        self.stored: set[str] = set()  # the attributes that the hooks may set
        self.keywords: set[str] = set()
        self._parts: list[Any] = []
        self._seen: set[int] = set()
        for hook in ("on_bar", "on_bars", "on_fill", "on_reject"):
            self.members[hook] = getattr(kind if calls_on_bars or hook != "on_bars" else Strategy, hook)
            self._read(self.members[hook], set())
        self.digest = hashlib.sha256(repr(self._parts).encode(errors="backslashreplace")).hexdigest()

    def _read(self, value: Any, names: set[str]) -> None:
        """`names` are those that the code which reached `value` uses."""
        value = value.py_func if is_jitted(value) else value
        if isinstance(value, np.ndarray):
            self._parts.append((value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
        elif isinstance(value, tuple):
            self._parts.append((type(value).__name__, getattr(value, "_fields", len(value))))
            for item in value:
                self._read(item, names)
        elif isinstance(value, FunctionType) and is_users(value):
            self._parts.append(value.__qualname__)
            if id(value) not in self._seen:
                self._seen.add(id(value))
                self._read_function(value)
        elif isinstance(value, ModuleType | type) and is_users(value):
            for name in sorted(names):
                if hasattr(value, name) and (key := hash((id(value), name))) not in self._seen:
                    self._seen.add(key)
                    self._read(inspect.getattr_static(value, name), names)
        elif isinstance(value, staticmethod):
            self._read(value.__func__, names)
        else:
            self._parts.append(re.sub(r" at 0x\w+", "", repr(value)))

    def _read_function(self, function: FunctionType) -> None:
        instructions, names, stored = bytecode(function.__code__)
        self._parts.append(instructions)
        self.stored |= stored
        for constant in function.__code__.co_consts:  # a call's keywords are a constant tuple
            if isinstance(constant, tuple):
                self.keywords |= {
                    one for one in constant if isinstance(one, str) and one.isidentifier() and not iskeyword(one)
                }
        self._read(function.__defaults__, names)
        for _, value in outside_values(function):
            self._read(value, names)
        if "super" in names and (owner := dict(outside_values(function)).get("__class__")) in self.kind.__mro__:
            for name in sorted(names):
                if isinstance(inherited := getattr(super(owner, self.kind), name, None), FunctionType):
                    self.members[inherited_name(owner.__name__, name)] = inherited
                    self._read(inherited, names)
        for name in sorted(names - self.names):
            self.names.add(name)
            member = class_attribute(self.kind, name)
            member = _as_method(member.__func__) if isinstance(member, staticmethod) else member
            if isinstance(member, FunctionType | property) and member is not vars(Strategy).get(name):
                self.members.setdefault(name, member)
                self._parts.append(name)
                self._read(member.fget if isinstance(member, property) else member, names)


def inherited_name(owner: str, name: str) -> str:
    """Of the method that `super().name` is in class `owner`."""
    return f"{name}_above_{owner}"


def _as_method(function: Any) -> Any:
    return lambda self, *arguments: function(*arguments)


@cache
def bytecode(code: CodeType) -> tuple[str, set[str], set[str]]:
    """What it does, the names that it uses, and the attributes that it sets; with its comprehensions and lambdas."""
    inner = [bytecode(one) for one in code.co_consts if isinstance(one, CodeType)]
    constants = [sorted(map(repr, one)) if isinstance(one, frozenset) else one for one in code.co_consts]
    constants = [one for one in constants if not isinstance(one, CodeType)]
    shape = (code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_argcount)
    stored = {one.argval for one in dis.get_instructions(code) if one.opname == "STORE_ATTR"}
    return (
        repr((shape, constants, [one[0] for one in inner])),
        set(code.co_names).union(*(one[1] for one in inner)),
        stored.union(*(one[2] for one in inner)),
    )


def outside_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals and the enclosing variables that it may read."""
    for name in sorted(bytecode(function.__code__)[1] & function.__globals__.keys()):
        yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def is_users(value: Any) -> bool:
    """numba knows some libraries' functions. The user's own are compiled along with the hooks."""
    if isinstance(value, type):
        return issubclass(value, Strategy)
    module = (value.__name__ if isinstance(value, ModuleType) else value.__module__) or ""
    return module.partition(".")[0] not in _LIBRARIES
