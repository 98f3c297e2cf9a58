"""Makes a strategy from its name or file."""

from pathlib import Path
from typing import Any

from engine.core.parameters import construct, is_path, parameter_types
from engine.core.strategy import Strategy
from engine.errors import UserError, did_you_mean
from engine.plugins import find_plugin, import_plugin, split_reference


def load_strategy(use: str | Path, /, **params: Any) -> Strategy:
    """`use` is a name such as "sma_cross", "name:Class" or "path.py[:Class]"."""
    return make_strategy(str(use), params)


def make_strategy(use: str, params: dict[str, Any], base: Path | None = None) -> Strategy:
    """Parameters annotated as `Path` are relative to `base`, the config's directory."""
    kind: Any = strategy_class(use, base)
    paths = {name for name, hint in parameter_types(kind).items() if is_path(hint)}
    placed = {
        name: base / Path(value).expanduser() if base and name in paths and isinstance(value, str) else value
        for name, value in params.items()
    }
    strategy: Strategy = construct(kind, placed)
    strategy._base = base
    return strategy


def strategy_class(use: str, base: Path | None = None) -> type[Strategy]:
    location, name = split_reference(use)
    path = find_plugin(location, "strategies", base)
    module = import_plugin(path)
    classes = {
        key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, Strategy)
    }
    own = {key: kind for key, kind in classes.items() if kind.__module__.startswith(module.__name__)}
    if name:
        if name not in classes:
            raise UserError(f"{path} has no strategy {name!r}; {did_you_mean(name, own)}")
        return classes[name]
    if not own:
        raise UserError(f"{path} defines no subclass of Strategy")
    if len(set(own.values())) > 1:
        # A base class that trades nothing itself is not a choice.
        own = {key: kind for key, kind in own.items() if _trades(kind)} or own
    if len(set(own.values())) > 1:
        raise UserError(
            f"{path} defines several strategies ({', '.join(own)}); choose one, as in '{location}:{min(own)}'"
        )
    return next(iter(own.values()))


def _trades(kind: type[Strategy]) -> bool:
    method = getattr(kind, "targets", kind.on_bar)
    return not method.__module__.startswith("engine.core.")
