"""The workers of a Dask cluster. Each batch is pinned to one, so that we, not Dask, decide what follows its death."""

import logging
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from engine.errors import UserError
from engine.workers.batch import Answers, TimeLimit, Worker, WorkerDiedError, WorkerMissingError, run_batch
from engine.workers.shipment import Shipment

CONNECT_SECONDS = 10
WAIT_SECONDS = 60  # for a cluster with no workers to gain one
_POLL_SECONDS = 0.5


class Delivery(WorkerPlugin):
    """The scheduler keeps it, and hands it once to each worker, including those that join later."""

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        self.work: Any = None


class Cluster:
    def __init__(self, scheduler: Any, shipment: Shipment) -> None:
        """`scheduler` is an address, or a Client that stays the caller's."""
        self._name = f"candlebus-{uuid.uuid4().hex}"
        self._own_client = not isinstance(scheduler, Client)
        self._client: Any = _connect(scheduler) if self._own_client else scheduler
        self._addresses: list[str] = []
        self._asked = -_POLL_SECONDS
        try:
            self._client.register_plugin(Delivery(shipment), name=self._name)
        except Exception as error:
            self.close()
            raise UserError(
                f"the cluster cannot take the work ({error}); install the same Candlebus on its scheduler and workers"
            ) from None

    def recruit(self, busy: Sequence[Worker]) -> Worker | None:
        taken = {worker.address for worker in busy if isinstance(worker, ClusterWorker)}
        deadline = time.monotonic() + WAIT_SECONDS
        while not (free := [address for address in self.addresses() if address not in taken]) and not busy:
            if time.monotonic() > deadline:
                raise UserError(f"the cluster has had no worker for {WAIT_SECONDS} s; start one and run this again")
            time.sleep(_POLL_SECONDS)
        return ClusterWorker(self, free[0]) if free else None

    def addresses(self) -> list[str]:
        if time.monotonic() - self._asked >= _POLL_SECONDS:
            try:
                if self._client.status != "running":
                    raise OSError(self._client.status)
                self._addresses, self._asked = sorted(self._client.nthreads()), time.monotonic()
            except (OSError, AttributeError, CancelledError):
                raise UserError("lost the Dask scheduler; start it and run this again") from None
        return self._addresses

    def run_on(self, address: str, tasks: list[Any], limit: TimeLimit) -> Answers:
        if address not in self.addresses():
            raise WorkerMissingError
        batch = partial(_run, self._name, tasks, limit)  # as arguments, Dask would search the tasks for graph keys
        future = self._client.submit(batch, workers=[address], pure=False)
        while address in self.addresses():
            try:
                answers: Answers = future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                continue
            except (KilledWorker, CancelledError):
                break
            return answers
        future.cancel()
        raise WorkerDiedError

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if self._client.status == "running":
                self._client.unregister_worker_plugin(self._name)
        if self._own_client:
            log = logging.getLogger("distributed.client")  # which prints a traceback if it was trying to reconnect
            was_disabled, log.disabled = log.disabled, True
            try:
                self._client.close()
            finally:
                log.disabled = was_disabled


@dataclass
class ClusterWorker:
    cluster: Cluster
    address: str

    def run(self, tasks: list[Any], limit: TimeLimit) -> Answers:
        return self.cluster.run_on(self.address, tasks, limit)

    def close(self, idle: bool) -> None:
        pass


def _run(name: str, tasks: list[Any], limit: TimeLimit) -> Answers:
    worker = get_worker()
    try:
        delivery: Any = worker.plugins[name]
        delivery.work = delivery.work or delivery.shipment.open()
    except Exception as error:
        raise UserError(f"the worker {worker.address} cannot load the work: {type(error).__name__}: {error}") from None
    return run_batch(delivery.work, tasks, limit, may_exit=not delivery.shipment.is_home)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"no Dask scheduler answers at {address}: {error}") from None
