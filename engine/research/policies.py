"""A trainer as the subject of a sweep: each trial trains a policy, and is scored on bars that training never read."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from engine.core.settings import BrokerSettings
from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.market.tape import Tape
from engine.plugins import load_attribute, load_strategy
from engine.research.subjects import Window
from engine.rl.code import is_own
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.trading import STRATEGIES
from engine.schema import convert

_SETTINGS: dict[str, type[PpoSettings | DqnSettings]] = {"ppo": PpoSettings, "dqn": DqnSettings}
_NAMES_CODE = ("features", "network", "reward")
_CHECKPOINT_SHARE = 0.2  # of the bars it may learn from: the last, on which its best checkpoint is chosen


class PolicySubject:
    learns = True

    def __init__(self, algo: str, settings: Mapping[str, Any], base: Path | None) -> None:
        if algo not in _SETTINGS:
            raise UserError(f"there is no trainer {algo!r}; known: {', '.join(_SETTINGS)}")
        self.name = algo
        self.code_folders = [(base or Path()).resolve()]
        self.base: Path | None = self.code_folders[0]
        self.code: list[object] = []
        self.fixed: dict[str, Any] = {"seed": 0} | msgspec.to_builtins(self._settings(settings))
        self.fixed |= {name: self.checked(name, value) for name, value in settings.items()}

    def hints(self) -> dict[str, Any]:
        return {"seed": int} | {field.name: field.type for field in msgspec.structs.fields(_SETTINGS[self.name])}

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
        from engine.rl.training import train

        values = {**self.fixed, **params}
        trainer = self._settings(values)
        end = window.scored if window.scored > window.first else window.end
        cut = end - int((end - window.first) * _CHECKPOINT_SHARE) if trainer.keep == "best" else end
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.safetensors")
            steps = range(window.first, cut), range(cut, end)
            train(self.name, trainer, tape.until(end), settings, *steps, values["seed"], model, self.base)
            return model.read_bytes()

    def build(self, params: Mapping[str, Any], model: bytes | None) -> Strategy:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.safetensors")
            file.write_bytes(model or b"")
            return load_strategy(STRATEGIES[self.name], model=file, code=self.base)

    def _settings(self, values: Mapping[str, Any]) -> PpoSettings | DqnSettings:
        own = {name: value for name, value in values.items() if name != "seed"}
        return convert(own, _SETTINGS[self.name], f"train.{self.name}")
