"""Hands tasks to workers in batches that grow with their speed, and finds the task that hung or killed its worker."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

from engine.errors import UserError
from engine.machine import core_count
from engine.workers.batch import (
    BATCH_SECONDS,
    Answers,
    Failure,
    TimeLimit,
    UnsendableError,
    Worker,
    WorkerDiedError,
    WorkerMissingError,
    run_batch,
)
from engine.workers.local import local_worker
from engine.workers.shipment import Shipment, pack

Task = TypeVar("Task", bound=Hashable)
Answer = TypeVar("Answer")

DIED = "it killed its worker process twice: a crash, an exit, or too much memory"
HANG_SECONDS = 30.0  # in one call of the user's code
_HANG_FACTOR = 20  # times the slowest finished task, if that is longer
_MOST_PATIENCE = 600.0  # seconds, while no task has finished to compare with
_MOST_MISSING = 20  # workers in a row that never started
_WORTH_A_PROCESS = 1.5  # seconds of work for each worker; starting one takes about half of that
_GLANCE_SECONDS = 0.5


@dataclass(frozen=True)
class Workers:
    """Where tasks run. With nothing given: in as many processes as the work turns out to be worth."""

    count: int | None = None
    scheduler: Any = None  # a Dask scheduler's address, or a Client
    in_process: bool = False

    def __post_init__(self) -> None:
        if self.count is not None and (not isinstance(self.count, int) or self.count < 1):
            raise UserError(f"workers must be 1 or more, not {self.count!r}; leave it out to use every core")
        if self.count and self.scheduler:
            raise UserError("give workers or a scheduler, not both; a cluster has its own workers")

    @property
    def required(self) -> bool:
        """Whether other processes were asked for. If not, work that cannot be sent runs in this one."""
        return bool(self.scheduler) or (self.count or 1) > 1


def run_all(work: Callable[[Task], Answer], tasks: Sequence[Task], noun: str) -> list[Answer]:
    """The answers of slow tasks, in order, from all cores. An exception or a second crash ends them all."""
    workers = Workers(in_process=min(len(tasks), core_count()) == 1)
    answers: dict[Task, Answer] = {}
    with closing(Executor(work, workers, timeout=math.inf, slow=True)) as executor:
        for finished in executor.run(tasks):
            for task, answer in finished:
                if isinstance(answer, Failure):
                    raise UserError(f"{noun} {task} failed: {answer.reason}")
                answers[task] = answer
    return [answers[task] for task in tasks]


class _Attempt(NamedTuple):
    worker: Worker
    tasks: list[Any]
    limit: TimeLimit
    began: float


class _ThisProcess(NamedTuple):
    work: Callable[[Any], Any]

    def run(self, tasks: list[Any], limit: TimeLimit) -> Answers:
        return run_batch(self.work, tasks, limit, may_exit=False)

    def close(self, idle: bool) -> None:
        pass


class Executor(Generic[Task, Answer]):
    """`work` reaches each worker once, with the user's modules that it needs. A cluster is also sent `files`.

    `timeout` is the most seconds for a task. Without it, one is stopped only if it hangs in the user's code.
    `on_setback` hears at once of each task that is stopped or lost, whether or not it will run again.
    """

    def __init__(
        self,
        work: Callable[[Task], Answer | Failure],
        workers: Workers,
        *,
        timeout: float | None = None,
        slow: bool = False,
        files: Sequence[Path] = (),
        on_setback: Callable[[Task, str], None] = lambda task, reason: None,
    ) -> None:
        self.unsendable = ""  # why the work ran in this process after all
        self._work = work
        self._workers = workers
        self._timeout = timeout
        self._eager = slow or workers.required
        self._on_setback = on_setback
        self._cluster = _open_cluster(workers.scheduler, pack(work, files)) if workers.scheduler else None
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []
        self._replies: SimpleQueue[tuple[_Attempt, Answers | BaseException]] = SimpleQueue()
        self._waiting: deque[Task] = deque()
        self._suspects: deque[Task] = deque()  # each runs again by itself
        self._struck: set[Task] = set()  # were on a worker that died
        self._recent: deque[float] = deque(maxlen=3)  # seconds per task
        self._slowest = 0.0
        self._patience = HANG_SECONDS
        self._finished = self._missing = 0

    def run(self, tasks: Sequence[Task]) -> Iterator[list[tuple[Task, Answer | Failure]]]:
        """The tasks with their answers, as they finish."""
        self._waiting += tasks
        quiet = 0.0
        while self._waiting or self._suspects or self._busy:
            while (self._waiting or self._suspects) and (worker := self._free_worker(quiet)):
                self._start(worker, self._next_batch())
            try:
                attempt, reply = self._replies.get(timeout=_GLANCE_SECONDS)
            except Empty:
                quiet += _GLANCE_SECONDS
                continue
            quiet = 0.0
            self._busy.remove(attempt.worker)
            yield self._lost(attempt, reply) if isinstance(reply, BaseException) else self._answered(attempt, reply)

    def cancel_waiting(self) -> None:
        """Let `run` end with the tasks that have started."""
        self._waiting.clear()

    def close(self) -> None:
        for worker in [*self._idle, *self._busy]:
            worker.close(idle=worker in self._idle)
        if self._cluster:
            self._cluster.close()

    @cached_property
    def _shipment(self) -> Shipment:
        return pack(self._work, exact=not self._workers.required)

    def _free_worker(self, quiet: float) -> Worker | None:
        if self._workers.in_process or self.unsendable:
            return None if self._busy else _ThisProcess(self._work)
        if self._idle:
            return self._idle.pop()
        if self._cluster:
            worker: Worker | None = self._cluster.recruit(self._busy)
            return worker
        if len(self._busy) >= (self._workers.count or core_count()) or not self._worth_another(quiet):
            return None
        try:
            return local_worker(self._shipment.open)
        except UnsendableError as error:
            self._stay_in_process(error)
            return self._free_worker(quiet)

    def _worth_another(self, quiet: float) -> bool:
        if self._eager or quiet >= _WORTH_A_PROCESS * len(self._busy).bit_length():
            return True
        # The first task also pays for imports and compiling, so it tells nothing of the others.
        seconds = min(self._recent) * (self._finished + len(self._waiting)) if len(self._recent) > 1 else 0
        return seconds >= _WORTH_A_PROCESS * (len(self._busy) + 1)

    def _next_batch(self) -> list[Task]:
        # A suspect waits until there is a finished task to compare it with.
        if self._suspects and (self._slowest or not self._waiting):
            return [self._suspects.popleft()]
        size = int(BATCH_SECONDS / max(*self._recent, 1e-4)) if self._recent else 1
        fair_share = math.ceil(len(self._waiting) / (2 * (len(self._idle) + len(self._busy) + 1)))
        return [self._waiting.popleft() for _ in range(max(min(size, fair_share), 1))]

    def _limit(self) -> TimeLimit:
        if self._timeout:
            return TimeLimit(self._timeout, whole_task=True)
        seconds = max(HANG_SECONDS, math.ceil(_HANG_FACTOR * self._slowest)) if self._slowest else self._patience
        return TimeLimit(seconds, whole_task=False)

    def _start(self, worker: Worker, tasks: list[Task]) -> None:
        def attend() -> None:
            try:
                self._replies.put((attempt, worker.run(tasks, attempt.limit)))
            except BaseException as error:
                self._replies.put((attempt, error))

        attempt = _Attempt(worker, tasks, self._limit(), monotonic())
        self._busy.append(worker)
        if isinstance(worker, _ThisProcess):
            attend()
        else:
            threading.Thread(target=attend, daemon=True).start()

    def _answered(self, attempt: _Attempt, answers: Answers) -> list[tuple[Task, Answer | Failure]]:
        if not isinstance(attempt.worker, _ThisProcess):
            self._idle.append(attempt.worker)
        self._waiting.extendleft(reversed(attempt.tasks[len(answers) :]))
        self._missing = 0
        finished = []
        for task, (answer, seconds) in zip(attempt.tasks, answers, strict=False):
            if not isinstance(answer, Failure):
                self._recent.append(seconds)
                self._slowest = max(self._slowest, seconds)
                self._finished += 1
            elif answer.hung and self._deserves_longer(task, attempt.limit, answer.reason):
                continue
            finished.append((task, answer))
        return finished

    def _lost(self, attempt: _Attempt, error: BaseException) -> list[tuple[Task, Answer | Failure]]:
        attempt.worker.close(idle=False)
        task, limit = attempt.tasks[0], attempt.limit
        if isinstance(error, UnsendableError):
            self._stay_in_process(error)
        elif isinstance(error, WorkerMissingError):
            self._missing += 1
            if self._missing == _MOST_MISSING:
                raise UserError("worker processes end as soon as they start; use one worker to see why")
        elif not isinstance(error, WorkerDiedError):
            raise error
        elif task not in self._struck:
            self._struck.update(attempt.tasks)
        elif monotonic() - attempt.began < limit.seconds:
            self._on_setback(task, DIED)
            return [(task, Failure(DIED))]
        else:
            reason = f"stopped: it hung for {limit.seconds:.4g} s in compiled code or a system call, or then crashed"
            return [] if self._deserves_longer(task, limit, reason) else [(task, Failure(reason, hung=True))]
        self._suspects += attempt.tasks
        return []

    def _deserves_longer(self, task: Task, limit: TimeLimit, reason: str) -> bool:
        """If so, it is queued again. With nothing finished, every task may be slow, so others are tried for longer."""
        if not self._slowest:
            self._patience = max(self._patience, min(2 * limit.seconds, _MOST_PATIENCE))
            self._waiting.reverse()  # its neighbours are the likeliest to hang too
        if again := self._limit().seconds > 1.2 * limit.seconds:
            self._suspects.append(task)
        self._on_setback(task, reason + "; it will run again" * again)
        return again

    def _stay_in_process(self, error: UnsendableError) -> None:
        if self._workers.required:
            raise UserError(f"{error}; use one worker") from None
        self.unsendable = str(error)


def _open_cluster(scheduler: Any, shipment: Shipment) -> Any:
    try:
        from engine.workers.cluster import Cluster
    except ModuleNotFoundError as error:
        raise UserError(f'a scheduler needs {error.name}: pip install "candlebus[dask]"') from None
    return Cluster(scheduler, shipment)
