"""Strategies that trade a policy: they observe and act as the env does, through the ordinary broker."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.market.series import Bar
from engine.market.timeframes import format_timeframe
from engine.rl import code, notes
from engine.rl.actions import BUY, is_allowed, limit_price
from engine.rl.features import load_features
from engine.rl.model_file import load_model
from engine.rl.observation import Observer, write_observation
from engine.rl.policy import Decide, decider, load_network
from engine.rl.settings import Algo

STRATEGIES = {"ppo": "ppo_limit", "dqn": "dqn_market"}


class Agent(Strategy):
    """Each order is good for one bar. With several symbols, each is decided alone and gets an equal share of equity."""

    def follow(
        self, observer: Observer, decide: Decide, by_unit: bool = False, learned: notes.Learned | None = None
    ) -> "Agent":
        self._observer, self._decide, self._by_unit, self._learned = observer, decide, by_unit, learned
        self.warmup = max(self.warmup, observer.spec.warmup)
        return self

    def on_start(self) -> None:
        length = self.run_info.bar_length
        if self._learned and length and format_timeframe(length) != self._learned.timeframe:
            raise UserError(
                self._misfit(f"trained on {self._learned.timeframe} bars, and these are {format_timeframe(length)}")
            )
        spec = self._observer.spec
        self._features = self.indicator(self._observer.features)
        self._window = slice(-spec.obs_length, None)
        self._observation = np.zeros(spec.size, np.float32)
        self._weight = 1 / len(self.positions) if len(self.positions) > 1 else None
        for note in notes.on_costs(self._learned, self.run_info) if self._learned else ():
            self.add_note(note)

    def on_bar(self, bar: Bar) -> None:
        position = self.position
        write_observation(self._observation, self._features[self._window].ravel(), position)
        choice, theta = self._decide(self._observation, position)
        if not is_allowed(choice, position, self._by_unit):
            return
        limit = None if theta is None else limit_price(bar.close, theta)
        if choice != BUY:
            self.sell(min(position, 1.0) if self._by_unit else None, limit=limit, good_for=1)
        elif self._by_unit:
            self.buy(1.0, limit=limit, good_for=1)
        else:
            self.buy(weight=self._weight, limit=limit, good_for=1)

    def on_stop(self) -> None:
        earlier = self.run_info.history_bars
        traded = {symbol: history.time[earlier[symbol] :] for symbol, history in self.histories.items()}
        for note in notes.on_dates(self._learned, traded) if self._learned else ():
            self.add_note(note)
        if all(len(history) <= self.warmup for history in self.histories.values()):
            self.add_note(f"The policy made no decision: it needs more than {self.warmup} bars.")

    def _misfit(self, problem: str) -> str:
        return f"the agent was {problem}; make its env from such bars"


class TrainedPolicy(Agent):
    """An agent read from a model file."""

    algo: ClassVar[Algo]
    model: Path
    code: Path | None = None  # the folder with the model's own features and network, if not the config's

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._model = load_model(self.model, self.algo)
        card = self._model.card
        if card.algo != self.algo:
            raise UserError(f"{self.model} is a {card.algo} model; trade it with {STRATEGIES[card.algo]}")
        self.warmup = max(self.warmup, card.observation.warmup)

    def on_start(self) -> None:
        card = self._model.card
        base = self.code or self._base or Path()
        try:
            changed = [name for name, digest in card.code.items() if code.digest(name, base) != digest]
        except UserError as error:
            raise UserError(
                f"{self.model} needs {', '.join(card.code)}: {error}. Put the file beside the config or in "
                "strategies/, or give its folder as the parameter `code`"
            ) from None
        observer = Observer(card.observation, load_features(card.observation.features, base), str(self.model))
        predict = load_network(self._model, base, str(self.model))
        learned = notes.Learned(
            card.algo == "ppo", card.broker, card.symbols, card.timeframe, card.trained_on, card.selected_on
        )
        self.follow(observer, decider(self._model, predict), card.size == "unit", learned)
        super().on_start()
        if changed:
            self.add_note(f"The file of {', '.join(changed)} has changed since the model was trained.")

    def _misfit(self, problem: str) -> str:
        command = f"candlebus train CONFIG --algo {self.algo} --out FILE"
        return f"{self.model} was {problem}; train one on a config that names such bars: {command}"
