"""Trains one policy from one seed, and decides whether the network or a simple rule is to be kept."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from engine import __version__
from engine.analysis.settings import DEFAULT_RUN, RunSettings
from engine.config import Project
from engine.core.settings import BrokerSettings
from engine.errors import UserError
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.result import Result
from engine.rl import code
from engine.rl.checkpoint import load_checkpoint, save_checkpoint
from engine.rl.curves import Point
from engine.rl.dqn import Dqn
from engine.rl.env import REWARDS, Env, TrainingBars, fit_agent
from engine.rl.learner import Learner
from engine.rl.model_file import Card, Model, Period, save_model
from engine.rl.networks import Builder, check_own_network, choose_device, weights_of
from engine.rl.observation import ObservationSpec, Observer, Values, as_known, load_features
from engine.rl.policy import output_count
from engine.rl.ppo import Ppo
from engine.rl.rules import Rule, best_rule, is_evidence, log_returns
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.trading import Agent, load_policy
from engine.simulation import simulate

_MOST_BUFFER_BYTES = 8 * 2**30
_GROUP = 4  # episodes of target weights that run on the same bars, so that PPO can compare their actions
_HELD_BACK = 0.2  # of the training bars, for evidence, when there are no validation bars


@dataclass(frozen=True)
class Task:
    """`training` and `validation` are steps of the tape."""

    settings: PpoSettings | DqnSettings
    tape: Tape
    broker: BrokerSettings
    training: range
    validation: range
    base: Path | None = None  # the config's folder, where the user's own code is sought
    device: str = "cpu"
    run: RunSettings = DEFAULT_RUN

    def with_validation(self) -> "Task":
        """Evidence needs bars that the network has not learned from."""
        if self.validation or self.settings.keep != "evidence":
            return self
        cut = len(self.training) - int(len(self.training) * _HELD_BACK)
        return dataclasses.replace(self, training=self.training[:cut], validation=self.training[cut:])


@dataclass(frozen=True)
class Trained:
    model: Model
    network: Model  # the same, unless a simple rule took its place
    curve: list[Point]
    checkpoint: Path | None


def task_of(project: Project, algo: str, device: str = "cpu") -> Task:
    """As the project's config sets it."""
    validation, test = project.boundaries
    settings, parts = getattr(project.config.train, algo), (range(validation), range(validation, test))
    task = Task(settings, project.tape, project.settings, *parts, project.path.parent, device, project.run)
    return task.with_validation()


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
    if algo != settings.algo:
        raise ValueError(f"{type(settings).__name__} are not settings for {algo!r}")
    model = train_seed(Task(settings, tape, broker, training, validation, base).with_validation(), seed).model
    save_model(model, out)
    return model.card


def train_seed(
    task: Task, seed: int, checkpoints: Path | None = None, report: Callable[[Point, bool], None] | None = None
) -> Trained:
    """Resumes if the folder `checkpoints` holds this very run. `report` is given (point, was it resumed from)."""
    settings, replace = task.settings, msgspec.structs.replace
    with _repeatable(seed):
        learner, card, rule = make_learner(task, seed)
        path = checkpoints / f"{_fingerprint(task, card)}.checkpoint" if checkpoints else None
        validate = _validator(task, card) if task.validation else None
        curve: list[Point] = []
        kept = None
        if path and path.exists():
            curve, kept = load_checkpoint(path, learner)
            if report:
                report(curve[-1], True)
        while kept is None or learner.steps < settings.steps:
            stretch = math.ceil(settings.steps / settings.evaluations)
            figures = learner.learn(min((learner.steps // stretch + 1) * stretch, settings.steps))
            model = Model(
                replace(card, steps=learner.steps, temperature=learner.temperature), weights_of(learner.network)
            )
            if not all(np.isfinite(values).all() for values in model.weights.values()):
                raise UserError(f"training diverged by step {learner.steps:,}; lower train.{settings.algo}.lr")
            score = validate(model).total_return if validate else None
            curve.append(Point(seed=seed, steps=learner.steps, validation_return=score, **figures))
            best = kept.card.validation_return if kept and settings.keep == "best" else None
            if kept is None or score is None or best is None or score >= best:
                kept = _scored(model, score)
            if path:
                save_checkpoint(path, learner, curve, kept)
            if report:
                report(curve[-1], False)
        if rule and validate:
            own, simple = validate(kept), validate(rule.model(card))
            if not is_evidence(log_returns(own) - log_returns(simple), log_returns(own.holding)):
                return Trained(_scored(rule.model(card), simple.total_return), kept, curve, path)
    return Trained(kept, kept, curve, path)


def make_learner(task: Task, seed: int) -> tuple[Learner, Card, Rule | None]:
    """With the card of its models, and the simple rule that they must beat, if any."""
    settings, tape, base = task.settings, task.tape, task.base
    if task.validation and task.validation.start < task.training.stop:
        raise ValueError(f"the validation steps, {task.validation}, must follow the training steps, {task.training}")
    wanted = ObservationSpec(
        features=tuple(code.portable(name, base) for name in settings.feature_names),
        obs_length=settings.obs_length,
        observe_position=settings.observe_position,
        volatility_window=settings.volatility_window * settings.scale,
    )
    functions = load_features(settings.feature_names, base)
    spec, observer = fit_agent(
        tape, task.training, task.broker, wanted, functions, settings.orders, settings.size, settings.scale
    )
    _check_memory(settings, observer.spec.size)
    bars = TrainingBars(tape, task.training, spec, observer)
    env = Env(
        bars,
        settings.n_market,
        np.random.default_rng(seed),
        max_episode_steps=settings.max_episode_steps,
        end_on_sale=settings.end_on_sale,
        reward=code.load_callable(settings.reward, base, REWARDS, "reward"),
        group=math.gcd(settings.n_market, _GROUP) if spec.bounds else 1,
    )
    builder = Builder(observer.spec, settings.hidden, settings.network, base, choose_device(task.device))
    if settings.network:
        check_own_network(builder, output_count(spec.orders, observer.spec))
    rule = best_rule(bars) if settings.keep == "evidence" else None
    learner = (
        Ppo(settings, env, builder, rule.outputs if rule else ())
        if isinstance(settings, PpoSettings)
        else Dqn(settings, env, builder)
    )

    network = settings.network and code.portable(settings.network, base)
    names = {"features": wanted.features, "network": network, "reward": code.portable(settings.reward, base)}
    spec = msgspec.structs.replace(
        spec,
        code=code.digests([*settings.feature_names, settings.network or ""], base),
        selected_on=Period.of(tape, task.validation) if task.validation else None,
    )
    recorded = msgspec.to_builtins(settings) | names
    return (
        learner,
        Card(**msgspec.structs.asdict(spec), algo=settings.algo, network=network, seed=seed, settings=recorded),
        rule,
    )


def backtest(task: Task, model: Model, steps: range) -> Result:
    """The ordinary backtest of one of this task's models."""
    return _trade(task, model, _observer(task, model.card), task.tape.until(steps.stop), steps.start)


def _trade(task: Task, model: Model, observer: Observer, tape: Tape, first_step: int) -> Result:
    card = model.card
    agent = Agent().follow(card, observer, load_policy(model, task.base, "the model", task.settings.network))
    return simulate(agent, tape, task.broker, first_step, name=f"seed {card.seed}", run=task.run)


def _observer(task: Task, card: Card) -> Observer:
    return Observer(card.observation, load_features(task.settings.feature_names, task.base))


def _scored(model: Model, validation_return: float | None) -> Model:
    return Model(msgspec.structs.replace(model.card, validation_return=validation_return), model.weights)


class _ReadyObserver(Observer):
    """Reads what an observer has already worked out from columns of the bars."""

    def table(self, bars: pd.DataFrame) -> Values:
        return bars[[f"feature {column}" for column in range(self.spec.columns + 1)]].to_numpy()


def _validator(task: Task, card: Card) -> Callable[[Model], Result]:
    """Backtests models on the validation bars. Their features, which may be slow, are computed once."""
    observer, tape, series = _observer(task, card), task.tape.until(task.validation.stop), []
    for one in tape.series:
        table = as_known(observer.table, one) if len(one) else np.empty((0, card.observation.columns + 1))
        ready = {f"feature {column}": values for column, values in enumerate(table.T)}
        series.append(BarSeries(one.symbol, one.columns() | ready))
    tape, observer = tape.with_series(series), _ReadyObserver(card.observation, ())
    return lambda model: _trade(task, model, observer, tape, task.validation.start)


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


def _check_memory(settings: PpoSettings | DqnSettings, inputs: int) -> None:
    if isinstance(settings, PpoSettings):
        rows, keys = min(settings.rollout_steps * settings.n_market, settings.steps), "rollout_steps, n_market"
    else:
        rows, keys = 2 * min(settings.memory, settings.steps), "memory"
    if (needed := 4 * rows * inputs) > _MOST_BUFFER_BYTES:
        raise UserError(
            f"train.{settings.algo} would keep {needed / 2**30:,.0f} GB of observations, and the limit is "
            f"{_MOST_BUFFER_BYTES // 2**30}; lower {keys} or obs_length"
        )


def _fingerprint(task: Task, card: Card) -> str:
    """Differs if anything that the run depends on does."""
    digest = hashlib.sha256(msgspec.json.encode([__version__, card, code.digests([task.settings.reward], task.base)]))
    for series in task.tape.until(max(task.training.stop, task.validation.stop)).series:
        for values in series.columns().values():
            if values.dtype != object:
                digest.update(values.tobytes())
    return digest.hexdigest()[:16]
