"""The training env behind Gymnasium's `Env` and `VectorEnv`, for other libraries' trainers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from engine.core.lookahead import BarFunction
from engine.core.settings import BrokerSettings, broker_settings, settle
from engine.core.strategy import Strategy
from engine.data.frames import as_frames
from engine.errors import UserError, did_you_mean
from engine.market.tape import Tape
from engine.market.timeframes import format_timeframe
from engine.rl import rewards
from engine.rl.actions import BUY, NOTHING, SELL
from engine.rl.bars import training_bars
from engine.rl.code import load_callable
from engine.rl.env import Env
from engine.rl.model_file import Period
from engine.rl.notes import Learned
from engine.rl.observation import MOST_SIGMAS, Floats
from engine.rl.trading import Agent

Bars = pd.DataFrame | Mapping[str, pd.DataFrame]
Info = dict[str, Any]

_WIDEST_OFFSET = 4.0  # in volatilities, for an action of 1
_CHOICES = {NOTHING, BUY, SELL}
_OPTIONS = ("orders", "features", "obs_length", "reward", "max_episode_steps", *BrokerSettings.__struct_fields__)
_INFO_KEYS = ("equity", "position", "qty", "price", "fee")


class _Market:
    """What the two classes share."""

    def __init__(
        self,
        bars: Bars,
        count: int,
        /,
        *,
        orders: Literal["market", "limit"] = "market",
        features: str | BarFunction | Sequence[str | BarFunction] = "candles",
        obs_length: int = 30,
        reward: str | rewards.Reward = "log_equity",
        max_episode_steps: int = 256,
        render_mode: str | None = None,  # trainers pass it to every env; this one draws nothing
        **broker: Any,
    ) -> None:
        if unknown := next((name for name in broker if name not in _OPTIONS), None):
            raise UserError(f"the env has no option {unknown!r}; {did_you_mean(unknown, _OPTIONS)}")
        if orders not in ("market", "limit"):
            raise UserError(f"orders must be 'market' or 'limit', not {orders!r}")
        limits = (("num_envs", count, 1), ("obs_length", obs_length, 1), ("max_episode_steps", max_episode_steps, 0))
        for name, value, least in limits:
            if not isinstance(value, int | np.integer) or value < least:
                raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}")
        tape = Tape.of(as_frames(bars))
        steps = range(len(tape))
        listed: tuple[Any, ...] = tuple(features) if isinstance(features, list | tuple) and features else (features,)
        for name, given in (*(("features", one) for one in listed), ("reward", reward)):
            if not (isinstance(given, str) or callable(given)):
                raise UserError(f"{name} must be a name or a function, not {given!r:.60}")
        prepared = training_bars(tape, steps, listed, int(obs_length))
        self.observer, self.by_limit = prepared.observer, orders == "limit"
        settings = settle(broker_settings(broker), tape)
        timeframe = format_timeframe(tape.bar_length)
        self.learned = Learned(self.by_limit, settings, tuple(tape.symbols), timeframe, Period.of(tape, steps))
        self.env = Env(
            prepared,
            settings,
            count,
            np.random.default_rng(),
            by_limit=self.by_limit,
            max_episode_steps=int(max_episode_steps),
            reward=reward if callable(reward) else load_callable(reward, None, rewards.BUILT_IN, "reward"),
        )
        self.observation_space = spaces.Box(-MOST_SIGMAS, MOST_SIGMAS, (self.env.spec.size,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32) if self.by_limit else spaces.Discrete(3)

    def reset(self, random: np.random.Generator, chosen: NDArray[np.bool_] | None = None) -> None:
        self.env.random = random
        self.env.reset(chosen)

    def decode(self, action: Any) -> tuple[int, float | None]:
        """The choice and θ of one action. Python's numbers are several times faster here than numpy's."""
        if not self.by_limit:
            try:
                choice = action if type(action) is int else np.asarray(action).item()
            except ValueError:  # several values, such as the pair that Stable-Baselines3's `predict` gives
                choice = None
            if choice in _CHOICES:
                return int(choice), None
        elif len(pair := np.asarray(action).ravel().tolist()) == 2 and math.isfinite(sum(pair)):
            return self._limit_order(*pair)
        raise self._refusal(action, 1)

    def decode_all(self, actions: Any) -> tuple[Any, Any]:
        values, count = np.asarray(actions), self.env.count
        if not self.by_limit:
            if values.size == count and _CHOICES.issuperset(values.ravel().tolist()):
                return values.reshape(count), None
        elif values.size == 2 * count and np.isfinite(values).all():
            return self._limit_order(*values.reshape(count, 2).T.astype(np.float64))
        raise self._refusal(actions, count)

    def strategy(self, act: Callable[[Floats], Any]) -> Strategy:
        def decide(observation: Floats, position: float) -> tuple[int, float | None]:
            return self.decode(act(observation.copy()))

        return Agent().follow(self.observer, decide, learned=self.learned)

    def _limit_order(self, side: Any, offset: Any) -> tuple[Any, Any]:
        return BUY * (side > 1 / 3) + SELL * (side < -1 / 3), offset * (_WIDEST_OFFSET * self.env.spec.volatility)

    def _refusal(self, actions: Any, count: int) -> ValueError:
        form = "two finite numbers, side and offset" if self.by_limit else "0 (nothing), 1 (buy) or 2 (sell)"
        return ValueError(f"actions must be {form}, for each of {count} envs, not {actions!r:.80}")


class TradingEnv(gymnasium.Env[Floats, Any]):
    """One episode at a time, from a random place in `bars`. `docs/training.md` lists the options."""

    def __init__(self, bars: Bars, **options: Any) -> None:
        self._market = market = _Market(bars, 1, **options)
        self.observation_space, self.action_space = market.observation_space, market.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self._market.reset(self.np_random)
        return self._market.env.observations[0].copy(), self._info()

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, Info]:
        env = self._market.env
        if env.over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        reward = env.step(*self._market.decode(action)).item()
        return env.observations[0].copy(), reward, env.terminated.item(), env.truncated.item(), self._info()

    def strategy(self, act: Callable[[Floats], Any]) -> Strategy:
        """A strategy for `run` that observes as this env does, with its scaling, and takes the actions of `act`."""
        return self._market.strategy(act)

    def _info(self) -> Info:
        latest = vars(self._market.env.latest)
        return {key: latest[key].item() for key in _INFO_KEYS}


class TradingVectorEnv(VectorEnv[Floats, Any, NDArray[Any]]):
    """`num_envs` episodes in one compiled call. One that has ended starts afresh on the next step."""

    def __init__(self, bars: Bars, num_envs: int = 128, **options: Any) -> None:
        self._market = market = _Market(bars, num_envs, **options)
        self.num_envs = num_envs
        self._info_masks = {f"_{key}": np.ones(num_envs, np.bool_) for key in _INFO_KEYS}  # which envs have the key
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = market.observation_space, market.action_space
        self.observation_space = batch_space(market.observation_space, num_envs)
        self.action_space = batch_space(market.action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask")
        self._market.reset(
            self.np_random, None if chosen is None else np.asarray(chosen, np.bool_).reshape(self.num_envs)
        )
        return self._market.env.observations.copy(), self._info()

    def step(self, actions: Any) -> tuple[Floats, NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        env = self._market.env
        ended = env.terminated | env.truncated if env.over else None
        rewards = env.step(*self._market.decode_all(actions)).copy()
        if ended is not None:
            rewards[ended] = 0.0
            env.restart(ended)
        return env.observations.copy(), rewards, env.terminated.copy(), env.truncated.copy(), self._info()

    def strategy(self, act: Callable[[Floats], Any]) -> Strategy:
        """As `TradingEnv.strategy`: `act` is given one observation at a time."""
        return self._market.strategy(act)

    def _info(self) -> Info:
        latest = vars(self._market.env.latest)
        return {key: latest[key].copy() for key in _INFO_KEYS} | self._info_masks


gymnasium.register("candlebus/Trading-v0", f"{__name__}:TradingEnv", vector_entry_point=f"{__name__}:TradingVectorEnv")
