"""What a worker does with a batch of tasks: it runs them in turn, and stops one that hangs."""

import ctypes
import faulthandler
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from time import perf_counter
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple, Protocol

from engine.errors import UserError
from engine.workers.sources import is_users, place_of

BATCH_SECONDS = 0.1
_COMPILERS = ("numba.", "engine.compiled.jit")

Answers = list[tuple[Any, float]]  # what each task gave, and the seconds that it took


@dataclass(frozen=True)
class Failure:
    """Stands in for the answer of a task that has none."""

    reason: str
    hung: bool = False


class TimeLimit(NamedTuple):
    seconds: float
    whole_task: bool  # or else for each call into the user's code, so that a long task that gets on is left alone


class Worker(Protocol):
    def run(self, tasks: list[Any], limit: TimeLimit) -> Answers: ...

    def close(self, idle: bool) -> None: ...


class WorkerDiedError(Exception):
    pass


class WorkerMissingError(WorkerDiedError):
    """It was gone before it got its tasks, so they are not to blame."""


class UnsendableError(UserError):
    """The work can run only in the process that made it."""


class _Stop(BaseException):
    """Not an Exception, which the task might catch."""


def run_batch(work: Callable[[Any], Any], tasks: Sequence[Any], limit: TimeLimit, may_exit: bool) -> Answers:
    """It ends early if the tasks prove slow, so that finished ones do not wait long to be stored."""
    answers: Answers = []
    began = last = perf_counter()
    with _Watchdog(limit, may_exit, answers):
        for task in tasks:
            try:
                answer = work(task)
            except _Stop as stop:
                why = "it ran for more than" if limit.whole_task else "it hung in one call for"
                answer = Failure(f"stopped: {why} {limit.seconds:.4g} s ({place_of(stop)})", hung=True)
            answers.append((answer, perf_counter() - last))
            if (last := perf_counter()) - began > BATCH_SECONDS:
                break
    return answers


class _Watchdog(threading.Thread):
    """Raises `_Stop` in a task that overruns.

    Compiled code cannot be interrupted, and may keep this thread from running. Where the process `may_exit`,
    faulthandler's timer then ends it, since that needs no interpreter.
    """

    def __init__(self, limit: TimeLimit, may_exit: bool, answers: Answers) -> None:
        super().__init__(daemon=True)
        self._limit = limit
        self._ends_process = may_exit and math.isfinite(limit.seconds)
        self._answers = answers
        self._watched = threading.get_ident()
        # Only a signal breaks into `sleep` or a read, and only the main thread gets one.
        self._by_signal = hasattr(signal, "pthread_kill") and threading.current_thread() is threading.main_thread()
        self._finished = threading.Event()

    def __enter__(self) -> None:
        if self._by_signal:
            self._old_handler = signal.signal(signal.SIGUSR2, _raise_stop)
        self._put_off_exit()
        self.start()

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self.join()
        if self._ends_process:
            faulthandler.cancel_dump_traceback_later()
        if self._by_signal:
            signal.signal(signal.SIGUSR2, self._old_handler or signal.SIG_DFL)

    def run(self) -> None:
        tick = min(self._limit.seconds / 10, 1.0)
        seen, stalled = None, 0.0  # counted in ticks, so that time spent suspended does not count
        while not self._finished.wait(tick):
            stack = self._stack()
            if any(frame.f_globals.get("__name__", "").startswith(_COMPILERS) for frame in stack):
                self._put_off_exit()  # the first task should not pay for what all of them use
            elif (now := (len(self._answers), self._limit.whole_task or _current_call(stack))) != seen:
                seen, stalled = now, 0.0
                self._put_off_exit()
            elif (stalled := stalled + tick) >= self._limit.seconds:
                self._interrupt()

    def _stack(self) -> list[FrameType]:
        """The task's frames, innermost first."""
        frames = (frame for frame, _ in walk_stack(sys._current_frames()[self._watched]))
        return list(takewhile(lambda frame: frame.f_code is not run_batch.__code__, frames))

    def _interrupt(self) -> None:
        if self._by_signal:
            signal.pthread_kill(self._watched, signal.SIGUSR2)
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._watched), ctypes.py_object(_Stop))

    def _put_off_exit(self) -> None:
        if self._ends_process:
            faulthandler.dump_traceback_later(self._limit.seconds * 1.2 + 1, exit=True, file=_nowhere())


def _current_call(stack: list[FrameType]) -> object:
    """The outermost call of the user's code. A compiled strategy has no frames, so else the innermost of any."""
    return next(filter(is_users, reversed(stack)), None) or [(frame, frame.f_lasti) for frame in stack[:1]]


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def _raise_stop(*_: object) -> None:
    raise _Stop
