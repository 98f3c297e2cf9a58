"""Joins the config and the command line into what a paper run is to do."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.cli import apply_overrides, set_path
from engine.config import Config, config_from, read_config
from engine.live.messages import REPLAY, Market
from engine.plugins import SHIPPED, plugin_name, split_reference

DEFAULT_CONFIG = SHIPPED / "configs" / "binance.toml"

_SYMBOL_RULES = ("tick", "lot", "min_notional", "min_qty")
_EXCHANGE_RULES = ("maker_fee", "taker_fee", *_SYMBOL_RULES)
_LONGEST_FOLDER_NAME = 120


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The command line."""

    config: Path | None = None
    exchange: str | None = None
    symbols: Sequence[str] = ()
    timeframe: str | None = None
    strategies: Sequence[str] = ()
    overrides: Sequence[str] = ()
    replay: Path | None = None
    feed: str | None = None
    publish: str | None = None
    pace: float | None = None
    out: Path | None = None
    max_bars: int | None = None
    new_segment: bool = False
    report: bool = True


@dataclass(frozen=True)
class Plan:
    choices: Choices
    path: Path  # of the config
    config: Config
    folder: Path
    shipped: Config | None  # the shipped config as it stands, if that is the one in use

    @property
    def is_shipped(self) -> bool:
        """Whether the config comes with Candlebus, and so may change with a release."""
        return bool(self.shipped) or self.path.resolve().is_relative_to(DEFAULT_CONFIG.parent)

    def broker_keys(self, market: Market) -> dict[str, Any]:
        """The config's `[broker]`. The shipped one pins one market's rules, and another market keeps its own."""
        keys = dict(self.config.broker)
        if self.shipped and market.source != REPLAY:
            foreign: Sequence[str] = ()
            if market.source != self.shipped.data.exchange or market.columns:  # a perpetual has other fees
                foreign = _EXCHANGE_RULES
            elif market.symbols != self.shipped.data.symbols:
                foreign = _SYMBOL_RULES
            typed = [override.partition("=")[0].strip() for override in self.choices.overrides]
            keys = {key: value for key, value in keys.items() if key not in foreign or f"broker.{key}" in typed}
        return keys


def make_plan(choices: Choices) -> Plan:
    path = choices.config or DEFAULT_CONFIG
    table = read_config(path)
    is_shipped = path == DEFAULT_CONFIG or table == read_config(DEFAULT_CONFIG)
    as_written = copy.deepcopy(table)
    written_data = as_written["data"] if isinstance(as_written.get("data"), dict) else {}

    if choices.config is None and (choices.replay or choices.feed):
        # The file or the first run says what the market is, and the split belongs to the models' training.
        table["data"] = {}
        del table["split"]
    flags = {
        "data.exchange": choices.exchange,
        "data.symbols": list(choices.symbols) or None,
        "data.timeframe": choices.timeframe,
        "paper.publish": choices.publish,
        "paper.pace": choices.pace,
    }
    for key, value in flags.items():
        if value is not None:
            set_path(table, key, value)
    if choices.strategies:
        table["strategies"] = [_entry(name, config_from(as_written, path), as_written) for name in choices.strategies]
    _drop_foreign_urls(table, written_data.get("exchange"), choices.overrides)
    apply_overrides(table, list(choices.overrides))

    config = config_from(table, path)
    folder = choices.out or Path("runs", _folder_name(choices, path, config, written_data))
    return Plan(choices, path, config, folder, config_from(as_written, path) if is_shipped else None)


def _entry(name: str, config: Config, table: dict[str, Any]) -> dict[str, Any]:
    """The config's strategy of that name, with its parameters; or else any strategy, with its defaults."""
    for names in ([entry.label for entry in config.strategies], [entry.use for entry in config.strategies]):
        if name in names:
            return dict(copy.deepcopy(table["strategies"][names.index(name)]))
    location, kind = split_reference(name)
    if location.endswith(".py"):  # typed in a shell, so relative to the working directory and not to the config
        name = ":".join(filter(None, [str(Path(location).expanduser().resolve()), kind]))
    return {"use": name}


def _drop_foreign_urls(table: dict[str, Any], written_for: object, overrides: Sequence[str]) -> None:
    """A config's URLs are those of the exchange that it names."""
    final = copy.deepcopy(table)
    apply_overrides(final, list(overrides))
    data = table.get("data")
    if written_for and isinstance(data, dict) and isinstance(data.get("ccxt"), dict):
        exchange = final["data"].get("exchange") if isinstance(final["data"], dict) else None
        if str(exchange).lower() != str(written_for).lower():
            data["ccxt"].pop("urls", None)


def _folder_name(choices: Choices, path: Path, config: Config, written: dict[str, Any]) -> str:
    """The same for the same command, so that it resumes; another for another market or choice of strategies."""
    data = config.data
    parts = ["paper", path.stem if choices.config else data.exchange or ""]
    if choices.config and data.exchange != written.get("exchange"):
        parts.append(data.exchange or "")
    if list(data.symbols) != written.get("symbols", []):
        parts += data.symbols
    if data.timeframe != written.get("timeframe"):
        parts.append(data.timeframe or "")
    parts += map(plugin_name, choices.strategies)
    if choices.replay:
        parts += ["replay", choices.replay.name.partition(".")[0]]
    if choices.feed:
        parts.append("feed")
    return "-".join(filter(None, (re.sub(r"[^\w-]", "", part) for part in parts)))[:_LONGEST_FOLDER_NAME]
