"""Where compiled code is kept."""

import time

import pytest
from numba import types

from engine.compiled import jit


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


def test_only_a_long_compilation_is_announced(monkeypatch, capsys):
    with jit.announced("something quick"):
        pass
    monkeypatch.setattr(jit, "_SILENT_SECONDS", 0.0)
    with jit.announced("the broker"):
        time.sleep(0.2)
    assert capsys.readouterr().err == "Compiling the broker for speed...\n"
