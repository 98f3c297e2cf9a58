"""Writes every command's files: whole or not at all, and never over an input or a file that is not its own."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock, Timeout

from engine.errors import UserError

Kind = Literal["backtest", "paper run", "sweep"]
MANIFEST = ".candlebus.json"
_SCRATCH = ".writing-"
_PAGE = rb"<!DOCTYPE html>.*<title>[^<]* \xc2\xb7 Candlebus</title>"


class _Manifest(msgspec.Struct):
    """What a folder's last run wrote, and what it was replacing, in case it was killed halfway."""

    kind: str
    files: list[tuple[str, str]]  # a path within the folder, and its SHA-256


class ResultFolder:
    """The folder of one kind of run. A file there is the run's own if such a run wrote it, and nobody changed it."""

    def __init__(self, path: Path, kind: Kind, inputs: Iterable[Path] = ()) -> None:
        self.path = path
        self.kind = kind
        self.inputs = list(inputs)

    def check(self, names: Iterable[str] = ()) -> None:
        """Refuse now, before a long run, if files of these `names` could not be written after it."""
        with naming_failures(self.path):
            self._check(names, self.own_files())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A scratch folder, whose files then take the place of all the last run's. Other files are left alone."""
        with _scratch(self.path) as scratch:
            yield scratch
            old, new = self.own_files(), _digests(scratch, scratch.rglob("*"))
            self._check(new, old)
            manifest = _Manifest(self.kind, sorted({*old.items(), *new.items()}))
            (scratch / MANIFEST).write_bytes(msgspec.json.encode(manifest))
            (scratch / MANIFEST).replace(self.path / MANIFEST)
            for name in new:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(self.path / name)
            for stale in (self.path / name for name in old.keys() - new.keys()):
                if not _is_among(stale, self.inputs):
                    stale.unlink()  # it would contradict the files beside it
                    with suppress(OSError):
                        stale.parent.rmdir()

    def move_to(self, other: Path) -> None:
        """Set the run's own files aside, where the next run will not replace them."""
        with naming_failures(self.path):
            names = self.own_files()
        if names:
            with ResultFolder(other, self.kind, self.inputs).writing() as scratch:
                for name in names:
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(self.path / name, scratch / name)
            with self.writing():
                pass

    def own_files(self) -> dict[str, str]:
        """The SHA-256 of each, by its path within the folder. It raises if another kind of run has the folder."""
        kind, files = _written(self.path)
        if kind not in (None, self.kind):
            raise UserError(f"{self.path} holds the results of a {kind}; give this {self.kind} another folder")
        return files

    def _check(self, names: Iterable[str], own: dict[str, str]) -> None:
        for name in (*names, MANIFEST):
            _check_place(self.path / name, self.inputs, name in own or name == MANIFEST, f"a {self.kind}")


@contextmanager
def writing_file(
    path: Path, is_own: Callable[[Path], bool], writer: str, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """A scratch file that then becomes `path`. See `check_file` for what it may replace."""
    check_file(path, is_own, writer, inputs)
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        with (scratch / path.name).open("r+b") as file:
            os.fsync(file.fileno())
        (scratch / path.name).replace(path)


def check_file(path: Path, is_own: Callable[[Path], bool], writer: str, inputs: Iterable[Path] = ()) -> None:
    """Refuse a file whose content `is_own` does not know. `writer` is for the message, such as "a training run"."""
    with naming_failures(path):
        _check_place(path, inputs, path.is_file() and is_own(path), writer)


def is_page(path: Path) -> bool:
    """Whether it is one of our HTML pages."""
    return begins_with(path, _PAGE)


def begins_with(path: Path, pattern: bytes) -> bool:
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(4096), re.DOTALL))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def new_run_folder(stem: str) -> Path:
    """The next free `runs/STEM-N`, claimed so that no other process takes it."""
    with naming_failures(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := Path("runs", f"{stem}-{number}")).mkdir()
                break
    return folder


@contextmanager
def naming_failures(place: object) -> Iterator[None]:
    """A full disk or a missing permission becomes one line."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {place}: {error.strerror or error}") from None


def _check_place(path: Path, inputs: Iterable[Path], is_own: bool, writer: str) -> None:
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise UserError(f"cannot write to {path.parent}: {blocker} is a file")
    if path.is_dir():
        raise UserError(f"cannot write to {path}: it is a folder; give a file's name")
    if _is_among(path, inputs):
        raise UserError(f"{path} is an input of this run, and would be replaced; write the results elsewhere")
    is_empty = path.is_file() and not path.stat().st_size
    if path.exists() and not is_own and not is_empty:
        raise UserError(f"{path} would be replaced, but is not as {writer} wrote it; move it, or write elsewhere")


def _is_among(path: Path, inputs: Iterable[Path]) -> bool:
    return path.exists() and any(one.exists() and path.samefile(one) for one in inputs)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Inside `folder`, so that a file moves into place in one step. Its lock tells it from a killed run's."""
    with naming_failures(folder):
        existed = folder.is_dir()
        folder.mkdir(parents=True, exist_ok=True)
        for abandoned in {path.with_suffix("") for path in folder.glob(f"{_SCRATCH}*")}:
            if re.fullmatch(r"\w{8}", abandoned.name.removeprefix(_SCRATCH)):
                with suppress(Timeout), _locked(abandoned):
                    pass
        try:
            with _locked(scratch := folder / f"{_SCRATCH}{secrets.token_hex(4)}", patience=10):
                scratch.mkdir()
                yield scratch
        finally:
            if not existed and not any(folder.iterdir()):
                folder.rmdir()


@contextmanager
def _locked(scratch: Path, patience: float = 0) -> Iterator[None]:
    """Holds a scratch folder's lock, and then removes both."""
    lock = FileLock(scratch.with_suffix(".lock"), timeout=patience)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _digests(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in paths if path.is_file()}


def _written(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The kind of run that has this folder, and those of its files that are unchanged."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Manifest)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return _recognised(folder)
    inside = {folder / name for name, _ in manifest.files if not Path(name).anchor and ".." not in Path(name).parts}
    files = dict(_digests(folder, inside).items() & set(manifest.files))
    return (manifest.kind, files) if files else _recognised(folder)


# A folder with no manifest was written by version 0.1, or copied without it. Its files are known by how they begin.
_SQLITE, _MODEL = b"SQLite format 3", rb".{8}\{.*candlebus"
_MARKS: dict[str, tuple[Kind, bytes]] = {
    "journal.sqlite": ("paper run", _SQLITE),
    "broker.json": ("paper run", rb'\{\s+"cash": .*"maker_fee": .*"market_fill": '),
    "trials.sqlite": ("sweep", _SQLITE),
    "sweep.json": ("sweep", rb'\{\s+"strategy": .*"best": .*"objective": '),
    "folds.csv": ("sweep", b"fold,fit_start,fit_end,test_start,"),
    "summary.json": ("backtest", rb'\{\s+"[^\n]*": \{\s+"start": [^{]*"periods_per_year": [^{]*"starting_equity": '),
}
_BEGINNINGS = {
    "summary.json": _MARKS["summary.json"][1],
    "report.html": _PAGE,
    "*/fills.csv": b"time,symbol,side,qty,price,fee,liquidity,order_id,",
    "*/orders.csv": b"order_id,time,symbol,side,type,qty,weight,",
    "*/trades.csv": b"symbol,side,qty,entry_time,entry_price,exit_time,exit_price,fees,",
    "*/equity.csv": b"time,equity\n",
}
_BEGINNINGS_BY_KIND: dict[Kind, dict[str, bytes]] = {
    "backtest": {},
    "paper run": {"broker.json": _MARKS["broker.json"][1]}
    | dict.fromkeys(("bars.csv", "warmup.csv"), b"time,symbol,open,high,low,close,volume\n"),
    "sweep": {name: _MARKS[name][1] for name in ("sweep.json", "folds.csv")}
    | {"sweep.html": _PAGE, "trials.csv": rb"(fold,)?trial,[^\n]*score,sharpe,"}
    | dict.fromkeys(("model.safetensors", "fold-*.safetensors"), _MODEL),
}


def _recognised(folder: Path) -> tuple[Kind | None, dict[str, str]]:
    def found(pattern: str, beginning: bytes) -> list[Path]:
        return [path for path in folder.glob(pattern) if path.is_file() and begins_with(path, beginning)]

    kinds = [kind for name, (kind, beginning) in _MARKS.items() if found(name, beginning)]
    if "backtest" not in kinds:  # every kind writes a summary with its other results
        return next(iter(kinds), None), {}
    beginnings = _BEGINNINGS | _BEGINNINGS_BY_KIND[kinds[0]]
    return kinds[0], _digests(folder, (path for pair in beginnings.items() for path in found(*pair)))
