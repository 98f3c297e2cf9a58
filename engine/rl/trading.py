"""Strategies that trade a policy. They observe and act as the env does, through the ordinary broker."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.analysis.verdict import IN_SAMPLE
from engine.core.strategy import Strategy
from engine.core.trader import RunInfo
from engine.errors import UserError
from engine.kernel.instrument import worth
from engine.market.series import Bar
from engine.rl import code
from engine.rl.actions import BUY, CHOICES, NOTHING, fit_weights, is_allowed, limit_price, share_of
from engine.rl.model_file import AgentSpec, Card, Model, load_model, load_spec
from engine.rl.observation import Observer, load_features
from engine.rl.outputs import outputs_of
from engine.rl.policy import NumpyNetwork, Policy, output_count, outside_policy, trained_policy
from engine.rl.settings import Algo, Orders
from engine.simulation import run
from engine.terminal import name_some

STRATEGIES: dict[Orders, str] = {"limit": "ppo_limit", "market": "dqn_market", "weights": "ppo_weights"}

# The broker's settings that change what each kind of order earns.
_FEES = ("taker_fee", "fee_per_unit", "min_fee", "slippage")
_COSTS = {
    "limit": ("maker_fee", *_FEES, "epsilon", "gap_fill"),
    "market": (*_FEES, "market_fill"),
    "weights": (*_FEES, "market_fill", "allow_short", "leverage", "borrow_rate"),
}


class Agent(Strategy):
    """Each order is good for one bar. Limit and market orders treat each symbol alone, with its share of equity."""

    _log: list[Any] | None = None  # gets every decision, when `decisions` asks

    def follow(self, spec: AgentSpec, observer: Observer, policy: Policy) -> "Agent":
        self._spec, self._observer, self._policy = spec, observer, policy
        self.warmup = max(self.warmup, spec.observation.warmup)
        return self

    def on_start(self) -> None:
        spec, info = self._spec, self.run_info
        if problem := spec.misfit(info.bar_length):
            raise UserError(self._refusal(problem))
        self._symbols = spec.symbols_among(list(info.symbols), self._trader.tape.watched)
        self._traded = frozenset(self._symbols)
        self._counted: tuple[datetime | None, int] = (None, 0)
        self._decided = deque[Any](maxlen=1) if self._log is None else self._log
        table = self.indicator(self._observer.table)
        if spec.bounds:
            self._window = slice(-spec.observation.obs_length, None)
            self._observation = np.zeros(spec.observation.size, np.float32)
            self._parts = self._observation.reshape(spec.observation.symbols, -1)
            self._tables = [table[symbol] for symbol in self._symbols]
            self._multipliers = [info.broker.of("multiplier", symbol) for symbol in self._symbols]
        else:
            self._outputs = outputs_of(self._policy.predict, table, spec.observation)
        for note in (*_notes_on_costs(spec, info, self._symbols), *spec.unused_settings(info.broker)):
            self.add_note(note)

    def on_bar(self, bar: Bar) -> None:
        spec, policy = self._spec, self._policy
        if bar.symbol not in self._traded:
            return
        if spec.bounds:
            self._set_targets(bar.time)
            return
        position, by_unit = self.position, spec.size == "unit"
        outputs, volatility = self._outputs(position > 0)
        choice, theta = policy.choose(outputs, position)
        limit = None if theta is None else limit_price(bar.close, theta * volatility)
        choice = choice if is_allowed(choice, position, by_unit) else NOTHING
        self._decided.append((bar.time, bar.symbol, position, choice, limit, outputs))
        if choice == NOTHING:
            return
        if choice != BUY:
            self.sell(min(position, 1.0) if by_unit else None, limit=limit, good_for=1)
        elif by_unit:
            self.buy(1.0, limit=limit, good_for=1)
        else:
            self.buy(weight=self._share(bar.time) if len(self._traded) > 1 else None, limit=limit, good_for=1)

    def on_stop(self) -> None:
        earlier = self.run_info.history_bars
        times = np.concatenate([self.histories[symbol].time[earlier[symbol] :] for symbol in self._symbols])
        for note in notes_on_dates(self._spec, times):
            self.add_note(note)
        if not self._decided:
            self.add_note(f"The policy made no decision: it needs more than {self.warmup} bars.")

    @property
    def latest_decision(self) -> str:
        """One line, for the paper view."""
        rows = [row for decided in getattr(self, "_decided", ()) for row in self._as_rows(decided)]
        if not rows:
            return ""
        if self._spec.bounds:
            largest = sorted((row for row in rows if row["weight"]), key=lambda row: -abs(row["weight"]))
            shown = ", ".join(f"{row['symbol']} {row['weight']:.0%}" for row in largest[:3])
            return f"hold {shown or 'cash'}{', ...' * (len(largest) > 3)}"
        row = rows[-1]
        side = "sell" if row["position"] > 0 else "buy"
        text = f"{row['symbol']}: " * (len(self._traded) > 1) + (
            "wait" if row["action"] == "nothing" else row["action"]
        )
        if row["action"] != "nothing" and not np.isnan(row["price"]):
            text += f" at {row['price']:,.7g}"
        if isinstance(self._spec, Card) and self._spec.rule:
            return f"{text} (it {self._spec.rule})"
        if "value_nothing" in row:
            return f"{text} ({side} is worth {row[f'value_{side}'] - row['value_nothing']:+.2f})"
        return f"{text} ({side} {row[f'p_{side}']:.0%})" if "p_nothing" in row else text

    def decisions(self, bars: pd.DataFrame | Mapping[str, pd.DataFrame], **options: Any) -> pd.DataFrame:
        """What it decides at each bar's close, and why, in the backtest that `run` gives with these `options`."""
        twin = copy.copy(self)
        twin._log = []
        run(bars, twin, **options)
        rows = [row for decided in twin._decided for row in twin._as_rows(decided)]
        return pd.DataFrame(rows, columns=None if rows else ["time", "symbol"]).set_index("time")

    def _share(self, time: datetime) -> float | None:
        """Of equity, for one purchase; None for all the cash. The listed symbols are counted once a timestamp."""
        if time != self._counted[0]:
            self._counted = (time, len(self._traded.intersection(self.listed)))
        return 1 / self._counted[1] if self._counted[1] > 1 else None

    def _set_targets(self, time: datetime) -> None:
        if self._decided and self._decided[-1][0] == time:
            return  # it decided for all the symbols at the first of this timestamp's bars
        equity, positions, listed = self.equity, self.positions, frozenset(self.listed)
        ready = [
            symbol in listed and len(self.histories[symbol]) > self._spec.observation.warmup for symbol in self._symbols
        ]
        for place, symbol in enumerate(self._symbols):
            self._parts[place, :-1] = self._tables[place][self._window][:, :-1].ravel() if ready[place] else 0.0
            held = positions[symbol] and worth(
                self._multipliers[place], positions[symbol], self.histories[symbol].close[-1]
            )
            self._parts[place, -1] = share_of(held, equity)
        weights = np.where(ready, self._policy.predict(self._observation), 0.0).tolist()
        fit_weights(weights, self._spec.bounds)
        self._decided.append((time, self._parts[:, -1].tolist(), weights))
        for order in self.all_orders:
            self.cancel(order)
        self.rebalance(dict(zip(self._symbols, weights, strict=True)))

    def _as_rows(self, decided: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
        if self._spec.bounds:
            for symbol, held, weight in zip(self._symbols, *decided[1:], strict=True):
                yield {"time": decided[0], "symbol": symbol, "held": held, "weight": weight}
        else:
            time, symbol, position, choice, limit, outputs = decided
            row = {"time": time, "symbol": symbol, "position": position, "action": CHOICES[choice]}
            yield row | {"price": np.nan if limit is None else limit} | self._policy.reasons(outputs, position)

    def _refusal(self, problem: str) -> str:
        return f"the agent was {problem}; make its env from such bars"


class SavedAgent(Agent):
    """An agent that is read from a file, which may name features and a network of the user's own."""

    code: Path | None = None  # the folder with those, if not the config's

    def _load(self, spec: AgentSpec, file: Path) -> None:
        self._spec, self._file = spec, file
        self.warmup = max(self.warmup, spec.observation.warmup)

    def _make_policy(self, base: Path) -> Policy:
        raise NotImplementedError

    def on_start(self) -> None:
        spec, base = self._spec, self.code or self._base or Path()
        try:
            changed = [name for name, digest in spec.code.items() if code.digest(name, base) != digest]
        except UserError as error:
            raise UserError(
                f"{self._file} needs {', '.join(spec.code)}: {error}. Put the file beside the config or in "
                "strategies/, or give its folder as the parameter `code`"
            ) from None
        observer = Observer(spec.observation, load_features(spec.observation.features, base), str(self._file))
        self.follow(spec, observer, self._make_policy(base))
        super().on_start()
        if changed:
            self.add_note(f"The file of {', '.join(changed)} has changed since the model was trained.")


class TrainedPolicy(SavedAgent):
    """One of our models."""

    algo: ClassVar[Algo]
    trades: ClassVar[Orders]
    model: Path

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._model = load_model(self.model, self.algo)
        card = self._model.card
        if card.orders != self.trades:
            raise UserError(
                f"{self.model} is a {card.algo} model for {card.orders}; trade it with {STRATEGIES[card.orders]}"
            )
        self._load(card, self.model)

    def _make_policy(self, base: Path) -> Policy:
        return load_policy(self._model, base, str(self.model))

    def _refusal(self, problem: str) -> str:
        command = f"candlebus train CONFIG --algo {self.algo} --out FILE"
        return f"{self.model} was {problem}; train one on a config that names such bars: {command}"


class OutsideAgent(SavedAgent):
    """Another library's agent."""

    spec: Path  # the file that its env's `save` wrote
    act: str  # "file.py:name" of a function from an observation to an action

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._load(load_spec(self.spec), self.spec)

    def _make_policy(self, base: Path) -> Policy:
        return outside_policy(self._spec, code.load_callable(self.act, base, {}, "agent"))


def load_policy(model: Model, base: Path | None, owner: str, network: str | None = None) -> Policy:
    """`network` says where the model's own network is, if not under the name in its card."""
    card = model.card
    if card.network:
        from engine.rl.networks import restored_network

        return trained_policy(card, restored_network(model, base, owner, network))
    try:
        predict = NumpyNetwork(model.weights)
        fits = predict(np.zeros(card.observation.size, np.float32)).shape == (
            output_count(card.orders, card.observation),
        )
    except (KeyError, ValueError):
        fits = False
    if not fits:
        raise UserError(f"{owner}: its weights do not fit its {card.observation.size} inputs; train it again")
    return trained_policy(card, predict)


def notes_on_dates(spec: AgentSpec, times: NDArray[np.datetime64]) -> Iterator[str]:
    """Goes by dates alone: one market has many names, and related markets share their luck."""
    for verb, period in (("trained", spec.trained_on), ("selected", spec.selected_on)):
        if period and (count := np.count_nonzero((times >= _stamp(period.first)) & (times <= _stamp(period.last)))):
            yield (
                f"{IN_SAMPLE}: {count:,} of these {len(times):,} bars are in the period that the model was "
                f"{verb} on ({name_some(spec.symbols)}, {period.first:%Y-%m-%d} to {period.last:%Y-%m-%d})."
            )
    if len(times) and times.min() < _stamp(spec.trained_on.first):
        yield f"The model was trained on later bars than some of these, from {spec.trained_on.first:%Y-%m-%d} on."


def _notes_on_costs(spec: AgentSpec, info: RunInfo, symbols: list[str]) -> Iterator[str]:
    for key in _COSTS[spec.orders]:
        then, now = {spec.broker.of(key, one) for one in spec.symbols}, {info.broker.of(key, one) for one in symbols}
        if not now <= then:
            yield f"The model was trained with {key} {_listed(then)}; this run has {_listed(now)}."


def _listed(values: set[object]) -> str:
    return ", ".join(sorted(f"{value:g}" if isinstance(value, float) else str(value) for value in values))


def _stamp(time: datetime) -> np.datetime64:
    return np.datetime64(time.replace(tzinfo=None), "us")
