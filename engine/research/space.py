"""The values that a sweep may give each parameter."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta

from engine.errors import UserError
from engine.research.settings import MAX_TRIALS
from engine.schema import as_builtin, convert
from engine.terminal import printable

# A place on each axis: an index into its values, or a share of the way along a span.
Point = tuple[float, ...]

_LARGEST_WHOLE = 10**15


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    low: int | float
    high: int | float
    step: int | float | None = None
    count: Annotated[int, Meta(ge=2, le=MAX_TRIALS)] | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low <= self.high < math.inf:
            raise ValueError(f"low ({self.low}) and high ({self.high}) must be finite, and in that order")
        if self.step is not None and not 0 < self.step < math.inf:
            raise ValueError(f"step must be above zero, not {self.step}")
        if self.step is not None and (self.count or self.log):
            raise ValueError("step goes with neither count nor log; for a logarithmic grid give count and log")
        if self.log and self.low <= 0:
            raise ValueError(f"a logarithmic range must start above zero, not at {self.low}")

    def at(self, share: float, whole: bool) -> float:
        low, high = self.low, self.high
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        return round(value) if whole else min(max(float(f"{value:.12g}"), float(low)), float(high))


@dataclass(frozen=True)
class Axis:
    name: str
    values: Sequence[Any] = ()  # empty if any value in `span` will do
    span: Range | None = None
    whole: bool = False

    def at(self, place: float) -> Any:
        return self.span.at(place, self.whole) if self.span else self.values[int(place)]

    @property
    def examples(self) -> Sequence[Any]:
        """Enough values to tell whether the parameter takes them all."""
        if self.span:
            return [self.at(0), self.at(1)]
        return [self.values[0], self.values[-1]] if isinstance(self.values, range) else self.values


def values_at(axes: Sequence[Axis], point: Point) -> dict[str, Any]:
    return {axis.name: axis.at(place) for axis, place in zip(axes, point, strict=True)}


def make_axis(name: str, given: Any, hint: Any) -> Axis:
    """From a list of values, a range's table or a single value. `hint` is the parameter's type."""
    where = f"sweep.params.{name}"
    if isinstance(given, Mapping):
        bounds = {key: as_builtin(value) for key, value in given.items()}
        return _range_axis(name, convert(bounds, Range, where), hint)
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    if isinstance(given, set | frozenset):
        given = sorted(given, key=repr)
    values = given if isinstance(given, range) else [as_builtin(value) for value in given]
    if not values:
        raise UserError(f"{where} has no values; give a list such as [5, 10, 20]")
    return Axis(name, values)


def _range_axis(name: str, span: Range, hint: Any) -> Axis:
    kinds = _number_kinds(hint)
    written_whole = all(isinstance(number, int) for number in (span.low, span.high, span.step or 1))
    whole = kinds == {int} or (written_whole and kinds != {float})
    if whole and any(number % 1 for number in (span.low, span.high, span.step or 1)):
        raise UserError(f"sweep.params.{name}: {name} is a whole number, so low, high and step must be too")
    if span.count:
        return Axis(name, list(dict.fromkeys(span.at(at / (span.count - 1), whole) for at in range(span.count))))
    if whole and max(-span.low, span.high) > _LARGEST_WHOLE:
        raise UserError(f"sweep.params.{name}: a range of whole numbers must stay within {_LARGEST_WHOLE:.0e}")
    if whole and not span.log:
        return Axis(name, range(int(span.low), int(span.high) + 1, int(span.step or 1)))
    if span.step is None:
        return Axis(name, span=span, whole=whole)
    # As the decimals that were typed: in floats, 0.1 + 2 × 0.1 is past 0.3.
    low, high, step = (Decimal(repr(number)) for number in (span.low, span.high, span.step))
    count = int((high - low) / step) + 1
    if count > MAX_TRIALS:
        raise UserError(f"sweep.params.{name} has more than {MAX_TRIALS:,} values; raise its step")
    return Axis(name, [float(low + at * step) for at in range(count)])


def _number_kinds(hint: Any) -> set[type]:
    if hint is int or hint is float:
        return {hint}
    options = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    return {kind for option in options for kind in _number_kinds(option)}


def plain(value: Any) -> str | int | float | bool | None:
    """A parameter's value as a cell, a label or JSON can hold it."""
    if isinstance(value, str | int | float | None):
        return value
    return str(value) if isinstance(value, Path) else str(getattr(value, "__name__", value))


def value_text(value: Any, digits: int = 6) -> str:
    return printable(f"{value:.{digits}g}" if isinstance(value, float) else str(plain(value)))


def params_text(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value_text(value)}" for name, value in params.items()) or "the given parameters"
