"""What a sweep tunes. `policies.py` holds the other kind of subject, a trainer."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from engine.core.parameters import Required, checked_parameters, construct, is_path, parameter_types
from engine.core.settings import BrokerSettings
from engine.core.strategy import Strategy
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.plugins import load_attribute
from engine.rl.model_file import load_model
from engine.rl.trading import TrainedPolicy


class Window(NamedTuple):
    """The steps that a trial may use. It learns from `first` on, and is scored from `scored` up to `end`."""

    first: int
    scored: int
    end: int


class Subject(Protocol):
    name: str
    fixed: dict[str, Any]  # the parameters that every trial starts from
    base: Path | None  # what paths are relative to
    learns: bool
    code_folders: list[Path]  # where it finds code by name, so they must move with that code
    code: list[object]  # the classes and functions whose source decides a trial

    def hints(self) -> dict[str, Any]:
        """The type of each parameter."""

    def defaults(self) -> dict[str, Any]: ...

    def checked(self, name: str, value: Any) -> Any:
        """A value as trials take it, or UserError."""

    def include_code(self, swept: Mapping[str, Sequence[Any]]) -> None:
        """Add to `code` whatever the fixed and the swept values name."""

    def fit(self, params: Mapping[str, Any], tape: Tape, settings: BrokerSettings, window: Window) -> bytes | None:
        """What it learns from the steps before `window.scored`, if anything."""

    def build(self, params: Mapping[str, Any], model: bytes | None) -> Strategy: ...


@dataclass
class StrategySubject:
    name: str
    kind: type[Strategy]
    fixed: dict[str, Any]
    base: Path | None = None
    learns: bool = False

    def __post_init__(self) -> None:
        kind: type = self.kind
        self.types = parameter_types(kind)
        self.code: list[object] = [self.kind]
        self.code_folders: list[Path] = []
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
        found = {name: inspect.getattr_static(self.kind, name, None) for name in self.types}
        return {name: value for name, value in found.items() if not isinstance(value, Required | property)}


def release(strategy: Strategy) -> None:
    """Free a finished strategy's indicators now. Caught in reference cycles, they would pile up."""
    vars(strategy).clear()
