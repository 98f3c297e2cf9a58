"""The `[sweep]` table. `docs/research.md` explains each key."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from engine.core.parameters import Count

MAX_TRIALS = 200_000


class WalkForwardSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Lengths are in bars, so that adding bars moves no fold."""

    fit: Annotated[int, Meta(ge=2)]
    test: Count
    gap: Annotated[int, Meta(ge=0)] = 0
    anchored: bool = False
    carry: bool = True


class SweepSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    strategy: str | None = None
    trainer: Literal["ppo", "dqn"] | None = None
    params: dict[str, Any] = {}
    constraints: list[str] | str = []
    method: Literal["grid", "random", "optuna"] = "grid"
    trials: Annotated[int, Meta(ge=1, le=MAX_TRIALS)] | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    batch: Count = 8
    objective: str = "sharpe"
    minimize: bool = False
    level: Annotated[float, Meta(gt=0, lt=0.5)] = 0.05
    blocks: Annotated[int, Meta(ge=2, le=20, multiple_of=2)] = 16
    timeout: Annotated[float, Meta(gt=0)] | None = None
    walk_forward: WalkForwardSettings | None = None

    def __post_init__(self) -> None:
        if self.strategy and self.trainer:
            raise ValueError("give strategy or trainer, not both")
        if self.method == "grid" and self.trials:
            raise ValueError(f'a grid tries every combination; for {self.trials} trials, set method = "random"')
