"""The simple rules that training starts from, and the evidence that it takes to leave one."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import msgspec
import numpy as np

from engine.analysis.performance import Performance
from engine.rl.actions import BUY
from engine.rl.env import Env, TrainingBars
from engine.rl.model_file import AgentSpec, Card, Model
from engine.rl.observation import Values
from engine.rl.policy import COLDEST
from engine.rl.stepping import LEAST_LEFT

FOLDS = 4
_LUCK = 0.025  # how often chance alone may pass for evidence
_OFFSETS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0)  # in volatilities
_STRETCH = 2048  # the rules are tried on stretches of this many bars, side by side
_MOST_STRETCHES = 128


class Rule(NamedTuple):
    name: str  # completes "it ..."
    outputs: tuple[float, ...]  # of a network that follows it

    def model(self, card: Card) -> Model:
        """A network that gives these outputs whatever it observes."""
        weights = {
            "weights.0": np.zeros((card.observation.size, len(self.outputs)), np.float32),
            "biases.0": np.array(self.outputs, np.float32),
        }
        code = {name: digest for name, digest in card.code.items() if name != card.network}
        return Model(
            msgspec.structs.replace(card, rule=self.name, network=None, code=code, temperature=COLDEST), weights
        )


CASH, HOLD, EQUAL_WEIGHTS = "stays in cash", "buys and holds", "holds equal weights"
PASSIVE = (CASH, HOLD, EQUAL_WEIGHTS)


def simple_rules(spec: AgentSpec) -> list[Rule]:
    """Cash, then holding, then any fixed quotes."""
    if spec.orders == "weights":
        symbols = len(spec.bounds)
        return [Rule(CASH, (0.0,) * symbols), Rule(EQUAL_WEIGHTS, (1 / symbols,) * symbols)]
    if spec.orders == "market":
        return [Rule(CASH, (0, -1, -1)), Rule(HOLD, (0, 1, -1))]
    quotes = [Rule(f"quotes {offset:.2f} volatilities from the close", (1, -offset, 1, offset)) for offset in _OFFSETS]
    return [Rule(CASH, (-1, 0, -1, 0)), Rule(HOLD, (1, 1, -1, 0)), *quotes]


def best_rule(bars: TrainingBars) -> Rule:
    """Holding if that paid in most folds, and else cash; but a fixed quote if there is evidence for one."""
    rules = simple_rules(bars.spec)
    if bars.spec.size == "unit":  # it would buy one more on every bar
        return rules[0]
    earned = _earnings(bars, rules)
    plain, best = int(in_most_folds(earned[1])), int(earned.sum(axis=1).argmax())
    quotes = best > 1 and is_evidence(earned[best] - earned[plain], earned[1], tries=len(_OFFSETS))
    return rules[best if quotes else plain]


def log_returns(result: Performance) -> Values:
    values: Values = log_of(result.period_returns)
    return values


def log_of(returns: Any) -> Any:
    return np.log1p(np.maximum(returns, LEAST_LEFT - 1))


def in_most_folds(gains: Values) -> bool:
    """Whether they are above zero in all, and in every consecutive fold but at most one."""
    return bool(gains.sum() > 0 and sum(fold.sum() > 0 for fold in np.array_split(gains, FOLDS)) >= FOLDS - 1)


def is_evidence(gains: Values, market: Values, tries: int = 1) -> bool:
    """Whether `gains`, one for each bar, are more than luck and the `market`'s own moves explain.

    They are the best of so many `tries`.
    """
    if len(gains) < 2 * FOLDS or gains.sum() <= 0:
        return False
    moves = market - market.mean()
    skill = gains - market * (gains @ moves / (moves @ moves) if moves.any() else 0.0)
    needed = NormalDist().inv_cdf(1 - _LUCK / tries) * skill.std(ddof=1) / math.sqrt(len(skill))
    return bool(skill.mean() > needed) and in_most_folds(skill)


def _earnings(bars: TrainingBars, rules: list[Rule]) -> Values:
    """Each rule's log returns, summed by timestamp, so that symbols that move together count once."""
    places = bars.stretches(_STRETCH)
    places = places[:: math.ceil(len(places) / _MOST_STRETCHES)]
    env = Env(bars, len(rules) * len(places), np.random.default_rng(0), max_episode_steps=_STRETCH)
    env.reset(places=np.tile(places, len(rules)))
    numbers = np.repeat(np.arange(len(rules)), len(places))
    outputs = np.array([rule.outputs for rule in rules], np.float64)[numbers]
    earned, seen = np.zeros((len(rules), len(bars.times))), np.zeros(len(bars.times), np.bool_)
    while env.over < env.count:
        running = ~(env.truncated | env.terminated)
        if bars.spec.orders == "weights":
            env.step(outputs)
        elif bars.spec.orders == "market":
            env.step(outputs.argmax(axis=1))
        else:
            held = env.latest.position > 0
            odds, thetas = np.where(held, outputs.T[2:], outputs.T[:2])
            env.step((odds > 0) * (BUY + held), thetas)
        steps = bars.times.searchsorted(env.latest.time[running])
        np.add.at(earned, (numbers[running], steps), env.latest.log_return[running])
        seen[steps] = True
    return earned[:, seen]
