"""A worker process on this machine. It imports little, so that a command can start one before it loads pandas."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from engine.workers.batch import (
    Answers,
    TimeLimit,
    UnsendableError,
    WorkerDiedError,
    WorkerMissingError,
    run_batch,
)

Loader = Callable[[], Callable[[Any], Any]]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # loky would take the import of torch for a leak
_SPARE_SECONDS = 300

_spare: dict[int, "LocalWorker"] = {}  # an idle worker for the next caller, by our process id: a fork must not take it
_loading = threading.Lock()
_work: Any = None  # in a worker


class LocalWorker:
    """A pool of one. When a process in a larger pool dies, loky fails every task and cannot say which was to blame."""

    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        if _loading.locked():
            raise UnsendableError("importing a file starts a sweep; put that under `if __name__ == '__main__':`")
        if multiprocessing.current_process().daemon:
            raise UnsendableError("a daemon process cannot start workers")
        self._loader: Loader | None = None  # sent ahead of the next tasks
        theirs, self._lifeline = multiprocessing.Pipe(duplex=False)
        environment = _ONE_THREAD | dict(os.environ) | _NO_RESTARTS
        self._pool = ProcessPoolExecutor(1, initializer=_start, initargs=(theirs,), env=environment)

    def run(self, tasks: list[Any], limit: TimeLimit) -> Answers:
        loader, self._loader = self._loader, None
        if loader:
            try:
                self._pool.submit(_load, loader, sys.path, Path.cwd(), dict(os.environ)).result()
            except BrokenExecutor:
                raise WorkerMissingError from None
        try:
            answers: Answers = self._pool.submit(_run, tasks, limit).result()
        except BrokenExecutor:
            raise WorkerDiedError from None
        return answers

    def close(self, idle: bool) -> None:
        # A child of `multiprocessing` would wait for its spare when it ends.
        if idle and not multiprocessing.parent_process() and _spare.setdefault(os.getpid(), self) is self:
            with suppress(BrokenExecutor):
                self._pool.submit(_unload)
            self._expiry = threading.Timer(_SPARE_SECONDS, _close_spare)
            self._expiry.daemon = True
            self._expiry.start()
        else:
            self._pool.shutdown(kill_workers=True)
            self._lifeline.close()


def local_worker(loader: Loader) -> LocalWorker:
    """One that will do the work that `loader` gives when it is called there."""
    worker = _take_spare() or LocalWorker()
    worker._loader = loader
    return worker


def start_spare(module: str) -> None:
    """Have a worker import `module` while the caller is still getting ready."""
    if os.getpid() not in _spare:
        worker = LocalWorker()
        worker._pool.submit(_import, module)
        worker.close(idle=True)


@atexit.register
def _close_spare() -> None:
    if worker := _take_spare():
        worker.close(idle=False)


def _take_spare() -> LocalWorker | None:
    if worker := _spare.pop(os.getpid(), None):
        worker._expiry.cancel()
    return worker


# The rest runs in the worker.


def _start(lifeline: Any) -> None:
    def end_with_caller() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=end_with_caller, daemon=True).start()
    atexit.register(os._exit, 0)  # the caller would wait while every module is torn down
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller decides
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a task's prints stay out of the caller's output


def _import(module: str) -> None:
    import_module(module)


def _load(loader: Loader, path: list[str], folder: Path, environment: dict[str, str]) -> None:
    global _work
    # A spare was started earlier, and these may have changed since.
    sys.path[:] = path
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(_ONE_THREAD | environment)
    try:
        with _loading:
            _work = loader()
    except Exception as error:
        raise UnsendableError(f"a worker cannot load the work ({type(error).__name__}: {error})") from None


def _unload() -> None:
    global _work
    _work = None


def _run(tasks: list[Any], limit: TimeLimit) -> Answers:
    answers = run_batch(_work, tasks, limit, may_exit=True)
    sys.stdout.flush()
    return answers
