"""A sweep and a walk-forward in words and rows, for the terminal and the pages alike."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from engine.analysis.metrics import defined
from engine.market.timeframes import DAY
from engine.report.heatmap import Scores, SweptParameter
from engine.report.text import comparison_text
from engine.research.space import Axis
from engine.research.study import Study
from engine.research.tables import plain
from engine.terminal import LINE_WIDTH, figure, table

if TYPE_CHECKING:
    from engine.research.forward import WalkForwardResult
    from engine.research.tuning import SweepResult

_FORMATS = {
    "sharpe": ("Sharpe", ".2f"),
    "total_return": ("Return", "+,.2%"),
    "max_drawdown": ("Drawdown", ".1%"),
    "fills": ("Fills", ",.0f"),
}
NO_TEST = "No bars were kept for a test; set a test share, such as 0.2."
_LEADERS = 5
_FOLDS_SHOWN = 30


def sweep_text(result: SweepResult) -> str:
    parts = [
        _wrapped([describe_search(result.study), *failures([result.study])]),
        _aligned(leader_rows(result.study, _LEADERS)),
        _wrapped(findings(result)),
    ]
    if result.test:
        parts += [f"On the test bars, which played no part in the choice:\n{comparison_text([result.test])}"]
    else:
        parts += [NO_TEST]
    return "\n\n".join(parts)


def walk_forward_text(result: WalkForwardResult) -> str:
    headings, *rows = fold_rows(result)
    earlier = [f"(the last {_FOLDS_SHOWN} of {len(rows):,} folds)"] if len(rows) > _FOLDS_SHOWN else []
    folds = "\n".join([_aligned([headings, *rows[-_FOLDS_SHOWN:]]), *earlier])
    parts = [
        _wrapped(describe_folds(result)),
        folds,
        comparison_text([result.test]),
        _wrapped([str(result.test.verdict)]),
    ]
    return "\n\n".join(parts)


def describe_search(study: Study) -> str:
    plan, window = study.plan, study.window
    bars = f"{_dates(study, window.scored, window.end)} ({window.end - window.scored:,} bars)"
    return (
        f"{plan.subject.name}: {_count(len(study.points), 'trial')} by {plan.settings.method} search, ranked by "
        f"{_objective(study)} on {bars}.{_reused([study])}"
    )


def findings(result: SweepResult) -> list[str]:
    verdict, won = result.verdict, result.winner.summary
    earlier = verdict.trials - len(result.study.points)
    counted = _count(verdict.trials, "trial") + (f", {earlier:,} of them from earlier sweeps" if earlier else "")
    return [
        f"Winner: {params_text(result.best)}",
        f"On the bars that chose it, it made {figure(won['total_return'], '+,.2%')}, and holding made "
        f"{figure(won['buy_and_hold_return'], '+,.2%')}.",
        f"Deflated Sharpe ratio: {figure(verdict.deflated_sharpe, '.3f')}, counting {counted}. That is the chance that "
        f"its true Sharpe ratio, measured at {figure(won['sharpe'], '.2f')}, is above the "
        f"{figure(verdict.luck_sharpe, '.2f')} that luck would reach.",
        f"Probability of backtest overfitting: {figure(verdict.pbo, '.1%')}.",
        str(verdict),
    ]


def describe_folds(result: WalkForwardResult) -> list[str]:
    studies = [fold.study for fold in result.parts]
    return [
        f"{result.test.name}: {_count(len(studies), 'fold')} of {_count(len(studies[0].points), 'trial')}, ranked by "
        f"{_objective(studies[0])}.{_reused(studies)}",
        *failures(studies),
    ]


def failures(studies: Sequence[Study], most: int = 3) -> list[str]:
    failed = [(study, key, error) for study in studies for key, error in study.errors().items()]
    if not failed:
        return []
    first = {error: (study, key) for study, key, error in reversed(failed)}
    counts = Counter(error for *_, error in failed)
    lines = [f"{_count(len(failed), 'trial')} failed, and trials.csv gives each reason:"]
    for error, count in counts.most_common(most):
        study, key = first[error]
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(f"* {params_text(study.params(key))}{others}: {error}")
    return lines


def leader_rows(study: Study, most: int) -> list[list[str]]:
    plan = study.plan
    formats = _FORMATS if plan.objective in _FORMATS else {"score": (plan.objective_name, ",.4g"), **_FORMATS}
    rows = [[*(axis.name for axis in plan.axes), *(heading for heading, _ in formats.values())]]
    for key in study.ranking()[:most]:
        figures = (figure(getattr(study.stored[key], name), spec) for name, (_, spec) in formats.items())
        rows.append([*map(value_text, study.params(key).values()), *figures])
    return rows


def fold_rows(result: WalkForwardResult) -> list[list[str]]:
    plan = result.parts[0].study.plan
    label, spec = _FORMATS.get(plan.objective_name, (plan.objective_name, ",.4g"))
    specs = {"fit_score": spec, "test_sharpe": ".2f", "test_return": "+,.2%", "buy_and_hold_return": "+,.2%"}
    names = [axis.name for axis in plan.axes]
    rows = [["Fold", "Tested on", *names, f"Fit {label}", "Test Sharpe", "Test return", "Holding"]]
    for fold, (number, row) in zip(result.parts, result.folds.iterrows(), strict=True):
        chosen = [value_text(fold.best[name]) if fold.best else "n/a" for name in names]
        figures = (figure(defined(row[name]), spec) for name, spec in specs.items())
        rows.append([str(number), _dates(fold.study, fold.first, fold.end), *chosen, *figures])
    return rows


def params_text(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value_text(value)}" for name, value in params.items()) or "the given parameters"


def scores(study: Study) -> Scores:
    def swept(place: int, axis: Axis) -> SweptParameter:
        places = [study.points[key][place] for key in ranking]
        return SweptParameter(places, lambda at, digits: value_text(axis.at(at), digits), len(axis.values) != 1)

    plan, ranking = study.plan, study.ranking()
    values = [score for key in ranking if (score := study.stored[key].score) is not None]
    parameters = {axis.name: swept(place, axis) for place, axis in enumerate(plan.axes)}
    return Scores(plan.objective_name, plan.settings.minimize, plan.settings.method == "grid", values, parameters)


def value_text(value: Any, digits: int = 6) -> str:
    return _printable(f"{value:.{digits}g}" if isinstance(value, float) else str(plain(value)))


def _reused(studies: Sequence[Study]) -> str:
    count = sum(study.reused for study in studies)
    return f" {count:,} came from the store." if count else ""


def _objective(study: Study) -> str:
    return f"{'lowest ' * study.plan.settings.minimize}{study.plan.objective_name}"


def _dates(study: Study, first: int, end: int) -> str:
    tape = study.plan.tape
    pattern = "%Y-%m-%d" if tape.bar_length >= DAY else "%Y-%m-%d %H:%M"
    return f"{tape.time_at(first):{pattern}} to {tape.time_at(end - 1):{pattern}}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(_printable(line), LINE_WIDTH, subsequent_indent="  ") for line in lines)


def _aligned(rows: list[list[str]]) -> str:
    return table(rows[0], rows[1:])
