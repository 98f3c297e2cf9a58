"""The SQLite record of a paper run. Messages are only ever added to it."""

import json
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple

from engine.config import StrategyEntry
from engine.core.settings import BrokerSettings
from engine.core.snapshot import Opening
from engine.errors import UserError
from engine.live import tapes
from engine.live.messages import (
    BEFORE_ANY_BAR,
    BarMessage,
    CommandMessage,
    DelistingMessage,
    EquityMessage,
    Extra,
    FillMessage,
    HaltMessage,
    Message,
    OrderMessage,
    Page,
    PaymentMessage,
    Request,
    SegmentMessage,
    topic_of,
)
from engine.market.tape import Tape

FILE_NAME: Final = "journal.sqlite"
FORMAT_VERSION: Final = 2
PAGE_SIZE: Final = 2000  # sequence numbers

_APPLICATION_ID = int.from_bytes(b"CBUS")
_TABLES: dict[Any, str] = {
    BarMessage: "bars",
    DelistingMessage: "delistings",
    OrderMessage: "orders",
    FillMessage: "fills",
    PaymentMessage: "payments",
    EquityMessage: "equity",
    HaltMessage: "halts",
    CommandMessage: "commands",
}
_INSERTS = {
    kind: f"INSERT INTO {table} VALUES ({','.join('?' * len(kind.__struct_fields__))})"
    for kind, table in _TABLES.items()
}
_COLUMN_TYPES: dict[object, str] = {int: "INTEGER", str: "TEXT", bool: "BOOLEAN", Extra | None: "JSON"}
sqlite3.register_converter("BOOLEAN", lambda text: text == b"1")
sqlite3.register_converter("JSON", json.loads)

M = TypeVar("M")


class Checkpoint(msgspec.Struct, frozen=True):
    """An account after the last journaled timestamp or command."""

    opening: Opening
    checksum: int  # of its fills and ended orders
    paused: list[str] = []
    waiting: list[CommandMessage] = []


class SettingsChange(msgspec.Struct, frozen=True):
    seq: int
    after_ms: int  # the last timestamp that was traded under the settings `before`
    before: BrokerSettings


class Start(msgspec.Struct, frozen=True, kw_only=True):
    """Where a strategy last started afresh. One that did not change keeps its start through later segments."""

    segment: int
    seq: int  # its messages follow this number
    after_ms: int  # the last timestamp of its history
    cash: float  # what its account was first opened with
    carried: Checkpoint | None = None  # the account as it took it over
    changes: tuple[SettingsChange, ...] = ()
    kept_ms: int = BEFORE_ANY_BAR  # through this timestamp, version 0.1 traded it
    keeps_fills: bool = False  # and today's rules would fill otherwise, so a replay takes those fills from the journal


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes, beside its message, to trade a segment again. It is not published."""

    strategies: list[StrategyEntry]
    base: str | None  # the config's folder; None for the shipped config
    workdir: str
    first_seq: int
    bars_seq: int  # its bars start here, which is in an earlier segment unless it loaded history of its own
    starts: dict[str, Start]


class Segment(msgspec.Struct, frozen=True):
    message: SegmentMessage
    recipe: Recipe


class Journal:
    def __init__(self, folder: Path, *, write: bool = False) -> None:
        self.path = folder / FILE_NAME
        if not write and not self.path.is_file():
            raise UserError(f"{folder} holds no paper journal; name the folder of a paper run")
        with self._naming_failures():
            self._db = _connect(self.path)
            try:
                self._open(write)
                self.run: str = self._db.execute("SELECT id FROM run").fetchone()[0]  # no other journal has this id
                self.last_seq = self.stored_seq()
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def commit(
        self, messages: Sequence[Message], checkpoints: Mapping[str, Checkpoint], recipe: Recipe | None = None
    ) -> None:
        """Add whole timestamps: all on disk when this returns, or none. A segment's message needs its recipe."""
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
                db.executemany(_INSERTS[kind], map(_bar_row if kind is BarMessage else astuple, group))
            rows = [(name, encode(checkpoint)) for name, checkpoint in checkpoints.items()]
            db.executemany(
                "INSERT INTO accounts VALUES (?1,?2) ON CONFLICT (strategy) DO UPDATE SET checkpoint = ?2", rows
            )
        self.last_seq = messages[-1].seq

    def stored_seq(self) -> int:
        """The last number on disk, which another connection may have moved past `last_seq`."""
        ends = " UNION ALL ".join(f"SELECT max(seq) AS seq FROM {table}" for table in [*_TABLES.values(), "segments"])
        with self._naming_failures():
            return int(self._db.execute(f"SELECT max(seq) FROM ({ends})").fetchone()[0] or 0)

    def segments(self) -> list[Segment]:
        """Each as last defined, oldest first."""
        with self._naming_failures():
            found = [
                Segment(msgspec.json.decode(text, type=SegmentMessage), msgspec.msgpack.decode(recipe, type=Recipe))
                for _, text, recipe in self._between("segments", "*", 0, self.last_seq)
            ]
            if self.last_seq and not found:
                raise ValueError("it has no segment")
            for message, recipe in map(astuple, found):
                if not [*message.strategies] == [*recipe.starts] == [entry.label for entry in recipe.strategies]:
                    raise ValueError("a segment's strategies do not agree")
        return list({segment.message.number: segment for segment in found}.values())

    def last_segment(self) -> Segment | None:
        return next(reversed(self.segments()), None)

    def last_ms(self) -> int:
        return next((bar.time_ms for bar in self.latest(BarMessage, 1)), BEFORE_ANY_BAR)

    def checkpoints(self) -> dict[str, Checkpoint]:
        """Also moves `last_seq` on to where they stand, since the run may be going."""
        with self._naming_failures(), self._db as db:
            db.execute("BEGIN")
            self.last_seq = self.stored_seq()
            rows = db.execute("SELECT strategy, checkpoint FROM accounts")
            return {name: msgspec.msgpack.decode(data, type=Checkpoint) for name, data in rows}

    def command(self, id: str) -> CommandMessage | None:
        return next((one for one in self.read(CommandMessage, 0, self.last_seq) if one.id == id), None)

    def tape(self, segment: Segment, through: int) -> Tape:
        """The segment's history and the bars it traded, up to message `through`."""
        market, span = segment.message.market, (segment.recipe.bars_seq - 1, through)
        slots = {symbol: slot for slot, symbol in enumerate(market.symbols)}
        with self._naming_failures():
            self._db.create_function("slot", 1, slots.get)
            slot = "slot(symbol)" if len(slots) > 1 else "CASE symbol WHEN :symbol THEN 0 END"
            columns = f"{slot}, time_ms, open, high, low, close, volume"
            bars = np.fromiter(self._between("bars", columns, *span, symbol=market.symbols[0]), tapes.ROW)
            if (np.diff(bars["time_ms"]) < 0).any():
                raise ValueError("its bars are out of order")
            extras = [extra for (extra,) in self._between("bars", "extra", *span)] if market.columns else []
            tape = tapes.of_columns(tapes.row_columns(bars, extras, market), market)
        tapes.delist(tape, {one.symbol: one.time_ms for one in self.read(DelistingMessage, *span)})
        return tape

    def late_times(self, after: int) -> set[int]:
        """The timestamps, after message `after`, that have a late fill."""
        with self._naming_failures():
            return {row[0] for row in self._db.execute("SELECT time_ms FROM fills WHERE seq > ? AND late", (after,))}

    def read(self, kind: type[M], after: int, through: int, strategy: str | None = None) -> list[M]:
        with self._naming_failures():
            if kind is SegmentMessage:
                rows = self._between("segments", "message", after, through)
                return [msgspec.json.decode(text, type=kind) for (text,) in rows]
            return _typed(kind, self._between(_TABLES[kind], "*", after, through, strategy))

    def latest(self, kind: type[M], count: int, strategy: str | None = None) -> list[M]:
        query = f"SELECT * FROM {_TABLES[kind]} WHERE {_of(strategy)} ORDER BY seq DESC LIMIT :count"
        with self._naming_failures():
            return _typed(kind, self._db.execute(query, {"strategy": strategy, "count": count}))[::-1]

    def messages(self, kinds: Iterable[Any], after: int, through: int, strategy: str | None = None) -> Iterator[Any]:
        """In order, and a page at a time."""
        for start in range(after, through, PAGE_SIZE):
            span = start, min(start + PAGE_SIZE, through)
            page = [one for kind in kinds for one in self.read(kind, *span, strategy)]
            yield from sorted(page, key=attrgetter("seq"))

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

    def _between(
        self, table: str, columns: str, after: int, through: int, strategy: str | None = None, symbol: str = ""
    ) -> Iterable[Any]:
        query = f"SELECT {columns} FROM {table} WHERE seq > :after AND seq <= :through AND {_of(strategy)} ORDER BY seq"
        return self._db.execute(query, {"after": after, "through": through, "strategy": strategy, "symbol": symbol})

    def _open(self, write: bool) -> None:
        if write and not self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            self._db.execute("PRAGMA journal_mode = WAL")
            with self._db as db:
                db.execute("BEGIN")
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                _add_tables(db)
                db.execute("INSERT INTO run VALUES (?)", (uuid.uuid4().hex,))
        if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise UserError(f"{self.path} is not a paper journal; choose another folder with --out")
        if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, and this Candlebus reads {FORMAT_VERSION}; upgrade it"
            )
        if write:
            # Without the last two, macOS leaves a commit in the drive's cache.
            for setting in ("synchronous = FULL", "fullfsync = ON", "checkpoint_fullfsync = ON"):
                self._db.execute(f"PRAGMA {setting}")
        if version == 1:
            if not write:  # an older release may be trading it, so only a copy is upgraded
                with closing(self._db) as stored:
                    self._db = _connect(":memory:")
                    stored.backup(self._db)
            _upgrade_from_version_1(self._db)
        self._db.execute(f"PRAGMA query_only = {not write}")

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (sqlite3.DatabaseError, ValueError, TypeError, LookupError, AttributeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _FAULTS_OF_THE_DISK:
                raise UserError(
                    f"{self.path}: {error}. Every timestamp committed before this is kept; "
                    "if the disk is full, free some space, and start again to resume"
                ) from None
            raise UserError(
                f"{self.path} is damaged ({str(error)[:200]}); restore a copy, or choose another --out"
            ) from None


_FAULTS_OF_THE_DISK = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_BUSY,
)


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES, check_same_thread=False)


def _of(strategy: str | None) -> str:
    return "1" if strategy is None else "strategy = :strategy"


def _bar_row(bar: Any) -> tuple[Any, ...]:
    row = astuple(bar)
    return row if bar.extra is None else (*row[:-1], json.dumps(bar.extra, default=str))


def _typed(kind: type[M], rows: Iterable[Any]) -> list[M]:
    """SQLite takes a value of any type in any column, so a damaged one shows only here."""
    packed = msgspec.msgpack.encode([kind(*row) for row in rows])
    return msgspec.msgpack.decode(packed, type=list[kind])  # type: ignore[valid-type]


def _add_tables(db: sqlite3.Connection) -> None:
    tables = {
        "run": "id TEXT",
        "segments": "seq INTEGER PRIMARY KEY, message TEXT, recipe BLOB",
        "accounts": "strategy TEXT PRIMARY KEY, checkpoint BLOB",
    }
    for kind, table in _TABLES.items():
        columns = [f'"{field.name}" {_COLUMN_TYPES.get(field.type, "REAL")}' for field in msgspec.structs.fields(kind)]
        tables[table] = ", ".join(["seq INTEGER PRIMARY KEY", *columns[1:]])
    for table, definition in tables.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({definition})")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _upgrade_from_version_1(db: sqlite3.Connection) -> None:
    """No message changes. In version 1 every strategy started afresh with each segment."""

    def time_of(clauses: str, *values: int) -> int:
        row = db.execute(f"SELECT time_ms FROM bars WHERE last AND {clauses}", values).fetchone()
        return int(row[0]) if row else BEFORE_ANY_BAR

    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("ALTER TABLE bars ADD COLUMN extra JSON")
        _add_tables(db)
        rows = db.execute("SELECT seq, message, recipe FROM segments ORDER BY seq").fetchall()
        segments = [(seq, json.loads(text), msgspec.msgpack.decode(recipe)) for seq, text, recipe in rows]
        first_seqs = {message["number"]: recipe["first_seq"] for _, message, recipe in segments}
        first_cash: dict[str, float] = {}
        for seq, message, recipe in segments:
            openings, history = recipe.pop("openings"), recipe.pop("first_step")
            after_ms = time_of("seq >= ? ORDER BY seq LIMIT ? OFFSET ?", recipe["bars_seq"], history > 0, history - 1)
            kept_ms = time_of("seq < ? ORDER BY seq DESC LIMIT 1", first_seqs.get(message["number"] + 1, 2**62))
            first_cash |= {name: message["broker"]["cash"] for name in message["strategies"] if name not in openings}
            shared = {"segment": message["number"], "seq": recipe["first_seq"], "after_ms": after_ms}
            recipe["starts"] = {
                name: shared
                | {"cash": first_cash[name], "kept_ms": kept_ms}
                | ({"carried": {"opening": openings[name], "checksum": 0}} if name in openings else {})
                for name in message["strategies"]
            }
            db.execute("UPDATE segments SET recipe = ? WHERE seq = ?", (msgspec.msgpack.encode(recipe), seq))
