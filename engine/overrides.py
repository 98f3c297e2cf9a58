"""`--set key.path=value`."""

import tomllib
from typing import Any

from engine.errors import UserError, did_you_mean
from engine.plugins import plugin_name


def apply_overrides(table: dict[str, Any], overrides: list[str]) -> None:
    """Write each override into `table`. A value is read as TOML, or else taken as text."""
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise UserError(f"--set {override}: expected KEY.PATH=VALUE, such as broker.cash=5000")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        set_path(table, key, value)


def set_path(table: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key. An entry of [[strategies]] is addressed by its name or its number from 0."""
    *parents, last = key.split(".")
    node: Any = table
    for step in parents:
        node = _entry(node, step, key) if isinstance(node, list) else node.setdefault(step, {})
        if not isinstance(node, dict | list):
            raise UserError(f"cannot set {key}: {step!r} is a value, not a table")
    if isinstance(node, list):
        raise UserError(f"cannot set {key}: name an entry and its key, such as strategies.0.params.fast")
    node[last] = value


def _entry(entries: list[Any], step: str, key: str) -> Any:
    tables = [entry for entry in entries if isinstance(entry, dict)]
    named = {str(entry.get("name") or plugin_name(str(entry.get("use", "")))): entry for entry in tables}
    if step in named:
        return named[step]
    if step.isdecimal() and int(step) < len(tables):
        return tables[int(step)]
    raise UserError(f"cannot set {key}: there is no entry {step!r}; {did_you_mean(step, named)}")
