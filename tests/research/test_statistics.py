from itertools import combinations

import numpy as np
import pytest

from benchmarks.sweep_calibration import Swing
from engine import run_sweep
from engine.analysis.overfitting import (
    Moments,
    block_sums,
    chance_of_luck,
    deflated_sharpe,
    luck_threshold,
    moments,
    overfitting_probability,
)
from engine.rl.markets import fair, revert
from tests.research.helpers import Cross


def test_the_published_deflated_sharpe_ratio():
    assert luck_threshold(100, 0.5 / 250) == pytest.approx(0.1132, abs=5e-5)
    assert deflated_sharpe(Moments(2.5 / 250**0.5, 1250, -3, 10), 100, 0.5 / 250) == pytest.approx(0.9004, abs=5e-5)


def test_moments_use_raw_kurtosis():
    found = moments(np.array([0.0, 0.0, 0.0, 4.0]))
    assert (found.sharpe, found.skew, found.kurtosis) == pytest.approx((0.5, 2 / 3**0.5, 7 / 3))


def test_a_few_lucky_bars_are_not_certainty():
    assert chance_of_luck(moments(np.r_[np.zeros(1000), 0.01, 0.01]), 1) > 0.05


def test_the_worked_probability_of_overfitting():
    series = [
        [8, 10, 6, 8, -1, 1, -5, -3],
        [0, 2, 1, 3, 2, 4, -2, 0],
        [-1, 1, -3, -1, 0, 2, 4, 6],
        [-2, 0, -4, -2, -4, -2, -1, 1],
    ]
    assert overfitting_probability([block_sums(np.array(one, float), 4) for one in series]) == 5 / 6


def test_twins_share_a_rank():
    good, bad = (block_sums(np.random.default_rng(0).normal(mean, 1, 80), 8) for mean in (5, -5))
    assert overfitting_probability([good] * 37) == 1
    assert overfitting_probability([good] * 37 + [bad]) == 0


@pytest.mark.parametrize("trials", [2, 7, 1200])
def test_block_sums_give_what_the_whole_returns_give(trials):
    returns = np.random.default_rng(trials).normal(size=(trials, 8, 5))
    logits = []
    for half in combinations(range(8), 4):
        parts = returns[:, half].reshape(trials, -1), np.delete(returns, half, axis=1).reshape(trials, -1)
        inside, outside = (part.mean(axis=1) / part.std(axis=1) for part in parts)
        rank = (outside <= outside[inside.argmax()]).sum() / (trials + 1)
        logits.append(np.log(rank / (1 - rank)))
    assert overfitting_probability([block_sums(one.ravel(), 8) for one in returns]) == np.mean(np.array(logits) <= 0)


def test_the_verdict_keeps_its_level_where_the_winners_own_p_value_does_not():
    # With no fees, which would hide a verdict that is too kind.
    grid = {"size": [0.0, 0.004], "bars": [1, 3, 9], "sign": [-1, 1]}
    options = {"test": 0, "taker_fee": 0, "level": 0.2, "blocks": 4, "workers": 1}
    results = [run_sweep(fair(300, seed), Swing, grid, **options) for seed in range(30)]
    assert np.mean([result.verdict.significant for result in results]) <= 0.2
    assert np.mean([chance_of_luck(moments(result.winner.excess_returns), 1) <= 0.2 for result in results]) > 0.4


def test_it_finds_the_edge_among_trials_that_lose_as_surely():
    result = run_sweep(revert(5000), Swing, {"size": [0.0015, 0.01], "bars": [1, 4], "sign": [-1, 1]}, workers=1)
    assert result.best == {"size": 0.0015, "bars": 1, "sign": -1}
    assert result.verdict.significant
    assert result.verdict.pbo < 0.05
    assert result.test.verdict.finding == "edge" != result.winner.verdict.finding  # its own bars prove nothing
    assert result.test.total_return > result.test.holding.total_return


def test_a_rising_market_does_not_make_a_winner_significant():
    bars = fair(2000)
    bars[["open", "high", "low", "close"]] *= np.exp(0.001 * np.arange(2000))[:, None]
    verdict = run_sweep(bars, Cross, {"fast": [5, 10], "slow": [30, 60]}, workers=1).verdict
    assert verdict.p_sharpe < 0.001
    assert not verdict.significant
    assert "being in the market" in str(verdict)
