"""A sweep, checked and ready to run."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import engine
from engine.analysis.holding import hold
from engine.core.settings import BrokerSettings
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.research.constraints import parse_constraint
from engine.research.fingerprint import digest
from engine.research.settings import SweepSettings
from engine.research.space import Axis, Point, make_axis, values_at
from engine.research.subjects import Subject, Window
from engine.research.trial import FIGURES, Job, Objective
from engine.result import Result

Constraint = str | Callable[[Mapping[str, Any]], bool]

_NOT_NUMBERS = ("start", "end", "gap_fill", "wiped_out", "notes")


@dataclass
class Plan:
    subject: Subject
    tape: Tape
    broker: BrokerSettings
    settings: SweepSettings
    windows: list[Window]
    objective: Objective
    constraints: Sequence[Constraint]

    def __post_init__(self) -> None:
        self.axes = [self._axis(name, given) for name, given in self.settings.params.items()]
        self.subject.include_code({axis.name: axis.examples for axis in self.axes})
        self._defaults = self.subject.defaults()
        names = {*self._defaults, *self.settings.params}
        self._tests = [parse_constraint(one, names) if isinstance(one, str) else one for one in self.constraints]
        if isinstance(self.objective, str) and self.objective not in FIGURES:
            self._check_objective(self.objective)

    @property
    def objective_name(self) -> str:
        return self.objective if isinstance(self.objective, str) else getattr(self.objective, "__name__", "score")

    def allowed(self, point: Point) -> bool:
        values = self._defaults | values_at(self.axes, point) if self._tests else {}
        return all(test(values) for test in self._tests)

    def key(self, point: Point) -> str:
        """What the store calls a trial."""
        return _KEYS.encode(values_at(self.axes, point))

    @cached_property
    def job(self) -> Job:
        seen = self.tape.until(max(window.end for window in self.windows))
        columns = {
            series.symbol: {name: np.ascontiguousarray(values) for name, values in series.columns().items()}
            for series in seen.series
        }
        return Job(self.subject, self.axes, columns, seen.bar_length, self.broker, self.objective, self.settings.blocks)

    @cached_property
    def made_by(self) -> dict[str, str]:
        """Digests of all that decides a trial, besides its own parameters."""
        return {
            "data": digest([(series.symbol, series.columns()) for series in self.tape.series]),
            "broker settings": digest(msgspec.json.encode(self.broker, order="sorted")),
            "split or folds": digest(self.windows),
            "objective or blocks": digest((self.objective, self.settings.blocks)),
            "fixed parameters": digest(self.subject.fixed),
            "strategy source": digest(self.subject.code),
            "Candlebus version": engine.__version__,
        }

    def _axis(self, name: str, given: Any) -> Axis:
        hints = self.subject.hints()
        if name not in hints:
            raise UserError(f"sweep.params: {self.subject.name} has no parameter {name!r}; {did_you_mean(name, hints)}")
        axis = make_axis(name, given, hints[name])
        checked = [self.subject.checked(name, value) for value in axis.examples]
        if axis.span or isinstance(axis.values, range):
            return axis
        return replace(axis, values=list({_KEYS.encode(value): value for value in checked}.values()))

    def _check_objective(self, name: str) -> None:
        summary = Result("", self.tape, self.broker, hold(self.tape, self.broker, 0, 1)).summary
        known = [key for key in summary if key not in _NOT_NUMBERS]
        if name not in known:
            raise UserError(f"sweep.objective: a summary has no figure {name!r}; {did_you_mean(name, known)}")


def _object_key(value: object) -> str:
    return f"{value.name if isinstance(value, Path) else type(value).__name__} {digest(value)}"


_KEYS = json.JSONEncoder(sort_keys=True, default=_object_key)
