"""Which points to try. A search yields rounds of points, and is sent each round's scores, higher being better."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice, product

from engine.errors import UserError
from engine.research.settings import MAX_TRIALS, SweepSettings
from engine.research.space import Axis, Point, values_at

Search = Generator[list[Point], list[float | None], None]
Allowed = Callable[[Point], bool]

DEFAULT_TRIALS = 100
_MOST_COMBINATIONS = 5 * MAX_TRIALS  # before the constraints
_MOST_MISSES = 50_000  # random draws in a row that are repeats or break a constraint


def plan_searches(
    axes: Sequence[Axis], allowed: Allowed, settings: SweepSettings, count: int
) -> tuple[list[Search], int]:
    """`count` searches that know nothing of each other, and how many trials each will make."""
    if settings.method == "grid":
        points = _grid_points(axes, allowed)
    else:
        points = list(islice(random_points(axes, allowed, settings.seed), settings.trials or DEFAULT_TRIALS))
    if not points:
        raise UserError("no combination of sweep.params meets the constraints; loosen them or widen the ranges")
    if len(points) * count > 5 * MAX_TRIALS:
        raise UserError(f"{count:,} folds of {len(points):,} trials are more than {5 * MAX_TRIALS:,}; use fewer")
    if settings.method != "optuna":
        return [_at_once(points) for _ in range(count)], len(points)
    try:
        from engine.research.adaptive import adaptive_search
    except ModuleNotFoundError as error:
        raise UserError(f'method = "optuna" needs {error.name}: pip install "candlebus[optuna]"') from None
    return [adaptive_search(axes, allowed, settings, points) for _ in range(count)], len(points)


def random_points(axes: Sequence[Axis], allowed: Allowed, seed: int) -> Iterator[Point]:
    """Allowed points, none twice. A longer search starts with the points of a shorter one."""
    draw = random.Random(seed).random  # the one method whose sequence Python promises to keep
    size = math.prod(len(axis.values) or math.inf for axis in axes)
    seen: set[object] = set()
    misses = 0
    while len(seen) < size and misses < _MOST_MISSES:
        point = tuple(draw() if axis.span else int(draw() * len(axis.values)) for axis in axes)
        misses += 1
        if (name := identity(axes, point)) not in seen:
            seen.add(name)
            if allowed(point):
                misses = 0
                yield point


def identity(axes: Sequence[Axis], point: Point) -> Point:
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
