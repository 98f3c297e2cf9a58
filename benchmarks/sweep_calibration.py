"""How often a sweep's verdict calls its winner significant: on the fair market, where it should not, and on revert."""

import numpy as np
import pandas as pd

from engine import VectorStrategy, run_sweep
from engine.analysis.overfitting import chance_of_luck, moments
from engine.rl.markets import fair, revert

GRID = {"size": [0.0, 0.0015, 0.004, 0.01], "bars": [1, 2, 5, 12], "sign": [-1, 1]}
RANGES = {"size": {"low": 0, "high": 0.01}, "bars": range(1, 50), "sign": [-1, 1]}
OPTUNA = {"params": RANGES, "method": "optuna", "trials": 40}

# A label, the market, its bars, the number of sweeps, and their options. No fees is the harder test of the level.
CASES = [
    ("fair, grid of 32", fair, 2_000, 200, {"params": GRID}),
    ("fair, grid of 32, no fees", fair, 2_000, 200, {"params": GRID, "taker_fee": 0}),
    ("fair, grid of 2, no fees", fair, 2_000, 400, {"params": {"sign": [-1, 1]}, "taker_fee": 0}),
    ("fair, grid of 2, no fees", fair, 200_000, 60, {"params": {"sign": [-1, 1]}, "taker_fee": 0}),
    ("fair, Optuna 40, no fees", fair, 2_000, 100, OPTUNA | {"taker_fee": 0}),
    ("revert, grid of 32", revert, 2_000, 50, {"params": GRID}),
]


class Swing(VectorStrategy):
    """Buys after a move of `size` in the direction `sign`, and sells after one the other way."""

    sizing = "weight"
    size: float = 0.0015
    bars: int = 1
    sign: int = -1

    def targets(self, bars: pd.DataFrame) -> np.ndarray:
        close = bars["close"].to_numpy()
        move = np.zeros(len(close))
        move[self.bars :] = self.sign * np.log(close[self.bars :] / close[: -self.bars])
        return np.where(move > self.size, 1.0, np.where(move < -self.size, 0.0, np.nan))


def main() -> None:
    print(f"{'at the 5% level':28}{'bars':>8}{'sweeps':>8}{'verdict':>9}{'deflated':>10}{'uncorrected':>13}{'PBO':>6}")
    for label, market, bars, sweeps, options in CASES:
        rows = []
        for seed in range(sweeps):
            result = run_sweep(market(bars, seed), Swing, **options, seed=seed, test=0, workers=1, progress=False)
            verdict, alone = result.verdict, chance_of_luck(moments(result.winner.excess_returns), 1)
            rows.append((verdict.significant, verdict.deflated_sharpe >= 0.95, alone <= 0.05, verdict.pbo))
        called, deflated, uncorrected, pbo = np.mean(rows, axis=0)
        print(f"{label:28}{bars:8,}{sweeps:8}{called:9.1%}{deflated:10.1%}{uncorrected:13.1%}{pbo:6.0%}", flush=True)


if __name__ == "__main__":
    main()
