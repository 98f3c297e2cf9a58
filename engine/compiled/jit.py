"""Compiles functions with numba, and caches them on disk."""

import gc
import hashlib
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from filelock import FileLock

from engine.core.runtime import compiled_folder

# No fastmath: results must equal Python's to the bit. Code that allocates nothing needs no reference counts.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_SILENT_SECONDS = 2.0
_announcing = threading.Lock()


def functions_of(module: ModuleType) -> list[Any]:
    return [one for _, one in inspect.getmembers(module, inspect.isfunction) if one.__module__ == module.__name__]


@cache
def source_digest(*modules: Any) -> str:
    return hashlib.sha256(b"".join(Path(inspect.getfile(one)).read_bytes() for one in modules)).hexdigest()[:16]


@cache
def compile_cached(function: Any, signature: tuple[Any, ...], key: str, what: str, **options: Any) -> Any:
    """numba's result for these argument types. Its `entry_point` is called without working out the types again.

    numba's cache overlooks edits to the functions that `function` calls, so `key` must change with all of them that are
    not the kernel's. `what` is named if the compilation takes long.
    """
    dispatcher = numba.njit(**OPTIONS | options)(function)
    with announced(what), compiling(compiled_folder() / key):
        _cache_in(compiled_folder() / key, dispatcher)
        dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def _cache_in(folder: Path, dispatcher: Any) -> None:
    """Without a writable folder, nothing is kept."""
    config: Any = numba.config
    users_choice = config.CACHE_DIR
    if os.access(folder.parent, os.W_OK):
        config.CACHE_DIR = os.fspath(folder)
        dispatcher.enable_caching()
    config.CACHE_DIR = users_choice


@contextmanager
def compiling(path: Path) -> Iterator[None]:
    """One process compiles what belongs at `path`, and any others wait to load its work."""
    lock, was_collecting = FileLock(f"{path}.lock"), gc.isenabled()
    with suppress(OSError):
        lock.acquire()
    gc.disable()  # numba makes so many objects that collecting them would take an eighth of its time
    try:
        yield
    finally:
        lock.release()
        if was_collecting:
            gc.enable()


@contextmanager
def announced(what: str) -> Iterator[None]:
    """Say what is being compiled if it takes long, unless an enclosing call is there to say it."""
    if not _announcing.acquire(blocking=False):
        yield
        return
    timer = threading.Timer(_SILENT_SECONDS, print, [f"Compiling {what} for speed..."], {"file": sys.stderr})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _announcing.release()
