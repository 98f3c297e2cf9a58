"""The TOML config, typed, and the project that it describes: its bars, its broker and its strategies."""

import math
import re
import tomllib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from json import detect_encoding
from pathlib import Path
from typing import Any

import msgspec

from engine.analysis.settings import CASH, DEFAULT_RUN, HOLDING, RunSettings
from engine.cli import apply_overrides
from engine.core.settings import BrokerSettings, Share, broker_settings, settle
from engine.core.strategy import Strategy
from engine.data.extra import load_series
from engine.data.fees import fee_notes
from engine.data.load import load_source
from engine.data.settings import DataSettings
from engine.errors import UserError
from engine.live.settings import PaperSettings
from engine.market.tape import Tape
from engine.plugins import make_strategy, plugin_name
from engine.research.settings import SweepSettings
from engine.rl.settings import TrainSettings
from engine.schema import convert

MAX_CONFIG_BYTES = 2**20
_UNFIT_NAME = re.compile(
    r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$|^$|^.{101}'
    r"|^(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)"  # Windows' devices
    r"|\.(csv|html|json|safetensors|txt)$|\.sqlite|^journal\.|^segment-\d+$",  # what lies beside it in the results
    re.IGNORECASE,
)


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
    benchmark: str = HOLDING  # or "cash", a symbol, or a file of prices
    risk_free: float | str | dict[str, float] = 0.0  # a rate, a file of rates, or rates by date
    watch: str | tuple[str, ...] = ()
    end: Any = None  # a date or a time, as TOML's own or as text
    calendar: str | None = None
    day_start: str | None = None

    def run_settings(self, base: Path, symbols: Collection[str]) -> RunSettings:
        """With the files that they name read. `base` is the config's directory."""
        given = {key: getattr(self, key) for key in RunSettings.__struct_fields__}
        if self.benchmark not in (HOLDING, CASH, *symbols) and (path := Path(self.benchmark)).suffix.islower():
            given["benchmark"] = load_series(base / path.expanduser()).rename(path.name.partition(".")[0])
        if isinstance(self.risk_free, str):
            given["risk_free"] = load_series(base / Path(self.risk_free).expanduser())
        return RunSettings.of(**given)


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    return config_from(read_config(path, overrides), path)


def read_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The file's table with `overrides` applied, not yet checked."""
    if path.is_file() and path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(f"{path}: a config is a TOML file of at most 1 MB; a bar file is named in it, as [data] path")
    try:
        raw = path.read_bytes()
        # Text pasted from a web page brings non-breaking spaces.
        table = tomllib.loads(raw.decode(detect_encoding(raw), errors="replace").replace("\xa0", " "))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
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
        _check_placement(table)
        config = convert(table, Config)
        broker_settings(config.broker)
        _check_names([entry.label for entry in config.strategies])
    except UserError as error:
        raise UserError(f"{origin}: {error}") from None
    return config


def _check_placement(table: dict[str, Any]) -> None:
    """In TOML, a key added at the end of the file belongs to its last table."""
    for name, value in table.items():
        for part in value if isinstance(value, list) else [value]:
            for key in RunSettings.__struct_fields__ if isinstance(part, dict) else ():
                if key in part and (name, key) != ("data", "end"):
                    raise UserError(f"{name}.{key}: {key} belongs at the top of the config, above the first table")


def _check_names(names: list[str]) -> None:
    """Each becomes a folder, on any system."""
    seen = set()
    for name in names:
        if _UNFIT_NAME.search(name):
            raise UserError(f"the strategy name {name!r} cannot be a folder's name; give it a plainer `name`")
        if name.casefold() in seen:
            raise UserError(f"two strategies are called {name!r}; give each its own `name`")
        seen.add(name.casefold())


@dataclass(frozen=True)
class Project:
    path: Path  # of the config; its other paths are relative to this one's directory
    config: Config
    tape: Tape
    settings: BrokerSettings
    run: RunSettings = DEFAULT_RUN

    @property
    def boundaries(self) -> tuple[int, int]:
        """The steps at which the validation and the test parts begin."""
        return self.config.split.boundaries(len(self.tape))

    @property
    def first_traded_step(self) -> int:
        return self.config.split.first_traded_step(len(self.tape))


def named_files(path: Path, config: Config) -> list[Path]:
    """The config and every file that one of its values names: inputs, which no result may replace."""
    values = [msgspec.to_builtins(config)]
    files = [path]
    while values:
        value = values.pop()
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            with suppress(OSError, RuntimeError, ValueError):  # most text is no path
                if (file := path.parent / Path(value).expanduser()).is_file():
                    files.append(file)
    return files


def open_project(path: Path, overrides: Sequence[str] = ()) -> Project:
    return load_project(path, load_config(path, overrides))


def load_project(path: Path, config: Config) -> Project:
    source = load_source(config.data, path.parent)
    run = config.run_settings(path.parent, source.frames)
    tape = run.tape(source.frames)
    settings = settle(broker_settings(config.broker, source.broker_defaults, tape.symbols), tape)
    tape.notes += config.notes
    if origins := {frame.attrs["fee_source"] for frame in source.frames.values() if "fee_source" in frame.attrs}:
        tape.notes += fee_notes(tape.symbols, settings, source.broker_defaults, " and ".join(sorted(origins)))
    return Project(path, config, tape, settings, run)


def make_strategies(path: Path, config: Config) -> dict[str, Strategy]:
    """New instances of the config's strategies, by name."""
    if not config.strategies:
        raise UserError(f'{path}: no strategy; add [[strategies]] with use = "sma_cross" or your own')
    return {entry.label: make_strategy(entry.use, entry.params, path.parent) for entry in config.strategies}
