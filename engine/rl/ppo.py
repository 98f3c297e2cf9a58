"""PPO (arXiv 1707.06347) with GAE (arXiv 1506.02438), for an action that is a choice and a limit's offset θ.

The position forbids one of buy and sell, so the choice is between the other and nothing: one log-odds decides it.
Here θ and rewards are in units of the training bars' volatility.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, mse_loss, softplus

from engine.rl.actions import BUY
from engine.rl.env import Env
from engine.rl.learner import Figures, Learner, State, named_state
from engine.rl.networks import Adam, Builder, gains_from_bfloat16, predictor
from engine.rl.observation import Floats
from engine.rl.policy import OUTPUTS
from engine.rl.settings import PpoSettings

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_VALUE_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 0.5


class Rollout(NamedTuple):
    """One row for each env step."""

    observations: Tensor
    held: Tensor  # 1 or 0
    acted: Tensor  # 1 for a buy or a sell, 0 for nothing
    thetas: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor


def log_probability(odds: Tensor, mean: Tensor, log_sigma: Tensor, acted: Tensor, theta: Tensor) -> Tensor:
    """The choice's probability times θ's density given that choice. Doing nothing has no θ."""
    density = -0.5 * ((theta - mean) * torch.exp(-log_sigma)).square() - (log_sigma + _LOG_ROOT_TWO_PI)
    return logsigmoid(odds * (2 * acted - 1)) + acted * density


def entropy(odds: Tensor, log_sigma: Tensor) -> Tensor:
    chance = torch.sigmoid(odds)
    return softplus(odds) - chance * odds + chance * (log_sigma + (_LOG_ROOT_TWO_PI + 0.5))


def advantages(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: NDArray[np.bool_],
    truncated: NDArray[np.bool_],
    discount: float,
    gae_factor: float,
) -> Floats:
    """GAE over arrays of (time, episode). A time limit is no terminal state, so the value is bootstrapped across it."""
    estimates = rewards + discount * next_values * ~terminated - values
    carried = ~(terminated | truncated) * np.float32(discount * gae_factor)
    for time in reversed(range(len(rewards) - 1)):
        estimates[time] += carried[time] * estimates[time + 1]
    return estimates


class Ppo(Learner):
    def __init__(self, settings: PpoSettings, env: Env, builder: Builder) -> None:
        super().__init__(settings, env, builder)
        self.settings = settings
        self.network = builder.build(OUTPUTS["ppo"], last_gain=0.01)
        self.critic = builder.build(1)
        self.log_sigmas = nn.Parameter(torch.zeros(2, device=self.device))  # of a buy's θ, and a sell's
        parameters = [*self.network.parameters(), *self.critic.parameters(), self.log_sigmas]
        self.optimiser = Adam(parameters, epsilon=1e-5, max_norm=_MAX_GRADIENT_NORM)
        self._act, self._value = predictor(self.network), predictor(self.critic)
        self._mixed = settings.mixed_precision and gains_from_bfloat16(self.network)
        longest = min(settings.rollout_steps, math.ceil(settings.steps / env.count))
        self._observations = np.empty((longest, *env.observations.shape), np.float32)

    def state(self) -> State:
        networks = named_state(actor=self.network, critic=self.critic)
        return networks | self.optimiser.state() | {"log_sigmas": self.log_sigmas.detach()}

    def learn(self, until: int) -> Figures:
        rows = []
        while self.steps < until:
            lr = self.lr(self.steps)
            length = min(self.settings.rollout_steps, math.ceil((self.budget - self.steps) / self.env.count))
            rollout, figures = self._collect(length)
            rows.append(figures | self._update(rollout, lr))
            self.steps += length * self.env.count
            self.updates += 1
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _collect(self, length: int) -> tuple[Rollout, Figures]:
        env, settings = self.env, self.settings
        shape = (length, env.count)
        observations = self._observations[:length]
        held, acted, terminated, truncated = np.zeros((4, *shape), np.bool_)
        thetas, rewards, fills, values, final_values = np.zeros((5, *shape), np.float32)
        outputs = np.empty((*shape, OUTPUTS["ppo"]), np.float32)
        thresholds = self.random.logistic(size=shape)  # log-odds exceed one of these with just their probability
        noise = self.random.standard_normal((*shape, 1)) * self.log_sigmas.detach().exp().cpu().numpy()

        for time in range(length):
            observations[time] = env.observations
            held[time] = holds = env.latest.position > 0
            outputs[time] = output = self._act(env.observations)
            values[time] = self._value(env.observations)[:, 0]
            acted[time] = np.where(holds, output[:, 2], output[:, 0]) > thresholds[time]
            drawn = output[:, 1::2] + noise[time]
            thetas[time] = np.where(holds, drawn[:, 1], drawn[:, 0])
            rewards[time] = env.step(acted[time] * (BUY + holds), thetas[time] * env.spec.volatility)
            fills[time] = np.sign(env.latest.qty)
            if env.over:
                terminated[time], truncated[time] = env.terminated, env.truncated
                if (cut := truncated[time]).any():
                    final_values[time, cut] = self._value(env.observations[cut])[:, 0]
                env.restart()

        following = np.concatenate([values[1:], self._value(env.observations).T])
        decay = settings.incentive_decay**self.updates
        bonus = decay * (settings.buy_incentive * (fills > 0) + settings.sell_incentive * (fills < 0))
        estimates = advantages(
            ((rewards + bonus) / self.reward_unit).astype(np.float32),
            values,
            np.where(truncated, final_values, following),
            terminated,
            truncated,
            settings.discount_factor,
            settings.gae_factor,
        )
        standard = (estimates - estimates.mean()) / (estimates.std() + 1e-8)
        seen, outputs_, held_, acted_, thetas_ = map(self._rows, (observations, outputs, held, acted, thetas))
        with torch.no_grad():
            odds, mean, log_sigma = self._allowed_side(outputs_, held_)
            chances = log_probability(odds, mean, log_sigma, acted_, thetas_)
            figures = {"reward": float(rewards.mean()), "entropy": entropy(odds, log_sigma).mean().item()}
        seen = seen.bfloat16() if self._mixed else seen
        rollout = Rollout(seen, held_, acted_, thetas_, chances, self._rows(standard), self._rows(estimates + values))
        return rollout, figures

    def _update(self, rollout: Rollout, lr: float) -> Figures:
        settings = self.settings
        for _ in range(settings.epoch):
            order = self.tensor(self.random.permutation(len(rollout.held)))
            losses, log_ratios = [], []
            for rows in torch.split(order, settings.batch_size):
                batch = Rollout(*(column.index_select(0, rows) for column in rollout))
                odds, mean, log_sigma = self._allowed_side(self.network(batch.observations), batch.held)
                log_ratio = log_probability(odds, mean, log_sigma, batch.acted, batch.thetas) - batch.log_probabilities
                ratio = log_ratio.exp()
                clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
                gain = torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
                loss = _VALUE_WEIGHT * mse_loss(self.critic(batch.observations).squeeze(1), batch.returns) - gain
                if settings.entropy_bonus:
                    loss = loss - settings.entropy_bonus * entropy(odds, log_sigma).mean()
                self.optimiser.descend(loss, lr)
                losses.append(loss.detach())
                log_ratios.append(log_ratio.detach())
        last_epoch = torch.cat(log_ratios)
        return {"kl": (last_epoch.expm1() - last_epoch).mean().item(), "loss": torch.stack(losses).mean().item()}

    def _allowed_side(self, outputs: Tensor, held: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-odds, θ's mean and its log σ: a sell's where a position is held, and a buy's elsewhere."""
        buy_odds, buy_mean, sell_odds, sell_mean = outputs.T.contiguous().unbind()
        buy_sigma, sell_sigma = self.log_sigmas.unbind()
        return buy_odds.lerp(sell_odds, held), buy_mean.lerp(sell_mean, held), buy_sigma.lerp(sell_sigma, held)

    def _rows(self, values: NDArray[Any]) -> Tensor:
        return self.tensor(values.astype(np.float32, copy=False)).flatten(0, 1)
