"""Where workers come from."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from engine.research.trial import Job
from engine.research.workers import LocalWorker, Worker

if TYPE_CHECKING:
    from engine.research.parcel import Parcel


class Pool(Protocol):
    def recruit(self, busy: Sequence[Worker]) -> Worker | None:
        """One more worker, besides those that are `busy`. With none busy, it must find one."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, job: Job, size: int, started: LocalWorker | None = None) -> None:
        self._job = job
        self._size = size
        self._started = started

    @cached_property
    def _parcel(self) -> "Parcel":
        from engine.research.parcel import pack

        return pack(self._job, with_files=False)

    def recruit(self, busy: Sequence[Worker]) -> Worker | None:
        if len(busy) >= self._size:
            return None
        parcel = self._parcel
        worker, self._started = self._started or LocalWorker(), None
        worker.parcel = parcel
        return worker

    def close(self) -> None:
        if self._started:
            self._started.close()
