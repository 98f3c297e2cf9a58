import numpy as np
import pandas as pd
import pytest

from engine import LookAheadError, UserError, run
from engine.market.tape import Tape
from engine.rl.actions import BUY, NOTHING, SELL
from engine.rl.bars import training_bars
from engine.rl.features import candles as candle_features
from engine.rl.features import sigmoid_changes
from engine.rl.rewards import sale_profit
from engine.rl.trading import Agent
from tests.core.helpers import candles, random_bars
from tests.rl.helpers import make_env

BROKER_CHOICES = {
    "cash": [150.0, 1000.0, 1e5],
    "maker_fee": [0.0, 0.001, -0.0002],
    "taker_fee": [0.0, 0.002],
    "slippage": [0.0, 0.003],
    "epsilon": [0.0, 0.004],
    "gap_fill": ["open", "book", "limit"],
    "market_fill": ["next_open", "close"],
    "tick": [None, 0.05, 1.0],
    "lot": [None, 0.001, 1.0],
    "min_notional": [None, 120.0],
    "max_volume_share": [None, None, 0.02, 0.5],
    "allow_short": [False, False, True],
    "leverage": [1.0, 1.0, 3.0],
}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("by_limit", "by_unit"), [(True, False), (False, False), (False, True)])
def test_the_env_and_the_backtest_agree_to_the_bit(seed, by_limit, by_unit):
    random = np.random.default_rng(seed)
    broker = {key: values[random.integers(len(values))] for key, values in BROKER_CHOICES.items()}
    broker |= {"leverage": 1.0} if by_unit else {}
    bars = random_bars(seed, 120)
    env, prepared = make_env(bars, broker=broker, by_limit=by_limit, by_unit=by_unit)
    first = env.spec.warmup
    actions = [(int(random.integers(3)), random.normal(0, 0.02)) for _ in range(len(bars) - first - 1)]

    observations, steps, rewards = [env.observations[0].copy()], [], []
    for choice, theta in actions:
        rewards.append(env.step(choice, theta).item())
        observations.append(env.observations[0].copy())
        steps.append({name: values.item() for name, values in vars(env.latest).items()})
    steps = pd.DataFrame(steps)
    assert env.truncated.all()

    script, seen, equities = iter([*actions, (NOTHING, 0.0)]), [], []

    def decide(observation, position):
        seen.append(observation.copy())
        equities.append(agent.equity)
        choice, theta = next(script)
        return choice, theta if by_limit else None

    agent = Agent().follow(prepared.observer, decide, by_unit)
    result = run(bars, agent, **broker)

    assert np.array_equal(seen, observations)
    assert equities[1:] == steps["equity"].tolist()
    assert result.final_equity == steps["equity"].iloc[-1]
    assert sum(rewards) == pytest.approx(np.log1p(result.total_return), abs=1e-12)
    fills, filled = result.fills, steps[steps["qty"] != 0]
    if fills["order_id"].is_unique:
        assert (fills["qty"] * np.where(fills["side"] == "buy", 1, -1)).tolist() == filled["qty"].tolist()
        assert fills["price"].tolist() == filled["price"].tolist()
        assert fills["fee"].tolist() == filled["fee"].tolist()
    else:  # the volume cap split an order between a close and the next open, which is one step of the env
        orders = fills.assign(value=fills["qty"] * fills["price"]).groupby("order_id")[["value", "fee"]].sum()
        assert np.allclose(orders, np.column_stack([filled["qty"].abs() * filled["price"], filled["fee"]]))
    assert len(fills) or broker["cash"] < 1000 or by_unit


def test_a_round_trip_earns_the_log_of_its_prices_and_ends_the_published_episode():
    rows = [[101, 102, 100.5, 101], [101, 103, 100.5, 102], [102, 103, 99, 102], [102, 111, 101, 108], [108] * 4]
    fee = 5e-4
    broker = {"maker_fee": fee, "gap_fill": "limit"}
    env, _ = make_env(candles(rows), broker=broker, obs_length=1, by_limit=True, end_on_sale=True)
    total = env.step(BUY, np.log(100 / 102)).item()
    assert not env.over
    total += env.step(SELL, np.log(110 / 102)).item()
    assert total == pytest.approx(np.log(110 / 100) + np.log(1 - fee) - np.log(1 + fee))
    assert (env.terminated.item(), env.truncated.item()) == (True, False)


def test_the_published_dqn_reward_is_the_oldest_unit_s_profit_and_never_a_loss():
    closes = [10, 10, 14, 12, 13, 13, 20, 20]
    broker = {"taker_fee": 0, "market_fill": "close"}
    bars = candles([[close] * 4 for close in closes])
    env, _ = make_env(bars, broker=broker, obs_length=1, by_limit=False, by_unit=True, reward=sale_profit)
    rewards = [env.step(choice).item() for choice in (BUY, BUY, SELL, SELL, BUY, SELL)]
    assert rewards == [0, 0, 12 - 10, 0, 0, 20 - 13]


def test_the_published_state_survives_a_fall_that_overflows_exp():
    bars = pd.DataFrame({"close": [5000.0, 5001.0, 100.0]})
    assert sigmoid_changes(bars) == pytest.approx([0.5, 1 / (1 + np.exp(-1)), 0.0])


def test_an_observation_is_the_window_oldest_first_and_then_the_position():
    bars = random_bars(1, 30)
    env, _ = make_env(bars, by_limit=False)
    env.step(BUY)
    table = candle_features(bars)
    scaled = (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0)
    assert env.observations[0] == pytest.approx([*scaled[2:5].ravel(), 1.0], rel=1e-5)


def test_episodes_cover_every_symbol_s_bars_evenly_and_never_cross_between_symbols():
    bars = {"A": random_bars(1, 40), "B": random_bars(2, 25, start="2024-01-16") * 50, "NEW": random_bars(3, 2)}
    env, prepared = make_env(bars, 256, broker={"taker_fee": {"B": 0.01}}, by_limit=False, max_episode_steps=8)
    visits = np.zeros(len(prepared.prices))
    for _ in range(300):
        np.add.at(visits, env.episodes["row"], 1)
        env.step(BUY)
        bought, in_b = env.latest.qty > 0, env.episodes["row"] >= 40
        rates = env.latest.fee[bought] / (env.latest.qty * env.latest.price)[bought]
        assert np.allclose(rates, np.where(in_b[bought], 0.01, 0.0005))
        assert np.abs(env.latest.log_return).max() < 0.2
        env.restart()
    assert np.flatnonzero(visits).tolist() == [*range(3, 39), *range(43, 64)]
    assert visits[visits > 0].min() > 0.85 * visits.max()


def test_scaling_comes_from_the_training_bars_alone():
    calm = random_bars(1, 100)
    wild = calm.copy()
    wild.iloc[60:] *= 9
    specs = [training_bars(Tape.of({"X": one}), range(60), ("candles",), 5).observer.spec for one in (calm, wild)]
    assert specs[0] == specs[1]


@pytest.mark.parametrize(
    ("feature", "error", "message"),
    [
        (lambda bars: bars["close"].shift(-1), LookAheadError, "look-ahead"),
        (lambda bars: bars["close"] / bars["close"].mean(), LookAheadError, "look-ahead"),
        (lambda bars: bars["close"].rolling(500).mean(), UserError, "no training bar has a value"),
        (lambda bars: bars["close"].rolling(98).mean(), UserError, "too few"),
        (lambda bars: bars["close"].to_numpy()[1:], UserError, "one value per bar"),
        ("candels", UserError, "did you mean 'candles'"),
    ],
)
def test_unusable_features_are_refused(feature, error, message):
    with pytest.raises(error, match=message):
        training_bars(Tape.of({"X": random_bars(1, 100)}), range(100), (feature,), 5)


@pytest.mark.parametrize(("reward", "message"), [(lambda step: 0.0, "shape"), (lambda step: step.qty * np.nan, "NaN")])
def test_an_unusable_reward_is_refused(reward, message):
    env, _ = make_env(random_bars(1), 4, by_limit=False, reward=reward)
    with pytest.raises(UserError, match=message):
        env.step(BUY)
