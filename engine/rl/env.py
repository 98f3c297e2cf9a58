"""The training env: many episodes side by side, each with its own account, filled by the broker's kernel."""

from dataclasses import fields
from typing import Any

import msgspec
import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.compiled.jit import compile_cached, source_digest
from engine.core.broker import Broker
from engine.core.settings import BrokerSettings, instrument
from engine.errors import UserError
from engine.kernel import state as kernel
from engine.kernel.records import dtype_of
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.rl import actions, observation, stepping
from engine.rl.bars import TrainingBars
from engine.rl.rewards import Reward, Step, Values, log_equity
from engine.rl.stepping import EPISODE, Markets, restart_markets, step_markets


class Env:
    """`step` moves every running episode one bar on. One that is over waits, with its last observation, for `restart`.

    The arrays are reused: copy what you keep.
    """

    def __init__(
        self,
        bars: TrainingBars,
        settings: BrokerSettings,
        count: int,
        random: np.random.Generator,
        *,
        by_limit: bool,
        by_unit: bool = False,
        max_episode_steps: int = 0,
        end_on_sale: bool = False,
        reward: Reward = log_equity,
    ) -> None:
        if by_unit and settings.leverage != 1:
            raise UserError(f"training by the unit cannot borrow; set broker.leverage to 1, not {settings.leverage}")
        # A policy that buys with its cash and sells what it holds trades alike with these and without.
        settings = msgspec.structs.replace(settings, allow_short=False, leverage=1.0, cash_rate=0.0)
        rows = BarSeries("", {"times": np.arange(len(bars.prices)), **dict(zip(FIELDS, bars.prices.T, strict=True))})
        self._broker = broker = Broker(settings, Tape([rows], 1))
        instruments = b"".join(bytes(instrument(settings, symbol)) for symbol in bars.tape.symbols)
        self.spec = spec = bars.observer.spec
        self.count, self.random, self.reward = count, random, reward
        self._new_account = np.frombuffer(bytearray(broker.account), dtype_of(kernel.Account))
        self._new_position = broker.tables.assets["position"].copy()
        self._spans = bars.spans
        longest = int((bars.spans[:, 2] - bars.spans[:, 1]).max())
        self._length = min(max_episode_steps, longest)

        self.episodes = np.zeros(count, EPISODE)
        self.observations = np.zeros((count, spec.size), np.float32)
        self._markets = Markets(
            episodes=self.episodes,
            accounts=np.zeros(count, self._new_account.dtype),
            positions=np.zeros(count, self._new_position.dtype),
            entries=np.zeros((count, (self._length or longest) if by_unit else 1)),
            observations=self.observations,
            choices=np.zeros(count, np.int64),
            thetas=np.zeros(count),
            instruments=np.frombuffer(bytearray(instruments), np.uint8),
            features=bars.features.reshape(-1),
            columns=spec.columns,
            obs_length=spec.obs_length,
            by_limit=by_limit,
            by_unit=by_unit,
            end_on_sale=end_on_sale,
        )
        self.over = 0  # how many episodes wait for `restart`
        self._attach()
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        """A copied view would no longer follow its array, and compiled code cannot be pickled."""
        attached = ("latest", "terminated", "truncated", "_step", "_restart")
        return {name: value for name, value in vars(self).items() if name not in attached}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach()

    def _attach(self) -> None:
        shown = self.episodes.view()
        shown.flags.writeable = False
        self.latest = Step(*(shown[field.name] for field in fields(Step)))
        self.terminated: NDArray[np.bool_] = shown["terminated"]
        self.truncated: NDArray[np.bool_] = shown["truncated"]
        self._step = _typed(step_markets, self._markets, 0)
        self._restart = _typed(restart_markets, *self._restart_arguments(np.zeros(1, np.intp), np.zeros(1)))

    def reset(self, chosen: NDArray[np.bool_] | None = None) -> None:
        """Start afresh every episode, or the `chosen` ones, over or not."""
        chosen = np.ones(self.count, np.bool_) if chosen is None else chosen
        self.over = int(np.count_nonzero(chosen | self.terminated | self.truncated))
        self.restart(chosen)

    def restart(self, chosen: NDArray[np.bool_] | None = None) -> None:
        """Start afresh the episodes that are over, or the `chosen` among them."""
        if self.over:
            (numbers,) = (self.terminated | self.truncated if chosen is None else chosen).nonzero()
            self._restart(*self._restart_arguments(numbers, self.random.random(len(numbers))))
            self.over -= len(numbers)

    def step(self, choices: ArrayLike, thetas: ArrayLike | None = None) -> Values:
        """Place each episode's order, a limit being at close × e^θ, and return the rewards."""
        markets = self._markets
        markets.choices[...] = choices
        if thetas is not None:
            markets.thetas[...] = thetas
        self.over = self._step(markets, self._broker.address)
        return self.latest.log_return if self.reward is log_equity else self._own_rewards()

    def state(self) -> dict[str, NDArray[Any]]:
        """The arrays that change, for a checkpoint to read and write in place."""
        names = ("episodes", "accounts", "positions", "entries", "observations")
        return {name: getattr(self._markets, name).view(np.uint8) for name in names}

    def _own_rewards(self) -> Values:
        rewards = np.asarray(self.reward(self.latest), np.float64)
        if rewards.shape != (self.count,) or not np.isfinite(rewards).all():
            shown = f"shape {rewards.shape}" if rewards.shape != (self.count,) else "NaN or infinity"
            name = getattr(self.reward, "__name__", "function")
            raise UserError(f"the reward {name} gave {shown}; it must give a finite number for each of {self.count}")
        return rewards

    def _restart_arguments(self, numbers: NDArray[np.intp], draws: Values) -> tuple[Any, ...]:
        return self._markets, self._new_account, self._new_position, self._spans, self._length, numbers, draws


def _typed(loop: Any, *arguments: Any) -> Any:
    """`loop` for exactly these types. Working them out on each call would cost more than the step."""
    key = f"env-{source_digest(stepping, actions, observation)}"
    return compile_cached(loop, tuple(map(numba.typeof, arguments)), key, "the training env").entry_point
