"""Whether a result is more than luck, in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from engine.analysis.bootstrap import LEVEL, Interval, sharpe_interval, sum_interval
from engine.analysis.metrics import Curve
from engine.terminal import counted

Summary = Mapping[str, Any]
Finding = Literal["edge", "unproven", "thin", "lost", "none"]
MIN_TRADES = 10  # with fewer, a lead is a few decisions, however many bars it took
IN_SAMPLE = "Not out of sample"  # a note that opens so says that these bars chose the parameters or the model
_LARGEST_LOG = 700.0  # of a float


@dataclass(frozen=True)
class Verdict:
    """An interval is None where the run is too short or too quiet to give one. The leads are differences of returns."""

    finding: Finding
    headline: str
    detail: str
    sharpe: Interval | None = None
    over_holding: Interval | None = None  # over the benchmark, which by default is holding
    over_matched: Interval | None = None  # over the benchmark at the strategy's own average exposure

    benchmark: str = "holding"

    def __str__(self) -> str:
        return f"{self.headline}. {self.detail}"

    def as_json(self) -> dict[str, Any]:
        values = {name: one._asdict() if isinstance(one, Interval) else one for name, one in vars(self).items()}
        return values | {"level": LEVEL}


def standing(summary: Summary) -> str:
    """Its return against the benchmark's, in percentage points."""
    points = 100 * (summary["total_return"] - summary["benchmark_return"])
    if abs(points) < 0.005:
        return "same"
    return f"{'wins' if points > 0 else 'loses'} by {abs(points):,.2f} pts"


def judge(
    summary: Summary,
    excess_returns: Curve,
    equity: Curve,
    benchmark: Curve,
    matched: Curve | None,
    *,
    entries: int,
    notes: Sequence[str],
    caveats: Sequence[str],
) -> Verdict:
    """`matched` is the benchmark at the strategy's own exposure. `caveats` are sentences to end with."""
    name, made = summary["benchmark"], summary["total_return"]

    def verdict(finding: Finding, headline: str, reason: str = "") -> Verdict:
        both = f"It made {made:+,.2%}, and {name} made {summary['benchmark_return']:+,.2%}."
        return Verdict(finding, headline, " ".join(filter(None, [both, reason, *caveats])), benchmark=name)

    if not summary["bars"]:
        return Verdict("none", "Nothing to judge", "No bars were traded.", benchmark=name)
    if summary["wiped_out"] or equity.min() <= 0:
        return verdict("lost", "Wiped out")
    if not entries:
        return verdict("none", "Never traded", "No order filled.")
    sharpe = sharpe_interval(excess_returns, summary["periods_per_year"])
    if standing(summary) == "same":
        return replace(verdict("lost" if made < 0 else "none", f"The same as {name}"), sharpe=sharpe)

    lead = _lead(equity, benchmark, summary["starting_equity"])
    matched_lead = None if matched is None else _lead(equity, matched, summary["starting_equity"])
    if made < max(summary["benchmark_return"], 0):
        words = verdict("lost", *_how_it_lost(summary, lead))
    elif any(note.startswith(IN_SAMPLE) for note in notes):
        reason = "Such a lead is no evidence; test on later bars."
        words = verdict("unproven", f"Ahead of {name}, on bars it was fitted to", reason)
    elif sharpe is None or lead is None:
        words = verdict("thin", "Too little evidence to tell", "The lead rests on too few bars.")
    elif entries < MIN_TRADES:
        words = verdict("thin", "Too little evidence to tell", f"The lead rests on {counted(entries, 'trade')}.")
    elif lead.low <= 0:
        words = verdict("unproven", f"Ahead of {name}, but it could be luck", "The interval of the lead includes zero.")
    elif sharpe.low <= 0:
        reason = "The interval of its Sharpe includes zero."
        words = verdict("unproven", f"Beat {name}, but the profit could be luck", reason)
    elif matched is not None and (matched_lead is None or matched_lead.low <= 0):
        reason = f"It is not clearly ahead of {name} at the same exposure."
        words = verdict("unproven", f"Beat {name}, but exposure may explain it", reason)
    else:
        reason = "That assumes these fill rules, and only one try."
        words = verdict("edge", f"Beat {name} by more than luck explains", reason)
    return replace(words, sharpe=sharpe, over_holding=lead, over_matched=matched_lead)


def overall_finding(verdicts: Sequence[Verdict]) -> tuple[Finding, str]:
    """One headline for several strategies."""
    if len({verdict.headline for verdict in verdicts}) == 1:
        return verdicts[0].finding, verdicts[0].headline
    findings, names = [verdict.finding for verdict in verdicts], {verdict.benchmark for verdict in verdicts}
    name = names.pop() if len(names) == 1 else "the benchmark"
    if "edge" in findings:
        return "edge", f"{findings.count('edge')} of {len(findings)} beat {name} by more than luck explains"
    if "unproven" in findings or "thin" in findings:
        return "unproven", f"No lead over {name} is proven"
    rivals = name if name == "cash" else f"both {name} and cash"
    return "lost" if "lost" in findings else "none", f"No strategy beat {rivals}"


def _how_it_lost(summary: Summary, lead: Interval | None) -> tuple[str, str]:
    name, made = summary["benchmark"], summary["total_return"]
    if made >= summary["benchmark_return"]:
        return f"Lost money, though less than {name}", "Cash would have done better."
    headline = f"Lost money, and lost to {name}" if made < 0 else f"Lost to {name}"
    if lead is None:
        return headline, "There is too little evidence to say whether that was luck."
    return headline, f"The gap is {'beyond' if lead.high < 0 else 'within'} what luck explains."


def _lead(equity: Curve, rival: Curve, starting_equity: float) -> Interval | None:
    """Resamples the two log returns' difference on each bar, so that the moves they share cancel."""
    if rival.min() <= 0:
        return None
    logs = sum_interval(np.diff(np.log(equity / rival), prepend=0.0))
    if logs is None or logs.high > _LARGEST_LOG:
        return None
    return Interval(*(np.expm1(logs) * rival[-1] / starting_equity).tolist())
