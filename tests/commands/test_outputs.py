"""No command replaces or deletes a file that the same kind of run did not write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from engine import UserError, run
from engine.outputs import MANIFEST, ResultFolder
from tests.commands.helpers import CONFIG, command, python
from tests.core.helpers import Scripted, random_bars


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.toml").write_text(CONFIG)


def backtest(*arguments):
    return command("backtest", "my.toml", "--out=out", "--no-report", *arguments)


def contents(folder="out"):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.*")}


def write(kind, files, folder="out", inputs=()):
    with ResultFolder(Path(folder), kind, inputs).writing() as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", ["summary.json", "sma_cross/fills.csv"])
def test_a_file_of_the_users_is_not_replaced(name, after_a_run, capsys):
    if after_a_run:
        backtest()
    Path("out/sma_cross").mkdir(parents=True, exist_ok=True)
    Path("out", name).write_text('{"my": "work"}')
    before = contents()

    assert backtest("--set=broker.cash=5") == 2
    assert Path(name).name in capsys.readouterr().err
    assert contents() == before


def test_a_rerun_removes_its_stale_files_and_no_others():
    backtest()
    Path("out/report.html").write_text("mine")
    Path("out/sma_cross/trades.csv").write_text("annotated")

    assert backtest("--set=strategies.0.name=other") == 0
    left = {name: text for name, text in contents().items() if not name.startswith(("other", "summary", MANIFEST))}
    assert left == {"report.html": b"mine", "sma_cross/trades.csv": b"annotated"}


@pytest.mark.parametrize("kind", ["paper run", "sweep"])
def test_another_kind_of_run_keeps_its_folder(kind, capsys):
    write(kind, {"summary.json": "theirs"})
    assert backtest() == 2
    assert f"holds the results of a {kind}" in capsys.readouterr().err


def test_an_input_is_neither_replaced_nor_deleted():
    write("paper run", {"bars.csv": "first"})
    inputs = [Path("out/../out/bars.csv")]
    with pytest.raises(UserError, match="is an input"):
        write("paper run", {"bars.csv": "second"}, inputs=inputs)
    write("paper run", {"summary.json": "second"}, inputs=inputs)
    assert Path("out/bars.csv").read_text() == "first"


def test_a_file_that_the_config_names_is_an_input(capsys):
    backtest()
    assert backtest("--set=benchmark=out/sma_cross/equity.csv") == 2
    assert "equity.csv is an input" in capsys.readouterr().err


def test_results_from_before_manifests_are_replaced_by_their_own_kind(capsys):
    backtest()
    for name in (MANIFEST, "sma_cross/holdings.csv", "sma_cross/round_trips.csv"):
        Path("out", name).unlink()
    Path("out/journal.sqlite").write_bytes(b"SQLite format 3\0")
    assert backtest() == 2
    assert "paper run" in capsys.readouterr().err
    Path("out/journal.sqlite").unlink()
    assert backtest() == 0


def test_a_failed_run_changes_nothing():
    write("sweep", {"a.csv": "old"})
    before = contents()
    with pytest.raises(UserError, match="cannot write to out"), ResultFolder(Path("out"), "sweep").writing() as scratch:
        (scratch / "a.csv").write_text("new")
        raise OSError(28, "No space left on device")
    assert contents() == before


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_the_next_run_clears_up_after_a_killed_one(moves):
    write("sweep", {"a.csv": "old", "b.csv": "old"})
    killed = python(
        "-c",
        f"""
import os, pathlib
from engine.outputs import ResultFolder
left = iter(range({moves}))
pathlib.Path.replace = lambda *paths: os._exit(9) if next(left, None) is None else os.replace(*paths)
with ResultFolder(pathlib.Path("out"), "sweep").writing() as scratch:
    for name in "ab":
        (scratch / f"{{name}}.csv").write_text("killed")
""",
    )
    assert killed.returncode == 9
    write("sweep", {"a.csv": "new", "b.csv": "new"})
    assert sorted(path.name for path in Path("out").iterdir()) == [MANIFEST, "a.csv", "b.csv"]


def test_a_run_that_is_still_writing_is_left_alone():
    with ResultFolder(Path("out"), "sweep").writing() as scratch:
        (scratch / "a.csv").write_text("slow")
        write("sweep", {"a.csv": "quick"})
    assert Path("out/a.csv").read_text() == "slow"


def test_results_can_be_set_aside():
    write("paper run", {"bars.csv": "first"})
    ResultFolder(Path("out"), "paper run").move_to(Path("out/segment-1"))
    assert [name for name in contents() if name.endswith(".csv")] == ["segment-1/bars.csv"]


def test_a_report_replaces_only_a_report():
    result = run(random_bars(0), Scripted)
    assert result.report(result.report("page.html")).stat().st_size
    Path("page.html").write_text("<!DOCTYPE html><title>Mine</title>")
    with pytest.raises(UserError, match="would be replaced"):
        result.report("page.html")
    assert sorted(path.name for path in Path().iterdir()) == ["my.toml", "page.html"]


def test_a_closed_pipe_costs_no_files():
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "engine.backtest", "my.toml", "--out=out", "--no-report"]
    finished = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, timeout=100)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, b"")
    assert Path("out/summary.json").is_file()


def test_control_characters_do_not_reach_the_terminal(capsys):
    class Noisy(Scripted):
        def on_bar(self, bar):
            self.add_note("one\x1b]0;title\x07\rtwo\x9b")

    print(run({"A\x1b[2J\n": random_bars(0)}, Noisy))
    assert command("backtest", "no\x1b[31m.toml") == 2
    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert printed.startswith("A\\x1b[2J\\n, ")


@pytest.mark.parametrize("name", ["NUL", "com1.v2", "broker.json", "journal.sqlite", "segment-1"])
def test_a_strategy_cannot_be_named_like_a_device_or_a_result_file(name, capsys):
    assert backtest(f"--set=strategies.0.name={name}") == 2
    assert "cannot be a folder's name" in capsys.readouterr().err
