"""Where compiled code is kept."""

import os
import subprocess
import sys
import time

import pytest
from numba import types

from engine.compiled import jit, kernel
from engine.core import machine_code, runtime
from tests.conftest import ROOT

TESTS_CACHE = os.environ["NUMBA_CACHE_DIR"]
BACKTEST = """
import sys
from engine import load_strategy, run
from engine.core import runtime
from tests.core.helpers import random_bars
print(run(random_bars(0, {count}), load_strategy("sma_cross", fast=2, slow=5)).final_equity)
print(runtime.is_loaded(), "llvmlite" in sys.modules, "numba" in sys.modules)
"""


def doubled(number):
    return 2 * number


def compile_doubled():
    return jit.compile_cached.__wrapped__(doubled, (types.int64,), "doubled", "a test").entry_point


@pytest.fixture(autouse=True)
def without_numbas_own_setting(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR")


def test_the_cache_is_where_candlebus_cache_says(tmp_path, monkeypatch):
    monkeypatch.setenv("CANDLEBUS_CACHE", str(tmp_path))
    assert compile_doubled()(21) == 42
    assert list(tmp_path.glob("compiled/*/doubled/**/*.nbi"))


def test_code_compiles_where_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    monkeypatch.setenv("CANDLEBUS_CACHE", str(tmp_path / "file" / "cache"))
    assert compile_doubled()(21) == 42


def in_a_new_process(count):
    command = [sys.executable, "-c", BACKTEST.format(count=count)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()


def test_a_new_process_loads_the_kernel_without_numba_and_never_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", TESTS_CACHE)
    code = kernel.compile_kernel()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    file = machine_code.file_in(runtime.compiled_folder())
    file.parent.mkdir(parents=True)
    machine_code.write(file, code)
    content = file.read_bytes()
    file.write_bytes(content[:-100] + bytes(100))
    equity, loaded = in_a_new_process(5000)
    assert loaded == "False True False"
    file.write_bytes(content)
    assert in_a_new_process(5000) == [equity, "True True False"]
    assert in_a_new_process(100)[1] == "False False False"


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_kernel_is_compiled_once_if_it_can_be_kept(is_writable, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CANDLEBUS_CACHE", str(tmp_path / ("folder" if is_writable else "file")))
    monkeypatch.setattr(kernel, "_object_code", iter([b"first", b"second"]).__next__)
    assert [kernel.compile_kernel() for _ in range(2)] == [b"first", b"first" if is_writable else b"second"]


def test_only_a_long_compilation_is_announced(monkeypatch, capsys):
    with jit.announced("something quick"):
        pass
    monkeypatch.setattr(jit, "_SILENT_SECONDS", 0.0)
    with jit.announced("the broker"):
        time.sleep(0.2)
    assert capsys.readouterr().err == "Compiling the broker for speed...\n"
