"""Finds the user's own modules behind a strategy: those that a store must notice and a cluster must be sent."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from traceback import walk_tb
from types import FrameType

from engine.plugins import PRIVATE_PREFIX


@dataclass(frozen=True)
class Source:
    file: Path | None  # None for a package that is only a folder
    folders: list[str] | None  # a package's


def is_installed(name: str | None) -> bool:
    """Whether a module is part of Python, Candlebus or a library, rather than the user's."""
    if name is None or name == "__main__" or name.startswith(PRIVATE_PREFIX):
        return False
    top = name.partition(".")[0]
    if top == "engine" or (source := _locate(top)) is None:
        return top in sys.modules
    places = [source.file] if source.file else [Path(folder) for folder in source.folders or ()]
    return all(any(map(place.is_relative_to, _library_folders())) for place in places)


def is_users(frame: FrameType) -> bool:
    return not is_installed(frame.f_globals.get("__name__", "engine"))


def place_of(error: BaseException) -> str:
    """The last line of the user's that an error passed through, or else the line that raised it."""
    frames = list(walk_tb(error.__traceback__))
    frame, line = ([place for place in frames if is_users(place[0])] or frames)[-1]
    return f"{Path(frame.f_code.co_filename).name}, line {line}"


def user_sources(names: Iterable[str]) -> dict[str, Source]:
    """These modules, their packages, and every module of the user's that they import, even inside a function."""
    found: dict[str, Source] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in ("", "__main__") or name in found or is_installed(name) or (source := _locate(name)) is None:
            continue
        if source.file and source.file.suffix != ".py":
            continue
        found[name] = source
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        if source.file:
            waiting += _imports(source.file, parent if source.folders is None else name)
    return found


def _imports(file: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):  # it fails when a trial imports it, and is reported there
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _locate(name: str) -> Source | None:
    """Where a module is, without importing it."""
    parent, _, last = name.rpartition(".")
    if name in sys.modules:
        file, folders = (getattr(sys.modules[name], key, None) for key in ("__file__", "__path__"))
    elif not parent and (spec := find_spec(name)):
        file, folders = spec.origin if spec.has_location else None, spec.submodule_search_locations
    elif parent and (package := _locate(parent)):
        return next(filter(None, (_in_folder(Path(folder, last)) for folder in package.folders or ())), None)
    else:
        return None
    return Source(Path(file).absolute() if file else None, None if folders is None else list(folders))


def _in_folder(stem: Path) -> Source | None:
    if (stem / "__init__.py").is_file():
        return Source(stem / "__init__.py", [str(stem)])
    if stem.with_suffix(".py").is_file():
        return Source(stem.with_suffix(".py"), None)
    return Source(None, [str(stem)]) if stem.is_dir() else None


@cache
def _library_folders() -> list[Path]:
    return [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")] + [
        Path(folder) for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages", "DLLs")
    ]
