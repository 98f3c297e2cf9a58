"""The results in docs/policies.md: five seeds of each config, on its test bars, beside holding.

python -m benchmarks.policies [NAME ...]
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import MARKET_DATA
from engine.config import open_project
from engine.rl.findings import agreement
from engine.rl.seeds import best_on_validation
from engine.rl.training import backtest, task_of, train_seed

CONFIGS = Path(__file__).resolve().parents[1] / "configs"
SEEDS = range(5)


@dataclass(frozen=True)
class Study:
    config: str
    algo: str
    file: str = ""  # read in place of a download, if it is among the market data


STUDIES = {
    "sp500-ppo": Study("sp500", "ppo"),
    "sp500-dqn": Study("sp500", "dqn"),
    "published-ppo": Study("ppo_published", "ppo"),
    "published-dqn": Study("dqn_published", "dqn"),
    "btc-ppo": Study("btc_hourly", "ppo", "BTCUSDT_1h.csv.gz"),
    "btc-dqn": Study("btc_hourly", "dqn", "BTCUSDT_1h.csv.gz"),
}


def show(name: str, study: Study) -> None:
    file = MARKET_DATA / study.file
    project = open_project(CONFIGS / f"{study.config}.toml", [f"data.path={file}"] if file.is_file() else [])
    task, test = task_of(project, study.algo), range(project.boundaries[1], len(project.tape))
    runs, results = [], []
    for seed in SEEDS:
        runs.append(train_seed(task, seed))
        results.append(result := backtest(task, runs[-1].model, test))
        summary, units = result.summary, result.positions.to_numpy().sum() / len(test)
        print(
            f"{name}, seed {seed}: {runs[-1].model.card.rule or 'network'}; "
            f"return {result.total_return:+.2%}, realized {summary['realized_pnl']:,.2f}, "
            f"unrealized {summary['unrealized_pnl']:,.2f}, {summary['fills']} fills, "
            f"{summary['time_in_market']:.0%} in the market, {units:.2f} units on average",
            flush=True,
        )
    returns = [result.total_return for result in results]
    print(
        f"{name}: median {statistics.median(returns):+.2%}, holding {results[0].holding.total_return:+.2%}, "
        f"seed {best_on_validation(runs).model.card.seed} would be saved",
        flush=True,
    )
    if task.validation:
        saved = agreement([backtest(task, run.model, task.validation) for run in runs], by_weights=False)
        networks = agreement([backtest(task, run.network, task.validation) for run in runs], by_weights=False)
        print(f"{name}: one position on {saved:.1%} of the validation bars; the networks alone on {networks:.1%}")


if __name__ == "__main__":
    for study_name in sys.argv[1:] or STUDIES:
        show(study_name, STUDIES[study_name])
