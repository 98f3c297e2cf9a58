"""Studies in words and rows, for the terminal and the pages alike."""

from collections import Counter
from collections.abc import Sequence

from engine.market.timeframes import DAY
from engine.research.space import params_text, value_text
from engine.research.study import Study
from engine.terminal import counted, figure

_FORMATS = {
    "sharpe": ("Sharpe", ".2f"),
    "total_return": ("Return", "+,.2%"),
    "max_drawdown": ("Drawdown", ".1%"),
    "fills": ("Fills", ",.0f"),
}


def score_format(study: Study) -> tuple[str, str]:
    """The objective's heading and format."""
    return _FORMATS.get(study.plan.objective_name, (study.plan.objective_name, ",.4g"))


def ranked_by(study: Study) -> str:
    return f"ranked by {'lowest ' * study.plan.settings.minimize}{study.plan.objective_name}"


def reused(studies: Sequence[Study]) -> str:
    count = sum(study.reused for study in studies)
    return f" {count:,} came from the store." if count else ""


def dates(study: Study, first: int, end: int) -> str:
    tape = study.plan.tape
    pattern = "%Y-%m-%d" if tape.bar_length >= DAY else "%Y-%m-%d %H:%M"
    return f"{tape.time_at(first):{pattern}} to {tape.time_at(end - 1):{pattern}}"


def notes(studies: Sequence[Study]) -> list[str]:
    lines = []
    if count := sum(len(study.set_aside) for study in studies):
        lines.append(
            f"The store also holds {counted(count, 'trial')} that another version of Candlebus scored by its own "
            "rules. They count as tried, but none of their figures is used; read_trials lists them."
        )
    if any(study.start > study.window.scored for study in studies):
        lines.append("Trials are scored from the end of the longest warm-up, to compare all on the same bars.")
    if count := sum((study.stored[key].start or 0) > study.start for study in studies for key in study.points):
        lines.append(f"{counted(count, 'trial')} spent more than half of the bars warming up, and got no score.")
    if reason := studies[0].unsendable:
        lines.append(f"Trials ran in this process, on one core, because {reason}.")
    return lines


def failures(studies: Sequence[Study], most: int = 3) -> list[str]:
    failed = [(study, key, error) for study in studies for key, error in study.errors().items()]
    if not failed:
        return []
    first = {error: (study, key) for study, key, error in reversed(failed)}
    counts = Counter(error for *_, error in failed)
    lines = [f"{counted(len(failed), 'trial')} failed, and trials.csv gives each reason:"]
    for error, count in counts.most_common(most):
        study, key = first[error]
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(f"* {params_text(study.params(key))}{others}: {error}")
    if any(error.startswith("stopped:") for error in counts):
        lines.append("If a stopped trial was only slow, set the sweep's timeout in seconds, and retry failed trials.")
    return lines


def leader_rows(study: Study, most: int) -> list[list[str]]:
    """Headings, then the best trials."""
    formats = _FORMATS if study.plan.objective in _FORMATS else {"score": score_format(study), **_FORMATS}
    rows = [[*(axis.name for axis in study.plan.axes), *(heading for heading, _ in formats.values())]]
    for key in study.ranking[:most]:
        figures = (figure(getattr(study.stored[key], name), spec) for name, (_, spec) in formats.items())
        rows.append([*map(value_text, study.params(key).values()), *figures])
    return rows
