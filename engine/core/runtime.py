"""Decides when the kernel stops being interpreted. The results are the same either way, to the bit."""

import hashlib
import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.machine import cache_root

if TYPE_CHECKING:
    from engine.core.machine_code import Exports

# A unit of `State.work` takes about 2 µs to interpret. Loading the compiled kernel takes 20 ms, and compiling it a
# good many seconds.
_WORTH_LOADING = 10_000
_WORTH_COMPILING = 1_500_000
_FAIR_SAMPLE = 30_000
_TRANSLATORS = ("compiled/functions", "compiled/jit", "compiled/kernel", "compiled/records", "core/machine_code")
_SOURCES = Path(__file__).parents[1]

_interpreted_work = 0
_kernel: "Exports | None" = None


def compiled_folder() -> Path:
    """numba's cache overlooks edits to other files, so each state of the sources has its own folder."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or cache_root()) / "compiled" / _sources_digest()


@cache
def _sources_digest() -> str:
    files = [*sorted((_SOURCES / "kernel").glob("*.py")), *(_SOURCES / f"{name}.py" for name in _TRANSLATORS)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def is_loaded() -> bool:
    return _kernel is not None


def compiling_pays(work: int, run_work: int, progress: float) -> bool:
    """Count `work` that was just interpreted, in a run that has done `run_work` in `progress` of its way.

    What the whole process has done counts, since a sweep's runs are each short.
    """
    global _interpreted_work
    _interpreted_work += work
    total = _interpreted_work + (run_work * (1 / progress - 1) if run_work > _FAIR_SAMPLE else 0)
    return is_loaded() or total > _WORTH_COMPILING or (total > _WORTH_LOADING and bool(_cached_kernel()))


def compiled_kernel() -> "Exports":
    global _kernel
    if _kernel is None:
        from engine.core import machine_code

        # `engine.compiled` builds on this package and loads numba, so it is reached by name, as a plug-in is.
        _kernel = machine_code.load(_cached_kernel() or import_module("engine.compiled.kernel").compile_kernel())
    return _kernel


@cache
def _cached_kernel() -> bytes:
    from engine.core import machine_code

    return machine_code.read(machine_code.file_in(compiled_folder()))


def compiled_strategy(trader: Any) -> Any:
    """Compiles the trader's strategy, whose `on_start` has run."""
    return import_module("engine.compiled.runner").Runner(trader)
