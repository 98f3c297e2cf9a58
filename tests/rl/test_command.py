import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from engine import backtest, train
from engine.rl.model_file import load_model
from tests.rl.helpers import CONFIGS, RELEASED, status_of

SMALL = ["--set", "train.dqn.steps=3000", "--set", "train.dqn.evaluations=3"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(CONFIGS, tmp_path / "configs", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_replaces_no_model_and_writes_its_curves(project, capsys):
    before = files_of(project / "configs")
    assert status_of(train.main, "configs/sp500.toml", "--algo", "dqn", *SMALL) == 0
    assert files_of(project / "configs") == before
    model, curves, page = (
        project / f"runs/sp500-1/sp500_dqn.{kind}" for kind in ("safetensors", "curves.csv", "curves.html")
    )
    assert set(files_of(project / "runs")) == {model, curves, page}
    assert list(pd.read_csv(curves)) == [
        "seed",
        "steps",
        "reward",
        "validation_return",
        "entropy",
        "kl",
        "loss",
        "profit",
    ]
    assert "Validation return" in page.read_text()
    card = load_model(model).card
    assert f"{card.trained_on.last:%F} {card.selected_on.last:%F}" == "2016-05-25 2017-12-28"
    printed = capsys.readouterr()
    assert "3,000 steps" in printed.err
    assert "Trained on 1,610 bars, 2010-01-04 to 2016-05-25, of which the first 10 are history only." in printed.out
    assert "learned nothing" not in printed.out
    assert re.search(r"Training +Validation +Test\n.*\nBars +1,610 +402 +504\nHolding .*\+20.32%\n", printed.out)
    assert "random policies" in printed.out
    assert printed.out.splitlines()[-1].startswith("Finding: found nothing beyond holding or cash.")
    assert f"strategies.dqn_market.params.model={model}" in printed.out


def test_the_worked_example_trains_and_trades(project, capsys):
    assert status_of(train.main, "configs/own_policy.toml", "--algo", "ppo", "--set", "train.ppo.steps=4000") == 0
    trained = capsys.readouterr().out
    assert status_of(backtest.main, "configs/own_policy.toml", "--out", "out", "--no-report") == 0
    figures = json.loads((project / "out/summary.json").read_text())["ppo_limit"]
    assert f"{figures['total_return']:+.2%}" in trained.partition("Test")[2]
    assert f"Holding made {figures['buy_and_hold_return']:+.2%}" in trained


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["train.dqn.steps=100"], "has had no update"),
        (["train.dqn.steps=1000", "broker.cash=100", "broker.lot=1"], "every reward was 0"),
    ],
)
def test_a_model_that_learned_nothing_says_so_and_how_to_trade_it(settings, cause, project, capsys):
    (project / "configs/bare.toml").write_text('[data]\npath = "data/sp500.csv"')
    shutil.copy(RELEASED / "dqn.safetensors", "configs/mine.model")  # any model may be replaced, by any name
    options = [f"--set={setting}" for setting in settings]
    assert status_of(train.main, "configs/bare.toml", "--algo", "dqn", "--out", "configs/mine.model", *options) == 0
    printed = capsys.readouterr().out
    assert cause in " ".join(printed.split())
    assert 'params = { model = "mine.model" }' in printed


def test_several_seeds_resume_after_a_kill_and_the_best_on_validation_is_saved(project):
    arguments = [
        "configs/sp500.toml",
        "--algo",
        "dqn",
        "--set",
        "train.dqn.steps=40_000",
        "--set",
        "train.dqn.keep=best",
    ]
    command = [sys.executable, "-m", "engine.train", *arguments, "--seeds", "2", "--out", "m.safetensors"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("/40,000 steps" in line for line in process.stderr)
        process.kill()
        process.stderr.read()  # ends only when the workers have gone too
    assert not (project / "m.safetensors").exists()

    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resumed" in done.stderr
    assert done.stdout.count("Median of 2 seeds") == done.stdout.count("Seeds hold the same position") == 1
    assert not (project / ".checkpoints").exists()
    curves, card = pd.read_csv("m.curves.csv"), load_model(project / "m.safetensors").card
    assert card.validation_return == pytest.approx(curves["validation_return"].max())
    assert status_of(train.main, *arguments, "--seed", card.seed, "--out", "alone.safetensors") == 0
    assert (project / "alone.safetensors").read_bytes() == (project / "m.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.dqn.step=5"], "did you mean 'steps'"),
        (["--set", "train.dqn.lr=fast"], "train.dqn.lr"),
        (["--set", "train.dqn.steps=0"], "train.dqn.steps"),
        (["--set", "train.dqn.memory=5"], "memory 5"),
        (["--set", "train.dqn.obs_length=4000"], "too few"),
        (["--set", "train.dqn.reward=profit"], "no reward called 'profit'"),
        (["--set", "train.dqn.features=none.py:f"], "no such file"),
        (["--set", "train.dqn.memory=100_000_000", "--set", "train.dqn.steps=100_000_000"], "GB of observations"),
        (["--device", "abacus"], "no device 'abacus'"),
        (["--seeds", "0"], "--seeds"),
        (["--set", "strategies.dqn_market.params.timeframe=1w"], "the data's own 1d bars"),
        (["--out", "new/"], "is a folder"),
        (["--out", "configs"], "is a folder"),
        (["--out", "configs/sp500.toml"], "not as a training run wrote it"),
        (["--out", "theirs.safetensors"], "not as a training run wrote it"),
        (["--out", "mine.safetensors"], "mine.curves.csv would be replaced"),
        (["--out", "configs/sp500.toml/model.safetensors"], "is a file"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(arguments, message, project, capsys):
    safetensors.numpy.save_file({"weights": np.ones(3)}, "theirs.safetensors")
    (project / "mine.curves.csv").write_text("my own curves")
    before = files_of(project)
    assert status_of(train.main, "configs/sp500.toml", "--algo", "dqn", *arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files_of(project) == before


def test_the_curves_reach_tensorboard_and_end_and_benchmark_reach_the_figures(project, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = ["--tensorboard", "board", "--out", "m.safetensors", "--set", "end=2018-01-01", "--set", "benchmark=cash"]
    assert status_of(train.main, "configs/sp500.toml", "--algo", "dqn", *SMALL, *options) == 0
    logged = events.EventAccumulator("board/seed-0").Reload().Scalars("validation_return")
    assert [event.value for event in logged] == pytest.approx(pd.read_csv("m.curves.csv")["validation_return"].tolist())
    printed = capsys.readouterr().out
    assert " to 2017-12-29: 403 bars" in printed
    assert re.search(r"Benchmark, cash +(\+0.00% *){3}", printed)
