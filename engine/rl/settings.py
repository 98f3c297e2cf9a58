"""The `[train.ppo]` and `[train.dqn]` tables. `docs/training.md` explains each key."""

from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta

Algo = Literal["ppo", "dqn"]
Orders = Literal["limit", "market", "weights"]
Size = Literal["account", "unit"]

Steps = Annotated[int, Meta(ge=1, le=10**12)]
Count = Annotated[int, Meta(ge=1, le=65_536)]
Width = Annotated[int, Meta(ge=1, le=4096)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Features = str | Annotated[tuple[str, ...], Meta(min_length=1)]


class TrainerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What both methods have. Each overrides the defaults that do not suit it."""

    usual_weight_decay: ClassVar[float]

    steps: Steps = 1_000_000
    n_market: Width = 128
    max_episode_steps: Annotated[int, Meta(ge=0, le=10**9)] = 256  # 0: each episode is a pass over all the bars
    features: Features = "candles"
    obs_length: Width = 10
    scale: bool = True
    volatility_window: Annotated[int, Meta(ge=0, le=4096)] = 60
    hidden: Annotated[tuple[Width, ...], Meta(max_length=16)] = (16,)
    network: str | None = None
    reward: str = "log_equity"
    lr: Rate = 3e-3
    anneal_lr: bool = True
    weight_decay: Annotated[float, Meta(ge=0, le=1000)] | None = None
    batch_size: Count = 1024
    discount_factor: Fraction = 0.97
    evaluations: Width = 10
    keep: Literal["evidence", "best", "last"] = "evidence"

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (self.features,) if isinstance(self.features, str) else self.features


class PpoSettings(TrainerSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    algo: ClassVar[Algo] = "ppo"
    size: ClassVar[Size] = "account"
    observe_position: ClassVar[bool] = True
    usual_weight_decay: ClassVar[float] = 0.1

    orders: Literal["limit", "weights"] = "limit"
    rollout_steps: Count = 16
    epoch: Width = 3
    clip: Rate = 0.2
    gae_factor: Fraction = 0.5
    entropy_bonus: Fraction = 0.0
    mixed_precision: bool = False
    end_on_sale: bool = False
    buy_incentive: Fraction = 0.0
    sell_incentive: Fraction = 0.0
    incentive_decay: Fraction = 0.999

    def __post_init__(self) -> None:
        if self.orders == "weights" and (self.end_on_sale or self.buy_incentive or self.sell_incentive):
            raise ValueError('end_on_sale and the incentives are for limit orders; remove them, or orders = "weights"')


class DqnSettings(TrainerSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    algo: ClassVar[Algo] = "dqn"
    orders: ClassVar[Orders] = "market"
    end_on_sale: ClassVar[bool] = False
    usual_weight_decay: ClassVar[float] = 0.05

    steps: Steps = 500_000
    features: Features = "returns"
    batch_size: Count = 512

    observe_position: bool = True
    size: Size = "account"
    memory: Annotated[int, Meta(ge=1, le=10**8)] = 500_000
    replay: Literal["random", "newest"] = "random"
    gradient_steps: Width = 1
    target_interval: Annotated[int, Meta(ge=0)] = 50  # 0: no target network
    double_q: bool = True
    exploration_decay: Fraction = 0.999
    exploration_min: Fraction = 0.1

    def __post_init__(self) -> None:
        needed = max(self.batch_size * self.gradient_steps, self.n_market)
        if self.memory < needed:
            raise ValueError(f"memory {self.memory} cannot hold one step or one replay; make it at least {needed}")


class TrainSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    ppo: PpoSettings = PpoSettings()
    dqn: DqnSettings = DqnSettings()
