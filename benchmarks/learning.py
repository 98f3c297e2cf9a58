"""Shows that the default trainers find an edge that is there, and none that is not.

    python -m benchmarks.learning [--seeds K] [CHECK ...]

Each check runs `engine.train` on a control market and then `engine.backtest` on its fresh test bars. The exit status is
1 if any check fails.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from engine import Bar, Strategy, run
from engine.rl import markets
from engine.rl.trading import STRATEGIES

TRAINING, VALIDATION, TEST = 200_000, 25_000, 25_000
BASIS_POINT = 1e-4

CONFIG = """
[data]
path = "bars.parquet"

[split]
validation = 0.1
test = 0.1

[train.{algo}]
{settings}

[[strategies]]
use = "{strategy}"
name = "policy"
params = {{ model = "model.safetensors" }}
"""
# A feature that read the next bar would be stopped as look-ahead, so the leak is planted in the data.
LEAK = """
import numpy as np

def next_return(bars):
    return np.log(bars["volume"] / 1e6)
"""


class FixedOffset(Strategy):
    """The best fixed quote on the wick market."""

    def on_bar(self, bar: Bar) -> None:
        if self.position:
            self.sell(limit=bar.close * np.exp(0.005), good_for=1)
        else:
            self.buy(limit=bar.close * np.exp(-0.005), good_for=1)


class Threshold(Strategy):
    """The best threshold rule on the reverting market."""

    def on_bar(self, bar: Bar) -> None:
        change = np.log(bar.close / bar.open)  # each bar opens at the close before
        if change < -0.0015 and not self.position:
            self.buy()
        elif change > 0.0015 and self.position:
            self.sell()


def planted(count: int, seed: int = 0) -> pd.DataFrame:
    """The fair market, with each bar's volume telling the next bar's return."""
    bars = markets.fair(count, seed)
    bars["volume"] *= (bars["close"].shift(-1) / bars["close"]).fillna(1.0)
    return bars


def log_returns(equity: "pd.Series[float]") -> np.ndarray:
    return np.diff(np.log(equity.to_numpy()))


def standard_errors(returns: np.ndarray) -> float:
    """How far the mean is above zero."""
    return float(returns.mean() / returns.std(ddof=1) * np.sqrt(len(returns))) if returns.any() else 0.0


def has_no_edge(returns: np.ndarray) -> bool:
    return standard_errors(returns) <= 2


@dataclass(frozen=True)
class Check:
    market: str
    algo: str
    rule: type[Strategy] | None = None
    share: float = 0.0  # of the rule's earnings, which the policy must reach

    def bars(self, seed: int) -> pd.DataFrame:
        make = planted if self.market == "planted" else getattr(markets, self.market)
        return make(TRAINING + VALIDATION + TEST, seed)

    def judge(self, bars: pd.DataFrame, returns: np.ndarray) -> tuple[bool, str]:
        earned = f"{returns.mean() / BASIS_POINT:+.2f} bp a bar"
        if self.rule:
            best = log_returns(run(bars, self.rule, start=bars.index[-TEST]).equity).mean()
            share = returns.mean() / best
            return share >= self.share, f"{earned}, {share:.1%} of the rule's {best / BASIS_POINT:.2f}"
        passed = has_no_edge(returns) != (self.market == "planted")
        return passed, f"{earned}, {standard_errors(returns):+.2f} standard errors"


CHECKS = {
    f"{check.market}-{check.algo}": check
    for check in (
        Check("wick", "ppo", FixedOffset, 0.90),
        Check("revert", "dqn", Threshold, 0.85),
        Check("fair", "ppo"),
        Check("fair", "dqn"),
        Check("planted", "ppo"),
        Check("planted", "dqn"),
    )
}


def command(name: str, *arguments: object) -> str:
    """Run one of the engine's commands as a user would, and return what it printed."""
    line = [sys.executable, "-m", f"engine.{name}", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def earnings_on_test_bars(check: Check, bars: pd.DataFrame, seed: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        own = {"ppo": "candles", "dqn": "returns"}[check.algo]
        settings = f'features = ["{own}", "leak.py:next_return"]' if check.market == "planted" else ""
        config = folder / "control.toml"
        config.write_text(CONFIG.format(algo=check.algo, settings=settings, strategy=STRATEGIES[check.algo]))
        (folder / "leak.py").write_text(LEAK)
        bars.to_parquet(folder / "bars.parquet")
        command("train", config, "--algo", check.algo, "--seed", seed)
        command("backtest", config, "--out", folder / "results", "--no-report")
        return log_returns(pd.read_csv(folder / "results/policy/equity.csv")["equity"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--seeds", type=int, default=3, help="each seeds both the market and the trainer")
    options = parser.parse_args()
    failures = 0
    for name in options.checks or CHECKS:
        check = CHECKS[name]
        for seed in range(options.seeds):
            bars = check.bars(seed)
            passed, figures = check.judge(bars, earnings_on_test_bars(check, bars, seed))
            print(f"{name}, seed {seed}: {figures}: {'passed' if passed else 'FAILED'}", flush=True)
            failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
