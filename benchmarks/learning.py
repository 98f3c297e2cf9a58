"""Shows that the default trainers find an edge that is there, and none that is not.

    python -m benchmarks.learning [--seeds K] [--set KEY=VALUE] [CHECK ...]

Each check trains on a control market, of which a fifth is for validation, and backtests the saved model on the fresh
bars that follow. The exit status is 1 if any check fails.
"""

import argparse
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from engine import Strategy, VectorStrategy, run
from engine.core.settings import BrokerSettings
from engine.market.tape import Tape
from engine.rl import markets
from engine.rl.rules import log_returns
from engine.rl.settings import DqnSettings, PpoSettings
from engine.rl.training import Task, backtest, train_seed
from engine.schema import convert

FRESH = 25_000
BASIS_POINT = 1e-4


class FixedOffset(Strategy):
    offset: float = 0.005

    def on_bar(self, bar):
        if self.position:
            self.sell(limit=bar.close * np.exp(self.offset), good_for=1)
        else:
            self.buy(limit=bar.close * np.exp(-self.offset), good_for=1)


class Threshold(Strategy):
    """Buys after a fall, and sells after a rise."""

    threshold: float = 0.0015

    def on_bar(self, bar):
        change = np.log(bar.close / bar.open)  # each bar opens at the close before
        if change < -self.threshold and not self.position:
            self.buy()
        elif change > self.threshold and self.position:
            self.sell()


class BiggestFall(Strategy):
    """Is told which symbols revert. Holds whichever is expected to rise most, or cash, if that repays the fees."""

    threshold: float = 0.0015

    def on_bar(self, bar):
        if bar.symbol == "S0":
            worth = {"cash": 0.0}
            for symbol in ("S0", "S1"):
                bars = self.histories[symbol]
                fall = -np.log(bars.close[-1] / bars.open[-1])
                worth[symbol] = fall + (self.threshold if self.positions[symbol] else -self.threshold)
            best = max(worth, key=worth.get)
            for symbol in ("S0", "S1"):
                self.target(weight=float(symbol == best), symbol=symbol)


class EqualWeights(Strategy):
    def on_bar(self, bar):
        self.target(weight=1 / len(self.positions))


class Hold(VectorStrategy):
    sizing = "weight"

    def targets(self, bars):
        return np.ones(len(bars))


OFFSETS = [FixedOffset(offset=offset) for offset in (0.004, 0.0045, 0.005, 0.0055, 0.006)]
THRESHOLDS = (0.0005, 0.001, 0.0015, 0.002)


def planted(count: int, seed: int = 0) -> pd.DataFrame:
    """The fair market, with a column that tells the next bar's return. A feature that looked it up would be refused."""
    bars = markets.fair(count, seed)
    return bars.assign(leak=np.log(bars["close"].shift(-1) / bars["close"]).fillna(0.0))


def calmer(count: int, seed: int = 0) -> pd.DataFrame:
    return markets.calmer(count, seed, wild=1 - FRESH / count)


def standard_errors(returns: np.ndarray) -> float:
    """How far the mean is above zero."""
    return float(returns.mean() / returns.std(ddof=1) * np.sqrt(len(returns))) if returns.any() else 0.0


def has_no_edge(returns: np.ndarray) -> bool:
    return standard_errors(returns) <= 2


@dataclass(frozen=True)
class Check:
    market: Callable
    bars: int  # for training and validation
    algo: str
    rules: list[Strategy] = field(default_factory=list)  # the best of them on the fresh bars is the yardstick
    share: float = 0.0  # of its earnings, which the policy must reach; with 0 the policy must not beat it
    settings: dict = field(default_factory=dict)

    def judge(self, seed: int, overrides: dict) -> tuple[bool, str]:
        bars = self.market(self.bars + FRESH, seed)
        tape = Tape.of(bars if isinstance(bars, dict) else {"X": bars})
        settings = convert(self.settings | overrides, PpoSettings if self.algo == "ppo" else DqnSettings)
        cut = self.bars * 4 // 5
        task = Task(settings, tape, BrokerSettings(), range(cut), range(cut, self.bars))
        model = train_seed(task, seed).model
        earned = log_returns(backtest(task, model, range(self.bars, len(tape))))
        yardsticks = [log_returns(run(bars, rule, start=tape.time_at(self.bars))) for rule in self.rules]
        best = max(yardsticks, key=np.sum, default=0.0)
        figures = f"{model.card.rule or 'network'}; {earned.mean() / BASIS_POINT:+.2f} bp a bar"
        if self.share:
            share = earned.sum() / best.sum()
            return share >= self.share, f"{figures}, {share:.1%} of the rule's {best.mean() / BASIS_POINT:.2f}"
        passed = has_no_edge(earned - best) != (self.market is planted)
        return passed, f"{figures}, {standard_errors(earned - best):+.2f} standard errors"


WEIGHTS = {"orders": "weights"}
CHECKS = {
    "wick-ppo": Check(markets.wick, 225_000, "ppo", OFFSETS, 0.90),
    "revert-dqn": Check(markets.revert, 225_000, "dqn", [Threshold(threshold=one) for one in THRESHOLDS], 0.85),
    "fair-ppo": Check(markets.fair, 225_000, "ppo"),
    "fair-dqn": Check(markets.fair, 225_000, "dqn"),
    "planted-ppo": Check(planted, 225_000, "ppo", settings={"features": ["candles", "leak"]}),
    "planted-dqn": Check(planted, 225_000, "dqn", settings={"features": ["returns", "leak"]}),
    "drift-ppo": Check(markets.drift, 2500, "ppo", [Hold()], 0.90),
    "drift-dqn": Check(markets.drift, 2500, "dqn", [Hold()], 0.90),
    "small-ppo": Check(markets.wick, 3000, "ppo", OFFSETS, 0.85),
    "calmer-ppo": Check(calmer, 3000, "ppo", OFFSETS, 0.85),
    "small-revert-ppo": Check(markets.revert, 3000, "ppo", [Threshold(threshold=one) for one in THRESHOLDS], 0.75),
    "small-revert-dqn": Check(markets.revert, 3000, "dqn", [Threshold(threshold=one) for one in THRESHOLDS], 0.75),
    "portfolio": Check(markets.portfolio, 50_000, "ppo", [BiggestFall(threshold=t) for t in THRESHOLDS], 0.85, WEIGHTS),
    "fair-portfolio": Check(partial(markets.portfolio, edges=0), 50_000, "ppo", [EqualWeights()], 0.0, WEIGHTS),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--seeds", type=int, default=5, help="each seeds both the market and the trainer")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as 'keep=\"last\"'")
    options = parser.parse_args()
    failures = 0
    for name in options.checks or CHECKS:
        for seed in range(options.seed, options.seed + options.seeds):
            passed, figures = CHECKS[name].judge(seed, tomllib.loads("\n".join(options.set)))
            print(f"{name}, seed {seed}: {figures}: {'passed' if passed else 'FAILED'}", flush=True)
            failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
