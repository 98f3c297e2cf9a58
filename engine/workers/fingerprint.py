"""Digests of code and values that are the same in every process, so that a store knows what made its trials."""

import dis
import hashlib
import pickle
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from engine.outputs import file_digest
from engine.plugins import PRIVATE_PREFIX
from engine.workers.sources import Source, is_installed, user_sources

# Text is left out, since it often holds a path, which differs from machine to machine.
_PLAIN = (int, float, type, FunctionType)


def digest(value: object) -> str:
    """Of `value`, the user's code that it reaches, and the files that hold that code."""
    reader = _Reader()
    reader.read(value)
    files = [source.file for source in user_sources(reader.modules).values() if source.file and source.file.is_file()]
    reader.read(sorted(map(file_digest, files)))
    return reader.hash.hexdigest()


def code_digest(value: object, exact: bool) -> str:
    """Of what is in memory. Unless `exact`, of the code and its plain constants alone, since caches may differ."""
    reader = _Reader(plain_only=not exact)
    reader.read(value)
    return reader.hash.hexdigest()


def sources_of(value: object) -> dict[str, Source]:
    reader = _Reader()
    reader.read(value)
    return user_sources(reader.modules)


class _Reader:
    """Reads code from memory, where a file's hash would not do.

    A class in a notebook has no file, a script's file also holds the grid, and a module may be edited after its import.
    """

    def __init__(self, plain_only: bool = False) -> None:
        self._plain_only = plain_only
        self.hash = hashlib.sha256()
        self.modules: set[str] = set()
        self._seen: dict[int, tuple[int, object]] = {}
        self._in_code = False

    def read(self, value: Any) -> None:
        if isinstance(value, str | bytes | int | float | complex | range | None):
            self._text(repr(value))
        elif isinstance(value, Path):
            # A parameter names an input. A path in the code may as well be a log.
            self._text(file_digest(value) if not self._in_code and value.is_file() else str(value))
        elif isinstance(value, tuple):
            self._text(f"tuple {len(value)}")
            for item in value:
                self.read(item)
        elif id(value) in self._seen:
            self._text(f"again {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = (len(self._seen), value)
            outer, self._in_code = self._in_code, self._in_code or isinstance(value, FunctionType)
            self.read(self._parts(value))
            self._in_code = outer

    def _text(self, text: str) -> None:
        self.hash.update(text.encode(errors="backslashreplace") + b"\0")

    def _parts(self, value: Any) -> object:
        match value:
            case np.ndarray() if not value.dtype.hasobject:
                flat = np.ascontiguousarray(value).reshape(-1)
                self.hash.update((np.packbits(flat) if flat.dtype == bool else flat.view(np.uint8)).data)
                return str(value.dtype), value.shape
            case np.ndarray():
                return value.shape, value.ravel().tolist()
            case pd.Series() | pd.DataFrame():
                return tuple(getattr(value, "columns", ())), pd.util.hash_pandas_object(value).to_numpy()
            case Mapping():
                return tuple(sorted(value.items(), key=lambda item: repr(item[0])))
            case list():
                return tuple(value)
            case set() | frozenset():
                return tuple(sorted(value, key=repr))
            case ModuleType():
                self.modules.add(value.__name__)
                return value.__name__.rpartition(".")[2]
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case type() | FunctionType():
                return self._definition(value)
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget
            case cached_property():
                return value.func
            case partial():
                return value.func, value.args, value.keywords
        if (callable(value) or isinstance(value, classmethod)) and hasattr(value, "__wrapped__"):
            return value.__wrapped__
        if not is_installed(type(value).__module__) and hasattr(value, "__dict__"):
            return type(value), vars(value)
        try:
            return type(value), hashlib.sha256(pickle.dumps(value)).hexdigest()
        except Exception:  # a lock, an open file
            return type(value)

    def _definition(self, value: type | FunctionType) -> object:
        if is_installed(value.__module__):
            return value.__module__, value.__qualname__
        self.modules.add(value.__module__ or "")
        if isinstance(value, type):
            own = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith("__") or isinstance(member, FunctionType)
            }
            return value.__name__, value.__bases__, self._kept(own)
        used = {name: value.__globals__[name] for name in self._names(value.__code__) if name in value.__globals__}
        if (value.__module__ or "").startswith(PRIVATE_PREFIX):  # its file says all there is to say of its globals
            used = {name: one for name, one in used.items() if callable(one) or isinstance(one, ModuleType)}
        held = {f"default {place}": one for place, one in enumerate(value.__defaults__ or ())}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                held[name] = cell.cell_contents
        return value.__code__, self._kept(used | held | (value.__kwdefaults__ or {}))

    def _kept(self, values: dict[str, Any]) -> dict[str, Any]:
        if not self._plain_only:
            return values
        return {name: one for name, one in values.items() if isinstance(one, _PLAIN)}

    def _names(self, code: CodeType) -> set[str]:
        """The globals that `code` reads. The modules that it imports are noted on the way."""
        steps = list(dis.get_instructions(code))
        self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        inner = (self._names(one) for one in code.co_consts if isinstance(one, CodeType))
        return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}.union(*inner)
