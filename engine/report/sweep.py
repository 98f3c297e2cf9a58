"""The pages of a sweep and of a walk-forward test."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path

from engine.analysis.performance import Performance
from engine.report.heatmap import Scores, score_grid
from engine.report.page import Period, split_periods, write_report
from engine.report.shell import Link, Section, Table, write_page
from engine.report.text import comparison_notes, comparison_rows, describe_run, headings

_MOST_MAPS = 6


@dataclass(frozen=True)
class SweepPage:
    """What a sweep found, in the words that the terminal uses."""

    search: str  # what was tried, on which bars
    findings: list[str]  # the winner and the verdict
    notes: list[str]  # the notes and warnings that the terminal prints, besides those of `test`
    failures: list[str]
    leaders: list[list[str]]  # headings, then a row for each of the best trials
    scores: Scores
    winner: Performance  # on the bars that chose it
    test: Performance | None  # the winner on the test bars
    boundaries: tuple[int, int]  # the steps at which the validation and the test parts begin


def write_sweep_pages(sweep: SweepPage, folder: Path) -> None:
    """`sweep.html`, and the winner's `report.html` beside it."""
    name, test = sweep.winner.name, sweep.test
    sections = [Section("Was it luck?", sweep.findings)]
    if sweep.notes:
        sections.append(Section("Notes", sweep.notes))
    if test:
        lines = [describe_run(test), *comparison_notes([test])]
        sections.append(Section("The winner on the test bars", lines, Table(headings([test]), comparison_rows([test]))))
    varied = sweep.scores.varied
    for pair in islice(combinations(varied, min(len(varied), 2)), _MOST_MAPS):
        caption = "Each cell shows its best trial, and the winner is boxed. Trust a plateau more than a lone peak."
        sections.append(Section(" and ".join(pair) or "Score", [caption], grid=score_grid(sweep.scores, *pair)))
    leaders = Table(sweep.leaders[0], sweep.leaders[1:], left=(), sortable=True)
    sections.append(Section("The best trials", table=leaders))
    if sweep.failures:
        sections.append(Section("Failures", sweep.failures))
    link = Link("The winner's report", "report.html")
    write_page(folder / "sweep.html", f"Sweep of {name}", sections, sweep.search, link)

    shown = test or sweep.winner
    write_report(
        [shown],
        folder / "report.html",
        title=f"Winner of the sweep of {name}",
        periods=split_periods(sweep.boundaries, len(shown.tape)),
        sections=[Section("How it was chosen", [sweep.search, *sweep.findings])],
        link=Link("The sweep", "sweep.html"),
    )


def write_walk_forward_page(
    account: Performance, path: Path, text: list[str], rows: list[list[str]], fit_end: int, folds: Sequence[range]
) -> None:
    """`rows` holds headings and a row for each fold. The first fit part ends at the step `fit_end`."""
    periods = [Period(f"fold {number}", fold.start, fold.stop) for number, fold in enumerate(folds, 1)]
    write_report(
        [account],
        path,
        title=f"Walk-forward test of {account.name}",
        periods=[Period("train", 0, fit_end), *periods],
        sections=[Section("Folds", text, Table(rows[0], rows[1:], left=(0, 1), sortable=True))],
    )
