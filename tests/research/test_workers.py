import importlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from engine import Strategy, UserError, run_sweep, train
from engine.core.runtime import compiled_folder
from engine.sweep import main
from engine.workers import executor
from tests.research.helpers import GRID, HANGS, Cross, in_another_process, wait_until

RANDOM = ("--set", "sweep.method=random", "--set", "sweep.params.slow={low=3,high=60}", "--set", "sweep.trials=12")
FATAL = ("--set", "strategies.0.params.fatal=5")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    """A real scheduler and workers, each a process that knows nothing of the project."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.file = folder / "scheduler.json"

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", str(self.file)]
        quiet = subprocess.DEVNULL
        self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=quiet, stderr=quiet))

    def fill(self, count):
        while sum(process.poll() is None for process in self.processes[1:]) < count:
            self.start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(self.folder))
        living = sum(process.poll() is None for process in self.processes[1:])
        wait_until(lambda: len(self.client.nthreads()) == living)
        return self.client.scheduler.address


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from distributed import Client

    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("scheduler", "--port", "0")
        with Client(scheduler_file=str(cluster.file), timeout=60, set_as_default=False) as cluster.client:
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def test_results_are_identical_in_series_on_cores_and_on_dask(project, cluster):
    main(project.arguments("series", "--workers", "1", *RANDOM))
    for out, venue in {"cores": ("--workers", "2"), "dask": ("--scheduler", cluster.fill(2))}.items():
        project.log.unlink()
        main(project.arguments(out, *venue, *RANDOM))
        assert project.results(out) == project.results("series")
        elsewhere = list(filter(in_another_process, project.started()))
        assert len({row[0] for row in elsewhere}) == 2
        # A cluster's workers ran the copy that they were sent.
        assert {Path(row[3]).is_relative_to(project.folder) for row in elsewhere} == {out == "cores"}


def test_a_cluster_takes_up_an_edited_helper(project, cluster):
    main(project.arguments("before", "--scheduler", cluster.fill(2)))
    helper = project.folder / "strategies/averages.py"
    helper.write_text(helper.read_text().replace("mean", "median"))
    for name in [name for name in sys.modules if name.endswith(".averages")]:
        del sys.modules[name]  # as in a new command
    main(project.arguments("after", "--scheduler", cluster.fill(2)))
    assert project.results("before")[0] != project.results("after")[0]
    assert cluster.client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.worker_plugins]) in ([], ["shuffle"])


@pytest.mark.parametrize("on_dask", [False, True], ids=["cores", "dask"])
def test_a_worker_killed_midway_loses_no_trial(project, cluster, on_dask):
    def kill_one():
        os.kill(project.hung_process(), getattr(signal, "SIGKILL", signal.SIGTERM))

    venue = ("--scheduler", cluster.fill(2)) if on_dask else ("--workers", "2")
    killer = threading.Thread(target=kill_one)
    killer.start()
    main(project.arguments("killed", *venue, *HANGS))
    killer.join()
    assert [row[1:3] for row in project.started() if in_another_process(row)].count(["5", "20"]) == 2
    main(project.arguments("series", "--workers", "1"))
    assert project.results("killed") == project.results("series")


@pytest.mark.parametrize("on_dask", [False, True], ids=["default", "dask"])
def test_a_trial_that_kills_its_worker_is_recorded_and_the_rest_go_on(project, cluster, on_dask):
    main(project.arguments("out", *FATAL, *(("--scheduler", cluster.fill(3)) if on_dask else ())))
    trials = pd.read_csv(project.folder / "out/trials.csv").set_index(["fast", "slow"])
    assert trials["error"].dropna().to_dict() == {(5, 20): executor.DIED}
    assert trials["sharpe"].count() == 7


def test_a_trainer_with_its_own_features_gives_the_same_models_everywhere(project, cluster):
    (project.folder / "strategies/inputs.py").write_text(
        "from .averages import spread\n\ndef gap(bars):\n    return spread(bars['close'], 1, 3)\n"
    )
    project.config.write_text(
        """
        data = { path = "bars.csv" }
        split = { validation = 0.2, test = 0.2 }
        train.ppo = { steps = 512, n_market = 8, batch_size = 64, hidden = [8], features = "inputs:gap", keep = "best" }
        sweep = { trainer = "ppo", params = { lr = [0.001, 0.01] } }
        """
    )
    main(project.arguments("series", "--workers", "1"))
    main(project.arguments("dask", "--scheduler", cluster.fill(1)))
    assert project.results("dask") == project.results("series")
    assert len({(project.folder / out / "model.safetensors").read_bytes() for out in ("series", "dask")}) == 1


def test_an_unguarded_script_runs_once_and_its_own_class_reaches_the_workers(tmp_path):
    (tmp_path / "averages.py").write_text("def mean(close, bars):\n    return close.rolling(bars).mean()\n")
    script = """
        from averages import mean
        from engine import Count, VectorStrategy, run_sweep
        from engine.rl.markets import fair

        class Mine(VectorStrategy):
            bars: Count = 2

            def targets(self, bars):
                return bars["close"] > mean(bars["close"], self.bars)

        one, other = (run_sweep(fair(200), Mine, {"bars": [2, 3, 4]}, workers=count) for count in (1, 2))
        print(one.trials.equals(other.trials), one.trials["sharpe"].count())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("True 3\n", "")


def test_workers_refuse_a_module_that_changed_after_its_import(bars, tmp_path, monkeypatch):
    source = (
        "from engine import Strategy\nclass Mine(Strategy):\n  n: int = 1\n  def on_bar(self, bar): self.target(1)\n"
    )
    (tmp_path / "edited_later.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    strategy = importlib.import_module("edited_later").Mine
    expected = run_sweep(bars, strategy, {"n": [1, 2]}, workers=2).trials
    (tmp_path / "edited_later.py").write_text(source.replace("(1)", "(22)"))
    with pytest.raises(UserError, match="has changed since it was imported"):
        run_sweep(bars, strategy, {"n": [1, 2]}, workers=2)
    assert run_sweep(bars, strategy, {"n": [1, 2]}).trials.equals(expected)


def test_python_starts_workers_only_when_they_are_worth_it(bars, monkeypatch):
    def processes(strategy):
        return set(run_sweep(bars, strategy, GRID, objective=lambda result: os.getpid()).trials["score"])

    class Unsendable(Cross):
        lock = threading.Lock()

    monkeypatch.setattr(executor, "core_count", lambda: 2)
    monkeypatch.setattr(executor, "_WORTH_A_PROCESS", 1e9)
    assert processes(Cross) - {os.getpid()} == processes(Cross)  # one worker, which is kept for the next sweep
    assert len(processes(Cross)) == 1
    monkeypatch.setattr(executor, "_WORTH_A_PROCESS", 0)
    assert len(processes(Cross)) == 2
    assert processes(Unsendable) == {os.getpid()}
    with pytest.raises(UserError, match="cannot be sent to another process"):
        run_sweep(bars, Unsendable, GRID, workers=2)


def test_a_scheduler_that_does_not_answer(bars, monkeypatch):
    monkeypatch.setattr("engine.workers.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="no Dask scheduler answers at"):
            run_sweep(bars, Cross, GRID, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_trained_policy_brings_its_own_features(project, cluster):
    inputs, used = project.folder / "strategies/inputs.py", project.folder / "used.txt"
    inputs.write_text(
        f"def gap(bars):\n    with open({str(used)!r}, 'a') as log:\n        print(__file__, file=log)\n"
        "    return bars['close'].pct_change()\n"
    )
    project.config.write_text(
        """
        data = { path = "bars.csv" }
        split = { validation = 0.2, test = 0.2 }
        train.ppo = { steps = 512, n_market = 8, batch_size = 64, hidden = [8], features = "inputs:gap" }
        strategies = [{ use = "ppo_limit", params = { model = "own.safetensors" } }]
        sweep = { params = { warmup = [20, 30] }, objective = "total_return" }
        """
    )
    train.main([str(project.config), "--algo", "ppo"])
    main(project.arguments("dask", "--scheduler", cluster.fill(1)))
    assert set(used.read_text().splitlines()) - {str(inputs)}  # a worker's copy
    verdict = json.loads((project.folder / "dask/sweep.json").read_text())
    assert (verdict["failed"], verdict["significant"], verdict["verdict"][:10]) == (0, False, "No verdict")

    inputs.write_text(inputs.read_text().replace("pct_change()", "pct_change(2)"))
    with pytest.raises(UserError, match="other strategy source"):
        main(project.arguments("dask", "--workers", "1"))


def test_state_that_was_set_after_the_import_keeps_a_sweep_in_this_process(bars, tmp_path, monkeypatch):
    (tmp_path / "filled_later.py").write_text(
        "from engine import Strategy\nSIZES = {}\nclass Mine(Strategy):\n  n: int = 1\n"
        "  def on_bar(self, bar): self.target(SIZES[self.n])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("filled_later")
    module.SIZES |= {1: 5, 2: 7}
    result = run_sweep(bars, module.Mine, {"n": [1, 2]})
    assert list(result.trials["fills"]) == [1, 1]
    assert "ran in this process" in result.notes[0]


def stuck_strategy(nap=600):
    class Stuck(Strategy):
        how: str = ""

        def on_bar(self, bar):
            self.target(1)
            if self.how == "slow" and len(self.history) < 8:
                time.sleep(0.1)
            while self.how == "loop":
                with suppress(Exception):
                    time.sleep(nap)
            if self.how == "compiled":  # like compiled code, it holds the interpreter and heeds no signal
                sum(range(10**13))

    return Stuck


@pytest.mark.parametrize("where", ["default", "this process", "dask"])
def test_a_trial_that_hangs_is_stopped_and_named_but_a_slow_one_is_not(bars, cluster, monkeypatch, capfd, where):
    monkeypatch.setattr(executor, "HANG_SECONDS", 0.3)
    monkeypatch.setattr(executor, "_HANG_FACTOR", 0)
    options = {"scheduler": cluster.fill(1)} if where == "dask" else {"workers": 1} if where != "default" else {}
    kinds = ["slow", "", "loop", "compiled"][: 4 if where == "default" else 3]
    result = run_sweep(bars, stuck_strategy(0.01 if where == "dask" else 600), {"how": kinds}, **options)
    errors = result.trials.set_index("how")["error"]
    assert list(errors[:2]) == ["", ""]
    assert all(error.startswith("stopped: it hung") for error in errors[2:])
    assert "(test_workers.py, line" in errors["loop"]
    assert "the trial with how = loop: stopped" in capfd.readouterr().err
    assert "* how = loop: stopped" in repr(result)


def test_a_timeout_bounds_a_whole_trial(bars):
    errors = run_sweep(bars, stuck_strategy(), {"how": ["slow", ""]}, timeout=0.4, workers=1).trials["error"]
    assert [error[:35] for error in errors] == ["stopped: it ran for more than 0.4 s", ""]


def test_trials_that_are_all_slow_to_start_are_given_longer(bars, monkeypatch):
    class Heavy(Cross):
        def on_start(self):
            time.sleep(0.25)

    monkeypatch.setattr(executor, "HANG_SECONDS", 0.1)
    assert run_sweep(bars, Heavy, {"fast": [2, 3]}, workers=1).trials["sharpe"].count() == 2


def test_run_all_keeps_the_order_raises_a_tasks_error_and_names_a_crash(monkeypatch):
    def work(number):
        return os._exit(1) if number == 9 else 1 / number

    monkeypatch.setattr(executor, "core_count", lambda: 2)
    assert executor.run_all(work, [4, 1, 2], "seed") == [0.25, 1, 0.5]
    with pytest.raises(ZeroDivisionError):
        executor.run_all(work, [1, 0], "seed")
    with pytest.raises(UserError, match="seed 9 failed: it killed its worker"):
        executor.run_all(work, [1, 9], "seed")


def test_trials_and_workers_share_one_compilation(project, cluster):
    (project.folder / "strategies/mine.py").write_text(
        f"""from engine import Strategy
class Mine(Strategy):
    compiled = True
    fast: int = 5
    slow: int = 20
    def on_bar(self, bar):
        if len(self.history) > self.slow:
            self.target(1 if bar.close > self.history.close[-self.fast] else {random.random()})
"""
    )  # the constant keeps an earlier run's compilation from serving

    def compilations():
        return set(compiled_folder().glob("strategy-*/**/*.nbc"))

    before, own_parameters = compilations(), ("--set", "strategies.0.params={}")
    main(project.arguments("cores", "--workers", "2", *own_parameters))
    (made,) = compilations() - before
    written = made.stat().st_mtime_ns
    main(project.arguments("dask", "--scheduler", cluster.fill(1), *own_parameters))
    assert (compilations() - before, made.stat().st_mtime_ns) == ({made}, written)
    assert project.results("dask") == project.results("cores")
