"""A config with its bars loaded: what the commands work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.config import Config, load_config
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.core.strategy import Strategy
from engine.data.source import load_source
from engine.errors import UserError
from engine.loader import make_strategy
from engine.market.tape import Tape


@dataclass(frozen=True)
class Project:
    path: Path  # of the config; its other paths are relative to this one's directory
    config: Config
    tape: Tape
    settings: BrokerSettings

    @property
    def boundaries(self) -> tuple[int, int]:
        """The steps at which the validation and the test parts begin."""
        return self.config.split.boundaries(len(self.tape))

    @property
    def first_traded_step(self) -> int:
        return self.config.split.first_traded_step(len(self.tape))


def open_project(path: Path, overrides: Sequence[str] = ()) -> Project:
    return load_project(path, load_config(path, overrides))


def load_project(path: Path, config: Config) -> Project:
    source = load_source(config.data, path.parent)
    tape = Tape.of(source.frames)
    tape.notes += config.notes
    return Project(path, config, tape, settle(broker_settings(config.broker, source.broker_defaults), tape))


def make_strategies(path: Path, config: Config) -> dict[str, Strategy]:
    """New instances of the config's strategies, by name."""
    if not config.strategies:
        raise UserError(f'{path}: no strategy; add [[strategies]] with use = "sma_cross" or your own')
    return {entry.label: make_strategy(entry.use, entry.params, path.parent) for entry in config.strategies}
