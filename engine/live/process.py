"""One paper process from start to stop: the folder's lock, the feed, the loop, those who listen, and the files."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import structlog
from filelock import FileLock, Timeout
from msgspec.structs import replace

from engine.errors import UserError
from engine.live import addresses, outputs, warmup
from engine.live.accounts import Accounts, strategy_makers
from engine.live.alerts import Alerts, services_from_environment
from engine.live.commands import make_inbox
from engine.live.journal import Journal
from engine.live.loop import Loop
from engine.live.messages import REPLAY, Board
from engine.live.next_orders import next_orders_text
from engine.live.plan import Plan
from engine.live.segments import open_accounts
from engine.live.sources import open_source
from engine.live.watchdog import Watchdog
from engine.outputs import naming_failures
from engine.plugins import load_adapter

log = structlog.get_logger()


class PaperProcess:
    def __init__(self, plan: Plan, stop: threading.Event) -> None:
        self._plan = plan
        self._stop = stop
        self._loop: Loop | None = None
        self._watchdog = Watchdog(stop)
        self._starting = Board(folder=str(plan.folder), detail="opening the feed")

    def board(self) -> Board:
        board = self._loop.board() if self._loop else self._starting
        return replace(board, state="stale", detail=problem) if (problem := self._watchdog.problem) else board

    def run(self) -> outputs.Ending:
        """Raises `FeedStopped` if it is stopped before it is ready to trade."""
        plan, folder = self._plan, self._plan.folder
        with ExitStack() as stack:
            stack.callback(self._watchdog.close)
            services = services_from_environment()
            outputs.check_folder(plan)
            journal = stack.enter_context(_owned_journal(folder))
            publisher = None
            if wanted := self._addresses():
                publisher = stack.enter_context(closing(load_adapter("zeromq").open_publisher(wanted)))
            address = publisher.address if publisher else ""

            last, seq_before = journal.last_segment(), journal.last_seq
            source = stack.enter_context(open_source(plan, last.message.market if last else None, self._stop))
            doing = "replaying the journal" if last else f"warming up on {source.market}"
            self._starting = Board(folder=str(folder), detail=doing, address=address)
            log.info("starting", folder=str(folder), market=str(source.market), address=address)
            accounts = stack.enter_context(open_accounts(plan, source, journal, self._stop))
            if source.market.source != REPLAY:
                self._note_short_history(accounts)
            with naming_failures(folder):
                make_inbox(folder)

            self._loop = loop = Loop(accounts, source.feed, journal, self._starting, self._stop)
            if publisher:
                publisher.start(folder, self.board)
                loop.publish = publisher.publish
                stack.enter_context(addresses.announced(folder, address))
            alerts = stack.enter_context(closing(Alerts(services, folder, seq_before, self.board)))
            bars_before = accounts.bars
            loop.run(plan.choices.max_bars, plan.config.paper.pace)

            ending = outputs.finish(plan, source, accounts, journal)
            if ending.next_orders is not None and accounts.bars > bars_before:
                alerts.say(next_orders_text(ending.next_orders))
            if loop.refusal:
                alerts.say(f"The run has stopped: {loop.refusal}")
                raise UserError(f"{loop.refusal}. The results so far are in {folder}")
            log.info("stopped", folder=str(folder), bars=accounts.bars)
        return ending

    def _note_short_history(self, accounts: Accounts) -> None:
        makers = strategy_makers(self._plan.config.strategies, self._plan.path.parent)
        for account in accounts:
            history = accounts.tape.between(0, account.first_step)
            if note := warmup.shortage(account.name, makers[account.name], history, accounts.segment.message.broker):
                account.trader.notes.append(note)
                log.warning("too little history", strategy=account.name, candles=len(history))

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
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"another paper run is using {folder}; watch it with `candlebus monitor`, stop it, "
                "or choose another --out"
            ) from None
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
