"""Deep Q-learning over sit, buy and sell, with optional target network and double Q (arXiv 1509.06461)."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.nn.functional import mse_loss

from engine.rl.actions import CHOICES
from engine.rl.env import Env
from engine.rl.learner import Adam, Figures, Learner, State, named_state
from engine.rl.networks import Builder, predictor
from engine.rl.observation import Floats
from engine.rl.settings import DqnSettings

# Added to the values of (sit, buy, sell), when flat and when holding.
_FORBIDDEN = np.array([[0, 0, -np.inf], [0, -np.inf, 0]], np.float32)


class Memory:
    """The latest transitions, in a ring."""

    def __init__(self, capacity: int, inputs: int) -> None:
        self.capacity = capacity
        self.observations, self.next_observations = np.zeros((2, capacity, inputs), np.float32)
        self.rewards = np.zeros(capacity, np.float32)
        self.choices = np.zeros(capacity, np.int64)
        self.next_held = np.zeros(capacity, np.uint8)

    def state(self, added: int) -> State:
        return {f"memory.{name}": one[:added] for name, one in vars(self).items() if isinstance(one, np.ndarray)}


class Dqn(Learner):
    def __init__(self, settings: DqnSettings, env: Env, builder: Builder) -> None:
        super().__init__(settings, env, builder)
        self.settings = settings
        self.network = builder.build(len(CHOICES))
        self.target = copy.deepcopy(self.network)
        self.optimiser = Adam(self.network.parameters(), 1e-7, self.weight_decay)
        self._values, self._target_values = predictor(self.network), predictor(self.target)
        # Whole steps of all the episodes, so that one never wraps around the ring's end.
        capacity = math.ceil(min(settings.memory, settings.steps) / env.count) * env.count
        self.memory = Memory(capacity, env.spec.size)
        self._masks = _FORBIDDEN if settings.size == "account" else np.zeros_like(_FORBIDDEN)
        self._batch_rows = np.arange(settings.batch_size)

    @property
    def exploration(self) -> float:
        return max(self.settings.exploration_decay**self.updates, self.settings.exploration_min)

    def state(self) -> State:
        networks = named_state(online=self.network, target=self.target)
        return networks | self.optimiser.state() | self.memory.state(self.steps)

    def learn(self, until: int) -> Figures:
        settings, first = self.settings, self.steps
        replayed = settings.batch_size * settings.gradient_steps
        rewards, profit, loss, descents = np.zeros(self.env.count), 0.0, 0.0, 0
        while self.steps < until:
            rewards += self._explore()
            if settings.size == "unit":
                step = self.env.latest
                profit += float(np.maximum(-step.qty, 0.0) @ (step.price - step.entry_price))
            self.env.restart()
            if self.steps <= replayed:
                continue
            if settings.replay == "newest":
                rows = np.arange(self.steps - replayed, self.steps) % self.memory.capacity
            else:
                rows = (self.random.random(replayed) * min(self.steps, self.memory.capacity)).astype(np.intp)
            for batch in rows.reshape(settings.gradient_steps, -1):
                loss += self._descend(batch)
            descents += settings.gradient_steps
            self.updates += 1
            if settings.target_interval and self.updates % settings.target_interval == 0:
                self.target.load_state_dict(self.network.state_dict())
        figures = {"reward": float(rewards.sum()) / (self.steps - first), "entropy": self._entropy()}
        if settings.size == "unit":
            figures["profit"] = profit
        return figures | ({"loss": loss / descents} if descents else {})

    def _explore(self) -> NDArray[np.float64]:
        """Take one ε-greedy step in every episode, and remember it."""
        env, memory = self.env, self.memory
        draws = self.random.random((env.count, 1 + len(CHOICES)))
        scores = np.where(draws[:, :1] < self.exploration, draws[:, 1:], self._values(env.observations))
        choices = self._best(scores, (env.latest.position > 0).view(np.uint8))

        first = self.steps % memory.capacity
        rows = slice(first, first + env.count)
        memory.observations[rows], memory.choices[rows] = env.observations, choices
        unit, rewards = self.reward_unit(), env.step(choices)
        memory.rewards[rows] = rewards / unit
        memory.next_observations[rows], memory.next_held[rows] = env.observations, env.latest.position > 0
        self.steps += env.count
        return rewards

    def _descend(self, rows: NDArray[np.intp]) -> float:
        """One gradient step toward these transitions' targets. Episodes end only by time, so each bootstraps."""
        settings, memory, each = self.settings, self.memory, self._batch_rows
        following = memory.next_observations.take(rows, axis=0)
        future = (self._target_values if settings.target_interval else self._values)(following)
        judged = self._values(following) if settings.double_q and settings.target_interval else future
        best = future[each, self._best(judged, memory.next_held[rows])]

        values = self.network(self.tensor(memory.observations.take(rows, axis=0)))
        wanted: Floats = values.numpy(force=True).copy()
        wanted[each, memory.choices[rows]] = memory.rewards[rows] + settings.discount_factor * best
        loss = mse_loss(values, self.tensor(wanted))
        self.optimiser.descend({loss: None}, settings.lr * self.annealing(self.steps - self.env.count))
        return loss.item()

    def _best(self, scores: NDArray[Any], held: NDArray[np.uint8]) -> NDArray[np.intp]:
        choices: NDArray[np.intp] = (scores + self._masks.take(held, axis=0)).argmax(axis=1)
        return choices

    def _entropy(self) -> float:
        """Of the ε-greedy choice."""
        allowed = int(np.isfinite(self._masks[0]).sum())
        other = self.exploration / allowed
        return -sum(
            chance * math.log(chance) for chance in [1 - other * (allowed - 1), *[other] * (allowed - 1)] if chance
        )
