"""What the two trainers share: the budget, the optimiser, and the state that a checkpoint holds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.adam import adam

from engine.rl.env import Env
from engine.rl.networks import Builder
from engine.rl.observation import Values
from engine.rl.settings import TrainerSettings

State = dict[str, Tensor | NDArray[Any]]
Slopes = dict[Tensor, Tensor | None]  # a loss's derivative by each of these tensors; None for a term of the loss
Figures = dict[str, float]  # some columns of the learning curves, over a stretch of training


class Learner(ABC):
    network: nn.Module  # the one that trades

    def __init__(self, settings: TrainerSettings, env: Env, builder: Builder) -> None:
        self.env, self.random, self.device = env, env.random, builder.device
        self.steps = 0
        self.updates = 0
        self.temperature = 1.0  # how random the policy was in its latest stretch, from 1 down
        self._common = settings
        strength = settings.weight_decay
        if strength is None:  # unscaled inputs have no common unit, so no one strength suits their weights
            strength = settings.usual_weight_decay if settings.scale else 0.0
        # What chance alone adds to a gradient grows with the root of the inputs, and falls with that of the bars.
        self.weight_decay = strength * math.sqrt(env.spec.size / env.bars.lengths.sum())

    @abstractmethod
    def learn(self, until: int) -> Figures:
        """Train until at least `until` env steps have been taken in all."""

    @abstractmethod
    def state(self) -> State:
        """Every array that training changes, besides the env's, for a checkpoint to read and write in place."""

    def annealing(self, steps: int) -> float:
        """The share of the learning rate that is left after `steps`."""
        return max(1 - steps / self._common.steps, 0.0) if self._common.anneal_lr else 1.0

    def reward_unit(self) -> Values | float:
        """What the rewards of the coming step are divided by."""
        return self.env.volatility.copy() if self._common.scale else 1.0

    def tensor(self, values: NDArray[np.generic]) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)


def named_state(**networks: nn.Module) -> State:
    return {f"{role}.{name}": values for role, one in networks.items() for name, values in one.state_dict().items()}


class Adam:
    """torch's fused Adam on all the parameters as one vector. `torch.optim.Adam` would double a small step's cost.

    Biases are spared the weight decay, so it pulls toward a policy that ignores what it observes.
    """

    def __init__(self, parameters: Iterable[Tensor], epsilon: float, decay: float, max_norm: float = 0.0) -> None:
        self.parameters = [one for one in parameters if one.requires_grad]
        self.epsilon, self.max_norm = epsilon, max_norm
        self.vector = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.vector, self.parameters)  # they are now views of it
        self.decay = torch.cat([one.new_full([one.numel()], decay * (one.ndim > 1)) for one in self.parameters])
        self.mean, self.square = torch.zeros_like(self.vector), torch.zeros_like(self.vector)
        self.count = torch.zeros((), device=self.vector.device)

    def descend(self, slopes: Slopes, lr: float) -> None:
        gradients = torch.autograd.grad([*slopes], self.parameters, [*slopes.values()], materialize_grads=True)
        gradient = torch.cat([one.flatten() for one in gradients]).addcmul_(self.decay, self.vector)
        if self.max_norm:
            gradient *= (self.max_norm / gradient.norm()).clamp_(max=1.0)
        adam(
            [self.vector],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.count],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=self.epsilon,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        return {"adam.mean": self.mean, "adam.square": self.square, "adam.count": self.count}
