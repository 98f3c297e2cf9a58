from pathlib import Path

import numpy as np

from engine.cli import run_command
from engine.core.settings import broker_settings
from engine.market.tape import Tape
from engine.rl.env import Env, TrainingBars, fit_agent
from engine.rl.observation import ObservationSpec, load_features
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import Task

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
RELEASED = Path(__file__).parent / "released"
_BRIEF = {"n_market": 16, "obs_length": 4, "evaluations": 4, "keep": "best", "lr": 3e-4}
QUICK = {
    "ppo": PpoSettings(steps=4096, rollout_steps=64, batch_size=256, epoch=2, **_BRIEF),
    "dqn": DqnSettings(steps=2048, batch_size=32, target_interval=20, **_BRIEF),
}
STRATEGY = {"ppo": "ppo_limit", "dqn": "dqn_market"}


def make_bars(bars, orders="market", size="account", broker=None, steps=None, features=("candles",), **observing):
    """The training bars, and their observer."""
    tape = bars if isinstance(bars, Tape) else Tape.of(bars if isinstance(bars, dict) else {"X": bars})
    functions = [one if callable(one) else load_features([one], None)[0] for one in features]
    wanted = ObservationSpec(features=tuple(map(str, features)), **{"obs_length": 3} | observing)
    steps = steps or range(len(tape))
    spec, observer = fit_agent(tape, steps, broker_settings(broker or {}), wanted, functions, orders, size)
    return TrainingBars(tape, steps, spec, observer), observer


def make_env(bars, count=1, **options):
    own = {name: options.pop(name) for name in ("max_episode_steps", "end_on_sale", "reward") if name in options}
    prepared, observer = make_bars(bars, **options)
    return Env(prepared, count, np.random.default_rng(0), **own), observer


def make_task(settings, bars, base=None, **broker):
    """60% of the bars train, 20% validate, and the rest are left for a test."""
    tape = Tape.of(bars if isinstance(bars, dict) else {"X": bars})
    validation, test = len(tape) * 3 // 5, len(tape) * 4 // 5
    return Task(settings, tape, broker_settings(broker), range(validation), range(validation, test), base)


def same_weights(left, right):
    return left.weights.keys() == right.weights.keys() and all(
        np.array_equal(values, right.weights[name]) for name, values in left.weights.items()
    )


def status_of(main, *arguments):
    try:
        run_command(main, [str(argument) for argument in arguments])
    except SystemExit as end:
        return end.code or 0
