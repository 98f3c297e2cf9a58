from pathlib import Path

import numpy as np

from engine.cli import run_command
from engine.core.settings import broker_settings, settle
from engine.market.tape import Tape
from engine.rl.bars import training_bars
from engine.rl.env import Env
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import Task

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
QUICK = {
    "ppo": PpoSettings(steps=4096, n_market=16, rollout_steps=64, batch_size=256, epoch=2, obs_length=4, evaluations=4),
    "dqn": DqnSettings(steps=2048, n_market=16, batch_size=32, obs_length=4, target_interval=20, evaluations=4),
}


def make_env(bars, count=1, seed=0, broker=None, obs_length=3, **options):
    tape = Tape.of(bars if isinstance(bars, dict) else {"X": bars})
    prepared = training_bars(tape, range(len(tape)), ("candles",), obs_length)
    settings = settle(broker_settings(broker or {}), tape)
    return Env(prepared, settings, count, np.random.default_rng(seed), **options), prepared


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
