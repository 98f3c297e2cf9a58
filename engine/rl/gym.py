"""The training env behind Gymnasium's `Env` and `VectorEnv`, for other libraries' trainers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import gymnasium
import msgspec
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from engine.analysis.settings import RunSettings
from engine.core.lookahead import BarFunction
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.data.frames import as_frames
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.rl import code
from engine.rl.env import REWARDS, Env, Reward, TrainingBars, fit_agent
from engine.rl.model_file import AgentSpec, load_spec, save_spec
from engine.rl.observation import BUILT_IN, MOST_SIGMAS, Floats, ObservationSpec, Observer, load_features
from engine.rl.policy import decode_action, decode_actions, outside_policy
from engine.rl.settings import Orders
from engine.rl.trading import Agent

Bars = pd.DataFrame | Mapping[str, pd.DataFrame]
Feature = str | BarFunction
Info = dict[str, Any]

_AGENT_OPTIONS: Info = {"orders": "market", "features": "candles", "obs_length": 30, "volatility_window": 0}
_RUN_OPTIONS = ("end", "watch", "calendar", "day_start")
_BROKER_OPTIONS = BrokerSettings.__struct_fields__
_OPTIONS = (*_AGENT_OPTIONS, "like", "start", "reward", "max_episode_steps", *_RUN_OPTIONS, *_BROKER_OPTIONS)
_INFO_KEYS = ("equity", "position", "qty", "price", "fee")


class _Trading:
    """What the two classes share."""

    def _open(
        self,
        bars: Bars,
        count: int,
        /,
        *,
        like: "_Trading | str | Path | None" = None,
        start: object = None,
        reward: str | Reward = "log_equity",
        max_episode_steps: int = 256,
        render_mode: str | None = None,  # trainers pass it to every env; this one draws nothing
        **options: Any,
    ) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        """Returns one episode's observation space and action space."""
        if unknown := next((name for name in options if name not in _OPTIONS), None):
            raise UserError(f"the env has no option {unknown!r}; {did_you_mean(unknown, _OPTIONS)}")
        agent, run, broker = (
            {name: options[name] for name in names if name in options}
            for names in (_AGENT_OPTIONS, _RUN_OPTIONS, _BROKER_OPTIONS)
        )
        _check_callable("reward", reward)
        tape = RunSettings.of(**run).tape(as_frames(bars))
        steps = range(0 if start is None else tape.step_at(start), len(tape))
        if like is None:
            self._fit(tape, steps, broker_settings(broker), **_AGENT_OPTIONS | agent)
        elif agent:
            raise UserError(f"`like` already sets {', '.join(agent)}; give one or the other")
        else:
            self._reuse(like, tape)
        spec = self._spec
        if like is not None:  # its costs are defaults here
            settings = broker_settings(msgspec.to_builtins(spec.broker) | broker)
            spec = msgspec.structs.replace(spec, broker=settle(settings, tape))
        for note in spec.unused_settings(spec.broker):
            warnings.warn(note, stacklevel=3)
        self._env = Env(
            TrainingBars(tape, steps, spec, self._observer),
            _whole("num_envs", count, 1),
            np.random.default_rng(),
            max_episode_steps=_whole("max_episode_steps", max_episode_steps, 0),
            reward=reward if callable(reward) else code.load_callable(reward, None, REWARDS, "reward"),
        )
        widest = max(MOST_SIGMAS, 2 * max((most for _, most in spec.bounds), default=0))
        return spaces.Box(-widest, widest, (spec.observation.size,), np.float32), _action_space(spec)

    def strategy(self, act: Callable[[Floats], Any]) -> Agent:
        """A strategy for `run` that observes as this env does, and gives `act` one observation at a time."""
        return Agent().follow(self._spec, self._observer, outside_policy(self._spec, act))

    def save(self, path: str | Path) -> None:
        """Write how this env observes and what its actions mean, for `like=` and for the strategy `gym_agent`."""
        names = [one if isinstance(one, str) else _reference_to(one) for one in self._features]
        features = tuple(code.portable(name, Path()) for name in names)
        observation = msgspec.structs.replace(self._spec.observation, features=features)
        save_spec(
            msgspec.structs.replace(self._spec, observation=observation, code=code.digests(names, Path())), Path(path)
        )

    def _fit(
        self,
        tape: Tape,
        steps: range,
        broker: BrokerSettings,
        orders: Orders,
        features: Feature | Sequence[Feature],
        obs_length: int,
        volatility_window: int,
    ) -> None:
        if orders not in get_args(Orders):
            raise UserError(f"orders must be 'market', 'limit' or 'weights', not {orders!r}")
        self._features: Sequence[Any] = features if isinstance(features, list | tuple) and features else [features]
        for one in self._features:
            _check_callable("features", one)
        wanted = ObservationSpec(
            features=tuple(
                one if isinstance(one, str) else getattr(one, "__name__", "features") for one in self._features
            ),
            obs_length=_whole("obs_length", obs_length, 1),
            volatility_window=_whole("volatility_window", volatility_window, 0),
        )
        functions = [one if callable(one) else load_features([one], Path())[0] for one in self._features]
        self._spec, self._observer = fit_agent(tape, steps, broker, wanted, functions, orders)

    def _reuse(self, like: "_Trading | str | Path", tape: Tape) -> None:
        if isinstance(like, str | Path):
            self._spec = load_spec(Path(like))
            self._features = self._spec.observation.features
            self._observer = Observer(self._spec.observation, load_features(self._features, Path()), str(like))
        elif isinstance(other := getattr(like, "unwrapped", None), _Trading):
            self._spec, self._features, self._observer = other._spec, other._features, other._observer
        else:
            raise UserError(f"like must be another of these envs, or a file that one saved, not {like!r:.60}")
        if problem := self._spec.misfit(tape.bar_length):
            raise UserError(f"the env given as `like` was {problem}")


class TradingEnv(_Trading, gymnasium.Env[Floats, Any]):
    """One episode at a time, from a random place in `bars`. `docs/training.md` lists the options."""

    def __init__(self, bars: Bars, **options: Any) -> None:
        self.observation_space, self.action_space = self._open(bars, 1, **options)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self._env.random = self.np_random
        self._env.reset()
        return self._env.observations[0].copy(), self._info()

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, Info]:
        env = self._env
        if env.over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        reward = env.step(*decode_action(self._spec, action)).item()
        return env.observations[0].copy(), reward, env.terminated.item(), env.truncated.item(), self._info()

    def _info(self) -> Info:
        latest = vars(self._env.latest)
        return {key: latest[key].item() if latest[key].ndim == 1 else latest[key][0].copy() for key in _INFO_KEYS}


class TradingVectorEnv(_Trading, VectorEnv[Floats, Any, NDArray[Any]]):
    """`num_envs` episodes in one compiled call. One that has ended starts afresh on the next step."""

    def __init__(self, bars: Bars, num_envs: int = 128, **options: Any) -> None:
        self.single_observation_space, self.single_action_space = self._open(bars, num_envs, **options)
        self.num_envs = num_envs
        self._info_masks = {f"_{key}": np.ones(num_envs, np.bool_) for key in _INFO_KEYS}  # which envs have the key
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask")
        self._env.random = self.np_random
        self._env.reset(None if chosen is None else np.asarray(chosen, np.bool_).reshape(self.num_envs))
        return self._env.observations.copy(), self._info()

    def step(self, actions: Any) -> tuple[Floats, NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        env = self._env
        ended = env.terminated | env.truncated if env.over else None
        rewards = env.step(*decode_actions(self._spec, actions, env.count)).copy()
        if ended is not None:
            rewards[ended] = 0.0
            env.restart(ended)
        return env.observations.copy(), rewards, env.terminated.copy(), env.truncated.copy(), self._info()

    def for_stable_baselines(self) -> Any:
        """This env as a Stable-Baselines3 `VecEnv`."""
        from engine.rl.sb3 import Sb3Env

        return Sb3Env(self)

    def _info(self) -> Info:
        latest = vars(self._env.latest)
        return {key: latest[key].copy() for key in _INFO_KEYS} | self._info_masks


def _action_space(spec: AgentSpec) -> spaces.Space[Any]:
    if spec.bounds:
        least, most = np.array(spec.bounds, np.float32).T
        return spaces.Box(least, most)
    return spaces.Box(-1, 1, (2,), np.float32) if spec.orders == "limit" else spaces.Discrete(3)


def _reference_to(function: BarFunction) -> str:
    return function.__name__ if function in BUILT_IN.values() else code.reference_to(function)


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def _check_callable(name: str, given: Any) -> None:
    if not (isinstance(given, str) or callable(given)):
        raise UserError(f"{name} must be a name or a function, not {given!r:.60}")


gymnasium.register("candlebus/Trading-v0", f"{__name__}:TradingEnv", vector_entry_point=f"{__name__}:TradingVectorEnv")
