"""Work packed for another process, with the user's modules that it needs. Shipments are sent, never stored."""

import io
import marshal
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import msgspec

import engine
from engine.errors import UserError
from engine.workers.batch import UnsendableError
from engine.workers.fingerprint import code_digest, sources_of
from engine.workers.sources import Source, is_installed

_IMPORTED_AS = uuid.uuid4().hex


@dataclass
class Shipment:
    pickled: bytes  # the work, and then the classes and functions in it that the receiver imports
    sources: dict[str, Source]
    files: dict[Path, bytes | None]  # for a process that may not share our disk; None for a folder
    version: str
    sender: str
    digest: str  # of what the receiver imports, as the sender's memory has it
    exact: bool

    @property
    def is_home(self) -> bool:
        """A cluster's workers may be threads of the sender."""
        return self.sender == _this_process()

    def open(self) -> Callable[[Any], Any]:
        if self.version != engine.__version__:
            raise UserError(f"it has Candlebus {engine.__version__}, and needs {self.version}")
        copies = _write_copies(self.files)
        if not self.is_home:
            _Finder(self.sources, copies).install()
        unpickler = _Unpickler(self.pickled, copies)
        work: Callable[[Any], Any] = unpickler.load()
        if code_digest(unpickler.load(), self.exact) != self.digest:
            raise UserError("your module has changed since it was imported, or Python's version differs")
        return work


def pack(work: Callable[[Any], Any], files: Sequence[Path] | None = None, exact: bool = False) -> Shipment:
    """With `files`, these and the user's modules go along. With `exact`, even the modules' data must be the same."""
    pickler = _Pickler()
    try:
        pickler.dump(work)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise UnsendableError(f"the work cannot be sent to another process ({error})") from None
    found = list(pickler.definitions)
    sources = sources_of(found)
    imported = [one for one in found if one.__module__ in sources and "<locals>" not in one.__qualname__]
    pickler.dump(imported)
    paths = [] if files is None else [*files, *(source.file for source in sources.values() if source.file)]
    contents = {path.absolute(): path.read_bytes() if path.is_file() else None for path in paths if path.exists()}
    digest = code_digest(imported, exact)
    return Shipment(pickler.output.getvalue(), sources, contents, engine.__version__, _this_process(), digest, exact)


def _write_copies(files: dict[Path, bytes | None]) -> dict[Path, Path]:
    """Laid out as the originals are."""
    root = Path(tempfile.mkdtemp(dir=_scratch().name)) if files else Path()
    copies = {path: root.joinpath(*Path(os.path.normpath(path)).parts[1:]) for path in files}
    for path, content in files.items():
        (copies[path] if content is None else copies[path].parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            copies[path].write_bytes(content)
    return copies


def _this_process() -> str:
    return f"{_IMPORTED_AS} {os.getpid()}"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.output = io.BytesIO()
        self.definitions: dict[type | FunctionType, None] = {}  # the user's, in the order met
        super().__init__(self.output)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, msgspec.Meta):  # as in `Count`; it has no pickle of its own
            return partial(msgspec.Meta, **dict(value.__rich_repr__())), ()
        return super().reducer_override(value)

    def persistent_id(self, value: object) -> str | bytes | None:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which errors show
            return marshal.dumps(value)
        if isinstance(value, type | FunctionType) and not is_installed(value.__module__):
            self.definitions[value] = None
        return str(value.absolute()) if isinstance(value, Path) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, copies: dict[Path, Path]) -> None:
        super().__init__(io.BytesIO(data))
        self._copies = copies

    def persistent_load(self, saved: Any) -> Any:
        return marshal.loads(saved) if isinstance(saved, bytes) else self._copies.get(Path(saved), Path(saved))


class _Finder:
    """Imports the user's modules under the names that they have in the sender."""

    def __init__(self, sources: dict[str, Source], copies: dict[Path, Path]) -> None:
        self._sources = sources
        self._copies = copies

    def install(self) -> None:
        # A worker outlives a sweep, and may hold an older version of these modules.
        for name in self._sources:
            sys.modules.pop(name, None)
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if not isinstance(finder, _Finder))]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        if source.file:
            file = self._copies.get(source.file, source.file)
            return spec_from_file_location(name, file, submodule_search_locations=source.folders)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = source.folders
        return spec


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="candlebus-")
