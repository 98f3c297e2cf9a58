"""The env, both trainers and a trained policy's backtest, beside gym-anytrading and Stable-Baselines3.

    python -m benchmarks.rl_speed [env] [portfolio] [ppo] [dqn] [policy]

Both sides run on one thread with the same networks (ReLU), and neither is timed while it sets up or validates.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from gym_anytrading.envs import StocksEnv
from msgspec.structs import replace
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from threadpoolctl import threadpool_limits

from benchmarks.harness import Comparison, race, report, seeded_bars
from engine import load_strategy, run
from engine.core.settings import BrokerSettings
from engine.market.tape import Tape
from engine.rl.learner import Learner
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import Task, make_learner, train

BARS = seeded_bars(100_000)
ENVS, ROLLOUT = 128, 256
PPO_SETTINGS = PpoSettings(
    steps=10**9,
    n_market=ENVS,
    rollout_steps=ROLLOUT,
    batch_size=1024,
    epoch=5,
    hidden=(64, 64),
    obs_length=30,
    keep="last",
)
PPO_WINDOW = 45  # the peer has two features a bar and we have three, so both have about 90 inputs
PPO_NETWORK = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}, "activation_fn": torch.nn.ReLU}


def peer_env(window: int, bars: int = 20_000) -> StocksEnv:
    return StocksEnv(BARS.iloc[:bars].rename(columns=str.title), window, (window, bars))


def learner(settings: PpoSettings | DqnSettings, symbols: int = 1) -> Learner:
    tape = Tape.of({f"walk {seed}": seeded_bars(len(BARS), seed) for seed in range(symbols)})
    task = Task(settings, tape, BrokerSettings(), range(len(BARS)), range(0))
    return make_learner(task, seed=0)[0]


def env_steps() -> Comparison:
    random, rounds = np.random.default_rng(0), 4096
    actions = list(zip(random.integers(3, size=(rounds, ENVS)), random.normal(0, 1, (rounds, ENVS)), strict=True))
    return stepping("Env steps, window 30, 128 envs", learner(PPO_SETTINGS), actions, 30)


def portfolio_steps() -> Comparison:
    """Every step trades all ten symbols to new weights."""
    actions = [(weights,) for weights in np.random.default_rng(0).random((256, ENVS, 10)) / 5]
    ours = learner(replace(PPO_SETTINGS, orders="weights"), symbols=10)
    return stepping("Portfolio env steps, 10 symbols, window 30, 128 envs", ours, actions, 3)


def stepping(workload: str, trainer: Learner, actions: list[tuple[np.ndarray, ...]], target: float) -> Comparison:
    env, peer = trainer.env, peer_env(30)
    peer_actions = np.random.default_rng(0).integers(2, size=19_000).tolist()

    def ours() -> None:
        for action in actions:
            env.step(*action)
            env.restart()

    def theirs() -> None:
        peer.reset()
        for action in peer_actions:
            peer.step(action)

    peers = {"gym-anytrading": (len(peer_actions), theirs)}
    return race(workload, "steps/s", target, (len(actions) * ENVS, ours), peers)


def ppo_training() -> Comparison:
    steps, ours = ENVS * ROLLOUT, learner(PPO_SETTINGS)
    envs = DummyVecEnv([lambda: peer_env(PPO_WINDOW)] * ENVS)
    peer = PPO("MlpPolicy", envs, n_steps=ROLLOUT, batch_size=1024, n_epochs=5, policy_kwargs=PPO_NETWORK, seed=0)
    return training("PPO end to end", 2.5, steps, ours, peer)


def training(workload: str, target: float, steps: int, ours: Learner, peer: PPO | DQN) -> Comparison:
    peers = {"Stable-Baselines3": (steps, lambda: peer.learn(steps, reset_num_timesteps=False))}
    return race(workload, "steps/s", target, (steps, lambda: ours.learn(ours.steps + steps)), peers)


def dqn_training() -> Comparison:
    steps = 1000
    ours = learner(DqnSettings(steps=10**6, n_market=1, hidden=(64, 32, 8), batch_size=32, obs_length=60, keep="last"))
    network = {"net_arch": [64, 32, 8]}
    peer = DQN(
        "MlpPolicy", peer_env(30), batch_size=32, train_freq=1, learning_starts=32, policy_kwargs=network, seed=0
    )
    # Past the first steps, on which neither trains.
    ours.learn(100)
    peer.learn(100)
    return training("DQN, a gradient step per env step", 3, steps, ours, peer)


def policy_backtest() -> Comparison:
    """Ours has hardly trained, so it places an order on most bars."""
    peer_steps, env = 4000, peer_env(PPO_WINDOW)
    peer = PPO("MlpPolicy", env, policy_kwargs=PPO_NETWORK, seed=0)

    def theirs() -> None:
        observation, _ = env.reset()
        for _ in range(peer_steps):
            observation, *_ = env.step(peer.predict(observation, deterministic=True)[0])

    with tempfile.TemporaryDirectory() as folder:
        model, free = Path(folder, "ppo.safetensors"), BrokerSettings(maker_fee=-0.001, taker_fee=0.0)
        settings = replace(PPO_SETTINGS, steps=ENVS * ROLLOUT)
        train("ppo", settings, Tape.of({"walk": BARS}), free, range(len(BARS)), range(0), 0, model)
        orders = len(run(BARS, load_strategy("ppo_limit", model=model)).ledger.orders)
        workload = f"A trained policy over bars, with an order on {orders / len(BARS):.0%} of them"
        ours = (len(BARS), lambda: run(BARS, load_strategy("ppo_limit", model=model)).final_equity)
        return race(workload, "bars/s", 20, ours, {"Stable-Baselines3": (peer_steps, theirs)})


WORKLOADS = {
    "env": env_steps,
    "portfolio": portfolio_steps,
    "ppo": ppo_training,
    "dqn": dqn_training,
    "policy": policy_backtest,
}


def comparisons(names: tuple[str, ...] = tuple(WORKLOADS)) -> Iterator[Comparison]:
    torch.set_num_threads(1)
    for name in names:
        with threadpool_limits(1):
            comparison = WORKLOADS[name]()
        yield comparison


if __name__ == "__main__":
    report(comparisons(tuple(sys.argv[1:] or WORKLOADS)))
