"""A sweep, checked and ready to run, from a config or from the keywords of `run_sweep` and `walk_forward`."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

import engine
from engine.analysis.settings import HOLDING, RunSettings
from engine.config import Config, Split, load_project, named_files
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.data.frames import as_frames
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.research.constraints import parse_constraint
from engine.research.settings import SweepSettings, WalkForwardSettings
from engine.research.space import Axis, Point, make_axis, values_at
from engine.research.trial import FIGURES, Objective, TrialRunner
from engine.research.tunables import Idle, Swept, Tunable, Window, configured_tunable, suggested_sweep, tunable_of
from engine.schema import as_builtin, convert
from engine.simulation import simulate
from engine.workers.executor import Workers
from engine.workers.fingerprint import digest

Bars = pd.DataFrame | Mapping[str, pd.DataFrame]
Constraint = str | Callable[[Mapping[str, Any]], bool]

_SEARCH_KEYS = ("method", "trials", "seed", "batch", "minimize", "level", "blocks", "timeout")
_EXECUTION_KEYS = ("workers", "scheduler", "store", "progress", "retry_failed")
_NOT_NUMBERS = ("start", "end", "benchmark", "gap_fill", "wiped_out", "notes")
_SCORED_SHARE = 0.2  # of a fold's fit part, on which a trainer's trials are compared
_MOST_FOLDS = 10_000


@dataclass(frozen=True)
class Execution:
    """How a sweep runs. None of it changes a trial."""

    workers: Workers
    store: Path | None
    progress: bool
    retry_failed: bool


@dataclass
class SweepPlan:
    tunable: Tunable
    tape: Tape
    broker: BrokerSettings
    run: RunSettings
    settings: SweepSettings
    split: Split
    objective: Objective
    constraints: Constraint | Sequence[Constraint]
    inputs: list[Path] = field(default_factory=list)  # files that no result may replace

    def __post_init__(self) -> None:
        learns, folds, bars = self.tunable.learns, self.settings.walk_forward, len(self.tape)
        if folds:
            self.windows = fold_windows(folds, bars, learns and bool(self.settings.params))
        else:
            self.windows = [_sweep_window(*self.split.boundaries(bars), learns)]
        self.axes = [self._axis(name, given) for name, given in self.settings.params.items()]
        self.tunable.include_code({axis.name: axis.examples for axis in self.axes})
        values = [*self.tunable.fixed.values(), *(value for axis in self.axes for value in axis.examples)]
        self.files = [value for value in values if isinstance(value, Path) and value.is_file()]
        self.inputs += self.files

        self._defaults = self.tunable.defaults()
        names, given = {*self._defaults, *self.settings.params}, self.constraints
        listed = [given] if isinstance(given, str) or callable(given) else given
        self._tests = [parse_constraint(one, names) if isinstance(one, str) else one for one in listed]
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
    def runner(self) -> TrialRunner:
        seen = self.tape.until(self.windows[-1].end)
        return TrialRunner(self.tunable, self.axes, seen, self.broker, self.run, self.objective, self.settings.blocks)

    @cached_property
    def made_by(self) -> dict[str, str]:
        """Digests of all that decides a trial, besides its own parameters."""
        run = msgspec.structs.replace(self.run, benchmark=HOLDING) if self.objective in FIGURES else self.run
        return {
            "data": digest([(series.symbol, series.columns()) for series in self.tape.series]),
            "broker settings": digest(msgspec.json.encode(self.broker, order="sorted")),
            "benchmark, risk_free, watch or calendar": digest(msgspec.json.encode([run, self.tape.calendar])),
            "split or folds": digest(self.windows),
            "objective or blocks": digest((self.objective, self.settings.blocks)),
            "fixed parameters": digest(self.tunable.fixed),
            "strategy source": digest(self.tunable.code),
            "Candlebus version": engine.__version__,
        }

    def _axis(self, name: str, given: Any) -> Axis:
        hints = self.tunable.hints()
        if name not in hints:
            raise UserError(f"sweep.params: {self.tunable.name} has no parameter {name!r}; {did_you_mean(name, hints)}")
        axis = make_axis(name, given, hints[name])
        checked = [self.tunable.checked(name, value) for value in axis.examples]
        if axis.span or isinstance(axis.values, range):
            return axis
        return replace(axis, values=list({_KEYS.encode(value): value for value in checked}.values()))

    def _check_objective(self, name: str) -> None:
        summary = simulate(Idle(), self.tape.until(2), self.broker).summary
        known = [key for key in summary if key not in _NOT_NUMBERS]
        if name not in known:
            raise UserError(f"sweep.objective: a summary has no figure {name!r}; {did_you_mean(name, known)}")


def plan_of_config(path: Path, config: Config) -> SweepPlan:
    settings = config.sweep
    if settings is None or not (settings.params or settings.walk_forward):
        raise UserError(f"{path}: nothing to sweep; add {suggested_sweep(config, path.parent)}")
    project = load_project(path, config)
    try:
        return SweepPlan(
            configured_tunable(config, settings, path.parent),
            project.tape,
            project.settings,
            project.run,
            settings,
            config.split,
            settings.objective,
            settings.constraints,
            named_files(path, config),
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def plan_of_keywords(
    bars: Bars,
    strategy: Swept,
    table: dict[str, Any],
    split: Split,
    objective: Objective,
    constraints: Constraint | Sequence[Constraint],
    options: Mapping[str, Any],
) -> SweepPlan:
    """`table` holds the keys of `[sweep]` that are not among the caller's `options`."""

    def given(keys: Sequence[str]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key in keys}

    tunable = tunable_of(strategy)
    known = (*_SEARCH_KEYS, *_EXECUTION_KEYS, *RunSettings.__struct_fields__, *BrokerSettings.__struct_fields__)
    for key in options:
        if key not in known:
            hint = did_you_mean(key, [*known, "constraints", "objective"])
            raise UserError(f"unknown keyword {key!r}; {'it belongs in params' if key in tunable.hints() else hint}")
    settings = convert(
        table | {key: as_builtin(value) for key, value in given(_SEARCH_KEYS).items()}, SweepSettings, "sweep"
    )
    run = RunSettings.of(**given(RunSettings.__struct_fields__))
    tape = run.tape(as_frames(bars))
    broker = settle(broker_settings(given(BrokerSettings.__struct_fields__)), tape)
    return SweepPlan(tunable, tape, broker, run, settings, split, objective, constraints)


def execution_of_keywords(options: Mapping[str, Any]) -> Execution:
    count = options.get("workers")
    watched = bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    return Execution(
        # Only another process can be held to a timeout whatever it runs.
        Workers(count, options.get("scheduler"), in_process=count == 1 and options.get("timeout") is None),
        Path(options["store"]) if options.get("store") else None,
        options.get("progress", watched),
        options.get("retry_failed", False),
    )


def _sweep_window(validation_step: int, test_step: int, learns: bool) -> Window:
    """A strategy is scored on every bar before the test part; a policy on the validation part, which it never saw."""
    if learns and test_step - validation_step < 2:
        raise UserError("a trainer's trials are scored on the validation bars; set split.validation, such as 0.2")
    if test_step < 3:
        raise UserError(f"a sweep needs at least 3 bars before the test part, and there are {test_step}")
    return Window(0, validation_step if learns else 0, test_step)


def fold_windows(settings: WalkForwardSettings, bars: int, holds_back: bool) -> list[Window]:
    """The fit part of each fold. With `holds_back`, its last bars only score what was learnt on the others."""
    ends = range(settings.fit, bars - settings.gap, settings.test)
    if not ends:
        raise UserError(
            f"walk_forward: fit ({settings.fit:,}) and gap ({settings.gap:,}) leave none of the {bars:,} bars to test; "
            "lower fit"
        )
    if len(ends) > _MOST_FOLDS:
        raise UserError(f"walk_forward: {len(ends):,} folds are more than {_MOST_FOLDS:,}; raise test")
    windows = []
    for end in ends:
        first = 0 if settings.anchored else end - settings.fit
        windows.append(Window(first, end - max(int((end - first) * _SCORED_SHARE), 1) if holds_back else first, end))
    return windows


def _object_key(value: object) -> str:
    return f"{value.name if isinstance(value, Path) else type(value).__name__} {digest(value)}"


_KEYS = json.JSONEncoder(sort_keys=True, default=_object_key)
