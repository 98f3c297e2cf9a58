"""The trainers' arithmetic against worked values, and quick versions of the control-market checks."""

import copy
import math

import msgspec
import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Normal

from benchmarks.learning import FixedOffset, Threshold, has_no_edge, planted
from engine import run
from engine.config import load_config
from engine.rl import markets
from engine.rl.findings import Findings, agreement, random_band
from engine.rl.ppo import LimitActions, advantages
from engine.rl.rules import CASH, HOLD, best_rule, is_evidence, log_returns
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import backtest, make_learner, train_seed
from tests.rl.helpers import CONFIGS, make_bars, make_task


def findings_of(settings, bars, **broker):
    task = make_task(settings, bars, **broker)
    trained = train_seed(task, 0)
    return Findings(task, [trained], trained, range(task.validation.stop, len(task.tape)))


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
    outputs, log_sigmas = np.array([[9.0, 9.0, math.log(3), 0.5]] * 2).T, np.array([9.0, math.log(2)])
    drawn = (outputs, np.array([[1.0, 1.0, 1.5], [1.0, 0.0, 1.5]]).T, log_sigmas, 1.0)  # a sale, and nothing
    chances = np.exp(LimitActions().log_probability(*drawn).value)
    # Odds of 3 are 0.75; half a σ from the mean, with σ = 2, the density is 0.176033.
    assert chances.tolist() == pytest.approx([0.75 * 0.176033, 0.25], rel=1e-5)
    assert LimitActions().entropy(*drawn).value[0] == pytest.approx(0.562335 + 0.75 * 2.112086, rel=1e-5)


def by_torch_s_distributions(learner, outputs, actions):
    """Each action's log-probability, and the entropy of its choice."""
    sigmas = learner.log_sigmas.exp() * learner.temperature
    if learner.settings.orders == "weights":
        weights = Normal(outputs, sigmas)
        return weights.log_prob(actions).sum(1), weights.entropy().sum(1)
    held, acted, thetas = actions.T
    odds, means = torch.where(held[:, None] > 0, outputs[:, 2:], outputs[:, :2]).T
    choice, theta = Bernoulli(logits=odds / learner.temperature), Normal(means, sigmas[held.long()])
    return choice.log_prob(acted) + acted * theta.log_prob(thetas), choice.entropy() + choice.probs * theta.entropy()


@pytest.mark.parametrize("temperature", [1.0, 0.4])
@pytest.mark.parametrize("orders", ["limit", "weights"])
def test_ppo_s_loss_and_its_gradient_are_what_torch_finds(orders, temperature):
    settings = PpoSettings(orders=orders, obs_length=3, entropy_bonus=0.05)
    torch.manual_seed(0)
    learner, *_ = make_learner(make_task(settings, {"a": markets.revert(400), "b": markets.revert(400, seed=1)}), 0)
    learner.temperature = temperature
    observations, outcomes, _ = learner._collect(8)
    parameters = learner.optimiser.parameters
    learner.optimiser.vector += 0.05 * torch.randn_like(learner.optimiser.vector)

    old_chances, advantages, returns = torch.tensor(outcomes[:, :3]).T
    outputs = learner.network(observations)
    chances, entropy = by_torch_s_distributions(learner, outputs, torch.tensor(outcomes[:, 3:]))
    ratios = (chances - old_chances).exp()
    clipped = ratios.clamp(0.8, 1.2)
    assert 0.02 < (ratios != clipped).float().mean() < 0.98
    expected = 0.5 * ((learner.critic(observations)[:, 0] - returns) ** 2).mean() - 0.05 * entropy.mean()
    expected -= torch.minimum(ratios * advantages, clipped * advantages).mean()
    if orders == "weights":
        expected += learner._portfolio_penalty(outputs)

    loss, _, slopes = learner._loss(observations, outcomes.T)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    gradients = torch.autograd.grad([*slopes], parameters, [*slopes.values()])
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, parameters), rtol=1e-3, atol=1e-5)


def test_the_published_dqn_replays_as_the_case_study_does():
    settings = load_config(CONFIGS / "dqn_published.toml").train.dqn
    task = make_task(settings, markets.revert(200), taker_fee=0.0, market_fill="close", cash=1e6)
    torch.manual_seed(0)
    learner, *_ = make_learner(task, 0)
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
    plain = PpoSettings(steps=2048, obs_length=2, evaluations=1)
    paid = msgspec.structs.replace(plain, buy_incentive=0.1, sell_incentive=0.1)
    one, other = (train_seed(make_task(settings, markets.fair(500)), 0).curve[0] for settings in (plain, paid))
    assert one.reward == other.reward
    assert other.loss > 10 * one.loss


def test_the_published_dqn_s_curve_has_the_profit_of_each_pass():
    settings = msgspec.structs.replace(
        load_config(CONFIGS / "dqn_published.toml").train.dqn,
        steps=118,
        evaluations=2,
        gradient_steps=1,
        exploration_decay=1.0,
    )
    rising = markets.fair(100).assign(**dict.fromkeys(("open", "high", "low", "close"), 100.0 + np.arange(100)))
    falling = rising.assign(**dict.fromkeys(("open", "high", "low", "close"), 300 - rising["close"]))
    up, down = (train_seed(make_task(settings, bars, market_fill="close"), 0).curve for bars in (rising, falling))
    assert [point.profit for point in up] == pytest.approx([59 * point.reward for point in up])
    assert [point.profit for point in down] == [-point.profit for point in up] != [0, 0]  # the reward hides losses


@pytest.mark.parametrize(
    ("bars", "fee", "expected"),
    [
        (markets.drift(2500), 5e-4, HOLD),
        (markets.drift(2500).iloc[::-1].set_axis(markets.drift(2500).index), 0.01, CASH),
        (markets.wick(2500), 5e-4, "quotes 1.50 volatilities from the close"),
    ],
    ids=["rising", "falling", "wick"],
)
def test_the_simple_rule_suits_the_training_bars(bars, fee, expected):
    prepared, _ = make_bars(bars, "limit", broker={"maker_fee": fee}, volatility_window=60)
    assert best_rule(prepared).name == expected


def test_evidence_is_not_luck_nor_the_market_s_rise_nor_one_good_stretch():
    random = np.random.default_rng(0)
    market, noise = random.normal(0.3, 1, 1000), random.normal(0, 1, (400, 1000))
    assert sum(is_evidence(row, market) for row in noise) <= 16  # 2.5% are allowed, and these are 4%
    assert sum(is_evidence(row + 0.15, market) for row in noise) > 380
    assert not is_evidence(market / 2 + noise[0] / 10, market)
    assert not is_evidence(np.repeat([2.0, -0.1, -0.1, -0.1], 250), market)


def test_a_fixed_quote_that_is_saved_earns_on_calmer_bars():
    bars = markets.calmer(5000)
    findings = findings_of(PpoSettings(steps=30_000, evaluations=1), bars)
    best = run(bars, FixedOffset, start=bars.index[4000])
    assert log_returns(findings.own["Test"]).sum() > 0.85 * log_returns(best).sum() > 0
    assert findings.finding().startswith("learned something")


@pytest.mark.parametrize(
    "settings",
    [PpoSettings(steps=200_000, evaluations=1), DqnSettings(steps=100_000, evaluations=1)],
    ids=["ppo", "dqn"],
)
def test_the_network_is_kept_when_it_finds_an_edge_and_trades_as_it_trained(settings):
    bars = markets.revert(10_000)
    findings = findings_of(settings, bars)
    assert findings.card.rule is None
    best = run(bars, Threshold, start=bars.index[8000])
    assert log_returns(findings.own["Test"]).sum() > 0.6 * log_returns(best).sum() > 0
    assert findings.finding().startswith("learned something")
    assert findings.card.temperature < 0.05 or settings.algo == "dqn"


def test_a_network_that_memorises_is_named_and_by_default_set_aside():
    eager = DqnSettings(steps=100_000, evaluations=1, weight_decay=0, hidden=(64,), features="candles")
    bars = markets.drift(1500)
    assert findings_of(msgspec.structs.replace(eager, keep="last"), bars).finding().startswith("memorised")
    findings = findings_of(eager, bars)
    assert findings.finding() == "found nothing beyond holding or cash. The saved policy buys and holds."
    assert len(findings.own["Test"].fills) == 1


def test_target_weights_find_the_symbol_with_an_edge():
    bars = {"PLAIN": markets.revert(6000, 1, reversion=0.0), "EDGE": markets.revert(6000, 2)}
    task = make_task(PpoSettings(orders="weights", steps=100_000, obs_length=2, evaluations=1), bars)
    model = train_seed(task, 0).model
    result = backtest(task, model, range(4800, 6000))
    best = run(bars["EDGE"], Threshold, start=bars["EDGE"].index[4800])
    assert model.card.rule is None
    assert log_returns(result).sum() > 0.6 * log_returns(best).sum() > 0


@pytest.mark.parametrize("leaks", [False, True])
def test_the_fair_market_pays_only_when_the_next_return_is_planted(leaks):
    settings = DqnSettings(steps=30_000, evaluations=1, features=("returns", "leak"), keep="last")
    bars = planted(5000)
    task = make_task(settings, bars if leaks else bars.assign(leak=bars["leak"].shift(1)))
    result = backtest(task, train_seed(task, 0).model, range(4000, 5000))
    assert len(result.fills) > 0
    assert has_no_edge(log_returns(result)) != leaks


def test_the_random_band_holds_luck_and_not_skill():
    fair, reverting = (run(markets.revert(2000, reversion=pull), Threshold) for pull in (0.0, -0.3))
    low, high = random_band(fair, by_limit=False)
    assert low < fair.total_return < high
    assert reverting.total_return > random_band(reverting, by_limit=False)[1]


def test_agreement_counts_the_bars_with_one_position():
    bars = markets.revert(500)
    one, other = (run(bars, Threshold(threshold=threshold)) for threshold in (0.0, 0.01))
    same = ((one.positions > 0) == (other.positions > 0)).to_numpy().mean()
    assert 0.5 < agreement([one, other], by_weights=False) == same < 0.9
