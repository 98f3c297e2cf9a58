import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from engine import UserError, load_strategy, run
from engine.plugins import load_attribute
from engine.rl.gym import TradingEnv, TradingVectorEnv
from engine.rl.markets import revert, wick
from engine.rl.observation import returns

pytestmark = pytest.mark.parametrize("orders", ["market", "limit", "weights"])


@pytest.mark.filterwarnings("error")
def test_check_env_passes_without_a_warning(orders, bars):
    check_env(gymnasium.make("candlebus/Trading-v0", bars=bars, orders=orders).unwrapped)


def test_the_vector_env_is_the_single_env_under_gymnasium_s_own_vectoriser(orders, bars):
    options = {"orders": orders, "obs_length": 2, "max_episode_steps": 7}
    ours = TradingVectorEnv(bars, 1, **options)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: TradingEnv(bars, **options)])
    assert (ours.action_space, ours.observation_space) == (theirs.action_space, theirs.observation_space)
    np.testing.assert_equal(ours.reset(seed=4), theirs.reset(seed=4))
    ours.action_space.seed(0)
    for _ in range(40):
        actions = ours.action_space.sample()
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))


def test_each_episode_s_rewards_sum_to_its_log_return(orders, bars):
    options = {"bars": bars.iloc[:60], "orders": orders, "obs_length": 2, "max_episode_steps": 20}
    envs = RecordEpisodeStatistics(gymnasium.make_vec("candlebus/Trading-v0", 16, **options))
    assert isinstance(envs.unwrapped, TradingVectorEnv)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    episodes = 0
    for _ in range(100):
        observations, _, _, ended, info = envs.step(envs.action_space.sample())
        assert observations in envs.observation_space
        if ended.any():
            episodes += ended.sum()
            assert info["episode"]["r"][ended] == pytest.approx(np.log(info["equity"][ended] / 100_000), abs=1e-12)
    assert episodes > 64


def test_a_stable_baselines_agent_trades_in_a_backtest_as_in_the_env(orders):
    bars = revert(400)
    env = TradingEnv(bars, orders=orders, obs_length=2, max_episode_steps=0, taker_fee=0.0)
    agent = PPO("MlpPolicy", env, n_steps=256, n_epochs=2, seed=0, device="cpu").learn(512)

    def act(observation):
        return agent.predict(observation)[0]

    agent.set_random_seed(1)
    (observation, info), over = env.reset(), False
    while not over:
        observation, _, _, over, info = env.step(act(observation))
    agent.set_random_seed(1)
    result = run(bars, env.strategy(act), taker_fee=0.0)
    assert len(result.fills) > 10
    assert result.final_equity == info["equity"]
    assert "Not out of sample" in result.notes[0]


def test_mistakes_are_named(orders, bars):
    with pytest.raises(UserError, match="taker_fee"):
        TradingEnv(bars, orders=orders, takerfee=0.1)
    with pytest.raises(UserError, match="did you mean 'obs_length'"):
        TradingEnv(bars, orders=orders, obs_len=3)
    for option, value in (("features", []), ("features", bars), ("reward", None)):
        with pytest.raises(UserError, match=f"{option} must be a name or a function"):
            TradingEnv(bars, orders=orders, **{option: value})
    env = TradingEnv(bars, orders=orders, max_episode_steps=1)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="actions must be"):
        env.step([1, 1, 1])
    with pytest.raises(ValueError, match="actions must be"):
        env.step(3 if orders == "market" else np.full(env.action_space.shape, np.nan))
    env.step(env.action_space.sample())
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_as_the_original_does(duplicate, orders, bars):
    original = TradingVectorEnv({"a": bars[:300], "b": bars[200:] * 3}, 8, orders=orders, max_episode_steps=5)
    original.reset(seed=0)
    original.action_space.seed(0)
    original.step(original.action_space.sample())
    twin = duplicate(original)
    for _ in range(12):
        actions = original.action_space.sample()
        np.testing.assert_equal(twin.step(actions), original.step(actions))


def test_a_reset_mask_leaves_the_other_episodes_running(orders, bars):
    envs = TradingVectorEnv(bars, 2, orders=orders)
    before, _ = envs.reset(seed=0)
    after, _ = envs.reset(options={"reset_mask": np.array([True, False])})
    assert (before == after).all(axis=1).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_stable_baselines_can_make_the_env_by_its_id(orders, bars):
    envs = make_vec_env("candlebus/Trading-v0", 2, env_kwargs={"bars": bars, "orders": orders})
    assert envs.reset().shape == (2, 91)


def test_an_agent_s_other_fees_are_noted(orders, bars):
    env = TradingEnv(bars.iloc[:500], orders=orders, taker_fee=0.002)
    strategy = env.strategy(lambda observation: np.zeros(env.action_space.shape))
    assert run(bars, strategy, start=bars.index[500], taker_fee=0.002).notes == []
    assert run(bars, strategy, start=bars.index[500], taker_fee=0.0).notes == [
        "The model was trained with taker_fee 0.002; this run has 0."
    ]


def test_an_agent_refuses_another_timeframe(orders, bars):
    env = TradingEnv(bars, orders=orders)
    with pytest.raises(UserError, match="the agent was trained on"):
        run(bars.iloc[::7], env.strategy(lambda observation: env.action_space.sample()))


def test_a_saved_env_observes_and_acts_alike_on_later_bars_and_from_a_config(orders, bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    action = {"market": "1 if side > 0 else 2", "limit": "[side, -0.2 * side]", "weights": "[side]"}[orders]
    (tmp_path / "mine.py").write_text(
        "def trend(bars):\n    return bars['close'].pct_change(5)\n\n"
        "def act(seen):\n    side = 1.0 if seen[-2] < 0 else -1.0\n"
        f"    return {action}\n"
    )
    options = {"orders": orders, "features": [returns, "mine.py:trend"], "obs_length": 2, "volatility_window": 20}
    training = TradingEnv(bars.iloc[:500], taker_fee=0.001, **options)
    training.save("agent.json")
    result = run(
        bars, load_strategy("gym_agent", spec="agent.json", act="mine.py:act"), start=bars.index[500], taker_fee=0.001
    )
    assert len(result.fills) > 20
    assert result.notes == []
    for like in (training, "agent.json"):
        env = TradingEnv(bars, like=like, start=bars.index[500], max_episode_steps=0)
        (observation, info), over = env.reset(), False
        while not over:
            observation, _, _, over, info = env.step(load_attribute("mine.py:act")(observation))
        assert info["equity"] == result.final_equity

    with pytest.raises(UserError, match="`like` already sets obs_length"):
        TradingEnv(bars, like="agent.json", obs_length=3)
    with pytest.raises(UserError, match="is not as an env wrote it"):
        training.save("mine.py")
    with pytest.raises(UserError, match="cannot be found again by its name"):
        TradingEnv(bars, features=lambda bars: bars["close"].diff()).save("other.json")


def test_stable_baselines_steps_the_vector_env_as_it_would_single_ones(orders, bars):
    symbols = {"A": bars, "B": wick(1000, seed=1)}
    options = {"orders": orders, "obs_length": 2, "max_episode_steps": 5}
    ours = TradingVectorEnv(symbols, 1, **options).for_stable_baselines()
    theirs = DummyVecEnv([lambda: TradingEnv(symbols, **options)])
    ours.seed(3), theirs.seed(3), ours.action_space.seed(0)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for _ in range(20):
        actions = np.array([ours.action_space.sample()])
        (*one, (info,)), (*other, (expected,)) = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(one, other)
        np.testing.assert_equal({"TimeLimit.truncated": False} | info, expected)
    envs = TradingVectorEnv(symbols, 8, **options).for_stable_baselines()
    assert PPO("MlpPolicy", envs, n_steps=16, n_epochs=1, device="cpu").learn(128).num_timesteps == 128


def test_only_weights_can_short(orders, bars, recwarn):
    env = TradingEnv(bars, orders=orders, allow_short=True)
    if orders == "weights":
        env.reset(seed=0)
        assert env.step([-0.5])[4]["position"] < 0
        assert not recwarn
    else:
        assert "makes no use of allow_short" in str(recwarn.pop().message)
