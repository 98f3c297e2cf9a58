from types import SimpleNamespace

import numpy as np
import pytest

from engine import run
from engine.analysis.bootstrap import sharpe_interval, sum_interval
from engine.analysis.verdict import Verdict, overall_finding
from engine.rl.model_file import Period
from engine.rl.trading import notes_on_dates
from tests.report.helpers import Bet, Fader, Idle, autoregressive, awkward_runs, from_closes, market

FREE = {"maker_fee": 0, "taker_fee": 0}
NOISES = {
    "independent": lambda random: random.normal(size=500),
    "fat tails": lambda random: random.standard_t(3, 500),
    "autocorrelated": lambda random: autoregressive(random, 500, 0.6),
    "clustered": lambda random: np.exp(0.15 * autoregressive(random, 500, 0.95)) * random.normal(size=500),
}


def miss_rate(intervals, truth):
    return np.mean([not interval.low <= truth <= interval.high for interval in intervals])


@pytest.mark.parametrize("noise", NOISES)
def test_intervals_miss_the_truth_about_one_time_in_twenty(noise):
    random = np.random.default_rng(0)
    series = [NOISES[noise](random) / 100 for _ in range(250)]
    # 5%, and two and a half standard errors. A bootstrap of single bars misses a third of the autocorrelated series.
    assert 0.01 < miss_rate(map(sum_interval, series), 0) < 0.085
    assert 0.01 < miss_rate([sharpe_interval(returns, 252) for returns in series], 0) < 0.085


@pytest.mark.parametrize("count", [1500, 100_000])
def test_widths_agree_with_theory(count):
    returns = np.random.default_rng(1).normal(0.01, 0.01, count)
    total, sharpe = sum_interval(returns), sharpe_interval(returns, 4)
    assert total.high - total.estimate == pytest.approx(1.96 * 0.01 * count**0.5, rel=0.2)
    # The variance of a Sharpe ratio of 1 a bar is (1 + 1/2) / count.
    assert sharpe.high - sharpe.estimate == pytest.approx(1.96 * 2 * (1.5 / count) ** 0.5, rel=0.2)
    assert sum_interval(returns) == total


def test_too_little_gives_no_interval():
    lucky = np.zeros(1000)
    lucky[[100, 500]] = 0.1
    assert sum_interval(lucky) is None
    assert sum_interval(np.random.default_rng(0).normal(size=25)) is None
    assert sharpe_interval(np.zeros(1000), 252) is None


def test_a_fair_market_rarely_shows_an_edge():
    findings = [run(market(seed, 300), Fader, **FREE).verdict.finding for seed in range(100)]
    assert findings.count("edge") <= 3
    assert findings.count("unproven") > 10


def test_a_real_edge_is_found_and_agrees_with_the_summary():
    result = run(market(0, 3000, memory=-0.3), Fader)
    verdict, summary = result.verdict, result.summary
    assert verdict.finding == "edge"
    assert verdict.sharpe.estimate == summary["sharpe"]
    assert verdict.over_holding.estimate == pytest.approx(summary["total_return"] - summary["buy_and_hold_return"])
    assert verdict.over_matched.estimate == pytest.approx(summary["total_return"] - summary["exposure_matched_return"])
    assert result.matched_curve[-1] / 100_000 - 1 == pytest.approx(summary["exposure_matched_return"])


def test_a_model_on_its_own_training_bars_has_no_edge():
    bars = market(0, 3000, memory=-0.3)
    result = run(bars, Fader)
    card = SimpleNamespace(symbols=["A"], trained_on=Period(bars.index[0], bars.index[2000]), selected_on=None)
    result.notes += notes_on_dates(card, bars.index.to_numpy("M8[us]"))
    assert result.verdict.headline == "Ahead of holding, on bars it was fitted to"


def test_pairing_cancels_the_market():
    result = run(market(2, 1000), Fader(weight=1, otherwise=0.98), **FREE)
    lead = result.verdict.over_holding
    assert lead.high - lead.low < 0.05 * (1 + result.holding.total_return)


def test_leverage_in_a_rising_market_is_not_an_edge():
    result = run(market(0, 400, drift=0.002), Fader(weight=1.1, otherwise=1.3), leverage=2, **FREE)
    assert result.verdict.over_holding.low > 0
    assert result.verdict.finding == "unproven"


@pytest.mark.parametrize(
    ("bars", "strategy", "broker", "words"),
    [
        (market(0, 500, drift=0.003), Fader, {}, "Lost to holding. It made +"),
        (market(0, 500), Fader, {"taker_fee": 0.01}, "The gap is beyond what luck explains"),
        (market(0, 500, drift=-0.003), Bet(weight=0.5), {}, "Lost money, though less than holding"),
        (market(0, 500, drift=-0.003), Bet(weight=-0.5), {"allow_short": True}, "The lead rests on 1 trade."),
        (from_closes([100, 90, 100] * 5), Fader, {}, "Too little evidence to tell"),
        (market(0, 500, drift=0.003), Bet, {}, "The same as holding"),
        (market(0, 500, drift=-0.003), Idle, {}, "Never traded"),
    ],
)
def test_plain_words(bars, strategy, broker, words):
    assert words in str(run(bars, strategy, **broker).verdict)


def test_a_wiped_out_account_has_no_intervals():
    verdict = awkward_runs()["wiped out"][0].verdict
    assert (verdict.headline, verdict.sharpe, verdict.over_holding) == ("Wiped out", None, None)


def test_the_overall_finding_counts_the_winners():
    edge, thin, lost, same = (Verdict(finding, finding, "") for finding in ("edge", "thin", "lost", "none"))
    assert overall_finding([lost, edge])[1].startswith("1 of 2 beat holding")
    assert overall_finding([lost, thin])[0] == "unproven"
    assert overall_finding([same, lost]) == ("lost", "No strategy beat both holding and cash")
