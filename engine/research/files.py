"""The files of a sweep and of a walk-forward."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.analysis.comparison import HEADINGS, comparison_notes, comparison_rows, describe_run
from engine.analysis.files import staged, write_csv, write_tables
from engine.research import text
from engine.research.tables import plain

if TYPE_CHECKING:
    from engine.research.forward import WalkForwardResult
    from engine.research.tuning import SweepResult

_PAGES = ("sweep.html", "report.html")
_MOST_MAPS = 6
_TRIALS_LISTED = 100


def write_sweep(result: SweepResult, folder: Path, report: bool) -> None:
    study, verdict, name = result.study, result.verdict, result.winner.name
    summary = {
        "strategy": name,
        "best": _plain_values(result.best),
        "objective": study.plan.objective_name,
        "score": study.stored[study.ranking()[0]].score,
        "trials": len(study.points),
        "failed": len(study.errors()),
        "trials_counted": verdict.trials,
        "deflated_sharpe": verdict.deflated_sharpe,
        "luck_sharpe": verdict.luck_sharpe,
        "pbo": verdict.pbo,
        "p_value": verdict.p_value,
        "p_sharpe": verdict.p_sharpe,
        "p_alpha": verdict.p_alpha,
        "level": verdict.level,
        "significant": verdict.significant,
        "verdict": str(verdict),
    }
    with _replacing(folder) as scratch:
        (scratch / "sweep.json").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        write_csv(result.trials.reset_index(), scratch / "trials.csv")
        write_tables([result.test or result.winner], scratch)
        if study.model:
            (scratch / "model.safetensors").write_bytes(study.model)
        if report:
            _write_sweep_pages(result, scratch)


def write_walk_forward(result: WalkForwardResult, folder: Path, report: bool) -> None:
    with _replacing(folder) as scratch:
        write_csv(result.folds.reset_index(), scratch / "folds.csv")
        write_csv(result.trials.reset_index(), scratch / "trials.csv")
        write_tables([result.test], scratch)
        for number, fold in enumerate(result.parts, 1):
            if fold.study.model:
                (scratch / f"fold-{number}.safetensors").write_bytes(fold.study.model)
        if report:
            from engine.report.page import Period, Section, Table, write_report

            headings, *rows = text.fold_rows(result)
            periods = [Period(f"fold {number}", fold.first, fold.end) for number, fold in enumerate(result.parts, 1)]
            write_report(
                [result.test],
                scratch / "report.html",
                title=f"Walk-forward test of {result.test.name}",
                periods=[Period("train", 0, result.parts[0].study.window.end), *periods],
                sections=[Section("Folds", text.describe_folds(result), Table(headings, rows, left=(0, 1)))],
            )


def _write_sweep_pages(result: SweepResult, folder: Path) -> None:
    from engine.report.page import split_periods, write_report
    from engine.report.shell import Section, Table, write_page
    from engine.research.heatmap import heat_map, varied_axes

    study, name = result.study, result.winner.name
    verdict = Section("Was it luck?", text.findings(result))
    sections = [verdict]
    if result.test:
        lines = [describe_run(result.test), *comparison_notes([result.test]), "The full account is in report.html."]
        sections.append(Section("The winner on the test bars", lines, Table(HEADINGS, comparison_rows([result.test]))))
    varied = varied_axes(study)
    for pair in islice(combinations(varied, min(len(varied), 2)), _MOST_MAPS):
        caption = "Each cell shows its best trial, and the winner is boxed. Trust a plateau more than a lone peak."
        sections.append(Section(" and ".join(pair) or "Score", [caption], figure=heat_map(study, *pair)))
    headings, *rows = text.leader_rows(study, _TRIALS_LISTED)
    sections.append(Section("The best trials", table=Table(headings, rows, left=())))
    if failures := text.failures([study], most=20):
        sections.append(Section("Failures", failures))
    write_page(folder / "sweep.html", f"Sweep of {name}", sections, text.describe_search(study))

    window, bars = study.window, len(study.plan.tape)
    periods = split_periods((window.scored or window.end, window.end), bars)
    title = f"Winner of the sweep of {name}"
    search = Section("How it was chosen", [text.describe_search(study), *verdict.text])
    write_report(
        [result.test or result.winner], folder / "report.html", title=title, periods=periods, sections=[search]
    )


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    with staged(folder) as scratch:
        yield scratch
        for page in _PAGES:  # an earlier run's would contradict the files beside it
            (folder / page).unlink(missing_ok=True)


def _plain_values(params: dict[str, Any]) -> Any:
    """Lists stay lists, and infinity becomes text."""
    return json.loads(json.dumps(params, default=plain), parse_constant=str)
