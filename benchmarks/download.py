"""Time and memory of the download command against the loopback exchange, and of running it again from the cache.

ccxt's rate limiter is off here. Against a real exchange the limiter and the network set the pace.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

from tests.exchange.server import LoopbackExchange

SYMBOL = "BTC/USDT"


def measure(command: list[str]) -> tuple[float, float]:
    """The command's wall seconds, and its peak resident megabytes as sampled every 5 ms."""
    peak, start = 0, time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"failed with status {process.returncode}: {' '.join(command)}")
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1_000, 100_000, 1_000_000], help="numbers of candles")
    print(f"{'candles':>10} {'first s':>8} {'first MB':>9} {'again s':>8} {'again MB':>9} {'requests again':>15}")
    for count in parser.parse_args().sizes:
        with LoopbackExchange(count=count + 1, closed=count) as exchange, tempfile.TemporaryDirectory() as cache:
            start, end = (stamp.isoformat() for stamp in exchange.bars[SYMBOL].index[[0, -1]])
            command = [sys.executable, "-m", "engine.data", "download", "--exchange", "binance", "--symbol", SYMBOL]
            command += ["--timeframe", "1m", "--start", start, "--end", end, "--cache", cache, *exchange.arguments()]
            seconds, megabytes = measure(command)
            exchange.requests.clear()
            seconds_again, megabytes_again = measure(command)
            print(
                f"{count:>10,} {seconds:>8.2f} {megabytes:>9.0f} {seconds_again:>8.2f} {megabytes_again:>9.0f} "
                f"{len(exchange.requests):>15}",
                flush=True,
            )


if __name__ == "__main__":
    main()
