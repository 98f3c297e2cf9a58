import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import LookAheadError, UserError, run
from engine.market.tape import Tape
from engine.rl.actions import BUY, NOTHING, SELL
from engine.rl.env import sale_profit
from engine.rl.markets import wick
from engine.rl.observation import candles as candle_features
from engine.rl.observation import sigmoid_changes
from engine.rl.policy import Policy
from engine.rl.trading import Agent
from tests.core.helpers import candles, random_bars
from tests.rl.helpers import make_bars, make_env

# Each can afford a unit, and every order is above the minimum, so a run without fills is a fault.
BROKERS = st.fixed_dictionaries(
    {
        key: st.sampled_from(values)
        for key, values in {
            "cash": [1e5, 2000.0],
            "maker_fee": [0.0, 0.001, -0.0002],
            "taker_fee": [0.0, 0.002],
            "min_fee": [None, 1.0],
            "slippage": [0.0, 0.003],
            "epsilon": [0.0, 0.004],
            "gap_fill": ["open", "book", "limit"],
            "market_fill": ["next_open", "close"],
            "tick": [None, 0.05, 1.0],
            "lot": [None, 0.001, 1.0],
            "min_notional": [None, 20.0],
            "max_volume_share": [None, 0.02, 0.5],
            "allow_short": [False, True],
            "leverage": [1.0, 3.0],
            "borrow_rate": [0.0, 0.1],
            "cash_rate": [0.0, 0.03],
            "kind": ["spot", "perpetual"],
        }.items()
    }
).map(lambda broker: broker | {"borrow_rate": 0.0} if broker["kind"] == "perpetual" else broker)
SEEDS = st.integers(0, 2**32 - 1)


def eventful_bars(seed, count, kind, start="2024-01-01"):
    """With funding if they are a perpetual's, and else with a dividend and a split."""
    bars, rows = random_bars(seed, count, start=start), np.arange(count)
    if kind == "perpetual":
        return bars.assign(funding=np.where(rows % 3, 0.0, 0.001))
    bars.iloc[count // 2 :, :4] /= 2
    return bars.assign(cash_dividend=np.where(rows == 20, 1.5, 0.0), split_ratio=np.where(rows == count // 2, 2.0, 0.0))


def check_against_backtest(bars, broker, act, last, **options):
    """Plays one episode over all the bars, and then the same actions in a backtest."""
    env, observer = make_env(bars, broker=broker, **options)
    actions, observations, steps = [], [env.observations[0].copy()], []
    while not env.over:
        actions.append(act())
        env.step(*actions[-1] if isinstance(last, tuple) else [actions[-1]])
        observations.append(env.observations[0].copy())
        steps.append({name: values[0].copy() for name, values in vars(env.latest).items()})
    steps = pd.DataFrame(steps)

    script, seen, equities = iter(actions), [], []

    def predict(observation):
        seen.append(observation.copy())
        equities.append(agent.equity)
        return next(script, last)

    agent = Agent().follow(env.bars.spec, observer, Policy(predict))
    result = run(bars, agent, **broker)
    assert env.truncated.all()
    np.testing.assert_array_equal(seen, observations)
    assert equities[1:] == steps["equity"].tolist()
    assert steps["log_return"].sum() == pytest.approx(np.log(equities[-1] / equities[0]), abs=1e-12)

    fills = result.fills.merge(result.orders[["order_id", "time"]], on="order_id", suffixes=("", " placed"))
    fills = fills[fills["time placed"] < steps["time"].iloc[-1].tz_localize("UTC")]  # the env ends without that order
    assert len(fills) >= 5
    qty, price = (np.stack(steps[name]).reshape(len(steps), -1) for name in ("qty", "price"))
    for place, symbol in enumerate(env.bars.spec.symbols):
        own, traded = fills[fills["symbol"] == symbol if isinstance(bars, dict) else slice(None)], qty[:, place] != 0
        signed = own["qty"] * np.where(own["side"] == "buy", 1, -1)
        if len(own) == traded.sum():
            assert signed.tolist() == qty[traded, place].tolist()
            assert own["price"].tolist() == price[traded, place].tolist()
        else:  # a step of the env sums an order that traded both at a close and at the next open
            assert broker["market_fill"] == "close"
            assert signed.sum() == pytest.approx(qty[:, place].sum(), abs=1e-9)
    assert fills["fee"].sum() == pytest.approx(steps["fee"].sum())


@pytest.mark.parametrize(("orders", "size"), [("limit", "account"), ("market", "account"), ("market", "unit")])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=SEEDS, broker=BROKERS, window=st.sampled_from([0, 20]))
def test_the_env_and_the_backtest_agree_to_the_bit(orders, size, seed, broker, window):
    random = np.random.default_rng(seed)

    def act():
        return int(random.integers(3)), random.normal() if orders == "limit" else None

    bars = eventful_bars(seed, 120, broker["kind"])
    check_against_backtest(bars, broker, act, (NOTHING, None), orders=orders, size=size, volatility_window=window)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=SEEDS, broker=BROKERS)
def test_target_weights_agree_with_the_backtest_as_symbols_list_rest_and_end(seed, broker):
    random, kind = np.random.default_rng(seed), broker["kind"]
    bars = {
        "WHOLE": eventful_bars(seed, 60, kind),
        "LATE": eventful_bars(seed + 1, 45, kind, start="2024-01-16"),
        "GONE": eventful_bars(seed + 2, 30, kind),
        "RESTS": eventful_bars(seed + 3, 60, kind).iloc[np.arange(60) % 7 != 5],
    }
    check_against_backtest(bars, broker, lambda: random.normal(0.1, 0.3, 4), np.zeros(4), orders="weights")


@pytest.mark.parametrize(
    ("broker", "held"),
    [({}, [1.0, 0.0]), ({"allow_short": True}, [0.75, -0.25]), ({"allow_short": True, "leverage": 3}, [1.5, -0.5])],
)
def test_weights_are_fitted_to_what_the_account_allows(broker, held):
    bars = {symbol: wick(30, seed) for seed, symbol in enumerate("AB")}
    env, _ = make_env(bars, orders="weights", broker=broker | {"taker_fee": 0})
    env.step([1.5, -0.5])
    assert (env.latest.qty * env.latest.price / 100_000)[0] == pytest.approx(held)
    assert env.observations.reshape(2, -1)[:, -1] == pytest.approx(held, abs=0.03)


def test_a_wiped_out_account_ends_its_episode_with_a_finite_reward():
    bars = candles([[price] * 4 for price in (100, 101, 100, 100, 400, 400)])
    env, _ = make_env(bars, orders="weights", broker={"allow_short": True}, obs_length=1)
    rewards = [env.step([-1.0]).item() for _ in range(3)]
    assert env.terminated.item()
    assert rewards[-1] == pytest.approx(np.log(1e-6))


def test_a_reward_can_read_the_market_s_return_the_time_and_an_episode_s_start():
    bars, seen = wick(10), []

    def reward(step):
        seen.append((step.market_return.item(), pd.Timestamp(step.time[0], tz="UTC"), step.is_first.item()))
        return step.log_return - step.market_return

    env, _ = make_env(bars, reward=reward)
    changes = np.log(bars["close"]).diff()
    assert [env.step(NOTHING).item() for _ in range(2)] == pytest.approx(-changes.iloc[4:6].to_numpy())
    assert [row[1:] for row in seen] == [(bars.index[4], True), (bars.index[5], False)]


def test_a_watched_symbol_is_not_traded():
    tape = Tape.of({"A": wick(30), "VIX": wick(30, seed=1), "B": wick(30, seed=2)}, watch=["VIX"])
    for orders, markets in (("market", [["A"], ["B"]]), ("weights", [["A", "B"]])):
        assert [one.symbols for one in make_bars(tape, orders)[0].tapes] == markets


def test_a_round_trip_earns_the_log_of_its_prices_and_ends_the_published_episode():
    rows = [[101, 102, 100.5, 101], [101, 103, 100.5, 102], [102, 103, 99, 102], [102, 111, 101, 108], [108] * 4]
    fee = 5e-4
    broker = {"maker_fee": fee, "gap_fill": "limit"}
    env, _ = make_env(candles(rows), broker=broker, obs_length=1, orders="limit", end_on_sale=True)
    total = env.step(BUY, np.log(100 / 102) / env.volatility).item()
    assert not env.over
    total += env.step(SELL, np.log(110 / 102) / env.volatility).item()
    assert total == pytest.approx(np.log(110 / 100) + np.log(1 - fee) - np.log(1 + fee))
    assert (env.terminated.item(), env.truncated.item()) == (True, False)


def test_the_published_dqn_reward_is_the_oldest_unit_s_profit_and_never_a_loss():
    closes = [10, 10, 14, 12, 13, 13, 20, 20]
    broker = {"taker_fee": 0, "market_fill": "close"}
    bars = candles([[close] * 4 for close in closes])
    env, _ = make_env(bars, broker=broker, obs_length=1, size="unit", reward=sale_profit)
    rewards = [env.step(choice).item() for choice in (BUY, BUY, SELL, SELL, BUY, SELL)]
    assert rewards == [0, 0, 12 - 10, 0, 0, 20 - 13]


def test_the_published_state_survives_a_fall_that_overflows_exp():
    bars = pd.DataFrame({"close": [5000.0, 5001.0, 100.0]})
    assert sigmoid_changes(bars) == pytest.approx([0.5, 1 / (1 + np.exp(-1)), 0.0])


def test_an_observation_is_the_window_oldest_first_and_then_the_position():
    bars = random_bars(1, 30)
    env, _ = make_env(bars)
    env.step(BUY)
    table = candle_features(bars)
    scaled = (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0)
    assert env.observations[0] == pytest.approx([*scaled[2:5].ravel(), 1.0], rel=1e-5)


def test_episodes_cover_every_symbol_s_bars_evenly_and_never_cross_between_symbols():
    bars = {"A": random_bars(1, 40), "B": random_bars(2, 25, start="2024-01-16") * 50, "NEW": random_bars(3, 2)}
    env, _ = make_env(bars, 256, broker={"taker_fee": {"B": 0.01}}, max_episode_steps=8)
    known = {symbol: np.log(one["close"]).diff().iloc[4:] for symbol, one in bars.items()}
    visited = []
    for _ in range(300):
        env.step(BUY)
        visited += env.latest.market_return.round(9).tolist()
        bought = env.latest.qty > 0
        rates = env.latest.fee[bought] / (env.latest.qty * env.latest.price)[bought]
        assert np.allclose(rates, np.where(env.latest.price[bought] > 1000, 0.01, 0.0005))
        assert np.abs(env.latest.log_return).max() < 0.2
        env.restart()
    visits, offered = pd.Series(visited).value_counts(), pd.concat(known.values()).round(9).value_counts()
    assert sorted(visits.index) == sorted(offered.index)
    assert (visits / offered).min() > 0.85 * (visits / offered).max()


def test_twice_the_moves_look_the_same_in_trailing_volatilities():
    bars = wick(300)
    _, observer = make_bars(bars, volatility_window=50)
    wild = bars.assign(**{name: bars[name] ** 2 for name in ("open", "high", "low", "close")})
    assert observer.table(wild)[50:, :-1] == pytest.approx(observer.table(bars)[50:, :-1], abs=1e-5)
    assert observer.volatility(wild)[50:] == pytest.approx(2 * observer.volatility(bars)[50:])
    assert observer.volatility(bars)[-1] == pytest.approx(np.sqrt((np.log(bars["close"]).diff()[-50:] ** 2).mean()))


def test_a_column_of_the_bars_is_a_feature_by_its_name():
    bars = wick(40).assign(pred=np.arange(40.0))
    env, _ = make_env(bars, features=("pred",), obs_length=2)
    assert env.observations[0, :2] == pytest.approx((np.arange(2) - 19.5) / np.arange(40).std())


def test_scaling_comes_from_the_training_bars_alone():
    calm = random_bars(1, 100)
    wild = calm.copy()
    wild.iloc[60:] *= 9
    specs = [make_bars(one, steps=range(60), volatility_window=9)[1].spec for one in (calm, wild)]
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
        make_bars(random_bars(1, 100), features=(feature,), obs_length=5)


@pytest.mark.parametrize(("reward", "message"), [(lambda step: 0.0, "shape"), (lambda step: step.qty * np.nan, "NaN")])
def test_an_unusable_reward_is_refused(reward, message):
    env, _ = make_env(random_bars(1), 4, reward=reward)
    with pytest.raises(UserError, match=message):
        env.step(BUY)
