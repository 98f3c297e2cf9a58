"""A publishing run whose pace a test sets."""

import threading
from contextlib import ExitStack, closing

from engine.live import addresses
from engine.live.journal import Journal
from engine.live.loop import Loop
from engine.live.messages import Board
from engine.live.plan import Choices, make_plan
from engine.live.segments import open_accounts
from engine.live.sources import open_source
from engine.plugins import load_adapter

ANY_PORT = "tcp://127.0.0.1:*"
zeromq = load_adapter("zeromq")


class Leader:
    """A replay that publishes, and trades only when told to."""

    def __init__(self, project, address=ANY_PORT):
        plan, stop = make_plan(Choices(config=project.config, replay=project.file, out=project.out)), threading.Event()
        project.out.mkdir(exist_ok=True)
        self.stack = ExitStack()
        self.journal = self.stack.enter_context(closing(Journal(project.out, write=True)))
        self.source = self.stack.enter_context(open_source(plan, None, stop))
        accounts = self.stack.enter_context(open_accounts(plan, self.source, self.journal, stop))
        self.loop = Loop(accounts, self.source.feed, self.journal, Board(folder="out"), stop)
        publisher = self.stack.enter_context(closing(zeromq.open_publisher([address])))
        publisher.start(project.out, self.loop.board)
        self.loop.publish, self.address = publisher.publish, publisher.address
        self.stack.enter_context(addresses.announced(project.out, self.address))

    def trade(self, count):
        until = self.loop.accounts.until
        self.loop.take(self.source.file.between(until, until + count))
