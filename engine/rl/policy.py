"""From an observation to an action. Validation, backtests and paper trading all come through here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.rl.actions import BUY, CHOICES, NOTHING, SELL
from engine.rl.model_file import AgentSpec, Arrays, Card
from engine.rl.observation import Floats, ObservationSpec
from engine.rl.settings import Orders

Predict = Callable[[Floats], Any]
Choice = tuple[int, float | None]  # and a limit's θ, in volatilities

COLDEST = 0.02  # the lowest temperature: PPO's randomness as a share of what it began with
_WIDEST_OFFSET = 4.0  # in volatilities, for a Gymnasium action of 1
_NUMBERS = frozenset(range(len(CHOICES)))


def output_count(orders: Orders, observation: ObservationSpec) -> int:
    """For limits: the log-odds of buying and its θ, then the same for selling. Else one for each choice, or symbol."""
    return {"limit": 4, "market": len(CHOICES), "weights": observation.symbols}[orders]


class NumpyNetwork:
    """The built-in network's forward pass, which needs no torch. It reads the arrays in place."""

    def __init__(self, weights: Arrays) -> None:
        *hidden, self._last = [
            (weights[f"weights.{layer}"], weights[f"biases.{layer}"]) for layer in range(len(weights) // 2)
        ]
        self._hidden = [(weight, bias, np.zeros_like(bias)) for weight, bias in hidden]
        self.size = sum(values.size for values in weights.values())

    def __call__(self, values: Floats, multiply: Any = np.ndarray.dot) -> Floats:
        for weight, bias, zeros in self._hidden:
            values = multiply(values, weight)
            values += bias
            values = np.maximum(values, zeros)
        weight, bias = self._last
        outputs: Floats = multiply(values, weight)
        outputs += bias
        return outputs

    def each(self, observations: Floats) -> Floats:
        """For each row, what a call with that row alone gives. A product of whole matrices would round otherwise."""
        return self(observations[:, None], np.matmul)[:, 0]


class Policy:
    """`predict` gives outputs for an observation. For target weights they are the weights; else they need choosing."""

    def __init__(self, predict: Predict) -> None:
        self.predict = predict

    def choose(self, outputs: Any, position: float) -> Choice:
        choice: Choice = outputs
        return choice

    def reasons(self, outputs: Any, position: float) -> dict[str, float]:
        """The figures behind the choice, as columns of `decisions`."""
        return {}


class PpoPolicy(Policy):
    """It does not sample: it takes the likeliest choice, and the mean θ."""

    def __init__(self, predict: Predict, card: Card) -> None:
        super().__init__(predict)
        self._temperature = card.temperature

    def choose(self, outputs: Floats, position: float) -> Choice:
        buy_odds, buy_theta, sell_odds, sell_theta = outputs.tolist()
        if position > 0:
            return SELL if sell_odds > 0 else NOTHING, sell_theta
        return BUY if buy_odds > 0 else NOTHING, buy_theta

    def reasons(self, outputs: Floats, position: float) -> dict[str, float]:
        held = position > 0
        chance = 0.5 + 0.5 * math.tanh(outputs[2 * held] / self._temperature / 2)
        return {"p_nothing": 1 - chance, "p_buy": chance * (not held), "p_sell": chance * held}


class DqnPolicy(Policy):
    """It takes the choice of the highest value."""

    def __init__(self, predict: Predict, card: Card) -> None:
        super().__init__(predict)
        self._masked = card.size == "account"

    def choose(self, outputs: Floats, position: float) -> Choice:
        values = self._values(outputs, position)
        return values.index(max(values)), None

    def reasons(self, outputs: Floats, position: float) -> dict[str, float]:
        choice, values = self.choose(outputs, position)[0], self._values(outputs, position)
        return {f"p_{name}": float(number == choice) for number, name in enumerate(CHOICES)} | {
            f"value_{name}": value if math.isfinite(value) else math.nan
            for name, value in zip(CHOICES, values, strict=True)
        }

    def _values(self, outputs: Floats, position: float) -> list[float]:
        values: list[float] = outputs.tolist()
        if self._masked:
            values[BUY if position > 0 else SELL] = -math.inf
        return values


def trained_policy(card: Card, predict: Predict) -> Policy:
    return (PpoPolicy if card.algo == "ppo" else DqnPolicy)(predict, card)


def outside_policy(spec: AgentSpec, act: Predict) -> Policy:
    """For an agent that gives Gymnasium actions."""

    def predict(observation: Floats) -> Any:
        decoded = decode_action(spec, act(observation.copy()))
        return decoded[0] if spec.orders == "weights" else decoded

    return Policy(predict)


def decode_action(spec: AgentSpec, action: Any) -> tuple[Any, Any]:
    """One Gymnasium action as the arguments of `Env.step`. Python's numbers are several times faster than numpy's."""
    if spec.orders == "market" and type(action) is int and action in _NUMBERS:
        return action, None
    values = _as_array(spec, action, 1).ravel().tolist()
    if spec.orders == "market" and values[0] in _NUMBERS:
        return int(values[0]), None
    if spec.orders != "market" and math.isfinite(sum(values)):
        return _limit_order(*values) if spec.orders == "limit" else (np.array(values, np.float64), None)
    raise _refusal(spec, action, 1)


def decode_actions(spec: AgentSpec, actions: Any, count: int) -> tuple[Any, Any]:
    """The same for `count` envs."""
    values = _as_array(spec, actions, count)
    if spec.orders == "market" and _NUMBERS.issuperset(values.ravel().tolist()):
        return values[:, 0], None
    if spec.orders != "market" and np.isfinite(values).all():
        return _limit_order(*values.T.astype(np.float64)) if spec.orders == "limit" else (values, None)
    raise _refusal(spec, actions, count)


def _limit_order(side: Any, offset: Any) -> tuple[Any, Any]:
    return BUY * (side > 1 / 3) + SELL * (side < -1 / 3), offset * _WIDEST_OFFSET


def _as_array(spec: AgentSpec, actions: Any, count: int) -> Any:
    try:
        return np.asarray(actions).reshape(count, len(spec.bounds) or (2 if spec.orders == "limit" else 1))
    except ValueError:  # such as the pair that Stable-Baselines3's `predict` gives
        raise _refusal(spec, actions, count) from None


def _refusal(spec: AgentSpec, actions: Any, count: int) -> ValueError:
    forms = {
        "market": "0 (nothing), 1 (buy) or 2 (sell)",
        "limit": "two finite numbers, side and offset",
        "weights": f"{len(spec.bounds)} finite weights, one for each symbol",
    }
    return ValueError(f"actions must be {forms[spec.orders]}, for each of {count} envs, not {actions!r:.80}")
