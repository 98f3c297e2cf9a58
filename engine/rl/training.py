"""Trains one policy from one seed, and keeps the weights that did best on the validation bars."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from engine import __version__
from engine.config import Project
from engine.core.settings import BrokerSettings, settle
from engine.errors import UserError
from engine.market.tape import Tape
from engine.market.timeframes import format_timeframe
from engine.result import Result
from engine.rl import code, rewards
from engine.rl.bars import training_bars
from engine.rl.checkpoint import Point, load_checkpoint, save_checkpoint
from engine.rl.dqn import Dqn
from engine.rl.env import Env
from engine.rl.features import feature_names, load_features
from engine.rl.learner import Learner
from engine.rl.model_file import Card, Model, Period, save_model
from engine.rl.networks import Builder, check_own_network, choose_device, restored_network, weights_of
from engine.rl.observation import Observer
from engine.rl.policy import OUTPUTS, decider, numpy_network
from engine.rl.ppo import Ppo
from engine.rl.settings import Algo, DqnSettings, PpoSettings
from engine.rl.trading import Agent
from engine.rl.validation import Stage, known_before, settings_for, with_ready_features
from engine.simulation import simulate

_MOST_BUFFER_BYTES = 8 * 2**30
_ROUNDING_NOISE = 1e-12


@dataclass(frozen=True)
class Task:
    """`training` and `validation` are steps of the tape. With no validation steps, the last model is kept."""

    settings: PpoSettings | DqnSettings
    tape: Tape
    broker: BrokerSettings
    training: range
    validation: range
    base: Path | None = None  # the config's folder, where the user's own code is sought
    device: str = "cpu"

    @property
    def algo(self) -> Algo:
        return "ppo" if isinstance(self.settings, PpoSettings) else "dqn"


@dataclass(frozen=True)
class Trained:
    model: Model
    curve: list[Point]
    checkpoint: Path | None


def task_of(project: Project, algo: str, device: str = "cpu") -> Task:
    """As the project's config sets it."""
    validation, test = project.boundaries
    settings, base = getattr(project.config.train, algo), project.path.parent
    return Task(settings, project.tape, project.settings, range(validation), range(validation, test), base, device)


def train(
    algo: str,
    settings: PpoSettings | DqnSettings,
    tape: Tape,
    broker: BrokerSettings,
    training: range,
    validation: range,
    seed: int,
    out: Path,
    base: Path | None = None,
) -> Card:
    """Train quietly on one thread and write the model. No bar after the two ranges is read."""
    task = Task(settings, tape, broker, training, validation, base)
    if algo != task.algo:
        raise ValueError(f"{type(settings).__name__} are not settings for {algo!r}")
    model = train_seed(task, seed).model
    save_model(model, out)
    return model.card


def train_seed(
    task: Task, seed: int, checkpoints: Path | None = None, report: Callable[[Point, bool], None] | None = None
) -> Trained:
    """Resumes if the folder `checkpoints` holds this very run. `report` is given (point, was it resumed from)."""
    settings = task.settings
    with _repeatable(seed):
        learner, card = make_learner(task, seed)
        path = checkpoints / f"{_fingerprint(task, card)}.checkpoint" if checkpoints else None
        validation = with_ready_features(_stage(task, card, task.validation)) if task.validation else None
        curve: list[Point] = []
        kept = None
        if path and path.exists():
            curve, kept = load_checkpoint(path, learner)
            if report:
                report(curve[-1], True)
        while kept is None or learner.steps < settings.steps:
            stretch = math.ceil(settings.steps / settings.evaluations)
            figures = learner.learn(min((learner.steps // stretch + 1) * stretch, settings.steps))
            weights = weights_of(learner.network)
            if not all(np.isfinite(values).all() for values in weights.values()):
                raise UserError(f"training diverged by step {learner.steps:,}; lower train.{task.algo}.lr")
            score = _trade(task, Model(card, weights), validation).total_return if validation else None
            curve.append(Point(seed=seed, steps=learner.steps, validation_return=score, **figures))
            best = kept.card.validation_return if kept and settings.keep == "best" else None
            if kept is None or score is None or best is None or score >= best:
                kept = Model(msgspec.structs.replace(card, steps=learner.steps, validation_return=score), weights)
            if path:
                save_checkpoint(path, learner, curve, kept)
            if report:
                report(curve[-1], False)
    return Trained(kept, curve, path)


def make_learner(task: Task, seed: int) -> tuple[Learner, Card]:
    settings, tape = task.settings, task.tape
    if task.validation and task.validation.start < task.training.stop:
        raise ValueError(f"the validation steps, {task.validation}, must follow the training steps, {task.training}")
    features = feature_names(settings.features)
    dqn = settings if isinstance(settings, DqnSettings) else None
    bars = training_bars(
        tape,
        task.training,
        features,
        settings.obs_length,
        observe_position=dqn.observe_position if dqn else True,
        scale=settings.scale,
        base=task.base,
    )
    spec, broker = bars.observer.spec, settle(task.broker, tape)
    if settings.scale and spec.volatility < _ROUNDING_NOISE:
        raise UserError("the training bars all have one return, so no volatility to scale by; give bars that vary")
    _check_memory(task, spec.size)
    env = Env(
        bars,
        broker,
        settings.n_market,
        np.random.default_rng(seed),
        by_limit=dqn is None,
        by_unit=dqn is not None and dqn.size == "unit",
        max_episode_steps=settings.max_episode_steps,
        end_on_sale=isinstance(settings, PpoSettings) and settings.end_on_sale,
        reward=code.load_callable(settings.reward, task.base, rewards.BUILT_IN, "reward"),
    )
    builder = Builder(spec, settings.hidden, settings.network, task.base, choose_device(task.device))
    if settings.network:
        check_own_network(builder, OUTPUTS[task.algo])
    learner = Ppo(settings, env, builder) if isinstance(settings, PpoSettings) else Dqn(settings, env, builder)

    network = settings.network and code.portable(settings.network, task.base)
    reward = code.portable(settings.reward, task.base)
    own = filter(code.is_own, [*features, settings.network or ""])
    card = Card(
        algo=task.algo,
        observation=spec,
        network=network,
        size=dqn.size if dqn else "account",
        code={code.portable(name, task.base): code.digest(name, task.base) for name in own},
        symbols=tuple(tape.symbols),
        timeframe=format_timeframe(tape.bar_length),
        trained_on=Period.of(tape, task.training),
        selected_on=Period.of(tape, task.validation) if task.validation else None,
        broker=broker,
        seed=seed,
        settings=msgspec.to_builtins(settings) | {"features": spec.features, "network": network, "reward": reward},
    )
    return learner, card


def backtest(task: Task, model: Model, steps: range) -> Result:
    """The event-driven backtest of one of this task's models."""
    return _trade(task, model, _stage(task, model.card, steps))


def _stage(task: Task, card: Card, steps: range) -> Stage:
    functions = load_features(feature_names(task.settings.features), task.base)
    return Stage(known_before(task.tape, steps.stop), steps.start, Observer(card.observation, functions))


def _trade(task: Task, model: Model, stage: Stage) -> Result:
    card, network = model.card, task.settings.network
    predict = restored_network(model, task.base, "the model", network) if network else numpy_network(model.weights)
    agent = Agent().follow(stage.observer, decider(model, predict), card.size == "unit")
    broker = settings_for(card.broker, stage.tape)
    return simulate(agent, stage.tape, broker, stage.first_step, name=f"seed {card.seed}")


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """One thread, which is also the fastest at these sizes. The caller's torch is left as it was."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _check_memory(task: Task, inputs: int) -> None:
    settings = task.settings
    if isinstance(settings, PpoSettings):
        rows, keys = min(settings.rollout_steps * settings.n_market, settings.steps), "rollout_steps, n_market"
    else:
        rows, keys = 2 * min(settings.memory, settings.steps), "memory"
    if (needed := 4 * rows * inputs) > _MOST_BUFFER_BYTES:
        raise UserError(
            f"train.{task.algo} would keep {needed / 2**30:,.0f} GB of observations, and the limit is "
            f"{_MOST_BUFFER_BYTES // 2**30}; lower {keys} or obs_length"
        )


def _fingerprint(task: Task, card: Card) -> str:
    """Differs if anything that the run depends on does."""
    digest = hashlib.sha256(msgspec.json.encode([__version__, card]))
    if code.is_own(task.settings.reward):
        digest.update(code.digest(task.settings.reward, task.base).encode())
    for series in task.tape.until(max(task.training.stop, task.validation.stop)).series:
        for values in series.columns().values():
            if values.dtype != object:
                digest.update(values.tobytes())
    return digest.hexdigest()[:16]
