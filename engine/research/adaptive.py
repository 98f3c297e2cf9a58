"""Optuna's search. It is seeded and asked in rounds of a fixed size, so a resumed sweep retraces its stored trials."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from engine.research.search import Allowed, Search, identity
from engine.research.settings import SweepSettings
from engine.research.space import Axis, Point

_ATTEMPTS = 4  # at a new and allowed point, before a random one is taken


def adaptive_search(axes: Sequence[Axis], allowed: Allowed, settings: SweepSettings, spares: list[Point]) -> Search:
    """As many different, allowed points as there are `spares`, which stand in when Optuna proposes none."""
    distributions = {axis.name: _distribution(axis) for axis in axes}
    with _quiet():
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
    seen: set[Point] = set()
    unused = (point for point in spares if identity(axes, point) not in seen)

    def ask() -> tuple[optuna.Trial, Point]:
        for _ in range(_ATTEMPTS):
            trial = study.ask(distributions)
            point = tuple(trial.params[axis.name] for axis in axes)
            repeated = identity(axes, point) in seen
            if not repeated and allowed(point):
                return trial, point
            # The sampler ignores a failed trial, and steers away from a pruned one.
            study.tell(trial, state=TrialState.FAIL if repeated else TrialState.PRUNED)
        point = next(unused)
        study.enqueue_trial(dict(zip(distributions, point, strict=True)))
        return study.ask(distributions), point

    while len(seen) < len(spares):
        asked = []
        with _quiet():
            for _ in range(min(settings.batch, len(spares) - len(seen))):
                asked.append(ask())
                seen.add(identity(axes, asked[-1][1]))
        scores = yield [point for _, point in asked]
        with _quiet():
            for (trial, _), score in zip(asked, scores, strict=True):
                study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)


def _distribution(axis: Axis) -> BaseDistribution:
    if axis.span:
        return FloatDistribution(0, 1)
    numbers = [value if type(value) in (int, float) else math.nan for value in axis.examples]
    if all(map(math.isfinite, numbers)) and numbers == sorted(numbers):
        return IntDistribution(0, len(axis.values) - 1)
    return CategoricalDistribution(range(len(axis.values)))


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
