"""What the two trainers share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engine.rl.env import Env
from engine.rl.networks import Builder
from engine.rl.settings import TrainerSettings

State = dict[str, Tensor | NDArray[Any]]
Figures = dict[str, float]  # some of reward, entropy, kl and loss, averaged over a stretch of training


class Learner(ABC):
    network: nn.Module  # the one that trades

    def __init__(self, settings: TrainerSettings, env: Env, builder: Builder) -> None:
        self.env, self.random, self.device = env, env.random, builder.device
        self.budget = settings.steps
        self.reward_unit = env.spec.volatility if settings.scale else 1.0
        self.steps = 0
        self.updates = 0
        self._lr, self._anneal_lr = settings.lr, settings.anneal_lr

    @abstractmethod
    def learn(self, until: int) -> Figures:
        """Train until at least `until` env steps have been taken in all."""

    @abstractmethod
    def state(self) -> State:
        """Every array that training changes, besides the env's, for a checkpoint to read and write in place."""

    def lr(self, steps: int) -> float:
        return self._lr * max(1 - steps / self.budget, 0.0) if self._anneal_lr else self._lr

    def tensor(self, values: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)


def named_state(**networks: nn.Module) -> State:
    return {f"{role}.{name}": values for role, one in networks.items() for name, values in one.state_dict().items()}
