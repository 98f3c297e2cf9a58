"""Which points to try. A search yields rounds of points, the last one empty, and is sent each round's scores."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import islice, product
from typing import Any

from engine.errors import UserError
from engine.research.settings import MAX_TRIALS, SweepSettings
from engine.research.space import Axis, Point, values_at

Search = Generator[list[Point], list[float | None], None]  # a higher score is better
Allowed = Callable[[Point], bool]

DEFAULT_TRIALS = 100
_MOST_COMBINATIONS = 5 * MAX_TRIALS  # before the constraints
_ATTEMPTS = 4  # by Optuna at a new and allowed point, before a random one is taken
_MOST_MISSES = 50_000  # random draws in a row that are repeats or break a constraint


def plan_search(
    axes: Sequence[Axis], allowed: Allowed, settings: SweepSettings, count: int
) -> tuple[Callable[[], Search], int]:
    """A function that starts the search afresh, and how many trials it will make on each of `count` windows."""
    if settings.method == "grid":
        points = _grid_points(axes, allowed)
    else:
        points = list(islice(_random_points(axes, allowed, settings.seed), settings.trials or DEFAULT_TRIALS))
    if not points:
        raise UserError("no combination of sweep.params meets the constraints; loosen them or widen the ranges")
    if len(points) * count > 5 * MAX_TRIALS:
        raise UserError(f"{count:,} folds of {len(points):,} trials are more than {5 * MAX_TRIALS:,}; use fewer")
    if settings.method != "optuna":
        return lambda: _at_once(points), len(points)
    try:
        import_module("optuna")
    except ModuleNotFoundError as error:
        raise UserError(f'method = "optuna" needs {error.name}: pip install "candlebus[optuna]"') from None
    return lambda: _optuna_search(axes, allowed, settings, points), len(points)


def _random_points(axes: Sequence[Axis], allowed: Allowed, seed: int) -> Iterator[Point]:
    """Allowed points, none twice. A longer search starts with the points of a shorter one."""
    draw = random.Random(seed).random  # the one method whose sequence Python promises to keep
    size = math.prod(len(axis.values) or math.inf for axis in axes)
    seen: set[object] = set()
    misses = 0
    while len(seen) < size and misses < _MOST_MISSES:
        point = tuple(draw() if axis.span else int(draw() * len(axis.values)) for axis in axes)
        misses += 1
        if (name := _identity(axes, point)) not in seen:
            seen.add(name)
            if allowed(point):
                misses = 0
                yield point


def _identity(axes: Sequence[Axis], point: Point) -> Point:
    """Equal for two points that round to the same values."""
    values = values_at(axes, point)
    return tuple(values[axis.name] if axis.span else place for axis, place in zip(axes, point, strict=True))


def _grid_points(axes: Sequence[Axis], allowed: Allowed) -> list[Point]:
    for axis in axes:
        if axis.span:
            raise UserError(f'sweep.params.{axis.name}: a grid needs its step or count; or set method = "random"')
    size = math.prod(len(axis.values) for axis in axes)
    if size <= _MOST_COMBINATIONS:
        points: list[Point] = list(filter(allowed, product(*(range(len(axis.values)) for axis in axes))))
        if len(points) <= MAX_TRIALS:
            return points
    raise UserError(
        f'the grid has {size:,} combinations, and a sweep runs at most {MAX_TRIALS:,}; set method = "random"'
    )


def _at_once(points: list[Point]) -> Search:
    yield points
    yield []


def _optuna_search(axes: Sequence[Axis], allowed: Allowed, settings: SweepSettings, spares: list[Point]) -> Search:
    """As many different, allowed points as there are `spares`, which stand in when Optuna proposes none.

    It is seeded and asked in rounds of a fixed size, so a resumed sweep retraces its stored trials.
    """
    import optuna
    from optuna.trial import TrialState

    distributions = {axis.name: _distribution(axis) for axis in axes}
    with _quiet():
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
    seen: set[Point] = set()
    unused = (point for point in spares if _identity(axes, point) not in seen)

    def ask() -> tuple[optuna.Trial, Point]:
        for _ in range(_ATTEMPTS):
            trial = study.ask(distributions)
            point = tuple(trial.params[axis.name] for axis in axes)
            repeated = _identity(axes, point) in seen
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
                seen.add(_identity(axes, asked[-1][1]))
        scores = yield [point for _, point in asked]
        with _quiet():
            for (trial, _), score in zip(asked, scores, strict=True):
                study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
    yield []


def _distribution(axis: Axis) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if axis.span:
        return FloatDistribution(0, 1)
    numbers = [value if type(value) in (int, float) else math.nan for value in axis.examples]
    if all(map(math.isfinite, numbers)) and numbers == sorted(numbers):
        return IntDistribution(0, len(axis.values) - 1)
    return CategoricalDistribution(range(len(axis.values)))


@contextmanager
def _quiet() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
