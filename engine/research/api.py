"""Sweeps from Python. `docs/research.md` explains the keywords, which are the keys of `[sweep]`."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from engine.config import Split
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.core.strategy import Strategy
from engine.data.frames import as_frames
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.plugins import plugin_name, strategy_class
from engine.research.dispatch import Venue
from engine.research.forward import WalkForwardResult, fold_windows, walk
from engine.research.plan import Constraint, Plan
from engine.research.settings import SweepSettings, WalkForwardSettings
from engine.research.space import as_builtin
from engine.research.study import Running
from engine.research.subjects import StrategySubject, Subject, Window
from engine.research.trial import Objective
from engine.research.tuning import SweepResult, tune, tuning_window
from engine.schema import convert

Bars = pd.DataFrame | Mapping[str, pd.DataFrame]

_SEARCH_KEYS = ("method", "trials", "seed", "batch", "minimize", "level", "blocks")
_RUNNING_KEYS = ("workers", "scheduler", "store", "progress", "retry_failed")


class Trainer:
    """Stands in for the strategy, to sweep a trainer's settings or to retrain it: `Trainer("ppo", steps=200_000)`."""

    def __init__(self, algo: str, /, **settings: Any) -> None:
        self.algo = algo
        self.settings = settings


Tunable = type[Strategy] | Strategy | str | Path | Trainer


def run_sweep(
    bars: Bars,
    strategy: Tunable,
    params: Mapping[str, Any],
    *,
    constraints: Constraint | Sequence[Constraint] = (),
    objective: Objective = "sharpe",
    validation: float = 0.16,
    test: float = 0.2,
    **options: Any,
) -> SweepResult:
    """Search `params`, such as `{"fast": [5, 10], "slow": range(20, 100, 10)}`, without the last `test` share of bars.

    `options` are `method`, `trials`, `seed`, `batch`, `minimize`, `level` and `blocks` for the search; `workers`,
    `scheduler`, `store`, `progress` and `retry_failed` for how it runs; and any `[broker]` key.
    """
    subject, tape = _subject(strategy), Tape.of(as_frames(bars))
    split = convert({"validation": validation if subject.learns else 0.0, "test": test}, Split)
    windows = [tuning_window(*split.boundaries(len(tape)), subject.learns)]
    return tune(_plan(subject, tape, windows, params, objective, constraints, options), _running(options))


def walk_forward(
    bars: Bars,
    strategy: Tunable,
    params: Mapping[str, Any] | None = None,
    *,
    fit: int,
    test: int,
    gap: int = 0,
    anchored: bool = False,
    carry: bool = True,
    constraints: Constraint | Sequence[Constraint] = (),
    objective: Objective = "sharpe",
    **options: Any,
) -> WalkForwardResult:
    """Tune on `fit` bars, skip `gap`, trade the next `test`, and move on. `options` are those of `run_sweep`."""
    subject, tape = _subject(strategy), Tape.of(as_frames(bars))
    given = {"fit": fit, "test": test, "gap": gap, "anchored": anchored, "carry": carry}
    folds = convert({key: as_builtin(value) for key, value in given.items()}, WalkForwardSettings)
    windows = fold_windows(folds, len(tape), subject.learns and bool(params))
    return walk(_plan(subject, tape, windows, params or {}, objective, constraints, options), folds, _running(options))


def _subject(strategy: Tunable) -> Subject:
    if isinstance(strategy, Trainer):
        from engine.research.policies import PolicySubject

        return PolicySubject(strategy.algo, strategy.settings, None)
    if isinstance(strategy, str | Path):
        return StrategySubject(plugin_name(str(strategy)), strategy_class(str(strategy)), {})
    if isinstance(strategy, type) and issubclass(strategy, Strategy):
        return StrategySubject(strategy.__name__, strategy, {})
    if not isinstance(strategy, Strategy):
        raise UserError(f"a sweep needs a Strategy, its class, its name or a Trainer, not {strategy!r:.60}")
    kind = type(strategy)
    bare = StrategySubject(kind.__name__, kind, {})
    names = bare.hints()
    if lost := [name for name in names if name not in bare.types and name not in vars(strategy)]:
        raise UserError(f"this {kind.__name__} does not keep its argument {lost[0]!r}; give the class, not an instance")
    given = {name: value for name, value in vars(strategy).items() if name in names}
    return StrategySubject(kind.__name__, kind, given, strategy._base)


def _plan(
    subject: Subject,
    tape: Tape,
    windows: list[Window],
    params: Mapping[str, Any],
    objective: Objective,
    constraints: Constraint | Sequence[Constraint],
    options: dict[str, Any],
) -> Plan:
    known = (*_SEARCH_KEYS, *_RUNNING_KEYS, *BrokerSettings.__struct_fields__)
    for key in options:
        if key not in known:
            hint = did_you_mean(key, [*known, "constraints", "objective"])
            raise UserError(f"unknown keyword {key!r}; {'it belongs in params' if key in subject.hints() else hint}")
    search = {key: as_builtin(value) for key, value in options.items() if key in _SEARCH_KEYS}
    settings = convert(search | {"params": params}, SweepSettings, "sweep")
    broker = broker_settings({key: value for key, value in options.items() if key in BrokerSettings.__struct_fields__})
    listed = [constraints] if isinstance(constraints, str) or callable(constraints) else constraints
    return Plan(subject, tape, settle(broker, tape), settings, windows, objective, listed)


def _running(options: dict[str, Any]) -> Running:
    watched = bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    return Running(
        Path(options["store"]) if options.get("store") else None,
        Venue(options.get("workers"), options.get("scheduler")),
        options.get("progress", watched),
        options.get("retry_failed", False),
    )
