"""How the journals here were made. Run it in an empty folder, with Candlebus 0.1.0's checkout on PYTHONPATH."""

import gzip
import shutil
from pathlib import Path

from engine import paper
from tests.exchange.server import LoopbackExchange, exchange_bars

HERE = Path(__file__).parent
QUIET = ["--no-report", "--publish", "off"]


def trade(name, *arguments):
    paper.main([*arguments, "--out", name, *QUIET])
    (HERE / f"{name}.sqlite.gz").write_bytes(gzip.compress(Path(name, "journal.sqlite").read_bytes(), mtime=0))


if __name__ == "__main__":
    for file in (*HERE.glob("*.toml"), *HERE.glob("*.py")):
        shutil.copy(file, file.name)
    exchange_bars(200).to_csv("bars.csv")
    for name in ("open_orders", "ladder", "margin", "crowded"):
        trade(name, f"{name}.toml", "--replay", "bars.csv", "--max-bars", "101")
    segments = ["open_orders.toml", "--replay", "bars.csv", "--max-bars", "50"]
    trade("two_segments", *segments)
    trade("two_segments", *segments, "--new-segment", "--set", "broker.taker_fee=0.001")
    with LoopbackExchange(closed=200) as exchange:
        trade("shipped", *exchange.arguments(), "--max-bars", "0")
        exchange.close_candles(81)
        trade("shipped", *exchange.arguments(), "--max-bars", "80")
