"""A sweep: tune on the bars before the test part, then trade that part once, with the winner alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from engine.analysis.verdict import IN_SAMPLE
from engine.errors import UserError
from engine.research.plan import Plan
from engine.research.study import Running, Study, run_studies
from engine.research.subjects import Window
from engine.research.tables import trials_table
from engine.research.trial import Task
from engine.research.verdict import Verdict, judge
from engine.result import Result
from engine.simulation import simulate


@dataclass(eq=False, repr=False)
class SweepResult:
    study: Study
    best: dict[str, Any]  # the winner's swept parameters
    winner: Result  # on the bars that chose it
    test: Result | None  # on the test part, if there is one
    verdict: Verdict

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, in the order of the search."""
        return trials_table(self.study)

    def plot(self, x: str | None = None, y: str | None = None) -> Any:
        """A Plotly heat map of the best score at each pair of values; by default of the first two parameters."""
        from plotly.graph_objects import Figure

        from engine.report.heatmap import heat_map
        from engine.research.text import scores

        return Figure(heat_map(scores(self.study), x, y))

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the files that the command writes."""
        from engine.research.files import write_sweep

        write_sweep(self, Path(folder), report)

    def __repr__(self) -> str:
        from engine.research.text import sweep_text

        return sweep_text(self)


def tuning_window(validation_step: int, test_step: int, learns: bool) -> Window:
    """A strategy is scored on every bar before the test part; a policy on the validation part, which it never saw."""
    if learns and test_step - validation_step < 2:
        raise UserError("a trainer's trials are scored on the validation bars; set split.validation, such as 0.2")
    if test_step < 3:
        raise UserError(f"a sweep needs at least 3 bars before the test part, and there are {test_step}")
    return Window(0, validation_step if learns else 0, test_step)


def tune(plan: Plan, running: Running) -> SweepResult:
    (study,) = run_studies(plan, running)
    study.check_ran()
    if not (ranking := study.ranking()):
        failure = next((f"; some failed, the first with: {error}" for error in study.errors().values()), "")
        raise UserError(
            f"no trial has a {plan.objective_name}, as when none trades or survives; widen sweep.params{failure}"
        )
    best, end = study.params(ranking[0]), study.window.end
    winner = plan.job.replay(Task(study.window, study.points[ranking[0]]), study.model)
    verdict, test = judge(winner, study.stored.values(), plan.settings), None
    if end < len(plan.tape):
        test = simulate(plan.subject.build(best, study.model), plan.tape, plan.broker, end, name=plan.subject.name)
    winner.notes += [*plan.tape.notes, f"{IN_SAMPLE}: these bars chose the parameters, so the figures flatter."]
    for result in filter(None, (winner, test)) if plan.subject.learns else ():
        result.params = plan.subject.fixed | best
    return SweepResult(study, best, winner, test, verdict)
