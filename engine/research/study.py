"""Runs a plan's searches, one for each window, taking from the store whatever it already holds."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.errors import LookAheadError, UserError
from engine.research.dispatch import Dispatcher, Venue
from engine.research.plan import Plan
from engine.research.search import Search, plan_searches
from engine.research.space import Point, values_at
from engine.research.store import Store, open_store
from engine.research.subjects import Window
from engine.research.trial import Outcome, Task


@dataclass
class Study:
    """The trials on one window."""

    plan: Plan
    window: Window
    stored: dict[str, Outcome]  # by key, with those of earlier sweeps
    points: dict[str, Point] = field(default_factory=dict)  # this sweep's, in the order it chose them
    reused: int = 0
    model: bytes | None = None  # the winner's

    def merit(self, key: str) -> float | None:
        score = self.stored[key].score
        return -score if score is not None and self.plan.settings.minimize else score

    def ranking(self) -> list[str]:
        """The trials that have a score, best first; equals stay in order."""
        merits = {key: merit for key in self.points if (merit := self.merit(key)) is not None}
        return sorted(merits, key=lambda key: -merits[key])

    def params(self, key: str) -> dict[str, Any]:
        return values_at(self.plan.axes, self.points[key])

    def errors(self) -> dict[str, str]:
        return {key: error for key in self.points if (error := self.stored[key].error)}

    def check_ran(self) -> None:
        if len(errors := self.errors()) == len(self.points):
            first = next(iter(errors.values()))
            kind = LookAheadError if first.startswith("look-ahead") else UserError
            raise kind(f"every trial failed ({len(errors):,}); the first with: {first}")


@dataclass(frozen=True)
class Running:
    """How a sweep runs. None of it changes a trial."""

    folder: Path | None = None
    venue: Venue = field(default_factory=Venue)
    progress: bool = False
    retry_failed: bool = False


def run_studies(plan: Plan, running: Running) -> list[Study]:
    searches, each = plan_searches(plan.axes, plan.allowed, plan.settings, len(plan.windows))
    total = each * len(searches)
    with (
        open_store(running.folder, plan.made_by if running.folder else {}) as store,
        closing(Dispatcher(plan.job, running.venue, total, store.resumed)) as dispatcher,
        _progress(plan.subject.name, total, running.progress) as advance,
    ):
        studies = {window: Study(plan, window, store.outcomes(window)) for window in plan.windows}
        # If nothing ran, the cause was most likely outside the trials, such as a missing library.
        retry = running.retry_failed or all(one.error for study in studies.values() for one in study.stored.values())
        rounds = {window: (search, next(search)) for window, search in zip(studies, searches, strict=True)}
        while rounds:
            tasks: dict[Task, str] = {}
            for window, (_, points) in rounds.items():
                tasks |= _new_tasks(studies[window], points, retry)
            known = sum(len(points) for _, points in rounds.values()) - len(tasks)
            dispatcher.expected -= known
            advance(known)
            for finished in dispatcher.run(list(tasks)):
                store.add((task.window, tasks[task], outcome) for task, outcome in finished)
                for task, outcome in finished:
                    outcome.model = None
                    studies[task.window].stored[tasks[task]] = outcome
                advance(len(finished))
            rounds = dict(_next_rounds(studies, rounds))
        for study in studies.values():
            _fetch_model(study, store)
    return list(studies.values())


def _new_tasks(study: Study, points: list[Point], retry_failed: bool) -> dict[Task, str]:
    tasks = {}
    for point in points:
        key = study.plan.key(point)
        study.points[key] = point
        if key not in study.stored or (retry_failed and study.stored[key].error):
            tasks[Task(study.window, point)] = key
    study.reused += len(points) - len(tasks)
    return tasks


def _next_rounds(
    studies: dict[Window, Study], rounds: dict[Window, tuple[Search, list[Point]]]
) -> Iterator[tuple[Window, tuple[Search, list[Point]]]]:
    for window, (search, points) in rounds.items():
        study = studies[window]
        with suppress(StopIteration):
            yield window, (search, search.send([study.merit(key) for key in list(study.points)[-len(points) :]]))


def _fetch_model(study: Study, store: Store) -> None:
    if study.plan.subject.learns and (ranking := study.ranking()):
        study.model = store.model(study.window, ranking[0])


@contextmanager
def _progress(label: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda count: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("trials"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
