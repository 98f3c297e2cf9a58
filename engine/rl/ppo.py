"""PPO (arXiv 1707.06347) with GAE (arXiv 1506.02438), for limit orders or for target weights.

Its randomness falls with the learning rate, so training ends on the policy that trades, which does not sample.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal
from torch.nn.functional import logsigmoid, mse_loss

from engine.rl.actions import BUY
from engine.rl.env import Env
from engine.rl.learner import Adam, Figures, Learner, State, named_state
from engine.rl.networks import Builder, gains_from_bfloat16, predictor
from engine.rl.observation import Floats, Values
from engine.rl.policy import COLDEST, output_count
from engine.rl.settings import PpoSettings

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_VALUE_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 0.5
# For target weights.
_LEAN_TO_CASH = 0.02  # or exploring would teach it to hold any symbol, to dilute its own random trades
_SPARSITY = 6.0  # times the weight decay of one input: most of what it observes is of no use to any one symbol


class LimitActions:
    """A choice, and a limit's offset θ in volatilities. A row of actions is (was a position held, did it act, θ).

    The position forbids one of buy and sell, so the choice is between the other and nothing: one log-odds decides it.
    """

    width = 3
    first_log_sigmas: Sequence[float] = (0.0, 0.0)  # of a buy's θ, and a sell's

    def noise(self, random: np.random.Generator, shape: tuple[int, int], sigmas: Floats, temperature: float) -> Values:
        """To add to the network's outputs. Log-odds exceed a logistic draw with just their probability."""
        noise = np.empty((*shape, 4))
        noise[..., 0::2] = -temperature * random.logistic(size=(*shape, 1))
        noise[..., 1::2] = temperature * sigmas * random.standard_normal((*shape, 1))
        return noise

    def take(self, env: Env, drawn: Values, actions: Floats) -> Values:
        """Step `env`, write down the `actions`, and return the rewards."""
        held = env.latest.position > 0
        acted = np.where(held, drawn[:, 2], drawn[:, 0]) > 0
        actions[:, 0], actions[:, 1], actions[:, 2] = held, acted, np.where(held, drawn[:, 3], drawn[:, 1])
        return env.step(acted * (BUY + held), actions[:, 2])

    def log_probability(self, outputs: Tensor, actions: Tensor, log_sigmas: Tensor, temperature: float) -> Tensor:
        """The choice's probability times θ's density given that choice. Doing nothing has no θ."""
        held, acted, thetas = actions.T
        odds, mean, log_sigma = self._allowed_side(outputs, held, log_sigmas, temperature)
        # Written out, since torch's distributions would slow each gradient step by a twentieth.
        scaled = (thetas - mean) / log_sigma.exp()
        surprise = log_sigma.addcmul(scaled, scaled, value=0.5) + _LOG_ROOT_TWO_PI
        chances: Tensor = logsigmoid(odds * ((acted - 0.5) * (2 / temperature))).addcmul(acted, surprise, value=-1)
        return chances

    def entropy(self, outputs: Tensor, actions: Tensor, log_sigmas: Tensor, temperature: float) -> Tensor:
        odds, mean, log_sigma = self._allowed_side(outputs, actions[:, 0], log_sigmas, temperature)
        choice: Any = Bernoulli(logits=odds / temperature, validate_args=False)
        theta: Any = Normal(mean, log_sigma.exp(), validate_args=False)
        entropy: Tensor = choice.entropy() + choice.probs * theta.entropy()
        return entropy

    def _allowed_side(self, outputs: Tensor, held: Tensor, log_sigmas: Tensor, temperature: float) -> list[Tensor]:
        """The log-odds, θ's mean and its log σ: a sell's where a position is held, and a buy's elsewhere."""
        side = held.long()
        odds, mean = outputs.reshape(-1, 2, 2).gather(1, side[:, None, None].expand(-1, 1, 2)).squeeze(1).unbind(1)
        return [odds, mean, (log_sigmas + math.log(temperature)).gather(0, side)]


class WeightActions:
    """A normal draw of each symbol's weight. The env then fits them to what the account allows."""

    def __init__(self, symbols: int) -> None:
        self.width = symbols
        self.first_log_sigmas: Sequence[float] = [0.0] * symbols

    def noise(self, random: np.random.Generator, shape: tuple[int, int], sigmas: Floats, temperature: float) -> Values:
        return temperature * sigmas * random.standard_normal((*shape, self.width))

    def take(self, env: Env, drawn: Values, actions: Floats) -> Values:
        actions[:] = drawn
        return env.step(actions)

    def log_probability(self, outputs: Tensor, actions: Tensor, log_sigmas: Tensor, temperature: float) -> Tensor:
        chances: Tensor = self._distribution(outputs, log_sigmas, temperature).log_prob(actions).sum(1)
        return chances

    def entropy(self, outputs: Tensor, actions: Tensor, log_sigmas: Tensor, temperature: float) -> Tensor:
        entropy: Tensor = self._distribution(outputs, log_sigmas, temperature).entropy().sum(1)
        return entropy

    def _distribution(self, outputs: Tensor, log_sigmas: Tensor, temperature: float) -> Any:
        return Normal(outputs, log_sigmas.exp() * temperature, validate_args=False)


class Rollout(NamedTuple):
    """One row for each env step."""

    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    most_gain: Tensor  # the advantage times the ratio at which PPO clips it
    returns: Tensor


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
    def __init__(self, settings: PpoSettings, env: Env, builder: Builder, start: Sequence[float] = ()) -> None:
        """`start` is what the built-in network should output at first."""
        super().__init__(settings, env, builder)
        self.settings = settings
        self.actions = WeightActions(env.spec.symbols) if settings.orders == "weights" else LimitActions()
        self._outputs = output_count(settings.orders, env.spec)
        self.network = builder.build(self._outputs, last_gain=0.01, last_bias=start)
        self.critic = builder.build(1)
        self.log_sigmas = nn.Parameter(torch.tensor(self.actions.first_log_sigmas, device=self.device))
        parameters = [*self.network.parameters(), *self.critic.parameters(), self.log_sigmas]
        self.optimiser = Adam(parameters, 1e-5, self.weight_decay, _MAX_GRADIENT_NORM)
        self._first_layers = [one for one in parameters if one.ndim > 1 and env.spec.size in one.shape]
        self._least = self.tensor(np.array([least for least, _ in env.bars.spec.bounds], np.float32))
        self._act, self._value = predictor(self.network), predictor(self.critic)
        self._mixed = settings.mixed_precision and gains_from_bfloat16(self.network)
        longest = min(settings.rollout_steps, math.ceil(settings.steps / env.count))
        self._observations = np.empty((longest, *env.observations.shape), np.float32)

    def state(self) -> State:
        networks = named_state(actor=self.network, critic=self.critic)
        return networks | self.optimiser.state() | {"log_sigmas": self.log_sigmas.detach()}

    def learn(self, until: int) -> Figures:
        settings, rows = self.settings, []
        while self.steps < until:
            left = self.annealing(self.steps)
            self.temperature = max(left, COLDEST)
            length = min(settings.rollout_steps, math.ceil((settings.steps - self.steps) / self.env.count))
            rollout, figures = self._collect(length)
            rows.append(figures | self._update(rollout, settings.lr * left))
            self.steps += length * self.env.count
            self.updates += 1
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _collect(self, length: int) -> tuple[Rollout, Figures]:
        env, settings = self.env, self.settings
        shape = (length, env.count)
        observations = self._observations[:length]
        terminated, truncated = np.zeros((2, *shape), np.bool_)
        rewards, units, bonuses, values, final_values = np.zeros((5, *shape), np.float32)
        outputs = np.empty((*shape, self._outputs), np.float32)
        actions = np.empty((*shape, self.actions.width), np.float32)
        noise = self.actions.noise(self.random, shape, self.log_sigmas.detach().exp().cpu().numpy(), self.temperature)

        for time in range(length):
            observations[time], units[time] = env.observations, self.reward_unit()
            outputs[time] = self._act(env.observations)
            values[time] = self._value(env.observations)[:, 0]
            rewards[time] = self.actions.take(env, outputs[time] + noise[time], actions[time])
            if settings.buy_incentive or settings.sell_incentive:
                qty = env.latest.qty
                bonuses[time] = settings.buy_incentive * (qty > 0) + settings.sell_incentive * (qty < 0)
            if env.over:
                terminated[time], truncated[time] = env.terminated, env.truncated
                if (cut := truncated[time]).any():
                    final_values[time, cut] = self._value(env.observations[cut])[:, 0]
                env.restart()

        following = np.concatenate([values[1:], self._value(env.observations).T])
        estimates = advantages(
            ((rewards + settings.incentive_decay**self.updates * bonuses) / units).astype(np.float32),
            values,
            np.where(truncated, final_values, following),
            terminated,
            truncated,
            settings.discount_factor,
            settings.gae_factor,
        )
        groups = estimates.reshape(length, -1, env.group)
        # What episodes on the same bars all gained was the market's doing, and not their actions'.
        own = (groups - (groups.mean(axis=2, keepdims=True) if env.group > 1 else groups.mean())).reshape(shape)
        standard = own / (own.std() + 1e-8)
        seen, taken = self._rows(observations), self._rows(actions)
        with torch.no_grad():
            drawn = (self._rows(outputs), taken, self.log_sigmas, self.temperature)
            chances = self.actions.log_probability(*drawn)
            figures = {"reward": float(rewards.mean()), "entropy": self.actions.entropy(*drawn).mean().item()}
        seen = seen.bfloat16() if self._mixed else seen
        targets = (standard, standard + settings.clip * np.abs(standard), estimates + values)
        return Rollout(seen, taken, chances, *map(self._rows, targets)), figures

    def _update(self, rollout: Rollout, lr: float) -> Figures:
        settings = self.settings
        for _ in range(settings.epoch):
            order = self.tensor(self.random.permutation(len(rollout.actions)))
            losses, log_ratios = [], []
            for rows in torch.split(order, settings.batch_size):
                batch = Rollout(*(column.index_select(0, rows) for column in rollout))
                drawn = (self.network(batch.observations), batch.actions, self.log_sigmas, self.temperature)
                log_ratio = self.actions.log_probability(*drawn) - batch.log_probabilities
                ratio = log_ratio.exp()
                # The lesser of the gain and the clipped gain is a clamp on one side, which has a cheaper gradient.
                gain = (ratio * batch.advantages).clamp(max=batch.most_gain).mean()
                loss = _VALUE_WEIGHT * mse_loss(self.critic(batch.observations).squeeze(1), batch.returns) - gain
                if settings.entropy_bonus:
                    loss = loss - settings.entropy_bonus * self.actions.entropy(*drawn).mean()
                if settings.orders == "weights":
                    loss = loss + self._portfolio_penalty(drawn[0])
                self.optimiser.descend(loss, lr)
                losses.append(loss.detach())
                log_ratios.append(log_ratio.detach())
        last_epoch = torch.cat(log_ratios)
        return {"kl": (last_epoch.expm1() - last_epoch).mean().item(), "loss": torch.stack(losses).mean().item()}

    def _portfolio_penalty(self, outputs: Tensor) -> Tensor:
        exposure = torch.where(self._least < 0, outputs.abs(), outputs.relu()).sum(1).mean()
        sparsity = _SPARSITY * self.weight_decay / math.sqrt(self.env.spec.size)
        return _LEAN_TO_CASH * self.temperature * exposure + sparsity * sum(
            one.abs().sum() for one in self._first_layers
        )

    def _rows(self, values: NDArray[Any]) -> Tensor:
        return self.tensor(values.astype(np.float32, copy=False)).flatten(0, 1)
