import os
import subprocess
import sys
import textwrap
import time

from engine import VectorStrategy

HANGS = ("--set", "strategies.0.params.hangs=true")
GRID = {"fast": [2, 5, 10], "slow": [10, 20, 40]}

# Its helper is imported inside a method. Each trial logs where it ran, and the environment can make one misbehave.
PLUGIN = """
    import os
    import time
    from pathlib import Path

    from engine import Strategy

    class Mine(Strategy):
        fast: int = 5
        slow: int = 20
        size: Path = Path()
        log: str = ""
        hangs: bool = False  # until it is killed, the first time that it comes to one trial
        fatal: int = 0

        def on_start(self):
            from .averages import spread

            with open(self.log, "a") as log:
                print(os.getpid(), self.fast, self.slow, __file__, file=log)
            print("a strategy may print")
            hung = Path(self.log + ".hung")
            if self.hangs and (self.fast, self.slow) == (5, 20) and not hung.exists():
                hung.write_text(str(os.getpid()))
                time.sleep(600)
            if self.fast == self.fatal and self.slow == 20:
                os._exit(3)
            self.weight = float(self.size.read_text())
            self.spread = self.indicator(lambda bars: spread(bars["close"], self.fast, self.slow))

        def on_bar(self, bar):
            if (self.spread[-1] > 0) != bool(self.position):
                self.target(weight=0 if self.position else self.weight)
"""
HELPER = "def spread(close, fast, slow):\n    return close.rolling(fast).mean() - close.rolling(slow).mean()\n"
CONFIG = """
    [data]
    path = "bars.csv"
    [split]
    test = 0.25
    [[strategies]]
    use = "mine"
    params = {{ size = "size.txt", log = '{log}' }}
    [sweep]
    constraints = ["fast < slow"]
    params = {{ fast = [2, 5, 10], slow = [10, 20, 40] }}
"""


class Cross(VectorStrategy):
    sizing = "weight"
    fast: int = 5
    slow: int = 20

    def targets(self, bars):
        return bars["close"].rolling(self.fast).mean() > bars["close"].rolling(self.slow).mean()


class Project:
    def __init__(self, folder, bars):
        self.folder = folder
        self.log = folder / "log.txt"
        self.config = folder / "sweep.toml"
        (folder / "strategies").mkdir(parents=True)
        (folder / "strategies/mine.py").write_text(textwrap.dedent(PLUGIN))
        (folder / "strategies/averages.py").write_text(HELPER)
        (folder / "size.txt").write_text("0.5")
        self.config.write_text(textwrap.dedent(CONFIG).format(log=self.log))
        bars.to_csv(folder / "bars.csv")

    def arguments(self, out, *more):
        return [str(self.config), "--out", str(self.folder / out), "--no-report", *more]

    def start(self, out, *more):
        command = [sys.executable, "-m", "engine.sweep", *self.arguments(out, *more)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def started(self):
        """The process, `fast`, `slow` and file of each run so far."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [line.split(maxsplit=3) for line in lines]

    def hung_process(self):
        hung = self.folder / "log.txt.hung"
        wait_until(lambda: hung.exists() and hung.read_text())
        return int(hung.read_text())

    def results(self, out):
        return [(self.folder / out / name).read_text() for name in ("trials.csv", "sweep.json", "summary.json")]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


def in_another_process(row):
    return int(row[0]) != os.getpid()
