"""Compiles loops over the kernel, and makes the records that they run on."""

import hashlib
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
import platformdirs
from numba.extending import register_jitable
from numpy.typing import NDArray

from engine.core import ledger
from engine.kernel import crossing, execution, margin, marks, phases, rounding, sizing, state
from engine.market import timeframes
from engine.market.series import FIELDS

Function = TypeVar("Function", bound=Callable[..., Any])

KERNEL = (state, rounding, marks, crossing, sizing, execution, margin, phases)
# The kernel allocates nothing, so it needs no reference counts. No fastmath: results must equal Python's to the bit.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
# The path of a lone order. Inlining the rest too would only lengthen compilation.
_INLINED = (rounding, marks, crossing, sizing)

_SCALARS: dict[Any, Any] = {
    float: "f8",
    int: "i8",
    bool: "?",
    state.Prices: np.dtype([(name, "f8") for name in FIELDS]),
}


def _record_type(kind: type) -> np.dtype[np.void]:
    return np.dtype([(name, _SCALARS[hint]) for name, hint in get_type_hints(kind).items()], align=True)


ACCOUNT = _record_type(state.Account)
HOLDING = _record_type(state.Holding)
TICKET = _record_type(state.Ticket)


def as_records(objects: Sequence[Any], kind: np.dtype[np.void]) -> NDArray[np.void]:
    """Accounts, holdings or tickets as an array that a compiled loop can hand to the kernel."""
    return np.array([_fields(one, kind) for one in objects], kind)


def _fields(one: Any, kind: np.dtype[Any]) -> Any:
    return tuple(_fields(getattr(one, name), kind[name]) for name in kind.names) if kind.names else one


def jitable(function: Function, inline: bool = True) -> Function:
    """Let compiled code call `function`, which must not allocate. It stays an ordinary function for Python."""
    return register_jitable(forceinline=inline, **OPTIONS)(function)


def compile_loop(function: Function, *uses: ModuleType) -> Function:
    """`function`, which must not allocate, compiled on its first call and cached on disk.

    numba's cache overlooks edits to other files, so each state of the sources gets its own folder. `uses` names any
    modules, besides the kernel and the function's own, whose code it calls.
    """
    files = [inspect.getfile(one) for one in (*KERNEL, ledger, timeframes, *uses, function)] + [__file__]  # type: ignore[arg-type]
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:16]
    config: Any = numba.config
    users_choice = config.CACHE_DIR
    config.CACHE_DIR = os.fspath(Path(users_choice or platformdirs.user_cache_dir("candlebus")) / "compiled" / digest)
    try:
        return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
    finally:
        config.CACHE_DIR = users_choice


for _module in KERNEL:
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            jitable(_function, inline=_module in _INLINED or _function is phases.retarget)
