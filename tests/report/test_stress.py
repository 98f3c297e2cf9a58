import pytest

from engine import run
from engine.analysis.stress import stress_finding, stress_test, stressed_verdict
from tests.core.helpers import candles, random_bars
from tests.report.helpers import Bet, Fader, Quoter, market


def scenarios(result, new_strategy):
    return {outcome.scenario: outcome for outcome in stress_test(result, new_strategy)}


def test_each_scenario_is_the_run_with_those_settings():
    bars, start = random_bars(2, 200), "2024-02-01"
    given = {"maker_fee": 0.001, "taker_fee": 0.002, "slippage": 0.003, "epsilon": 0.004, "max_volume_share": 0.01}
    harsher = {
        "As configured": {},
        "Doubled fees": {"maker_fee": 0.002, "taker_fee": 0.004},
        "Slippage": {"slippage": 0.006},
        "Deeper trade-through": {"epsilon": 0.008},
        "Volume cap": {"max_volume_share": 0.005},
    }
    harsher["All together"] = {key: value for changes in harsher.values() for key, value in changes.items()}
    outcomes = scenarios(run(bars, Quoter, start=start, **given), Quoter)
    assert list(outcomes) == list(harsher)
    assert len({outcome.total_return for outcome in outcomes.values()}) == len(harsher)
    for scenario, changes in harsher.items():
        assert outcomes[scenario].total_return == run(bars, Quoter, start=start, **given | changes).total_return


def test_a_profit_that_lives_on_grazed_limits_is_exposed():
    bars = candles([[100, 100.51, 99.49, 100]] * 50)
    outcomes = scenarios(run(bars, Quoter), Quoter)
    assert outcomes["As configured"].total_return > 0.2
    assert outcomes["Deeper trade-through"].fills == 0
    assert stress_finding(list(outcomes.values())).endswith("2 of 5 scenarios: deeper trade-through, all together.")


def test_no_fee_a_rebate_and_a_fee_table_all_get_worse():
    bars = {"A": random_bars(1), "B": random_bars(2)}
    result = run(bars, Quoter, maker_fee=-0.001, taker_fee=0)
    assert scenarios(result, Quoter)["Doubled fees"].change == "maker_fee = 0.0005, taker_fee = 0.0005"
    doubled = scenarios(run(bars, Quoter, maker_fee={"A": 0.002}), Quoter)["Doubled fees"]
    assert doubled.total_return == run(bars, Quoter, maker_fee={"A": 0.004, "B": 0.001}, taker_fee=0.001).total_return


def test_bars_without_volume_skip_the_cap_and_say_so():
    outcomes = scenarios(run(random_bars(1).assign(volume=0.0), Bet, market_fill="close"), Bet)
    assert (outcomes["Volume cap"].total_return, outcomes["Volume cap"].change) == (
        None,
        "not run: a symbol has no volume",
    )
    assert outcomes["All together"].fills == 1
    assert outcomes["Fills at the next open"].total_return != outcomes["As configured"].total_return


@pytest.mark.parametrize(("fee", "finding"), [(0.0001, "edge"), (0.0018, "unproven")])
def test_an_edge_must_survive(fee, finding):
    result = run(market(0, 6000, memory=-0.4), Fader, taker_fee=fee, cash=1)
    assert result.verdict.finding == "edge"
    assert stressed_verdict(result.verdict, stress_test(result, Fader)).finding == finding
