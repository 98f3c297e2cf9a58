"""Runs a plan's searches, one for each window, taking from the store whatever it already holds.

Trials are compared on the same bars. A trial's warm-up is known only once it has run, so when one ends later than
any before it, the window's search begins again from that step.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from engine.errors import LookAheadError, UserError
from engine.research.plan import Execution, SweepPlan
from engine.research.search import Search, plan_search
from engine.research.space import Point, params_text, plain, values_at
from engine.research.store import column_name, open_store
from engine.research.trial import FIGURES, Outcome, Trial
from engine.research.tunables import Window
from engine.result import Result
from engine.terminal import progress, warn
from engine.workers.batch import Failure
from engine.workers.executor import Executor


@dataclass
class Study:
    """The trials on one window."""

    plan: SweepPlan
    window: Window
    stored: dict[str, Outcome]  # by key, with those of earlier sweeps
    set_aside: set[str]  # the keys of trials that another version of Candlebus scored
    points: dict[str, Point] = field(default_factory=dict)  # this sweep's, in the order it chose them
    ran: set[str] = field(default_factory=set)
    model: bytes | None = None  # the winner's
    unsendable: str = ""  # why the trials could not run in worker processes

    def __post_init__(self) -> None:
        starts = [outcome.start for outcome in self.stored.values() if self._fits(outcome.start)]
        self.start: int = max([self.window.scored, *filter(None, starts)])  # the step that all are scored from

    @property
    def reused(self) -> int:
        return len(self.points.keys() - self.ran)

    @property
    def tried(self) -> int:
        return len(self.stored.keys() | self.set_aside)

    def record(self, key: str, outcome: Outcome) -> None:
        self.stored[key], outcome.model = outcome, None
        self.ran.add(key)
        if outcome.start and self._fits(outcome.start):
            self.start = max(self.start, outcome.start)

    def wait_for_long_warm_ups(self) -> None:
        """If every trial has one, there is nothing to gain by leaving them out."""
        starts = {one.start for one in self.stored.values()} - {None, self.window.end}
        if starts and not any(map(self._fits, starts)):
            self.start = max(filter(None, starts))

    def merit(self, key: str) -> float | None:
        outcome = self.stored[key]
        if outcome.score is None or outcome.start != self.start:
            return None
        return -outcome.score if self.plan.settings.minimize else outcome.score

    @cached_property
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

    def replay_winner(self) -> Result:
        """Its backtest on the bars that chose it, which must give what its trial gave."""
        key, plan = self.ranking[0], self.plan
        result, _ = plan.runner.backtest(Trial(self.window, self.points[key], self.start), self.model, "thorough")
        then, now = self.stored[key], plan.runner.measure(result, self.start)
        for name in FIGURES:
            before, after = getattr(then, name) or 0, getattr(now, name) or 0
            if not math.isclose(before, after, rel_tol=1e-9, abs_tol=1e-12):
                raise UserError(
                    f"the winner ({params_text(self.params(key))}) does not repeat its trial: {name} was {before:.6g} "
                    f"and is now {after:.6g}. Seed its random numbers, keep its state on self and not in a module, and "
                    "restart Python if you edited its files; then sweep again, in another folder if there is a store"
                )
        return result

    def table(self) -> pd.DataFrame:
        outcomes = [self.stored[key] for key in self.points]
        figures: dict[str, Any] = {
            "score": np.array([one.score if one.start == self.start else None for one in outcomes], float),
            **{name: np.array([getattr(one, name) for one in outcomes], float) for name in FIGURES},
        }
        figures["fills"] = pd.array(figures["fills"], "Int64")
        figures["error"] = pd.array([one.error or "" for one in outcomes], "str")
        table = pd.DataFrame(param_columns([self.params(key) for key in self.points], figures) | figures)
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="trial"))

    def _fits(self, start: int | None) -> bool:
        """A warm-up of over half the bars would leave too few to every other trial."""
        return start is not None and 2 * start <= self.window.scored + self.window.end


def run_studies(plan: SweepPlan, execution: Execution) -> list[Study]:
    def report(trial: Trial, reason: str) -> None:
        warn(f"the trial with {params_text(values_at(plan.axes, trial.point))}: {reason}")

    new_search, count = plan_search(plan.axes, plan.allowed, plan.settings, len(plan.windows))
    with ExitStack() as stack:
        store = stack.enter_context(open_store(execution.store, plan.made_by if execution.store else {}))
        executor = Executor(
            plan.runner,
            execution.workers,
            timeout=plan.settings.timeout,
            slow=plan.tunable.learns,
            files=[*plan.files, *plan.tunable.code_folders],
            on_setback=report,
        )
        stack.callback(executor.close)
        total = count * len(plan.windows)
        advance = stack.enter_context(progress(plan.tunable.name, total, "trials", execution.progress))

        studies = {one: Study(plan, one, store.outcomes(one), store.set_aside(one)) for one in plan.windows}
        # If nothing ran, the cause was most likely outside the trials, such as a missing library.
        retry = execution.retry_failed or all(one.error for study in studies.values() for one in study.stored.values())
        rounds = [_rounds(study, new_search, retry) for study in studies.values()]
        shown = 0
        while trials := {trial: key for one in rounds for trial, key in next(one, {}).items()}:
            done = sum(len(study.points) for study in studies.values()) - len(trials)
            for finished in executor.run(list(trials)):
                outcomes = [(trial.window, trials[trial], _as_outcome(answer)) for trial, answer in finished]
                store.add(outcomes)
                for window, key, outcome in outcomes:
                    studies[window].record(key, outcome)
                if any(trial.start < studies[trial.window].start for trial, _ in finished):
                    executor.cancel_waiting()
                done += len(finished)
                advance(done - shown)
                shown = done
        advance(total - shown)
        for study in studies.values():
            study.unsendable = executor.unsendable
            if plan.tunable.learns and study.ranking:
                study.model = store.model(study.window, study.ranking[0])
    return list(studies.values())


def _rounds(study: Study, new_search: Callable[[], Search], retry_failed: bool) -> Iterator[dict[Trial, str]]:
    """The trials that the study needs next, with their keys, until its search ends with no later start found."""

    def is_due(key: str) -> bool:
        if (outcome := study.stored.get(key)) is None:
            return True
        return retry_failed and key not in study.ran if outcome.start is None else outcome.start < start

    start = -1
    while start != study.start:
        start, study.points, search = study.start, {}, new_search()
        points = next(search)
        while points and start == study.start:
            keys = {study.plan.key(point): point for point in points}
            study.points |= keys
            while start == study.start and (due := list(filter(is_due, keys))):
                # The longest warm-up is usually the last, and is best found before the others run in vain.
                due = sorted([due[-1], *due[:-1]], key=study.stored.__contains__)
                yield {Trial(study.window, keys[key], start): key for key in due}
            if start == study.start:
                points = search.send([study.merit(key) for key in keys])
        study.wait_for_long_warm_ups()


def _as_outcome(answer: Outcome | Failure) -> Outcome:
    return Outcome(error=answer.reason) if isinstance(answer, Failure) else answer


def param_columns(rows: list[dict[str, Any]], taken: dict[str, Any]) -> dict[str, Any]:
    """Parameters as columns of a table that already has those in `taken`."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [plain(row.get(name)) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        if len(kinds) > 1 and kinds != {int, float}:
            values = [str(value) for value in values]
        columns[column_name(name, (*taken, "trial", "fold"))] = values
    return columns
