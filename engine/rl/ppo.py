"""PPO (arXiv 1707.06347) with GAE (arXiv 1506.02438), for limit orders or for target weights.

Its randomness falls with the learning rate, so training ends on the policy that trades, which does not sample.

The networks are differentiated by torch, and the loss by hand: with the default network, torch would spend a quarter
of the training on its many small steps. A test holds the result equal to torch's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engine.rl.actions import BUY
from engine.rl.env import Env
from engine.rl.learner import Adam, Figures, Learner, Slopes, State, named_state
from engine.rl.networks import Builder, gains_from_bfloat16, predictor
from engine.rl.observation import Floats, Values
from engine.rl.policy import COLDEST, output_count
from engine.rl.settings import PpoSettings

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_NORMAL_ENTROPY = _LOG_ROOT_TWO_PI + 0.5  # where σ is 1
_VALUE_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 0.5
# For target weights.
_LEAN_TO_CASH = 0.02  # or exploring would teach it to hold any symbol, to dilute its own random trades
_SPARSITY = 6.0  # times the weight decay of one input: most of what it observes is of no use to any one symbol


class Measure(NamedTuple):
    """A figure for each decision, and its derivatives. Like the outputs and actions, they have a column for each."""

    value: Floats
    by_outputs: Floats
    by_log_sigmas: Floats


def _normal_log_density(values: Floats, means: Floats, log_sigmas: Floats) -> Measure:
    precisions = np.exp(-log_sigmas)
    scaled = (values - means) * precisions
    squares = scaled * scaled
    return Measure(-0.5 * squares - (log_sigmas + _LOG_ROOT_TWO_PI), scaled * precisions, squares - 1)


def _log_sigmoid(values: Floats) -> Floats:
    logs: Floats = np.minimum(values, 0) - np.log1p(np.exp(-np.abs(values)))
    return logs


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

    def log_probability(self, outputs: Floats, actions: Floats, log_sigmas: Floats, temperature: float) -> Measure:
        """The choice's probability times θ's density given that choice. Doing nothing has no θ."""
        held, acted, thetas = actions
        sides, odds, mean, log_sigma = self._allowed_side(outputs, held, log_sigmas, temperature)
        sign = (acted - 0.5) * (2 / temperature)
        choice, theta = _log_sigmoid(sign * odds), _normal_log_density(thetas, mean, log_sigma)
        slopes = (-sign * np.expm1(choice), acted * theta.by_outputs, acted * theta.by_log_sigmas)
        return self._on_side(sides, choice + acted * theta.value, *slopes)

    def entropy(self, outputs: Floats, actions: Floats, log_sigmas: Floats, temperature: float) -> Measure:
        sides, odds, mean, log_sigma = self._allowed_side(outputs, actions[0], log_sigmas, temperature)
        odds = odds / temperature
        acts = np.exp(_log_sigmoid(odds))
        gained = log_sigma + _NORMAL_ENTROPY - odds
        slopes = (acts * (1 - acts) * gained / temperature, np.zeros_like(mean), acts)
        return self._on_side(sides, acts * gained - _log_sigmoid(-odds), *slopes)

    def _allowed_side(self, outputs: Floats, held: Floats, log_sigmas: Floats, temperature: float) -> list[Floats]:
        """1 for the side that is allowed and 0 for the other, and that side's log-odds, mean θ and log σ."""
        sides = np.array([1 - held, held])
        odds, mean = outputs[:2] * sides[0] + outputs[2:] * sides[1]
        return [sides, odds, mean, (log_sigmas + math.log(temperature)).dot(sides)]

    def _on_side(self, sides: Floats, value: Floats, by_odds: Floats, by_mean: Floats, by_log_sigma: Floats) -> Measure:
        return Measure(value, (sides[:, None] * np.array([by_odds, by_mean])).reshape(4, -1), sides * by_log_sigma)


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

    def log_probability(self, outputs: Floats, actions: Floats, log_sigmas: Floats, temperature: float) -> Measure:
        each = _normal_log_density(actions, outputs, log_sigmas[:, None] + math.log(temperature))
        return each._replace(value=each.value.sum(0))

    def entropy(self, outputs: Floats, actions: Floats, log_sigmas: Floats, temperature: float) -> Measure:
        entropy = (log_sigmas + math.log(temperature) + _NORMAL_ENTROPY).sum()
        return Measure(np.full_like(outputs[0], entropy), np.zeros_like(outputs), np.ones_like(outputs))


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
            observations, outcomes, figures = self._collect(length)
            rows.append(figures | self._update(observations, outcomes, settings.lr * left))
            self.steps += length * self.env.count
            self.updates += 1
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _collect(self, length: int) -> tuple[Tensor, Floats, Figures]:
        """The observations, and a row for each: its log-probability, advantage, return and actions."""
        env, settings = self.env, self.settings
        shape = (length, env.count)
        observations = self._observations[:length]
        terminated, truncated = np.zeros((2, *shape), np.bool_)
        rewards, units, bonuses, values, final_values = np.zeros((5, *shape), np.float32)
        outputs = np.empty((*shape, self._outputs), np.float32)
        actions = np.empty((*shape, self.actions.width), np.float32)
        log_sigmas = self.log_sigmas.numpy(force=True)
        noise = self.actions.noise(self.random, shape, np.exp(log_sigmas), self.temperature)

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
        taken = actions.reshape(length * env.count, -1)
        drawn = (outputs.reshape(len(taken), -1).T, taken.T, log_sigmas, self.temperature)
        chances = self.actions.log_probability(*drawn).value
        figures = {"reward": float(rewards.mean()), "entropy": float(self.actions.entropy(*drawn).value.mean())}
        seen = self.tensor(observations).flatten(0, 1)
        outcomes = np.column_stack([chances, standard.ravel(), (estimates + values).ravel(), taken])
        return seen.bfloat16() if self._mixed else seen, outcomes, figures

    def _update(self, observations: Tensor, outcomes: Floats, lr: float) -> Figures:
        size = self.settings.batch_size
        for _ in range(self.settings.epoch):
            order, losses, log_ratios = self.random.permutation(len(outcomes)), [], []
            for rows in np.split(order, range(size, len(order), size)):
                batch = observations.index_select(0, self.tensor(rows)), outcomes.take(rows, axis=0).T.copy()
                loss, log_ratio, slopes = self._loss(*batch)
                self.optimiser.descend(slopes, lr)
                losses.append(loss)
                log_ratios.append(log_ratio)
        last_epoch = np.concatenate(log_ratios)
        return {"kl": float((np.expm1(last_epoch) - last_epoch).mean()), "loss": float(np.mean(losses))}

    def _loss(self, observations: Tensor, outcomes: Floats) -> tuple[float, Floats, Slopes]:
        """The loss, the logs of the probabilities' ratios, and the loss's derivatives."""
        settings, count = self.settings, len(observations)
        (old_chances, advantages, returns), actions = outcomes[:3], outcomes[3:]
        outputs, values = self.network(observations), self.critic(observations)
        drawn = (outputs.numpy(force=True).T.copy(), actions, self.log_sigmas.numpy(force=True), self.temperature)
        chances = self.actions.log_probability(*drawn)
        log_ratios = chances.value - old_chances
        gains, most_gains = np.exp(log_ratios) * advantages, advantages + settings.clip * np.abs(advantages)
        errors = values.numpy(force=True)[:, 0] - returns
        loss = float(_VALUE_WEIGHT * errors.dot(errors) - np.minimum(gains, most_gains).sum()) / count

        by_chances = gains * (gains <= most_gains) / -count  # a clipped gain no longer depends on the policy
        by_outputs, by_log_sigmas = chances.by_outputs * by_chances, chances.by_log_sigmas.dot(by_chances)
        if settings.entropy_bonus:
            entropy = self.actions.entropy(*drawn)
            loss -= settings.entropy_bonus * float(entropy.value.mean())
            by_outputs -= settings.entropy_bonus / count * entropy.by_outputs
            by_log_sigmas -= settings.entropy_bonus * entropy.by_log_sigmas.mean(axis=1)
        slopes: Slopes = {
            outputs: self.tensor(by_outputs.T),
            values: self.tensor(2 * _VALUE_WEIGHT / count * errors[:, None]),
            self.log_sigmas: self.tensor(by_log_sigmas),
        }
        if settings.orders == "weights":
            penalty = self._portfolio_penalty(outputs)
            loss, slopes[penalty] = loss + penalty.item(), None
        return loss, log_ratios, slopes

    def _portfolio_penalty(self, outputs: Tensor) -> Tensor:
        exposure = torch.where(self._least < 0, outputs.abs(), outputs.relu()).sum(1).mean()
        sparsity = _SPARSITY * self.weight_decay / math.sqrt(self.env.spec.size)
        return _LEAN_TO_CASH * self.temperature * exposure + sparsity * sum(
            one.abs().sum() for one in self._first_layers
        )
