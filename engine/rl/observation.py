"""What a policy sees. Training and trading both build it here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.lookahead import BarFunction, evaluate
from engine.errors import UserError
from engine.rl.settings import Width

Floats = NDArray[np.float32]
MOST_SIGMAS = 10.0  # one wild bar must not push a network far from anything it was trained on


class ObservationSpec(msgspec.Struct, frozen=True, kw_only=True):
    features: tuple[str, ...]
    obs_length: Width
    observe_position: bool
    columns: Annotated[int, msgspec.Meta(ge=1)]
    lead: Annotated[int, msgspec.Meta(ge=0)]  # the first bars, on which some feature has no value yet
    # Of each column, over the training bars. Both are empty if the features are used as they are.
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    volatility: float  # of the training bars' log returns: the unit of θ

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.deviation) or len(self.mean) not in (0, self.columns):
            raise ValueError(f"the scaling is not for {self.columns} columns")

    @property
    def size(self) -> int:
        return self.obs_length * self.columns + self.observe_position

    @property
    def warmup(self) -> int:
        """The bars before the first whole observation."""
        return self.lead + self.obs_length - 1


@dataclass(frozen=True)
class Observer:
    spec: ObservationSpec
    functions: Sequence[BarFunction]
    owner: str = "the policy"  # what errors call it

    def features(self, bars: pd.DataFrame) -> Floats:
        """A scaled row for each bar."""
        return self.scaled(raw_features(self.functions, bars))

    def scaled(self, table: NDArray[np.float64]) -> Floats:
        spec = self.spec
        if table.shape[1] != spec.columns:
            raise UserError(
                f"{self.owner} was trained on {spec.columns} feature columns, but {', '.join(spec.features)} now "
                f"gives {table.shape[1]}; restore the features, or train again"
            )
        if spec.mean:
            table = ((table - spec.mean) / spec.deviation).clip(-MOST_SIGMAS, MOST_SIGMAS)
        rows = np.array(table, np.float32, order="C")
        rows[~np.isfinite(rows)] = 0.0
        return rows


def raw_features(functions: Sequence[BarFunction], bars: pd.DataFrame) -> NDArray[np.float64]:
    return np.column_stack([evaluate(function, bars) for function in functions]).astype(np.float64, copy=False)


def write_observation(observation: Floats, window: Floats, position: float) -> None:
    """The latest rows of features, flat and oldest first, and then, if there is room, whether a position is held."""
    copy_into(observation, window)
    if len(observation) > len(window):
        observation[len(window)] = 1.0 if position > 0 else 0.0


def copy_into(target: Any, source: Any) -> None:
    target[: len(source)] = source
