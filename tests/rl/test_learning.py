"""The trainers' arithmetic against worked values, and quick versions of the control-market checks."""

import copy
import math

import msgspec
import numpy as np
import pytest
import torch

from benchmarks.learning import FixedOffset, Threshold, has_no_edge, log_returns, planted
from engine import run
from engine.config import load_config
from engine.rl import markets
from engine.rl.ppo import advantages, entropy, log_probability
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import backtest, make_learner, train_seed
from tests.rl.helpers import CONFIGS, make_task

BARS = 100_000
TEST = range(BARS * 4 // 5, BARS)


def test_gae_bootstraps_across_a_time_limit_and_not_across_an_end():
    rewards = np.array([[1, 1, 1], [2, 2, 2], [3, 3, 3]], np.float32)
    values = np.array([[0.5] * 3, [1.0] * 3, [1.5] * 3], np.float32)
    following = np.array([[1.0] * 3, [1.5, 4.0, 4.0], [2.0] * 3], np.float32)
    terminated, truncated = np.zeros((2, 3, 3), bool)
    truncated[1, 1] = terminated[1, 2] = True
    # The errors are 1.4, then 2.35 (4.6 at the time limit, 1 at the end), then 3.3; each carries back × 0.72.
    expected = [[4.80272, 4.712, 2.12], [4.726, 4.6, 1.0], [3.3, 3.3, 3.3]]
    assert advantages(rewards, values, following, terminated, truncated, 0.9, 0.8) == pytest.approx(np.array(expected))


def test_an_action_s_probability_is_the_choice_s_times_the_density_of_theta():
    odds, mean, log_sigma = (torch.full((2,), value) for value in (math.log(3), 0.5, math.log(2)))
    chances = log_probability(odds, mean, log_sigma, torch.tensor([1.0, 0.0]), torch.tensor([1.5, 1.5])).exp()
    # Odds of 3 are 0.75; half a σ from the mean, with σ = 2, the density is 0.176033.
    assert chances.tolist() == pytest.approx([0.75 * 0.176033, 0.25], rel=1e-5)
    assert entropy(odds, log_sigma)[0].item() == pytest.approx(0.562335 + 0.75 * 2.112086, rel=1e-5)


def test_the_published_dqn_replays_as_the_case_study_does():
    settings = load_config(CONFIGS / "dqn_published.toml").train.dqn
    task = make_task(settings, markets.revert(200), taker_fee=0.0, market_fill="close", cash=1e6)
    torch.manual_seed(0)
    learner, _ = make_learner(task, 0)
    assert sum(one.numel() for one in learner.network.parameters()) == 2499
    network = copy.deepcopy(learner.network)
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3, eps=1e-7)
    learner.learn(33)

    memory = learner.memory
    assert memory.rewards.max() > 0
    for row in [*range(1, 32), *range(2, 33)]:
        values = network(torch.tensor(memory.observations[[row]]))
        wanted = values.detach().clone()
        future = network(torch.tensor(memory.next_observations[[row]])).max().item()
        wanted[0, memory.choices[row]] = float(memory.rewards[row]) + 0.95 * future
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(values, wanted).backward()
        optimiser.step()
    for ours, reference in zip(learner.network.parameters(), network.parameters(), strict=True):
        assert torch.allclose(ours, reference, atol=1e-4)
    assert learner.exploration == pytest.approx(0.995**2)


def test_incentives_shape_training_and_reach_no_figure():
    plain = PpoSettings(steps=4096, obs_length=2, evaluations=1)
    paid = msgspec.structs.replace(plain, buy_incentive=0.1, sell_incentive=0.1)
    one, other = (train_seed(make_task(settings, markets.fair(500)), 0).curve[0] for settings in (plain, paid))
    assert one.reward == other.reward
    assert other.loss > 10 * one.loss


@pytest.mark.parametrize(
    ("market", "settings", "rule", "share"),
    [
        (markets.wick, PpoSettings(steps=650_000, evaluations=2), FixedOffset, 0.8),
        (markets.revert, DqnSettings(steps=150_000, evaluations=2), Threshold, 0.75),
    ],
    ids=["wick-ppo", "revert-dqn"],
)
def test_the_defaults_find_an_edge_that_is_there(market, settings, rule, share):
    bars = market(BARS, seed=0)
    task = make_task(settings, bars)
    earned = backtest(task, train_seed(task, 0).model, TEST).total_return
    best = run(bars, rule, start=bars.index[TEST.start]).total_return
    assert math.log1p(earned) > share * math.log1p(best) > 0


@pytest.mark.parametrize("leaks", [False, True])
def test_the_fair_market_pays_only_when_the_next_return_is_planted(leaks, tmp_path):
    (tmp_path / "leak.py").write_text("def volume(bars):\n    return bars['volume']\n")
    settings = DqnSettings(steps=30_000, evaluations=1, features=("returns", "leak.py:volume"))
    task = make_task(settings, (planted if leaks else markets.fair)(10_000), tmp_path)
    result = backtest(task, train_seed(task, 0).model, range(8000, 10_000))
    assert len(result.fills) > 0
    assert has_no_edge(log_returns(result.equity)) != leaks
