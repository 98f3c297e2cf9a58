"""The training env: many episodes side by side, each with its own account, filled by the broker's kernel."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any

import msgspec
import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.compiled.jit import compile_cached, source_digest
from engine.compiled.records import RecordType
from engine.core import runtime
from engine.core.broker import Broker
from engine.core.lookahead import BarFunction, FullCheck
from engine.core.settings import BrokerSettings, instrument, settle
from engine.errors import UserError
from engine.kernel.records import dtype_of
from engine.kernel.state import TARGET_WEIGHT, Asset, Plan, State, Target
from engine.market.tape import Tape
from engine.market.timeframes import format_timeframe
from engine.rl import actions, stepping
from engine.rl.model_file import AgentSpec, Period
from engine.rl.observation import (
    Floats,
    ObservationSpec,
    Observer,
    Values,
    as_known,
    fit_observer,
    returns,
    too_few_bars,
)
from engine.rl.settings import Orders, Size
from engine.rl.stepping import Batch, Episode, Holding, Market, Moment


@dataclass(frozen=True)
class Step:
    """What one step did to each of the episodes that run side by side. The arrays are read-only, and are reused.

    With target weights, the last four have a column for each symbol.
    """

    log_return: Values  # the change in log equity, after fees
    market_return: Values  # the log return of the symbol, or of equal weights in all of them
    time: NDArray[np.datetime64]  # at which the new bar opened, in UTC
    is_first: NDArray[np.bool_]  # whether this step was the episode's first
    equity: Values  # at the new close
    fee: Values
    position: Values  # units held at the new close
    qty: Values  # units bought (above 0) or sold (below 0)
    price: Values  # of that fill; 0 if there was none
    entry_price: Values  # of the position before the step or, by the unit, of its oldest unit; 0 if there was none


Reward = Callable[[Step], Values]


def log_equity(step: Step) -> Values:
    return step.log_return


def sale_profit(step: Step) -> Values:
    """The DQN case study's: a sale's profit on one unit, with a loss counted as 0."""
    return np.where(step.qty < 0, np.maximum(step.price - step.entry_price, 0.0), 0.0)


REWARDS = {function.__name__: function for function in (log_equity, sale_profit)}


def fit_agent(
    tape: Tape,
    steps: range,
    broker: BrokerSettings,
    observation: ObservationSpec,
    functions: Sequence[BarFunction],
    orders: Orders,
    size: Size = "account",
    scale: bool = True,
) -> tuple[AgentSpec, Observer]:
    """How a policy that learns from these steps will observe and act. It reads no later bar."""
    broker, known = settle(broker, tape), tape.until(steps.stop)
    firsts = known.rows_before(steps.start)
    slots = [
        slot for slot, one in enumerate(known.series) if len(one) > firsts[slot] and one.symbol not in tape.watched
    ]
    bounds: tuple[tuple[float, float], ...] = ()
    if orders == "weights" and slots:
        instruments = [instrument(broker, tape.symbols[slot]) for slot in slots]
        bounds = tuple((-one.leverage if one.may_short else 0.0, one.leverage) for one in instruments)
    observation = msgspec.structs.replace(observation, symbols=len(bounds) or 1)
    observer = fit_observer(observation, functions, [(known.series[slot], firsts[slot]) for slot in slots], scale)
    spec = AgentSpec(
        orders=orders,
        size=size,
        bounds=bounds,
        observation=observer.spec,
        symbols=tuple(tape.symbols[slot] for slot in slots),
        timeframe=format_timeframe(tape.bar_length),
        trained_on=Period.of(tape, steps),
        broker=broker,
    )
    return spec, observer


class TrainingBars:
    """The markets in which episodes run, with their features checked for look-ahead."""

    def __init__(self, tape: Tape, steps: range, spec: AgentSpec, observer: Observer) -> None:
        self.spec, self.times = spec, tape.times[steps.start : steps.stop].view("M8[us]")
        tape = tape.until(steps.stop)
        series = [tape.series[tape.symbols.index(symbol)] for symbol in spec.symbols_among(tape.symbols, tape.watched)]
        self.tapes: list[Tape] = []
        self.first_rows: list[NDArray[np.int64]] = []
        tables: list[Floats] = []
        moments, rows = [], 0
        for group in [series] if spec.bounds else [[one] for one in series]:
            market = tape.with_series(group)
            own = _moments(market, observer)
            own = own[own["time"] >= tape.times[steps.start]]
            if len(own) > 1:
                tables += [as_known(observer.table, one)[:, :-1].astype(np.float32, order="C") for one in group]
                ends = rows + np.cumsum([len(one) for one in group])
                self.first_rows.append(np.append(rows, ends[:-1]))
                self.tapes.append(market)
                moments.append(own)
                rows = ends[-1]
        if not moments:
            raise too_few_bars(observer.spec)
        FullCheck([(function, series) for function in observer.functions], tape).finish()
        self.features, self.moments = np.concatenate(tables).reshape(-1), np.concatenate(moments)
        self.lengths = np.array([len(own) - 1 for own in moments])  # the steps that each market has to offer

    def places(self, length: int) -> NDArray[np.int64]:
        """How many each market has at which an episode of this length can start, since one may hang over its start."""
        places: NDArray[np.int64] = self.lengths + max(length - 1, 0)
        return places

    def stretches(self, length: int) -> NDArray[np.int64]:
        """The places at which episodes of this length must start, to cover every step once."""
        length = min(length, int(self.lengths.max()))
        ends = np.cumsum(self.places(length))
        return np.concatenate([np.arange(end - own, end, length) for end, own in zip(ends, self.lengths, strict=True)])


def _moments(market: Tape, observer: Observer) -> NDArray[Any]:
    """The steps at which some symbol has a bar and a whole observation, with the mean over such symbols of the rest."""
    counts, volatility, growth = np.zeros((3, len(market)))
    for series in market.series:
        ready = slice(observer.spec.warmup, None)
        steps = market.times.searchsorted(series.times[ready])
        counts[steps] += 1
        volatility[steps] += as_known(observer.volatility, series)[ready]
        growth[steps] += np.expm1(np.nan_to_num(as_known(returns, series)[ready]))
    (steps,) = counts.nonzero()
    moments = np.zeros(len(steps), dtype_of(Moment))
    moments["step"], moments["time"] = steps, market.times[steps]
    moments["volatility"], moments["market_return"] = (
        volatility[steps] / counts[steps],
        np.log1p(growth[steps] / counts[steps]),
    )
    return moments


class Env:
    """`step` moves every running episode one bar on. One that is over waits, with its last observation, for `restart`.

    The arrays are reused: copy what you keep.
    """

    def __init__(
        self,
        bars: TrainingBars,
        count: int,
        random: np.random.Generator,
        *,
        max_episode_steps: int = 0,
        end_on_sale: bool = False,
        reward: Reward = log_equity,
        group: int = 1,
    ) -> None:
        """Each `group` of neighbouring episodes runs on the same bars."""
        self.spec = spec = bars.spec.observation
        self.bars, self.count, self.random, self.reward = bars, count, random, reward
        self.group, self._end_on_sale = group, end_on_sale
        self._length = min(max_episode_steps, int(bars.lengths.max()))
        self._places = bars.places(self._length)
        self._all = np.ones(count, np.bool_)
        self._bounds = np.array(bars.spec.bounds, np.float64).reshape(-1, 2)
        self._choices, self._thetas = np.zeros(count, np.int64), np.zeros(count)
        self._weights = np.zeros((count, len(self._bounds)))
        most_units = (self._length or int(bars.lengths.max())) if bars.spec.size == "unit" else 0
        self._unit_prices = np.zeros((count, most_units))
        self._episodes = np.zeros(count, dtype_of(Episode))
        self._holdings = np.zeros((count, spec.symbols), dtype_of(Holding))
        self.observations = np.zeros((count, spec.size), np.float32)
        self.over = 0  # how many episodes wait for `restart`
        self._attach()
        self.reset()

    def reset(self, chosen: NDArray[np.bool_] | None = None, places: NDArray[np.int64] | None = None) -> None:
        """Start afresh every episode, or the `chosen` ones, over or not. Without `places`, they start at random."""
        self._episodes["truncated"][self._all if chosen is None else chosen] = True
        self._count_over()
        self.restart(chosen, places)

    def restart(self, chosen: NDArray[np.bool_] | None = None, places: NDArray[np.int64] | None = None) -> None:
        """Start afresh the episodes that are over, or the `chosen` among them."""
        if self.over:
            draws = self.random.random(self.over) if places is None else (places + 0.5) / self._batch.places
            chosen = self._all if chosen is None else np.ascontiguousarray(chosen)
            self.over -= self._restart(self._address, chosen, draws, *self._seen)

    def step(self, actions: ArrayLike, thetas: ArrayLike | None = None) -> Values:
        """Take each episode's choice, with a limit's θ in volatilities, or its row of weights. Returns the rewards."""
        self._chosen[...] = actions
        if thetas is not None:
            self._thetas[...] = thetas
        self.over = self._step()
        return self.latest.log_return if self.reward is log_equity else self._own_rewards()

    def state(self) -> dict[str, NDArray[Any]]:
        """The bytes that change as it runs, which hold no address."""
        states, assets = self._states[..., None], self._assets[..., None]
        parts = {"account": states["account"], "next_event": states["timeline"]["next_event"]}
        parts |= {name: assets[name] for name in ("bar", "position")}
        parts |= {name: getattr(self, name) for name in ("_episodes", "_holdings", "_unit_prices", "observations")}
        return {name: values.view(np.uint8) for name, values in parts.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Carry on from where an env like this one had that `state`."""
        first_places = np.cumsum(self._places) - self._places
        self.reset(places=first_places[state["_episodes"].view(self._episodes.dtype)["market"]])  # for the addresses
        for name, values in self.state().items():
            values[...] = state[name]
        self._count_over()

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Without what `_attach` makes: addresses, views and compiled code do not survive a copy."""
        return {name: value for name, value in vars(self).items() if name not in self._attached}, self.state()

    def __setstate__(self, saved: tuple[dict[str, Any], dict[str, NDArray[Any]]]) -> None:
        vars(self).update(saved[0])
        self._attach()
        self.restore(saved[1])

    def _count_over(self) -> None:
        self.over = int(np.count_nonzero(self.terminated | self.truncated))

    def _attach(self) -> None:
        before = set(vars(self))
        bars, spec = self.bars, self.spec
        self._brokers = [Broker(bars.spec.broker, tape) for tape in bars.tapes]
        self._targets = (Target * spec.symbols)()
        for broker in self._brokers:
            broker.state.plan = Plan(sizing=TARGET_WEIGHT, targets=self._targets)
        self._states = np.zeros(self.count, dtype_of(State))
        self._assets = np.zeros(self._holdings.shape, dtype_of(Asset))
        self._seen = bars.features, self.observations.reshape(-1)
        ends = np.cumsum(bars.lengths + 1).tolist()
        markets = [
            Market(ctypes.pointer(broker.state), end - length - 1, end - 1, _pointer(rows))
            for broker, end, length, rows in zip(
                self._brokers, ends, bars.lengths.tolist(), bars.first_rows, strict=True
            )
        ]
        self._batch = Batch(
            count=self.count,
            width=spec.symbols,
            length=self._length,
            places=int(self._places.sum()),
            group=self.group,
            most_units=self._unit_prices.shape[1],
            columns=spec.columns,
            obs_length=spec.obs_length,
            warmup=spec.warmup,
            observes_position=spec.observe_position,
            by_limit=bars.spec.orders == "limit",
            by_weights=bars.spec.orders == "weights",
            end_on_sale=self._end_on_sale,
            choices=_pointer(self._choices),
            thetas=_pointer(self._thetas, ctypes.c_double),
            markets=(Market * len(markets))(*markets),
            moments=_pointer(bars.moments, Moment),
            episodes=_pointer(self._episodes, Episode),
            states=_pointer(self._states, State),
            assets=_pointer(self._assets, Asset),
            holdings=_pointer(self._holdings, Holding),
            lines=(ctypes.c_int64 * stepping.LINES)(),
            unit_prices=_pointer(self._unit_prices, ctypes.c_double),
        )
        self._address = ctypes.addressof(self._batch)
        step, self._restart = _loops(bool(bars.spec.bounds))
        targets = (self._weights, self._bounds) if bars.spec.bounds else ()
        self._step = partial(step, self._address, *targets, *self._seen)
        self._chosen = self._weights if bars.spec.bounds else self._choices

        episodes, holdings = self._episodes.view(), self._holdings.view() if bars.spec.bounds else self._holdings[:, 0]
        episodes.flags.writeable = holdings.flags.writeable = False
        shown = {name: table[name] for table in (episodes, holdings) for name in table.dtype.names or ()}
        shown["time"] = shown["time"].view("M8[us]")
        self.latest = Step(*(shown[field.name] for field in fields(Step)))
        self.volatility: Values = shown["volatility"]
        self.terminated: NDArray[np.bool_] = shown["terminated"]
        self.truncated: NDArray[np.bool_] = shown["truncated"]
        self._attached = {*vars(self), "_attached"} - before

    def _own_rewards(self) -> Values:
        rewards = np.asarray(self.reward(self.latest), np.float64)
        if rewards.shape != (self.count,) or not np.isfinite(rewards).all():
            shown = f"shape {rewards.shape}" if rewards.shape != (self.count,) else "NaN or infinity"
            name = getattr(self.reward, "__name__", "function")
            raise UserError(f"the reward {name} gave {shown}; it must give a finite number for each of {self.count}")
        return rewards


def _pointer(values: NDArray[Any], kind: Any = ctypes.c_int64) -> Any:
    return values.ctypes.data_as(ctypes.POINTER(kind))


@cache
def _loops(by_weights: bool) -> tuple[Any, Any]:
    runtime.compiled_kernel()  # which they link to
    batch, table, starts = RecordType(Batch), numba.float64[:, ::1], (numba.boolean[::1], numba.float64[::1])
    seen = (numba.float32[::1], numba.float32[::1])
    step, targets = (stepping.step_weights, (table, table)) if by_weights else (stepping.step_orders, ())
    key = f"env-{source_digest(stepping, actions)}"
    return (
        compile_cached(step, (batch, *targets, *seen), key, "the training env").entry_point,
        compile_cached(stepping.restart_some, (batch, *starts, *seen), key, "the training env").entry_point,
    )
