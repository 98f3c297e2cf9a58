"""A sweep: tune on the bars before the test part, then trade that part once, with the winner alone."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from engine.analysis.verdict import IN_SAMPLE
from engine.config import Split
from engine.errors import UserError
from engine.outputs import ResultFolder, json_bytes
from engine.report.files import write_csv, write_tables
from engine.report.text import comparison_text
from engine.research import text
from engine.research.plan import Bars, Constraint, Execution, SweepPlan, execution_of_keywords, plan_of_keywords
from engine.research.space import Axis, params_text, plain, value_text
from engine.research.study import Study, run_studies
from engine.research.trial import Objective
from engine.research.tunables import Swept, Trainer
from engine.research.verdict import SweepVerdict, judge
from engine.result import Result
from engine.schema import convert
from engine.simulation import simulate
from engine.terminal import counted, figure, table, wrapped

if TYPE_CHECKING:
    from engine.report.heatmap import Scores

_PRINTED_TRIALS, _LISTED_TRIALS, _LISTED_FAILURES = 5, 100, 20
_STATISTICS = ("deflated_sharpe", "luck_sharpe", "pbo", "p_value", "p_sharpe", "p_alpha", "level", "significant")


def run_sweep(
    bars: Bars,
    strategy: Swept,
    params: Mapping[str, Any],
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    objective: Objective = "sharpe",
    validation: float = 0.16,
    test: float = 0.2,
    **options: Any,
) -> "SweepResult":
    """Search `params`, such as `{"fast": [5, 10], "slow": range(20, 100, 10)}`, without the last `test` share of bars.

    `options` are `method`, `trials`, `seed`, `batch`, `minimize`, `level`, `blocks` and `timeout` for the search;
    `workers`, `scheduler`, `store`, `progress` and `retry_failed` for how it runs; `end`, `benchmark`, `watch`,
    `risk_free`, `calendar` and `day_start`, as for `run`; and any `[broker]` key.
    """
    split = convert({"validation": validation if isinstance(strategy, Trainer) else 0.0, "test": test}, Split)
    plan = plan_of_keywords(bars, strategy, {"params": params}, split, objective, constraints, options)
    return tune(plan, execution_of_keywords(options))


def tune(plan: SweepPlan, execution: Execution) -> "SweepResult":
    (study,) = run_studies(plan, execution)
    study.check_ran()
    if not study.ranking:
        failure = next((f"; some failed, the first with: {error}" for error in study.errors().values()), "")
        raise UserError(
            f"no trial has a {plan.objective_name}, as when none trades or survives; widen sweep.params{failure}"
        )
    tunable, best, end = plan.tunable, study.params(study.ranking[0]), study.window.end
    winner, test = study.replay_winner(), None
    verdict = judge(winner, study)
    if end < len(plan.tape):
        strategy = tunable.build(best, study.model)
        test = simulate(strategy, plan.tape, plan.broker, end, name=tunable.name, run=plan.run)
    winner.notes.append(f"{IN_SAMPLE}: these bars chose the parameters, so the figures flatter.")
    for result in filter(None, (winner, test)) if tunable.learns else ():
        result.params = tunable.fixed | best
    return SweepResult(study, best, winner, test, verdict)


@dataclass(eq=False, repr=False)
class SweepResult:
    study: Study
    best: dict[str, Any]  # the winner's swept parameters
    winner: Result  # on the bars that chose it
    test: Result | None  # on the test part, if there is one
    verdict: SweepVerdict

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, in the order of the search."""
        return self.study.table()

    @property
    def notes(self) -> list[str]:
        """On the search, and on the winner if there is no test part to carry those."""
        untested = [] if self.test else ["No bars were kept for a test; set a test share, such as 0.2."]
        return [*text.notes([self.study]), *untested, *(self.winner.summary["notes"] if untested else [])]

    def plot(self, x: str | None = None, y: str | None = None) -> Any:
        """A Plotly heat map of the best score at each pair of values; by default of the first two parameters."""
        from plotly.graph_objects import Figure

        from engine.report.heatmap import heat_map

        return Figure(heat_map(self._scores(), x, y))

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the files that the command writes."""
        with ResultFolder(Path(folder), "sweep", self.study.plan.inputs).writing() as scratch:
            (scratch / "sweep.json").write_bytes(json_bytes(self._summary()))
            write_csv(self.trials.reset_index(), scratch / "trials.csv")
            write_tables([self.test or self.winner], scratch)
            if self.study.model:
                (scratch / "model.safetensors").write_bytes(self.study.model)
            if report:
                self._write_pages(scratch)

    def __repr__(self) -> str:
        headings, *rows = text.leader_rows(self.study, _PRINTED_TRIALS)
        parts = [
            wrapped([self._search(), *text.failures([self.study])]),
            table(headings, rows),
            wrapped(self._findings()),
            wrapped(f"* {note}" for note in self.notes),
        ]
        if self.test:
            parts.append(f"On the test bars, which played no part in the choice:\n{comparison_text([self.test])}")
        return "\n\n".join(filter(None, parts))

    def _search(self) -> str:
        study, plan, end = self.study, self.study.plan, self.study.window.end
        return (
            f"{plan.tunable.name}: {counted(len(study.points), 'trial')} by {plan.settings.method} search, "
            f"{text.ranked_by(study)} on {text.dates(study, study.start, end)} ({counted(end - study.start, 'bar')})."
            + text.reused([study])
        )

    def _findings(self) -> list[str]:
        verdict, won = self.verdict, self.winner.summary
        earlier = verdict.trials - len(self.study.points)
        tried = counted(verdict.trials, "trial") + (f", {earlier:,} of them from earlier searches" if earlier else "")
        return [
            f"Winner: {params_text(self.best)}",
            f"On the bars that chose it, it made {figure(won['total_return'], '+,.2%')}, and {won['benchmark']} made "
            f"{figure(won['benchmark_return'], '+,.2%')}.",
            f"Deflated Sharpe ratio: {figure(verdict.deflated_sharpe, '.3f')}, counting {tried}. That is the chance "
            f"that its true Sharpe ratio, measured at {figure(won['sharpe'], '.2f')}, is above the "
            f"{figure(verdict.luck_sharpe, '.2f')} that luck would reach.",
            f"Probability of backtest overfitting: {figure(verdict.pbo, '.1%')}.",
            str(verdict),
        ]

    def _summary(self) -> dict[str, Any]:
        study = self.study
        return {
            "strategy": self.winner.name,
            "best": json.loads(json.dumps(self.best, default=plain), parse_constant=str),  # infinity becomes text
            "objective": study.plan.objective_name,
            "score": study.stored[study.ranking[0]].score,
            "trials": len(study.points),
            "failed": len(study.errors()),
            "trials_counted": self.verdict.trials,
            **{name: getattr(self.verdict, name) for name in _STATISTICS},
            "verdict": str(self.verdict),
            "notes": self.notes,
        }

    def _scores(self) -> "Scores":
        from engine.report.heatmap import Scores, SweptParameter

        def swept(place: int, axis: Axis) -> SweptParameter:
            places = [study.points[key][place] for key in study.ranking]
            return SweptParameter(places, lambda at, digits: value_text(axis.at(at), digits), len(axis.values) != 1)

        study, plan = self.study, self.study.plan
        values = [study.stored[key].score or 0.0 for key in study.ranking]
        parameters = {axis.name: swept(place, axis) for place, axis in enumerate(plan.axes)}
        return Scores(plan.objective_name, plan.settings.minimize, plan.settings.method == "grid", values, parameters)

    def _write_pages(self, folder: Path) -> None:
        from engine.report.sweep import SweepPage, write_sweep_pages

        window = self.study.window
        page = SweepPage(
            search=self._search(),
            findings=self._findings(),
            notes=self.notes,
            failures=text.failures([self.study], _LISTED_FAILURES),
            leaders=text.leader_rows(self.study, _LISTED_TRIALS),
            scores=self._scores(),
            winner=self.winner,
            test=self.test,
            boundaries=(window.scored or window.end, window.end),
        )
        write_sweep_pages(page, folder)
