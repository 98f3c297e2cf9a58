"""Whether a result is more than luck, in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from engine.analysis.bootstrap import Interval, sharpe_interval, sum_interval
from engine.analysis.metrics import Curve, ratio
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
    over_holding: Interval | None = None
    over_matched: Interval | None = None  # over holding at the strategy's own average exposure

    def __str__(self) -> str:
        return f"{self.headline}. {self.detail}"


def standing(summary: Summary) -> str:
    """Its return against holding's, in percentage points."""
    points = 100 * (summary["total_return"] - summary["buy_and_hold_return"])
    if abs(points) < 0.005:
        return "same"
    return f"{'wins' if points > 0 else 'loses'} by {abs(points):,.2f} pts"


def judge(summary: Summary, returns: Curve, equity: Curve, held: Curve, trades: int, notes: Sequence[str]) -> Verdict:
    if not summary["bars"]:
        return Verdict("none", "Nothing to judge", "No bars were traded.")
    made = f"It made {summary['total_return']:+,.2%}, and holding made {summary['buy_and_hold_return']:+,.2%}."
    if summary["wiped_out"] or equity.min() <= 0:
        return Verdict("lost", "Wiped out", made)
    if not trades:
        return Verdict("none", "Never traded", f"No order filled. {made}")

    sharpe = sharpe_interval(returns, summary["periods_per_year"])
    if standing(summary) == "same":
        return Verdict("lost" if summary["total_return"] < 0 else "none", "The same as holding", made, sharpe)
    matched = matched_curve(summary, held)
    over_holding = _lead(summary, equity, held)
    over_matched = None if matched is None else _lead(summary, equity, matched)
    finding, headline, reason = _weigh(summary, trades, notes, sharpe, over_holding, over_matched)
    return Verdict(finding, headline, f"{made} {reason}".strip(), sharpe, over_holding, over_matched)


def overall_finding(verdicts: Sequence[Verdict]) -> tuple[Finding, str]:
    """One headline for several strategies."""
    if len({verdict.headline for verdict in verdicts}) == 1:
        return verdicts[0].finding, verdicts[0].headline
    findings = [verdict.finding for verdict in verdicts]
    if "edge" in findings:
        return "edge", f"{findings.count('edge')} of {len(findings)} beat holding by more than luck explains"
    if "unproven" in findings or "thin" in findings:
        return "unproven", "No lead over holding is proven"
    return "lost" if "lost" in findings else "none", "No strategy beat both holding and cash"


def matched_share(summary: Summary) -> float | None:
    """The average net exposure behind the summary's `exposure_matched_return`."""
    return ratio(summary["exposure_matched_return"], summary["buy_and_hold_return"])


def matched_curve(summary: Summary, held: Curve) -> Curve | None:
    """The equity from putting that share of the money into holding, and leaving the rest in cash."""
    share, start = matched_share(summary), summary["starting_equity"]
    return None if share is None else start + share * (held - start)


def _lead(summary: Summary, equity: Curve, yardstick: Curve) -> Interval | None:
    """Resamples the two log returns' difference on each bar, so that the moves they share cancel."""
    if yardstick.min() <= 0:
        return None
    logs = sum_interval(np.diff(np.log(equity / yardstick), prepend=0.0))
    if logs is None or logs.high > _LARGEST_LOG:
        return None
    return Interval(*(np.expm1(logs) * yardstick[-1] / summary["starting_equity"]).tolist())


def _weigh(
    summary: Summary,
    trades: int,
    notes: Sequence[str],
    sharpe: Interval | None,
    over_holding: Interval | None,
    over_matched: Interval | None,
) -> tuple[Finding, str, str]:
    lost_money = summary["total_return"] < 0
    if summary["total_return"] < summary["buy_and_hold_return"]:
        headline = "Lost money, and lost to holding" if lost_money else "Lost to holding"
        if over_holding is None:
            return "lost", headline, "There is too little evidence to say whether that was luck."
        return "lost", headline, f"The gap is {'beyond' if over_holding.high < 0 else 'within'} what luck explains."
    if lost_money:
        return "lost", "Lost money, though less than holding", "Cash would have done better."

    if any(note.startswith(IN_SAMPLE) for note in notes):
        return (
            "unproven",
            "Ahead of holding, on bars it was fitted to",
            "Such a lead is no evidence; test on later bars.",
        )
    if sharpe is None or over_holding is None:
        return "thin", "Too little evidence to tell", "The lead rests on too few bars."
    if trades < MIN_TRADES:
        return "thin", "Too little evidence to tell", f"The lead rests on {counted(trades, 'trade')}."
    if over_holding.low <= 0:
        return "unproven", "Ahead of holding, but it could be luck", "The interval of the lead includes zero."
    if sharpe.low <= 0:
        return "unproven", "Beat holding, but the profit could be luck", "The interval of its Sharpe includes zero."
    if over_matched is None or over_matched.low <= 0:
        reason = "It is not clearly ahead of holding at the same exposure."
        return "unproven", "Beat holding, but exposure may explain it", reason
    return "edge", "Beat holding by more than luck explains", "That assumes these fill rules, and only one try."
