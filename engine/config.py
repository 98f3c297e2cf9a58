"""The TOML config, typed."""

import math
import re
import tomllib
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from engine.core.settings import Share, broker_settings
from engine.data.settings import DataSettings
from engine.data.text import read_text
from engine.errors import UserError
from engine.live.settings import PaperSettings
from engine.overrides import apply_overrides
from engine.plugins import plugin_name
from engine.research.settings import SweepSettings
from engine.rl.settings import TrainSettings
from engine.schema import convert

MAX_CONFIG_BYTES = 2**20
_OUTPUT_FILES = ("summary.json", "report.html", "bars.csv", "warmup.csv")


class Split(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    validation: Share = 0.0
    test: Share = 0.0

    def __post_init__(self) -> None:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, to leave bars for training")

    def boundaries(self, bars: int) -> tuple[int, int]:
        """The steps at which the validation and the test parts begin."""
        # As the decimals that were typed: in floats, 1 - 0.16 - 0.2 is not 0.64.
        validation, test = Fraction(repr(self.validation)), Fraction(repr(self.test))
        return math.floor(bars * (1 - validation - test)), math.floor(bars * (1 - test))

    def first_traded_step(self, steps: int) -> int:
        """A backtest or a replay trades the test part, or everything if there is none."""
        return self.boundaries(steps)[1] if self.test else 0


class StrategyEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    use: str
    name: str = ""
    params: dict[str, Any] = {}

    @property
    def label(self) -> str:
        return self.name or plugin_name(self.use)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    data: DataSettings = DataSettings()
    split: Split = Split()
    broker: dict[str, Any] = {}  # only the keys given, since an exchange supplies defaults for the others
    strategies: list[StrategyEntry] = []
    train: TrainSettings = TrainSettings()
    sweep: SweepSettings | None = None
    paper: PaperSettings = PaperSettings()
    notes: list[str] = []  # shown beside the figures


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    return config_from(read_config(path, overrides), path)


def read_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The file's table with `overrides` applied, not yet checked."""
    if path.is_file() and path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(f"{path}: a config is a TOML file of at most 1 MB; a bar file is named in it, as [data] path")
    try:
        # Text pasted from a web page brings non-breaking spaces.
        table = tomllib.loads(read_text(path).replace("\xa0", " "))
    except tomllib.TOMLDecodeError as error:
        hint = "; write a Windows path in single quotes" if re.search("backslash|escape|hex", str(error), re.I) else ""
        raise UserError(f"{path}: not valid TOML: {error}{hint}") from None
    if "\ufffd" in repr(table):  # what is left of a letter in a Windows code page
        raise UserError(f"{path}: a setting has letters that are not valid UTF-8; save the file as UTF-8")
    apply_overrides(table, list(overrides))
    if isinstance(data := table.get("data"), dict) and isinstance(data.get("cache"), str):
        data["cache"] = str(path.parent / Path(data["cache"]).expanduser())
    return table


def config_from(table: dict[str, Any], origin: object) -> Config:
    """`origin` is what errors call the table."""
    try:
        config = convert(table, Config)
        broker_settings(config.broker)
        _check_names([entry.label for entry in config.strategies])
    except UserError as error:
        raise UserError(f"{origin}: {error}") from None
    return config


def _check_names(names: list[str]) -> None:
    """Each becomes a folder, on any system."""
    seen = set()
    for name in names:
        if re.search(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$|^$', name) or name.lower() in _OUTPUT_FILES or len(name) > 100:
            raise UserError(f"the strategy name {name!r} cannot be a folder's name; give it a plainer `name`")
        if name.casefold() in seen:
            raise UserError(f"two strategies are called {name!r}; give each its own `name`")
        seen.add(name.casefold())
