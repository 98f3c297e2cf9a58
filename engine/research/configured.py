"""The plan that a config describes."""

from pathlib import Path

import msgspec

from engine.config import Config, StrategyEntry, load_project
from engine.errors import UserError, did_you_mean
from engine.plugins import strategy_class
from engine.research.forward import fold_windows
from engine.research.plan import Plan
from engine.research.settings import SweepSettings
from engine.research.subjects import StrategySubject, Subject
from engine.research.tuning import tuning_window


def plan_of(path: Path, config: Config) -> Plan:
    settings = config.sweep
    if settings is None or not (settings.params or settings.walk_forward):
        raise UserError(f"{path}: nothing to sweep; add {_suggestion(path, config)}")
    try:
        subject = _subject(path, config, settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    project = load_project(path, config)
    constraints = [settings.constraints] if isinstance(settings.constraints, str) else settings.constraints
    try:
        if settings.walk_forward:
            windows = fold_windows(settings.walk_forward, len(project.tape), subject.learns and bool(settings.params))
        else:
            windows = [tuning_window(*project.boundaries, subject.learns)]
        return Plan(subject, project.tape, project.settings, settings, windows, settings.objective, constraints)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _subject(path: Path, config: Config, settings: SweepSettings) -> Subject:
    if settings.trainer:
        from engine.research.policies import PolicySubject

        trainer = msgspec.to_builtins(getattr(config.train, settings.trainer))
        return PolicySubject(settings.trainer, trainer, path.parent)
    if not config.strategies:
        raise UserError('no strategy to sweep; add [[strategies]] with use = "sma_cross" or your own')
    entries = {entry.label: entry for entry in config.strategies}
    if settings.strategy:
        if settings.strategy not in entries:
            raise UserError(
                f"sweep.strategy: no [[strategies]] entry is called {settings.strategy!r}; "
                + did_you_mean(settings.strategy, entries)
            )
        return _entry_subject(path, entries[settings.strategy])
    subjects = [_entry_subject(path, entry) for entry in config.strategies]
    fitting = [one for one in subjects if one.hints().keys() >= settings.params.keys()]
    if len(subjects) == 1 or len(fitting) == 1:
        return (fitting or subjects)[0]
    choices = " or ".join([*(f'strategy = "{one.name}"' for one in fitting or subjects), 'trainer = "ppo"'])
    raise UserError(f"[sweep] must say what to tune; add {choices}")


def _entry_subject(path: Path, entry: StrategyEntry) -> StrategySubject:
    return StrategySubject(entry.label, strategy_class(entry.use, path.parent), entry.params, path.parent)


def _suggestion(path: Path, config: Config) -> str:
    """A table for the first strategy that has numbers to tune."""
    for entry in config.strategies:
        subject = _entry_subject(path, entry)
        numbers = {
            name: value
            for name, value in subject.defaults().items()
            if isinstance(value, int | float) and not isinstance(value, bool) and value and name != "warmup"
        }
        grid = [
            f"{name} = {sorted({value // 2 or value if isinstance(value, int) else value / 2, value, value * 2})}"
            for name, value in list(numbers.items())[:2]
        ]
        if grid:
            return f'a [sweep] table with strategy = "{entry.label}" and params = {{ {", ".join(grid)} }}'
    return 'a [sweep] table with params = { NAME = [1, 2, 3] } for a strategy\'s parameter, or also trainer = "ppo"'
