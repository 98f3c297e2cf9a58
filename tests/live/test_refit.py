"""The command that comes with a refused model must name the bars that were refused."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

from engine import paper
from engine.config import load_config, open_project
from engine.errors import UserError
from engine.market.timeframes import parse_timeframe
from engine.plugins import SHIPPED

SP500 = SHIPPED / "configs/data/sp500.csv"


def advised(*arguments):
    """The config and the overrides of the training command."""
    with pytest.raises(UserError, match=r"--set strategies.\w+.params.model=FILE") as refusal:
        paper.main([*map(str, arguments), "--publish", "off"])
    words = shlex.split(re.search("`(.*)`", str(refusal.value))[1])
    assert words[:2] == ["candlebus", "train"]
    return Path(words[2]), [value for flag, value in pairwise(words) if flag == "--set"]


def test_a_replay_trains_on_the_whole_file():
    assert len(open_project(*advised("--replay", SP500)).tape) == 2516


def test_a_config_of_files_trains_on_the_exchange(serve):
    exchange = serve(timeframe="1h")
    market = ["--exchange", "binance", "--symbol", "BTC/USDT", "--timeframe", "1h"]
    tape = open_project(*advised(SHIPPED / "configs/sp500.toml", *market, *exchange.arguments())).tape
    assert (list(tape.symbols), tape.bar_length) == (["BTC/USDT"], parse_timeframe("1h"))


def test_another_exchange_does_not_train_through_the_shipped_host(serve):
    exchange = serve(timeframe="1h")
    path, overrides = advised("--exchange", "binanceus", "--timeframe", "1h", *exchange.arguments())
    data = load_config(path, [one for one in overrides if "127.0.0.1" not in one]).data
    assert (data.exchange, data.ccxt["urls"]) == ("binanceus", {})
