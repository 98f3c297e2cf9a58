"""The SQLite record of a paper run. Messages are only ever added to it."""

import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
import numpy as np

from engine.config import StrategyEntry
from engine.core.snapshot import Opening
from engine.errors import UserError
from engine.live import tapes
from engine.live.messages import (
    BarMessage,
    EquityMessage,
    FillMessage,
    HaltMessage,
    Message,
    OrderMessage,
    Page,
    Request,
    SegmentMessage,
    topic_of,
)
from engine.market.tape import Tape

FILE_NAME: Final = "journal.sqlite"
FORMAT_VERSION: Final = 1
PAGE_SIZE: Final = 2000  # sequence numbers

_APPLICATION_ID = int.from_bytes(b"CBUS")
_TABLES: dict[Any, str] = {
    BarMessage: "bars",
    OrderMessage: "orders",
    FillMessage: "fills",
    EquityMessage: "equity",
    HaltMessage: "halts",
}
_INSERTS = {
    kind: f"INSERT INTO {table} VALUES ({','.join('?' * len(kind.__struct_fields__))})"
    for kind, table in _TABLES.items()
}
_COLUMN_TYPES = {int: "INTEGER", str: "TEXT", bool: "BOOLEAN"}
sqlite3.register_converter("BOOLEAN", lambda text: text == b"1")

M = TypeVar("M")


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes, beside its message, to trade a segment again. It is not published."""

    strategies: list[StrategyEntry]
    base: str | None  # the config's folder; None for the shipped config
    workdir: str
    openings: dict[str, Opening]
    first_seq: int
    bars_seq: int  # its history starts here, which is in an earlier segment unless the market changed
    first_step: int


class Segment(msgspec.Struct, frozen=True):
    message: SegmentMessage
    recipe: Recipe


class Checkpoint(msgspec.Struct, frozen=True):
    """An account after the last journaled timestamp."""

    opening: Opening
    checksum: int  # of the segment's fills and ended orders


class Journal:
    def __init__(self, folder: Path, *, write: bool = False) -> None:
        self.path = folder / FILE_NAME
        self.run = ""  # an id that no other journal has
        self.last_seq = 0
        if not write and not self.path.is_file():
            raise UserError(f"{folder} holds no paper journal; give the folder of a paper run with --out")
        with self._naming_failures(TypeError):
            self._db = sqlite3.connect(
                self.path, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES, check_same_thread=False
            )
            try:
                self._open(write)
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def commit(self, messages: Sequence[Message], checkpoints: Mapping[str, Checkpoint], recipe: Recipe) -> None:
        """Add whole timestamps: all on disk when this returns, or none."""
        by_kind = defaultdict(list)
        for message in messages:
            by_kind[type(message)].append(message)
        encode = msgspec.msgpack.encode
        with self._naming_failures(), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            for message in by_kind.pop(SegmentMessage, ()):
                row = (message.seq, msgspec.json.encode(message).decode(), encode(recipe))
                db.execute("INSERT INTO segments VALUES (?,?,?)", row)
            for kind, group in by_kind.items():
                db.executemany(_INSERTS[kind], map(msgspec.structs.astuple, group))
            rows = [(name, encode(checkpoint)) for name, checkpoint in checkpoints.items()]
            db.executemany("INSERT INTO accounts VALUES (?1,?2) ON CONFLICT DO UPDATE SET checkpoint = ?2", rows)
        self.last_seq = messages[-1].seq

    def segments(self) -> list[Segment]:
        """Each as last defined, oldest first."""
        with self._naming_failures():
            found = [
                Segment(msgspec.json.decode(text, type=SegmentMessage), msgspec.msgpack.decode(recipe, type=Recipe))
                for _, text, recipe in self._between("segments", "*", 0, self.last_seq)
            ]
        return list({segment.message.number: segment for segment in found}.values())

    def checkpoints(self) -> dict[str, Checkpoint]:
        with self._naming_failures():
            rows = self._db.execute("SELECT strategy, checkpoint FROM accounts")
            return {name: msgspec.msgpack.decode(data, type=Checkpoint) for name, data in rows}

    def checkpoints_at_end(self) -> dict[str, Checkpoint]:
        """Also moves `last_seq` on to where they stand, since the run may be going."""
        with self._naming_failures(), self._db as db:
            db.execute("BEGIN")
            self.last_seq = self._stored_seq()
            return self.checkpoints()

    def tape(self, segment: Segment, through: int) -> Tape:
        """The segment's history and the bars it traded, up to message `through`."""
        market = segment.message.market
        slot = "CASE symbol " + " ".join(f"WHEN ? THEN {slot}" for slot in range(len(market.symbols))) + " END"
        columns = f"{slot}, time_ms, open, high, low, close, volume"
        with self._naming_failures(TypeError, ValueError):
            rows = self._between("bars", columns, segment.recipe.bars_seq - 1, through, market.symbols)
            bars = np.fromiter(rows, tapes.ROW)
            if (np.diff(bars["time_ms"]) < 0).any():
                raise ValueError("its bars are out of order")
        return tapes.of_rows(bars, market)

    def late_times(self, after: int) -> set[int]:
        """The timestamps, after message `after`, that have a late fill."""
        with self._naming_failures():
            return {row[0] for row in self._db.execute("SELECT time_ms FROM fills WHERE seq > ? AND late", (after,))}

    def read(self, kind: type[M], after: int, through: int) -> list[M]:
        with self._naming_failures():
            if kind is SegmentMessage:
                rows = self._between("segments", "message", after, through)
                return [msgspec.json.decode(text, type=kind) for (text,) in rows]
            return [kind(*row) for row in self._between(_TABLES[kind], "*", after, through)]

    def latest(self, kind: type[M], count: int) -> list[M]:
        with self._naming_failures():
            rows = self._db.execute(f"SELECT * FROM {_TABLES[kind]} ORDER BY seq DESC LIMIT ?", (count,))
            return [kind(*row) for row in rows][::-1]

    def messages(self, kinds: Iterable[Any], after: int, through: int) -> Iterator[Any]:
        """In order, and a page at a time."""
        for start in range(after, through, PAGE_SIZE):
            end = min(start + PAGE_SIZE, through)
            yield from sorted((one for kind in kinds for one in self.read(kind, start, end)), key=attrgetter("seq"))

    def page(self, request: Request, last_seq: int) -> Page:
        after = max(request.after, 0 if request.after_ms is None else self._seq_at(request.after_ms, last_seq), 0)
        through = min(after + PAGE_SIZE, last_seq)
        kinds = [kind for kind in (*_TABLES, SegmentMessage) if request.topic in (None, topic_of(kind))]
        return Page(self.run, request.after, through, list(self.messages(kinds, after, through)))

    def _seq_at(self, time_ms: int, last_seq: int) -> int:
        """The number just before the present market's first bar after `time_ms`. Bars are in order, so bisect."""
        with self._naming_failures():
            (recipe,) = self._db.execute("SELECT recipe FROM segments ORDER BY seq DESC LIMIT 1").fetchone()
            low, high = msgspec.msgpack.decode(recipe, type=Recipe).bars_seq - 1, last_seq
            while low < high:
                middle = (low + high) // 2
                bar = self._db.execute("SELECT time_ms FROM bars WHERE seq > ? ORDER BY seq LIMIT 1", (middle,))
                row = bar.fetchone()
                low, high = (middle + 1, high) if row and row[0] <= time_ms else (low, middle)
        return low

    def _between(self, table: str, columns: str, after: int, through: int, values: Sequence[str] = ()) -> Iterable[Any]:
        query = f"SELECT {columns} FROM {table} WHERE seq > ? AND seq <= ? ORDER BY seq"
        return self._db.execute(query, (*values, after, through))

    def _open(self, write: bool) -> None:
        db = self._db
        is_new = not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]
        if is_new and write:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(_schema())
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise UserError(f"{self.path} is not a paper journal; choose another folder with --out")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, and this Candlebus reads {FORMAT_VERSION}; upgrade it"
            )
        db.execute("PRAGMA synchronous = FULL" if write else "PRAGMA query_only = ON")
        self.run = db.execute("SELECT id FROM run").fetchone()[0]
        self.last_seq = self._stored_seq()

    def _stored_seq(self) -> int:
        ends = " UNION ALL ".join(f"SELECT max(seq) AS seq FROM {table}" for table in [*_TABLES.values(), "segments"])
        return int(self._db.execute(f"SELECT max(seq) FROM ({ends})").fetchone()[0] or 0)

    @contextmanager
    def _naming_failures(self, *signs_of_damage: type[Exception]) -> Iterator[None]:
        failures: tuple[type[Exception], ...] = (sqlite3.DatabaseError, msgspec.DecodeError, *signs_of_damage)
        try:
            yield
        except failures as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise UserError(
                    f"{self.path}: {error}. Every timestamp committed before this is kept; "
                    "if the disk is full, free some space, and start again to resume"
                ) from None
            raise UserError(f"{self.path} is damaged ({error}); restore a copy, or choose another --out") from None


def _schema() -> str:
    statements = [
        f"PRAGMA application_id = {_APPLICATION_ID}",
        f"PRAGMA user_version = {FORMAT_VERSION}",
        "CREATE TABLE run (id TEXT)",
        f"INSERT INTO run VALUES ('{uuid.uuid4().hex}')",
        "CREATE TABLE segments (seq INTEGER PRIMARY KEY, message TEXT, recipe BLOB)",
        "CREATE TABLE accounts (strategy TEXT PRIMARY KEY, checkpoint BLOB)",
    ]
    for kind, table in _TABLES.items():
        fields = msgspec.structs.fields(kind)[1:]
        columns = ", ".join(f'"{field.name}" {_COLUMN_TYPES.get(field.type, "REAL")}' for field in fields)
        statements.append(f"CREATE TABLE {table} (seq INTEGER PRIMARY KEY, {columns})")
    return ";\n".join(["BEGIN", *statements, "COMMIT"])
