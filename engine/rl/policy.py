"""A trained network's decision on one observation. Validation, backtests and paper trading all come through here."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from engine.errors import UserError
from engine.rl.actions import BUY, NOTHING, SELL
from engine.rl.model_file import Arrays, Model
from engine.rl.observation import Floats

Predict = Callable[[Floats], Floats]
Decide = Callable[[Floats, float], tuple[int, float | None]]  # (observation, position) to (choice, θ of a limit)

# PPO: the log-odds of buying and its mean θ, then the same for selling. DQN: the value of each choice.
OUTPUTS = {"ppo": 4, "dqn": 3}


def numpy_network(weights: Arrays) -> Predict:
    """The built-in network's forward pass, which needs no torch. It reads the arrays in place."""
    *hidden, (last_weight, last_bias) = [
        (weights[f"weights.{layer}"], weights[f"biases.{layer}"]) for layer in range(len(weights) // 2)
    ]
    layers = [(weight, bias, np.zeros_like(bias)) for weight, bias in hidden]
    maximum = np.maximum

    def predict(values: Floats) -> Floats:
        for weight, bias, zeros in layers:
            values = values.dot(weight)
            values += bias
            values = maximum(values, zeros)
        outputs: Floats = values.dot(last_weight)
        outputs += last_bias
        return outputs

    return predict


def load_network(model: Model, base: Path | None, owner: str) -> Predict:
    card = model.card
    if card.network:
        from engine.rl.networks import restored_network

        return restored_network(model, base, owner)
    try:
        predict = numpy_network(model.weights)
        fits = predict(np.zeros(card.observation.size, np.float32)).shape == (OUTPUTS[card.algo],)
    except (KeyError, ValueError):
        fits = False
    if not fits:
        raise UserError(f"{owner}: its weights do not fit its {card.observation.size} inputs; train it again")
    return predict


def decider(model: Model, predict: Predict) -> Decide:
    """A trained policy does not sample: it takes the likeliest choice, and the mean θ."""
    volatility, masked = model.card.observation.volatility, model.card.size == "account"

    def decide_ppo(observation: Floats, position: float) -> tuple[int, float | None]:
        buy_odds, buy_theta, sell_odds, sell_theta = predict(observation).tolist()
        if position > 0:
            return SELL if sell_odds > 0 else NOTHING, sell_theta * volatility
        return BUY if buy_odds > 0 else NOTHING, buy_theta * volatility

    def decide_dqn(observation: Floats, position: float) -> tuple[int, float | None]:
        values = predict(observation).tolist()
        if masked:
            values[BUY if position > 0 else SELL] = -np.inf
        return values.index(max(values)), None

    return decide_ppo if model.card.algo == "ppo" else decide_dqn
