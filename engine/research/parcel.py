"""A job packed for another process, with the user's modules that it needs. Parcels are sent, never stored."""

import io
import os
import pickle
import sys
import tempfile
import uuid
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

import cloudpickle

import engine
from engine.errors import UserError
from engine.research.fingerprint import code_digest, sources_of
from engine.research.sources import Source
from engine.research.trial import Job
from engine.research.workers import UnsendableError

_IMPORTED_AS = uuid.uuid4().hex


@dataclass
class Parcel:
    job: bytes
    sources: dict[str, Source]
    files: dict[Path, bytes | None]  # for a process that may not share our disk; None for a folder
    version: str
    sender: str
    code: str | None  # a digest, if the strategy is imported there rather than copied from our memory

    def open(self) -> Job:
        if self.version != engine.__version__:
            raise UserError(f"it has Candlebus {engine.__version__}, and the sweep needs {self.version}")
        copies = _write_copies(self.files)
        if self.sender != _this_process():  # a cluster's workers may be threads of the sender
            _Finder(self.sources, copies).install()
        job: Job = _Unpickler(self.job, copies).load()
        if self.code not in (None, code_digest(job.subject.code)):
            raise UserError(
                "the strategy has changed since it was imported, or Python's version differs; restart Python"
            )
        return job


def pack(job: Job, with_files: bool) -> Parcel:
    subject = job.subject
    inputs = [*subject.fixed.values(), *(value for axis in job.axes for value in axis.examples)]
    sources = sources_of((subject.code, [one for one in inputs if not isinstance(one, Path)], job.objective))
    pickler = _Pickler()
    try:
        pickler.dump(job)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise UnsendableError(f"{subject.name} cannot be sent to another process ({error}); use one worker") from None
    files: dict[Path, bytes | None] = {}
    if with_files:
        paths = [one for one in [*inputs, *(source.file for source in sources.values())] if isinstance(one, Path)]
        files = {path.absolute(): path.read_bytes() for path in paths if path.is_file()}
        files |= {folder.absolute(): None for folder in subject.code_folders}
    imported = any(
        one.__module__ in sources and "<locals>" not in getattr(one, "__qualname__", "") for one in subject.code
    )
    code = code_digest(subject.code) if imported else None
    return Parcel(pickler.output.getvalue(), sources, files, engine.__version__, _this_process(), code)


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
        super().__init__(self.output)

    def persistent_id(self, value: object) -> str | None:
        return str(value.absolute()) if isinstance(value, Path) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, copies: dict[Path, Path]) -> None:
        super().__init__(io.BytesIO(data))
        self._copies = copies

    def persistent_load(self, path: Any) -> Path:
        return self._copies.get(Path(path), Path(path))


class _Finder:
    """Imports the user's modules under the names that they have in the sender."""

    def __init__(self, sources: dict[str, Source], copies: dict[Path, Path]) -> None:
        self._sources = sources
        self._copies = copies

    def install(self) -> None:
        # A cluster's worker outlives a sweep, and may hold an older version of these modules.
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
