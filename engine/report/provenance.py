"""What it takes to repeat a run: the data's hash, the settings and the versions."""

import hashlib
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pandas.util import hash_array

from engine import __version__
from engine.analysis.performance import Performance
from engine.market.series import FIELDS
from engine.market.tape import Tape
from engine.outputs import file_digest
from engine.report.equity import Period

Facts = list[tuple[str, str]]
_LIBRARIES = ("numpy", "pandas", "pyarrow", "numba", "torch", "ccxt")
_LONGEST_VALUE = 20_000


def data_hash(tape: Tape) -> str:
    """SHA-256 of the symbols and their bars as loaded, so the same bars hash alike from any file format."""
    digest = hashlib.sha256()
    for series in tape.series:
        digest.update(f"{series.symbol!r} {len(series)}".encode())
        columns = series.columns()
        for name in ("times", *FIELDS):
            digest.update(np.ascontiguousarray(columns.pop(name)).data)
        for name in sorted(columns):  # funding, dividends and the user's own
            digest.update(name.encode() + hash_array(columns[name]).tobytes())
    return digest.hexdigest()


def provenance(results: Sequence[Performance], main: Performance, periods: Sequence[Period]) -> dict[str, Facts]:
    tape = main.tape
    data = [("SHA-256", data_hash(tape)), ("symbols", _text(", ".join(tape.symbols)))]
    for label, start, stop in [Period("all bars", 0, len(tape)), *periods]:
        stop = min(stop, len(tape))
        if start < stop:
            first, last = (f"{tape.time_at(step):%Y-%m-%d %H:%M}" for step in (start, stop - 1))
            data.append((label, f"{first} to {last} UTC ({stop - start:,})"))
    shared = msgspec.structs.asdict(main.settings)
    strategies = []
    for result in results:
        own = msgspec.structs.asdict(result.settings).items()
        differences = {f"broker.{key}": value for key, value in own if value != shared[key]}
        params = {key: value for key, value in result.params.items() if value is not None}
        strategies.append((result.name, _text(params | differences) or "no parameters"))
    versions = [("candlebus", __version__), ("Python", platform.python_version())]
    versions += [(name, str(sys.modules[name].__version__)) for name in _LIBRARIES if name in sys.modules]
    return {
        "Data": data,
        "Strategies": strategies,
        "Run": [(key, _text(value)) for key, value in msgspec.structs.asdict(main.run).items()],
        "Broker": [(key, _text(value)) for key, value in shared.items()],
        "Versions": versions,
    }


def _text(value: Any) -> str:
    """A report gets passed on, so it shows no folders and no credentials."""
    if isinstance(value, Mapping):
        text = ", ".join(f"{key} = {'hidden' if _is_secret(key, item) else _text(item)}" for key, item in value.items())
    elif isinstance(value, tuple):
        text = ", ".join(map(_text, value)) or "none"
    elif isinstance(value, Path):
        text = f"{value.name} (SHA-256 {file_digest(value):.12})" if value.is_file() else value.name
    else:
        text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _is_secret(key: object, value: object) -> bool:
    return isinstance(value, str) and bool(re.search("secret|passw|token|api_?key|private|webhook", str(key), re.I))
