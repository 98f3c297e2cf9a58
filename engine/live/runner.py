"""One paper process from start to stop: the folder's lock, the feed, the desk, the publisher and the files."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import structlog
from filelock import FileLock, Timeout

from engine.errors import UserError
from engine.live import addresses
from engine.live.journal import Journal
from engine.live.messages import Board
from engine.live.outputs import results_of, write_files
from engine.live.plan import Plan
from engine.live.segments import open_desk
from engine.live.session import Session
from engine.live.sources import open_source
from engine.plugins import load_adapter
from engine.result import Result

log = structlog.get_logger()


class Runner:
    def __init__(self, plan: Plan, stop: threading.Event) -> None:
        self.session: Session | None = None
        self._plan = plan
        self._stop = stop
        self._starting = Board(folder=str(plan.folder), detail="opening the feed")

    def board(self) -> Board:
        return self.session.board() if self.session else self._starting

    def run(self) -> list[Result]:
        """Raises `FeedStopped` if it is stopped before it is ready to trade."""
        plan, folder = self._plan, self._plan.folder
        with ExitStack() as stack:
            journal = stack.enter_context(_owned_journal(folder))
            publisher = None
            if wanted := self._addresses():
                publisher = stack.enter_context(closing(load_adapter("zeromq").open_publisher(wanted)))
            address = publisher.address if publisher else ""

            last = next(reversed(journal.segments()), None)
            source = open_source(plan, last.message.market if last else None, self._stop)
            stack.callback(source.feed.close)
            doing = "replaying the journal" if last else f"warming up on {source.market}"
            self._starting = Board(folder=str(folder), detail=doing, address=address)
            log.info("starting", folder=str(folder), market=str(source.market), address=address)
            desk = open_desk(plan, source, journal, self._stop)

            self.session = session = Session(desk, source.feed, journal, self._starting, self._stop)
            if publisher:
                publisher.start(folder, session.board)
                session.publish = publisher.publish
                stack.enter_context(addresses.announced(folder, address))
            session.run(plan.choices.max_bars, plan.config.paper.pace)

            results = results_of(desk, journal, [*source.notes, *plan.config.notes])
            write_files(results, desk, folder, plan.choices.report)
            if session.refusal:
                raise UserError(f"{session.refusal}. The results so far are in {folder}")
            log.info("stopped", folder=str(folder), bars=desk.until - desk.first_step)
        return results

    def _addresses(self) -> list[str]:
        """Those to try publishing on."""
        wanted, feed = self._plan.config.paper.publish, self._plan.choices.feed
        if wanted is None:
            return addresses.default_addresses(self._plan.folder, addresses.locator(feed)() if feed else None)
        return [] if wanted == "off" else [addresses.parse_address(str(wanted))]


@contextmanager
def _owned_journal(folder: Path) -> Iterator[Journal]:
    """The system frees the lock however the process ends. A run that never began leaves nothing behind."""
    existed = folder.exists()
    lock = FileLock(folder / "journal.lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"another paper run is using {folder}; watch it with `candlebus monitor`, stop it, or choose another --out"
        ) from None
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror or error}") from None
    began = True
    try:
        journal = Journal(folder, write=True)
        try:
            yield journal
        finally:
            journal.close()
            if not (began := bool(journal.last_seq)):
                journal.path.unlink()
    finally:
        lock.release()
        if not began and not existed:
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                folder.rmdir()
