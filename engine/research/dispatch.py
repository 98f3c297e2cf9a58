"""Hands trials to workers, in batches that grow with their speed, and deals with workers that die."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from engine.errors import UserError
from engine.machine import core_count
from engine.research.pools import LocalPool, Pool
from engine.research.trial import Job, Outcome, Task
from engine.research.workers import (
    BATCH_SECONDS,
    LocalWorker,
    UnsendableError,
    Worker,
    WorkerDiedError,
    WorkerMissingError,
    run_timed,
)

Finished = list[tuple[Task, Outcome]]

DIED = "the trial killed its worker process twice: a crash, an exit, or too much memory"
_MOST_MISSING = 20  # workers in a row that never started
_WORTH_A_PROCESS = 1.5  # seconds of waiting work per worker; starting one takes about half of that
_GLANCE_SECONDS = 0.5


@dataclass(frozen=True)
class Venue:
    """Where trials run. With nothing given: on as many cores as the sweep turns out to be worth."""

    workers: int | None = None
    scheduler: Any = None
    started: LocalWorker | None = None  # ready ahead of time, so that even a tiny sweep is shielded from a crash

    def __post_init__(self) -> None:
        if self.workers is not None and (not isinstance(self.workers, int) or self.workers < 1):
            raise UserError(f"workers must be 1 or more, not {self.workers!r}; leave it out to use every core")
        if self.workers and self.scheduler:
            raise UserError("give workers or a scheduler, not both; a cluster has its own workers")


class Dispatcher:
    def __init__(self, job: Job, venue: Venue, expected: int, resumed: bool) -> None:
        self._job = job
        self._pool = _open_pool(job, venue)
        self.expected = expected  # trials still to come, over all calls of `run`
        self._thrifty = not venue.workers and not venue.scheduler
        self._in_series = venue.workers == 1
        # An earlier run may have been ended by a trial, which must not end this one too.
        self._inline = self._in_series or (self._thrifty and not (venue.started or resumed or job.subject.learns))
        self._recent: deque[float] = deque(maxlen=3)  # seconds per trial
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []
        self._answers: SimpleQueue[tuple[Worker, list[Task], Any]] = SimpleQueue()

    def run(self, tasks: list[Task]) -> Iterator[Finished]:
        waiting = deque(tasks)
        while waiting and self._inline:
            task = waiting.popleft()
            yield self._finish([task], *run_timed(self._job, [task]))
            self._inline = self._in_series or core_count() == 1 or not self._worth(2)
        unfinished = dict.fromkeys(waiting)
        try:
            for finished in self._run_on_workers(waiting):
                for task, _ in finished:
                    del unfinished[task]
                yield finished
        except UnsendableError:
            if not self._thrifty:
                raise
            self._inline = self._in_series = True  # nobody asked for workers
            yield from self.run(list(unfinished))

    def close(self) -> None:
        for worker in [*self._idle, *self._busy]:
            worker.close()
        self._pool.close()

    def _run_on_workers(self, waiting: deque[Task]) -> Iterator[Finished]:
        suspects: deque[Task] = deque()  # were on a worker that died, so each runs again by itself
        struck: set[Task] = set()
        quiet, missing = 0.0, 0
        while waiting or suspects or self._busy:
            while (waiting or suspects) and (worker := self._free_worker(quiet)):
                self._start(worker, [suspects.popleft()] if suspects else self._batch(waiting))
            try:
                worker, batch, answer = self._answers.get(timeout=_GLANCE_SECONDS)
            except Empty:
                quiet += _GLANCE_SECONDS
                continue
            quiet = 0.0
            self._busy.remove(worker)
            if not isinstance(answer, BaseException):
                self._idle.append(worker)
                outcomes, seconds = answer
                waiting.extendleft(reversed(batch[len(outcomes) :]))
                missing = 0
                yield self._finish(batch[: len(outcomes)], outcomes, seconds)
                continue
            worker.close()
            if not isinstance(answer, WorkerDiedError):
                raise answer
            if isinstance(answer, WorkerMissingError):
                suspects += batch
                if (missing := missing + 1) == _MOST_MISSING:
                    raise UserError("worker processes end as soon as they start; use one worker to see why")
            elif batch[0] in struck:
                yield self._finish(batch, [Outcome(error=DIED)], None)
            else:
                struck.update(batch)
                suspects += batch

    def _free_worker(self, quiet: float) -> Worker | None:
        if self._idle:
            return self._idle.pop()
        slow = self._job.subject.learns or quiet >= _WORTH_A_PROCESS
        if self._thrifty and self._busy and not slow and not self._worth(len(self._busy) + 1):
            return None
        return self._pool.recruit(self._busy)

    def _worth(self, workers: int) -> bool:
        """The first trial also pays for imports and compiling, so it counts only if it was very slow."""
        if not self._recent or (len(self._recent) == 1 and self._recent[0] < 2 * _WORTH_A_PROCESS):
            return False
        return min(self._recent) * self.expected >= _WORTH_A_PROCESS * workers

    def _batch(self, waiting: deque[Task]) -> list[Task]:
        size = int(BATCH_SECONDS / max(*self._recent, 1e-4)) if self._recent else 1
        fair_share = math.ceil(len(waiting) / (2 * (len(self._idle) + len(self._busy) + 1)))
        return [waiting.popleft() for _ in range(max(min(size, fair_share), 1))]

    def _start(self, worker: Worker, batch: list[Task]) -> None:
        def attend() -> None:
            try:
                self._answers.put((worker, batch, worker.run(batch)))
            except BaseException as error:
                self._answers.put((worker, batch, error))

        self._busy.append(worker)
        threading.Thread(target=attend, daemon=True).start()

    def _finish(self, batch: list[Task], outcomes: list[Outcome], seconds: float | None) -> Finished:
        self.expected -= len(batch)
        if seconds is not None and not all(outcome.error for outcome in outcomes):
            self._recent.append(seconds)
        return list(zip(batch, outcomes, strict=True))


def _open_pool(job: Job, venue: Venue) -> Pool:
    if not venue.scheduler:
        return LocalPool(job, venue.workers or core_count(), venue.started)
    try:
        from engine.research.cluster import ClusterPool
    except ModuleNotFoundError as error:
        raise UserError(f'a scheduler needs {error.name}: pip install "candlebus[dask]"') from None
    return ClusterPool(job, venue.scheduler)
