"""Whether a sweep's winner could be luck."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from engine.analysis import metrics
from engine.analysis.overfitting import (
    chance_of_luck,
    deflated_sharpe,
    luck_threshold,
    moments,
    overfitting_probability,
)
from engine.analysis.verdict import IN_SAMPLE
from engine.research.study import Study
from engine.research.trial import Outcome
from engine.result import Result
from engine.terminal import counted

FEWEST_RETURNS = 30  # for the normal approximation to mean anything


@dataclass(frozen=True)
class SweepVerdict:
    trials: int  # all in the store, failed ones too
    level: float
    deflated_sharpe: float | None
    luck_sharpe: float | None  # yearly: what the deflated Sharpe ratio measures the winner's against
    pbo: float | None
    p_sharpe: float
    p_alpha: float
    fitted_before: bool = False  # a model was trained on the bars that scored it, which no count of trials allows for
    caveats: tuple[str, ...] = ()  # what the look-ahead check could not see

    @property
    def p_value(self) -> float:
        return max(self.p_sharpe, self.p_alpha)

    @property
    def significant(self) -> bool:
        return self.p_value <= self.level and not self.fitted_before

    def __str__(self) -> str:
        if self.fitted_before:
            return "No verdict: the winner's model learnt from the bars that scored it. Go by the test bars alone."
        tried = counted(self.trials, "trial")
        level = f"at the {self.level * 100:g}% level"
        if self.p_sharpe > self.level:
            text = f"Not significant {level}: with {tried}, luck alone could do this well ({_p(self.p_sharpe)})."
        elif not self.significant:
            text = (
                f"Not significant {level}: the Sharpe ratio is beyond luck, but after {tried} it could all come from "
                f"being in the market ({_p(self.p_alpha)})."
            )
        else:
            text = (
                f"Significant {level}: after {tried}, neither luck nor being in the market explains the winner "
                f"({_p(self.p_value)})."
            )
        if self.deflated_sharpe is not None and self.significant != (self.deflated_sharpe >= 1 - self.level):
            text += (
                " The deflated Sharpe ratio is harsher, since it takes every difference between trials for luck."
                if self.significant
                else " The deflated Sharpe ratio is kinder, since it asks less of similar trials and counts drift."
            )
        return " ".join([text, *self.caveats])


def judge(winner: Result, study: Study) -> SweepVerdict:
    count, settings, per_year = study.tried, study.plan.settings, winner.periods_per_year
    outcomes = [outcome for outcome in study.stored.values() if outcome.start == study.start]
    sharpes = np.sort([one.sharpe for one in outcomes if one.sharpe is not None])
    variance = float(sharpes.var(ddof=1)) / per_year if per_year and len(sharpes) > 1 else 0.0
    own = moments(winner.excess_returns)
    enough = len(winner.excess_returns) >= FEWEST_RETURNS
    return SweepVerdict(
        trials=count,
        level=settings.level,
        deflated_sharpe=deflated_sharpe(own, count, variance) if own else None,
        luck_sharpe=luck_threshold(count, variance) * per_year**0.5 if per_year else None,
        pbo=_pbo(outcomes, settings.blocks) if len(winner.excess_returns) >= 2 * settings.blocks else None,
        p_sharpe=chance_of_luck(own, count) if enough else 1.0,
        p_alpha=chance_of_luck(moments(_beyond_market(winner)), count) if enough else 1.0,
        fitted_before=any(note.startswith(IN_SAMPLE) for note in winner.notes),
        caveats=tuple(winner.finish_check()),
    )


def _pbo(outcomes: Collection[Outcome], blocks: int) -> float | None:
    # Sorted, so that the order in which trials finished cannot break a tie.
    sums = sorted(one.block_sums for one in outcomes if one.block_sums)
    if len(set(sums)) < 2:
        return None
    return overfitting_probability(np.frombuffer(b"".join(sums), "<f8").reshape(-1, 2, blocks))


def _beyond_market(result: Result) -> metrics.Curve:
    """Its returns, less the part that a constant share of the benchmark would have made."""
    own, market = result.paired_returns
    return own - (metrics.Regression().add(own, market).alpha_and_beta(None)[1] or 0.0) * market


def _p(value: float) -> str:
    return "p < 0.0001" if value < 0.0001 else f"p = {value:.2g}"
