"""Candlebus: backtesting, reinforcement learning and paper trading through one simulated broker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engine.core.events import Fill, Rejection
    from engine.core.orders import Order
    from engine.core.parameters import Count
    from engine.core.strategy import Strategy
    from engine.core.vector import VectorStrategy
    from engine.data.frames import as_frames
    from engine.data.load import load_bars
    from engine.errors import LookAheadError, UserError
    from engine.market.series import Bar
    from engine.plugins import load_strategy
    from engine.research.store import read_trials
    from engine.research.sweep import run_sweep
    from engine.research.tunables import Trainer
    from engine.research.walk_forward import walk_forward
    from engine.result import Result
    from engine.simulation import run

__version__ = "0.2.0"
__all__ = [
    "Bar",
    "Count",
    "Fill",
    "LookAheadError",
    "Order",
    "Rejection",
    "Result",
    "Strategy",
    "Trainer",
    "UserError",
    "VectorStrategy",
    "as_frames",
    "load_bars",
    "load_strategy",
    "read_trials",
    "run",
    "run_sweep",
    "walk_forward",
]

# Imported on first use, so that a command loads only what it needs.
_HOMES = {
    "Bar": "market.series",
    "Count": "core.parameters",
    "Fill": "core.events",
    "LookAheadError": "errors",
    "Order": "core.orders",
    "Rejection": "core.events",
    "Result": "result",
    "Strategy": "core.strategy",
    "Trainer": "research.tunables",
    "UserError": "errors",
    "VectorStrategy": "core.vector",
    "as_frames": "data.frames",
    "load_bars": "data.load",
    "load_strategy": "plugins",
    "read_trials": "research.store",
    "run": "simulation",
    "run_sweep": "research.sweep",
    "walk_forward": "research.walk_forward",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'engine' has no attribute {name!r}")
        return getattr(import_module(f"engine.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
