"""Trials in SQLite, each committed as it finishes.

Another version of Candlebus may fill and score by other rules. Its tables are set aside whole, as `trials_1` and
`made_by_1` and so on, where they can be read and counted but never reused.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
import pandas as pd
from filelock import FileLock, Timeout

from engine.errors import UserError
from engine.outputs import naming_failures
from engine.research.trial import FIGURES, Outcome
from engine.research.tunables import Window

STORE_FILE = "trials.sqlite"
FORMAT = 2

_VERSION = "Candlebus version"
_FIELDS = Outcome.__struct_fields__  # the last is the model
_SCHEMA = (
    "CREATE TABLE made_by (part TEXT PRIMARY KEY, digest TEXT NOT NULL)",
    f"CREATE TABLE trials (steps TEXT, params TEXT, {', '.join(_FIELDS)}, PRIMARY KEY (steps, params)) WITHOUT ROWID",
    f"PRAGMA user_version = {FORMAT}",
)
_INSERT = f"INSERT OR REPLACE INTO trials VALUES (?, ?{', ?' * len(_FIELDS)})"


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def outcomes(self, window: Window) -> dict[str, Outcome]:
        """Every trial that this version made on these steps, by its parameters' key, without the models."""
        query = f"SELECT params, {', '.join(_FIELDS[:-1])} FROM trials WHERE steps = ?"
        return {key: Outcome(*fields) for key, *fields in self._database.execute(query, [json.dumps(window)])}

    def set_aside(self, window: Window) -> set[str]:
        """The keys of the trials that other versions made on these steps."""
        queries = (f"SELECT params FROM trials{suffix} WHERE steps = ?" for suffix in _suffixes(self._database))
        return {key for query in queries for (key,) in self._database.execute(query, [json.dumps(window)])}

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
        if folder:
            with naming_failures(folder):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(folder / ".sweep.lock", timeout=0))
                except Timeout:
                    raise UserError(f"another sweep is running in {folder}; wait, or use another folder") from None
        database = stack.enter_context(_connection(path))
        _prepare(database, path, made_by)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        yield Store(database)


def read_trials(store: str | Path) -> pd.DataFrame:
    """Every trial in a sweep's folder, whichever `version` of Candlebus scored it. Nothing is run or changed."""
    path, names, rows = Path(store, STORE_FILE), ("score", *FIGURES, "error"), []
    if not path.is_file():
        raise UserError(f"{store} holds no sweep: there is no {STORE_FILE} in it")
    with _connection(path) as database:
        for suffix in [*_suffixes(database), ""]:
            version = dict(database.execute(f"SELECT * FROM made_by{suffix}"))[_VERSION]
            for steps, key, *figures in database.execute(
                f"SELECT steps, params, {', '.join(names)} FROM trials{suffix}"
            ):
                own = {"version": version, "end_step": json.loads(steps)[-1]} | dict(zip(names, figures, strict=True))
                rows.append({column_name(name, own): value for name, value in json.loads(key).items()} | own)
    return pd.DataFrame(rows)


def column_name(parameter: str, taken: Iterable[str]) -> str:
    return f"param_{parameter}" if parameter in taken else parameter


@contextmanager
def _connection(path: Path | str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as database:
            if (found := _format(database)) > FORMAT:
                raise UserError(f"{path} has format {found}, from a newer Candlebus; upgrade to read it")
            yield database
    except sqlite3.Error as error:
        raise UserError(f"{path}: cannot use it as a sweep's store ({error}); use another folder") from None


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _suffixes(database: sqlite3.Connection) -> list[str]:
    """Of the tables that were set aside, oldest first."""
    (count,) = database.execute("SELECT count(*) FROM sqlite_master WHERE name GLOB 'trials_[0-9]*'").fetchone()
    return [f"_{number + 1}" for number in range(count)]


def _prepare(database: sqlite3.Connection, path: object, made_by: Mapping[str, str]) -> None:
    renames = []
    if database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        stored = dict(database.execute("SELECT part, digest FROM made_by"))
        changed = [part for part, digest in made_by.items() if stored.get(part) != digest]
        if _format(database) == FORMAT and _VERSION not in changed:
            if changed:
                raise UserError(
                    f"{path} holds trials with other {' and '.join(changed)}, which cannot be mixed with these; "
                    "use another folder, or delete that one"
                )
            return
        number = len(_suffixes(database)) + 1
        renames = [f"ALTER TABLE {table} RENAME TO {table}_{number}" for table in ("trials", "made_by")]
    with database:
        database.execute("BEGIN")
        for statement in (*renames, *_SCHEMA):
            database.execute(statement)
        database.executemany("INSERT INTO made_by VALUES (?, ?)", made_by.items())
