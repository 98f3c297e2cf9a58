"""The files of a sweep and of a walk-forward."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.outputs import ResultFolder
from engine.report.files import write_csv, write_tables
from engine.research import text
from engine.research.tables import plain

if TYPE_CHECKING:
    from engine.research.forward import WalkForwardResult
    from engine.research.tuning import SweepResult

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
    with ResultFolder(folder, "sweep").writing() as scratch:
        (scratch / "sweep.json").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        write_csv(result.trials.reset_index(), scratch / "trials.csv")
        write_tables([result.test or result.winner], scratch)
        if study.model:
            (scratch / "model.safetensors").write_bytes(study.model)
        if report:
            _write_sweep_pages(result, scratch)


def write_walk_forward(result: WalkForwardResult, folder: Path, report: bool) -> None:
    with ResultFolder(folder, "sweep").writing() as scratch:
        write_csv(result.folds.reset_index(), scratch / "folds.csv")
        write_csv(result.trials.reset_index(), scratch / "trials.csv")
        write_tables([result.test], scratch)
        for number, fold in enumerate(result.parts, 1):
            if fold.study.model:
                (scratch / f"fold-{number}.safetensors").write_bytes(fold.study.model)
        if report:
            from engine.report.sweep import write_walk_forward_page

            lines, rows, fit_end = text.describe_folds(result), text.fold_rows(result), result.parts[0].study.window.end
            folds = [range(fold.first, fold.end) for fold in result.parts]
            write_walk_forward_page(result.test, scratch / "report.html", lines, rows, fit_end, folds)


def _write_sweep_pages(result: SweepResult, folder: Path) -> None:
    from engine.report.sweep import SweepPage, write_sweep_pages

    study = result.study
    page = SweepPage(
        search=text.describe_search(study),
        findings=text.findings(result),
        notes=[] if result.test else [text.NO_TEST],
        failures=text.failures([study], most=20),
        leaders=text.leader_rows(study, _TRIALS_LISTED),
        scores=text.scores(study),
        winner=result.winner,
        test=result.test,
        boundaries=(study.window.scored or study.window.end, study.window.end),
    )
    write_sweep_pages(page, folder)


def _plain_values(params: dict[str, Any]) -> Any:
    """Lists stay lists, and infinity becomes text."""
    return json.loads(json.dumps(params, default=plain), parse_constant=str)
