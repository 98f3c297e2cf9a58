"""Worker processes on this machine. It imports little, so that a command can start one before it loads pandas.

Each is a fresh interpreter behind a pipe: it never imports the caller's script, and ends when the caller does.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter
from typing import IO, TYPE_CHECKING, Any, Protocol, cast

from engine.errors import UserError

if TYPE_CHECKING:
    from engine.research.parcel import Parcel
    from engine.research.trial import Job, Outcome, Task

BATCH_SECONDS = 0.1

_START = "import sys; sys.path[:] = sys.argv[1:]; from engine.research.workers import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_serving = threading.Event()  # set in a worker, which must start none of its own


class UnsendableError(UserError):
    """The job can run only in the process that made it."""


class WorkerDiedError(Exception):
    pass


class WorkerMissingError(WorkerDiedError):
    """It was gone before it got its tasks, so they are not to blame."""


class Worker(Protocol):
    def run(self, tasks: list[Task]) -> tuple[list[Outcome], float]:
        """The outcomes of the first tasks, and the seconds that the last of those took. Raises WorkerDiedError."""

    def close(self) -> None: ...


class LocalWorker:
    def __init__(self) -> None:
        if _serving.is_set():
            raise UserError("importing the strategy's file starts a sweep; put that under `if __name__ == '__main__':`")
        self.parcel: Parcel | None = None  # sent ahead of the next tasks
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ONE_THREAD | dict(os.environ),
        )
        self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)

    def run(self, tasks: list[Task]) -> tuple[list[Outcome], float]:
        if self.parcel:
            try:
                problem, self.parcel = self._ask(self.parcel), None
            except WorkerDiedError:
                raise WorkerMissingError from None
            if problem:
                raise UnsendableError(f"a worker process cannot load the sweep ({problem}); use one worker")
        return cast("tuple[list[Outcome], float]", self._ask(tasks))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._requests, self._answers):
            with suppress(OSError):
                pipe.close()

    def _ask(self, request: object) -> Any:
        try:
            _send(request, self._requests)
            return pickle.load(self._answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise WorkerDiedError from None


def run_timed(job: Job, tasks: list[Task]) -> tuple[list[Outcome], float]:
    """Stops early if the tasks prove slow, so that finished ones do not wait long to be stored."""
    outcomes, marks = [], [perf_counter()]
    for task in tasks:
        outcomes.append(job.run(task))
        marks.append(perf_counter())
        if marks[-1] - marks[0] > BATCH_SECONDS:
            break
    return outcomes, marks[-1] - marks[-2]


def serve() -> None:
    _serving.set()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides
    # The pipes move aside, out of reach of a strategy's print and input.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    import engine.research.parcel  # noqa: F401 (while the caller is still reading its bars)

    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with suppress(BrokenPipeError):
        try:
            job = inbox.get().open()
        except Exception as error:
            _send(f"{type(error).__name__}: {error}", answers)
            return
        _send(None, answers)
        while True:
            answer = run_timed(job, inbox.get())
            sys.stdout.flush()
            _send(answer, answers)


def _listen(requests: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    """In a thread, so that the end of the pipe ends the process even in the middle of a long trial."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
