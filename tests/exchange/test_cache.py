import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from engine.data import download
from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError
from tests.exchange.helpers import BTC, ETH, history, same

# Made by Candlebus 0.1.0: the first 120 minutes, of which BTC's rows 0-9, 40-69 and 110-119 were cached as empty.
VERSION_1 = Path(__file__).parent / "cache-v1"


def command(exchange):
    options = ["--exchange", "binance", "--symbol", BTC, "--timeframe", "1m", "--start", "2024-01-01"]
    return [sys.executable, "-m", "engine.data", "download", *options, *exchange.arguments()]


def cached_files(pattern="*.parquet"):
    return sorted(Path(os.environ["CANDLEBUS_CACHE"]).rglob(pattern))


def starts(exchange):
    """The row at which each request for candles began."""
    return [-(-(int(request.query["startTime"]) - exchange.time_ms(0)) // 60_000) for request in exchange.asked()]


def test_only_what_is_missing_is_fetched(adapter, serve):
    exchange = serve(closed=600)
    history(adapter, exchange, start="2024-01-01T01:00", end="2024-01-01T02:00")
    history(adapter, exchange, start="2024-01-01T04:00", end="2024-01-01T05:00")
    bars = history(adapter, exchange)
    same(bars, exchange.bars[BTC].iloc[:600])
    assert starts(exchange) == [60, 240, 0, 120, 300]
    assert bars.attrs["fetched"] == 480
    assert cached_files() == [Path(bars.attrs["file"])]
    assert len(pd.read_parquet(bars.attrs["file"])) == 600


def test_a_cached_range_needs_neither_the_network_nor_ccxt(adapter, serve):
    exchange = serve(count=500, closed=5000)  # delisted well before the end of the range
    settings = exchange.settings(start="2023-12-31", end="2024-01-02")
    frames, defaults = adapter.load_history(settings)
    assert len(frames[BTC].attrs["notes"]) == 2
    exchange.requests.clear()
    code = f"""
import json, sys
from engine.data.exchange_settings import ExchangeSettings
from engine.plugins import load_adapter
frames, defaults = load_adapter("exchange").load_history({settings!r})
print(json.dumps([len(frames["{BTC}"]), frames["{BTC}"].attrs["notes"], defaults, "ccxt" in sys.modules]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == [500, frames[BTC].attrs["notes"], defaults, False]
    assert exchange.requests == []


def test_offline_the_error_names_an_end_that_works(adapter, serve):
    exchange = serve()
    history(adapter, exchange)
    exchange.close()
    with pytest.raises(UserError, match='end = "2024-01-01 01:40:00" works offline'):
        history(adapter, exchange)
    assert len(history(adapter, exchange, end="2024-01-01 01:40:00")) == 100


def test_a_recent_candle_that_is_overdue_is_asked_for_again(adapter, serve):
    exchange = serve()
    exchange.hide(BTC, 90)
    assert len(history(adapter, exchange, end="2024-01-01T01:35")) == 90
    exchange.reveal(BTC)
    assert len(history(adapter, exchange, end="2024-01-01T01:35")) == 95


def test_each_source_has_its_own_cache(adapter, serve):
    first, second = serve(), serve()
    second.revise(BTC, 0, volume=7)
    assert history(adapter, first, end="2024-01-01T01:00")["volume"].iloc[0] != 7
    assert history(adapter, second, end="2024-01-01T01:00")["volume"].iloc[0] == 7
    real = adapter.cache.SymbolCache(ExchangeSettings(exchange="binance", timeframe="1m"), BTC).candles
    assert not real.folder.exists()


def test_a_newer_format_is_refused(adapter, serve):
    exchange = serve()
    history(adapter, exchange)
    cached_files("market.json")[0].write_text('{"version": 3, "rules": []}')
    with pytest.raises(UserError, match="has cache format 3"):
        history(adapter, exchange)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:1500] + b"\xff" * 4 + data[1504:]])
def test_a_damaged_file_is_fetched_again(adapter, serve, damage):
    exchange = serve()
    path = Path(history(adapter, exchange).attrs["file"])
    path.write_bytes(damage(path.read_bytes()))
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


def test_parts_left_by_a_kill_during_a_merge_are_not_read_twice(adapter, serve, tmp_path):
    exchange = serve()
    part = Path(history(adapter, exchange, end="2024-01-01T01:00").attrs["file"])
    shutil.copy(part, tmp_path / "part")
    history(adapter, exchange)
    shutil.copy(tmp_path / "part", part)
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:100])


def test_a_cache_that_cannot_be_made_is_a_clear_error(adapter, serve, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot use the cache"):
        history(adapter, serve(), cache=str(tmp_path / "file"))


def test_two_processes_resume_a_killed_download_and_fetch_each_page_once(adapter, serve):
    exchange = serve(count=5000, closed=4500)
    exchange.fail("silence", after=2)
    with subprocess.Popen(command(exchange), stderr=subprocess.DEVNULL) as killed:
        while len(exchange.asked()) < 3 and killed.poll() is None:
            time.sleep(0.01)
        killed.kill()
    exchange.requests.clear()
    runs = [subprocess.Popen(command(exchange), stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = sorted(run.communicate()[0].splitlines()[0] for run in runs)
    summary = "BTC/USDT 1m: 4,500 candles from 2024-01-01 00:00:00 to 2024-01-04 02:59:00 UTC"
    assert outputs == [f"{summary} (0 new)", f"{summary} (2,500 new)"]
    assert starts(exchange) == [2000, 3000, 4000, 4500]
    same(history(adapter, exchange), exchange.bars[BTC].iloc[:4500])


def test_the_command_shows_progress_and_notes(serve, capsys):
    exchange = serve("kraken", closed=1000)
    download.main([*command(exchange)[4:], "--exchange", "kraken"])
    printed = capsys.readouterr()
    assert "1,000/1,000 candles (719 exist)" in printed.err
    assert "Fees for BTC/USDT: 0.25% maker and 0.4% taker, from kraken's list of markets." in printed.out
    assert "note: kraken has less history than asked for" in printed.out


def with_version_1_cache(adapter, exchange):
    """The fixture's source was a server on another port, so it moves to the folder of this one."""
    folder = adapter.cache.SymbolCache(exchange.settings(), BTC).candles.folder.parents[1]
    shutil.copytree(next((VERSION_1 / "candles").iterdir()), folder)
    return exchange.settings(start="2024-01-01", end="2024-01-01T02:00")


def test_a_source_keeps_the_folder_that_version_1_gave_it(adapter):
    source = {"urls": {"api": {"public": "http://127.0.0.1:36681/api/v3"}}, "enableRateLimit": False}
    settings = ExchangeSettings(exchange="binance", timeframe="1m", ccxt=source, cache=str(VERSION_1))
    assert adapter.cache.SymbolCache(settings, BTC).manifest_path.is_file()


def test_a_version_1_cache_opens_whole_offline_and_its_gaps_are_asked_for_again_online(adapter, serve):
    exchange = serve(symbols=[BTC, ETH], count=200, closed=9000)
    settings = with_version_1_cache(adapter, exchange)
    exchange.fail("dropped", times=10**6, endpoint=None)
    frames, defaults = adapter.load_history(settings)
    same(frames[BTC], exchange.bars[BTC].iloc[[*range(10, 40), *range(70, 110)]])
    same(frames[ETH], exchange.bars[ETH].iloc[:120])
    assert (defaults["tick"], defaults["lot"], defaults["taker_fee"]) == (0.01, 0.00001, 0.001)
    assert "run online to ask again" in frames[BTC].attrs["notes"][-1]
    assert frames[ETH].attrs["notes"] == []
    assert len(exchange.requests) == 1

    exchange.recover()
    exchange.hide(BTC, 20, 30)  # cached, and no longer served
    exchange.hide(BTC, 50, 55)  # a real gap
    frames, defaults = adapter.load_history(settings)
    same(frames[BTC], exchange.bars[BTC].iloc[[*range(50), *range(55, 120)]])
    assert (frames[BTC].attrs["fetched"], defaults["min_qty"]) == (45, 0.00001)
    assert {request.symbol for request in exchange.asked()} == {BTC}

    exchange.requests.clear()
    assert len(adapter.load_history(settings)[0][BTC]) == 115
    assert exchange.requests == []


def test_fees_that_version_1_cached_wrongly_are_corrected_offline(adapter, serve):
    exchange = serve("kraken", symbols=[ETH])
    settings = with_version_1_cache(adapter, exchange)
    rules = {"maker_fee": 0.0016, "taker_fee": 0.0026}
    adapter.cache.SymbolCache(settings, ETH).manifest_path.write_text(json.dumps({"version": 1, "rules": rules}))
    exchange.fail("dropped", times=10**6, endpoint=None)
    defaults = adapter.load_history(settings)[1]
    assert (defaults["maker_fee"], defaults["taker_fee"]) == (0.004, 0.008)


def test_cached_candles_of_another_length_are_refused(adapter, serve):
    exchange = serve(timeframe="1h")
    settings = with_version_1_cache(adapter, exchange)
    hours = adapter.cache.SymbolCache(settings, BTC).candles.folder
    hours.with_name("1m").rename(hours)
    exchange.fail("dropped", times=10**6, endpoint=None)
    with pytest.raises(UserError, match="'1h' candles are 1m apart"):
        adapter.load_history(settings)
