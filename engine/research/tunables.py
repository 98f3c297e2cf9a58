"""What a sweep tunes: a strategy's parameters, or a trainer's settings."""

import copy
import inspect
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from engine.config import Config, StrategyEntry
from engine.core.parameters import Required, checked_parameters, class_attribute, construct, is_path, parameter_types
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings
from engine.core.strategy import Strategy
from engine.errors import UserError, did_you_mean
from engine.market.series import Bar
from engine.market.tape import Tape
from engine.plugins import load_attribute, load_strategy, plugin_name, strategy_class
from engine.research.settings import SweepSettings
from engine.rl.code import is_own
from engine.rl.model_file import load_model
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.trading import STRATEGIES, TrainedPolicy
from engine.schema import convert

_TRAINERS: dict[str, type[PpoSettings | DqnSettings]] = {"ppo": PpoSettings, "dqn": DqnSettings}
_NAMES_CODE = ("features", "network", "reward")
_CHECKPOINT_SHARE = 0.2  # of the bars it may learn from: the last, on which its best checkpoint is chosen


class Trainer:
    """Stands in for the strategy, to sweep a trainer's settings or to retrain it: `Trainer("ppo", steps=200_000)`."""

    def __init__(self, algo: str, /, **settings: Any) -> None:
        self.algo = algo
        self.settings = settings


Swept = type[Strategy] | Strategy | str | Path | Trainer


class Idle(Strategy):
    def on_bar(self, bar: Bar) -> None:
        pass


class Window(NamedTuple):
    """The steps that a trial may use. It learns from `first` on, and is scored from `scored` up to `end`."""

    first: int
    scored: int
    end: int


@dataclass
class TunableStrategy:
    name: str
    kind: type[Strategy]
    fixed: dict[str, Any]  # the parameters that every trial starts from
    base: Path | None = None  # what paths are relative to
    learns: bool = False

    def __post_init__(self) -> None:
        kind: type = self.kind
        with as_new(object.__new__(self.kind)):  # what an earlier run left on the class is no part of its source
            self.types = parameter_types(kind)
        self.code: list[object] = [self.kind]  # the classes and functions whose source decides a trial
        self.code_folders: list[Path] = []  # where it finds code by name, so they must move with that code
        paths = {name: value for name, value in self._class_defaults().items() if isinstance(value, Path)}
        self.fixed = paths | {name: self.checked(name, value) for name, value in self.fixed.items()}

    def include_code(self, swept: Mapping[str, Sequence[Any]]) -> None:
        """A model file names the user's features and network, which no import leads to."""
        if not issubclass(self.kind, TrainedPolicy):
            return
        self.base = self.base or Path.cwd()
        models, folders = (swept.get(name) or [self.fixed.get(name)] for name in ("model", "code"))
        for model, folder in product(filter(None, models), folders):
            with suppress(UserError):  # its trials will say what is missing
                for reference in load_model(model).card.code:
                    self.code.append(load_attribute(reference, folder or self.base))
                    self.code_folders.append(folder or self.base)

    def hints(self) -> dict[str, Any]:
        arguments = list(inspect.signature(self.kind.__init__).parameters.values())[1:]
        named = [one for one in arguments if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        return {one.name: one.annotation for one in named} | self.types

    def defaults(self) -> dict[str, Any]:
        return self._class_defaults() | self.fixed

    def checked(self, name: str, value: Any) -> Any:
        if name not in self.types:
            if name not in self.hints():
                raise UserError(f"{self.kind.__name__} has no parameter {name!r}; {did_you_mean(name, self.hints())}")
            return value
        if self.base and is_path(self.types[name]) and isinstance(value, str):
            value = self.base / Path(value).expanduser()
        return checked_parameters(self.kind, {name: value})[name]

    def fit(self, params: Mapping[str, Any], tape: Tape, settings: BrokerSettings, window: Window) -> None:
        return None

    def build(self, params: Mapping[str, Any], model: bytes | None) -> Strategy:
        # Its own lists, or one trial's changes would reach the next in series but not in parallel.
        values = {**self.fixed, **params}
        strategy: Strategy = construct(
            self.kind,
            {name: copy.copy(one) if isinstance(one, list | dict | set) else one for name, one in values.items()},
        )
        strategy._base = self.base
        return strategy

    def _class_defaults(self) -> dict[str, Any]:
        found = {name: class_attribute(self.kind, name) for name in self.types}
        return {name: value for name, value in found.items() if not isinstance(value, Required | property)}


class TunableTrainer:
    """Each trial trains a policy, and is scored on bars that training never read."""

    learns = True

    def __init__(self, algo: str, settings: Mapping[str, Any], base: Path | None) -> None:
        if algo not in _TRAINERS:
            raise UserError(f"there is no trainer {algo!r}; known: {', '.join(_TRAINERS)}")
        self.name = algo
        self.code_folders = [(base or Path()).resolve()]
        self.base: Path | None = self.code_folders[0]
        self.code: list[object] = []
        self.fixed: dict[str, Any] = {"seed": 0} | msgspec.to_builtins(self._settings(settings))
        self.fixed |= {name: self.checked(name, value) for name, value in settings.items()}

    def hints(self) -> dict[str, Any]:
        return {"seed": int} | {field.name: field.type for field in msgspec.structs.fields(_TRAINERS[self.name])}

    def defaults(self) -> dict[str, Any]:
        return self.fixed

    def checked(self, name: str, value: Any) -> Any:
        if name == "seed":
            if type(value) is not int or not 0 <= value < 2**32:
                raise UserError(f"a trainer's seed is a whole number from 0, not {value!r}")
            return value
        return convert(value, self.hints()[name], f"train.{self.name}.{name}")

    def include_code(self, swept: Mapping[str, Sequence[Any]]) -> None:
        for name in _NAMES_CODE:
            for value in filter(None, swept.get(name) or [self.fixed.get(name)]):
                for reference in filter(is_own, [value] if isinstance(value, str) else value):
                    if (found := load_attribute(reference, self.base)) not in self.code:
                        self.code.append(found)

    def fit(self, params: Mapping[str, Any], tape: Tape, settings: BrokerSettings, window: Window) -> bytes:
        """A model, learnt from the steps before `window.scored`."""
        from engine.rl.training import train

        values = {**self.fixed, **params}
        trainer = self._settings(values)
        end = window.scored if window.scored > window.first else window.end
        cut = end - int((end - window.first) * _CHECKPOINT_SHARE) if trainer.keep != "last" else end
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.safetensors")
            steps = range(window.first, cut), range(cut, end)
            train(self.name, trainer, tape.until(end), settings, *steps, values["seed"], model, self.base)
            return model.read_bytes()

    def build(self, params: Mapping[str, Any], model: bytes | None) -> Strategy:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.safetensors")
            file.write_bytes(model or b"")
            return load_strategy(STRATEGIES[load_model(file).card.orders], model=file, code=self.base)

    def _settings(self, values: Mapping[str, Any]) -> PpoSettings | DqnSettings:
        own = {name: value for name, value in values.items() if name != "seed"}
        return convert(own, _TRAINERS[self.name], f"train.{self.name}")


Tunable = TunableStrategy | TunableTrainer


def tunable_of(strategy: Swept) -> Tunable:
    if isinstance(strategy, Trainer):
        return TunableTrainer(strategy.algo, strategy.settings, None)
    if isinstance(strategy, str | Path):
        return TunableStrategy(plugin_name(str(strategy)), strategy_class(str(strategy)), {})
    if isinstance(strategy, type) and issubclass(strategy, Strategy):
        return TunableStrategy(strategy.__name__, strategy, {})
    if not isinstance(strategy, Strategy):
        raise UserError(f"a sweep needs a Strategy, its class, its name or a Trainer, not {strategy!r:.60}")
    kind = type(strategy)
    bare = TunableStrategy(kind.__name__, kind, {})
    names = bare.hints()
    if lost := [name for name in names if name not in bare.types and name not in vars(strategy)]:
        raise UserError(f"this {kind.__name__} does not keep its argument {lost[0]!r}; give the class, not an instance")
    given = {name: value for name, value in vars(strategy).items() if name in names}
    return TunableStrategy(kind.__name__, kind, given, strategy._base)


def configured_tunable(config: Config, settings: SweepSettings, base: Path) -> Tunable:
    if settings.trainer:
        trainer = msgspec.to_builtins(getattr(config.train, settings.trainer))
        return TunableTrainer(settings.trainer, trainer, base)
    if not config.strategies:
        raise UserError('no strategy to sweep; add [[strategies]] with use = "sma_cross" or your own')
    entries = {entry.label: entry for entry in config.strategies}
    if settings.strategy:
        if settings.strategy not in entries:
            raise UserError(
                f"sweep.strategy: no [[strategies]] entry is called {settings.strategy!r}; "
                + did_you_mean(settings.strategy, entries)
            )
        return _of_entry(base, entries[settings.strategy])
    tunables = [_of_entry(base, entry) for entry in config.strategies]
    fitting = [one for one in tunables if one.hints().keys() >= settings.params.keys()]
    if len(tunables) == 1 or len(fitting) == 1:
        return (fitting or tunables)[0]
    choices = " or ".join([*(f'strategy = "{one.name}"' for one in fitting or tunables), 'trainer = "ppo"'])
    raise UserError(f"[sweep] must say what to tune; add {choices}")


def _of_entry(base: Path, entry: StrategyEntry) -> TunableStrategy:
    return TunableStrategy(entry.label, strategy_class(entry.use, base), entry.params, base)


def suggested_sweep(config: Config, base: Path) -> str:
    """A table for the first strategy that has numbers to tune."""
    for entry in config.strategies:
        tunable = _of_entry(base, entry)
        numbers = {
            name: value
            for name, value in tunable.defaults().items()
            if isinstance(value, int | float) and not isinstance(value, bool) and value and name != "warmup"
        }
        grid = [
            f"{name} = {sorted({value // 2 or value if isinstance(value, int) else value / 2, value, value * 2})}"
            for name, value in list(numbers.items())[:2]
        ]
        if grid:
            return f'a [sweep] table with strategy = "{entry.label}" and params = {{ {", ".join(grid)} }}'
    return 'a [sweep] table with params = { NAME = [1, 2, 3] } for a strategy\'s parameter, or also trainer = "ppo"'
