"""Trials in SQLite, each committed as it finishes."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from engine.errors import UserError
from engine.research.subjects import Window
from engine.research.trial import Outcome

STORE_FILE = "trials.sqlite"
VERSION = 1

_FIELDS = Outcome.__struct_fields__  # the last is the model
_SCHEMA = (
    "CREATE TABLE made_by (part TEXT PRIMARY KEY, digest TEXT NOT NULL)",
    f"CREATE TABLE trials (steps TEXT, params TEXT, {', '.join(_FIELDS)}, PRIMARY KEY (steps, params)) WITHOUT ROWID",
    f"PRAGMA user_version = {VERSION}",
)
_INSERT = f"INSERT OR REPLACE INTO trials VALUES (?, ?{', ?' * len(_FIELDS)})"


class Store:
    def __init__(self, database: sqlite3.Connection, resumed: bool) -> None:
        self._database = database
        self.resumed = resumed

    def outcomes(self, window: Window) -> dict[str, Outcome]:
        """Every trial ever made on these steps, by its parameters' key, without the models."""
        query = f"SELECT params, {', '.join(_FIELDS[:-1])} FROM trials WHERE steps = ?"
        return {key: Outcome(*fields) for key, *fields in self._database.execute(query, [json.dumps(window)])}

    def model(self, window: Window, key: str) -> bytes | None:
        query = "SELECT model FROM trials WHERE steps = ? AND params = ?"
        model: bytes | None = self._database.execute(query, [json.dumps(window), key]).fetchone()[0]
        return model

    def add(self, trials: Iterable[tuple[Window, str, Outcome]]) -> None:
        rows = [(json.dumps(window), key, *msgspec.structs.astuple(outcome)) for window, key, outcome in trials]
        with self._database:
            self._database.executemany(_INSERT, rows)


@contextmanager
def open_store(folder: Path | None, made_by: Mapping[str, str]) -> Iterator[Store]:
    """The store in `folder`, or one that lasts for this sweep. It must hold only trials `made_by` the same things."""
    path = folder / STORE_FILE if folder else ""
    with ExitStack() as stack:
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".sweep.lock", timeout=0))
        except Timeout:
            raise UserError(f"another sweep is running in {folder}; wait for it, or use another folder") from None
        except OSError as error:
            raise UserError(f"cannot write to {folder}: {error.strerror or error}") from None
        try:
            database = stack.enter_context(closing(sqlite3.connect(path)))
            resumed = _prepare(database, path, made_by)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            yield Store(database, resumed)
        except sqlite3.Error as error:
            raise UserError(f"{path}: cannot use it as a sweep's store ({error}); use another folder") from None


def _prepare(database: sqlite3.Connection, path: object, made_by: Mapping[str, str]) -> bool:
    """Whether the store was there already."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise UserError(f"{path} has format {version}, from a newer Candlebus; this one reads {VERSION}, so upgrade")
    if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        with database:
            database.execute("BEGIN")
            for statement in _SCHEMA:
                database.execute(statement)
            database.executemany("INSERT INTO made_by VALUES (?, ?)", made_by.items())
        return False
    stored = dict(database.execute("SELECT part, digest FROM made_by"))
    if changed := [part for part, digest in made_by.items() if stored.get(part) != digest]:
        raise UserError(
            f"{path} holds trials with other {' and '.join(changed)}, which cannot be mixed with these; "
            "use another folder, or delete that one"
        )
    return True
