"""Whole processes with an empty compilation cache, and again with a full one."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.startup import ROOT

CONFIG = str(ROOT / "configs/sp500.toml")
VECTOR = "from benchmarks.scaling import *; run(minutes(500_000), Trend()).summary"
COMMANDS = {
    "the demo, with its report": ["-m", "engine.backtest", CONFIG],
    "a vector strategy on 500,000 bars": ["-c", VECTOR],
    "PPO on the sample": ["-m", "engine.train", CONFIG, "--algo", "ppo"],
    "DQN on the sample": ["-m", "engine.train", CONFIG, "--algo", "dqn"],
}


def main() -> None:
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": str(ROOT)}
            seconds = []
            for _ in range(2):
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True
                )
                seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[0]:.1f} s the first time, then {seconds[1]:.1f} s", flush=True)


if __name__ == "__main__":
    main()
