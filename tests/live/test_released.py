"""Journals that version 0.1.0 wrote resume with the same command. `released/make.py` made them."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pandas as pd
import pytest

from engine import paper
from engine.errors import UserError
from tests.exchange.server import exchange_bars
from tests.live.helpers import RELEASED, events, files_in, fills_in, journaled

QUIET = ["--no-report", "--publish", "off"]
COMMANDS = {
    "open_orders": ["open_orders.toml", "--replay", "bars.csv"],
    "ladder": ["ladder.toml", "--replay", "bars.csv"],
    "margin": ["margin.toml", "--replay", "bars.csv"],
    "crowded": ["crowded.toml", "--replay", "bars.csv"],
    "two_segments": ["open_orders.toml", "--replay", "bars.csv", "--set", "broker.taker_fee=0.001"],
}


def unpack(name):
    """Into the working directory, to which the journal's own paths are pointed."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    exchange_bars(200).to_csv("bars.csv")
    Path(name).mkdir()
    Path(name, "journal.sqlite").write_bytes(gzip.decompress((RELEASED / f"{name}.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(f"{name}/journal.sqlite")) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        for seq, packed in db.execute("SELECT seq, recipe FROM segments").fetchall():
            recipe = msgspec.msgpack.decode(packed)
            recipe |= {"base": recipe["base"] and str(Path.cwd()), "workdir": str(Path.cwd())}
            db.execute("UPDATE segments SET recipe = ? WHERE seq = ?", (msgspec.msgpack.encode(recipe), seq))
    return Path(name)


def stored_rows(folder):
    queries = [
        "SELECT seq, time_ms, close FROM bars",
        *(f"SELECT * FROM {one}" for one in ("orders", "fills", "equity")),
    ]
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        return {row for query in queries for row in db.execute(query)}


def trade(name, *more):
    return paper.main([*COMMANDS[name], "--out", name, *QUIET, *more])


def verdict(folder, capsys):
    capsys.readouterr()
    assert paper.main(["--verify", "--out", str(folder)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_history_cash_positions_and_orders_come_back_whole(name, capsys):
    folder = unpack(name)
    rows, packed = stored_rows(folder), (folder / "journal.sqlite").read_bytes()
    assert "identical" in verdict(folder, capsys)
    assert (folder / "journal.sqlite").read_bytes() == packed
    segment = journaled(folder, "segment")[-1]
    told = {
        kind: [one for one in journaled(folder, kind) if one.seq > segment.seq] for kind in ("order", "fill", "equity")
    }

    assert trade(name, "--max-bars", "0") == 0
    for strategy, summary in json.loads((folder / "summary.json").read_text()).items():
        orders, fills, equity = ([one for one in own if one.strategy == strategy] for own in told.values())
        assert (summary["final_cash"], summary["final_equity"]) == pytest.approx((equity[-1].cash, equity[-1].equity))
        columns = ["order_id", "qty", "price", "fee"]
        assert fills_in(folder, strategy)[columns].to_numpy().tolist() == [
            [getattr(fill, column) for column in columns] for fill in fills
        ]
        table = pd.read_csv(folder / strategy / "orders.csv").fillna({"limit": 0, "stop": 0})
        latest = {order.order_id: (order.status, order.limit or 0, order.stop or 0) for order in orders}
        assert table["status"].tolist() == [status for status, *_ in latest.values()]
        assert table[["limit", "stop"]].to_numpy().ravel() == pytest.approx(
            [p for _, *two in latest.values() for p in two]
        )

    assert trade(name, "--max-bars", "40") == trade(name) == 0
    assert rows < stored_rows(folder)
    assert journaled(folder, "segment")[-1].number == segment.number
    assert "identical" in verdict(folder, capsys)


def test_where_the_rules_agree_it_ends_as_a_new_run_does(capsys):
    folder = unpack("open_orders")
    trade("open_orders")
    paper.main([*COMMANDS["open_orders"], "--set", "broker.gap_fill=book", "--out", "new", *QUIET])  # as journaled
    assert files_in(folder) == files_in(Path("new"))
    assert verdict(folder, capsys).startswith("identical: 200 bars")


def test_fills_that_the_new_rule_would_not_give_are_kept_and_verify_says_so(capsys):
    folder = unpack("ladder")
    trade("ladder")
    paper.main([*COMMANDS["ladder"], "--out", "new", *QUIET])
    # With cash for two, the oldest bids filled, and now those do that the price reaches first.
    assert fills_in(folder, "ladder")["order_id"].tolist()[:2] == [2, 3]
    assert fills_in(Path("new"), "ladder")["order_id"].tolist()[:2] == [4, 3]
    assert pd.read_csv(folder / "ladder/orders.csv")["tag"].tolist().count("floor") == 1  # it laid no second ladder
    first, remark = verdict(folder, capsys).splitlines()
    assert first.startswith("identical, given the fills that are kept: 200 bars")
    assert "ladder traded under version 0.1's rules" in remark and "would have filled otherwise" in remark


def test_a_kept_fill_that_was_tampered_with_does_not_verify():
    folder = unpack("ladder")
    trade("ladder")
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db, db:
        db.execute("UPDATE fills SET price = 99 WHERE seq = (SELECT min(seq) FROM fills)")
    assert paper.main(["--verify", "--out", "ladder"]) == 1


def test_a_change_of_the_users_own_still_needs_the_flag():
    unpack("open_orders")
    with pytest.raises(UserError, match=r"sma_cross.fast was 3 and is now 4.*--new-segment"):
        trade("open_orders", "--set", "strategies.sma_cross.params.fast=4")


def test_a_strategy_that_now_decides_otherwise_takes_over_its_account(capsys):
    folder = unpack("open_orders")
    resting = {order.order_id: order for order in journaled(folder, "order") if order.strategy == "busy"}
    Path("busy.py").write_text("from engine import Strategy\nclass Idle(Strategy):\n    def on_bar(self, bar): pass")
    trade("open_orders", "--max-bars", "0")
    assert events(capsys.readouterr().err, "segment opened")[0]["afresh"] == ["busy"]
    table = pd.read_csv(folder / "busy/orders.csv").fillna(0)
    assert table[["side", "qty", "limit", "stop", "tag"]].to_numpy().tolist() == [
        [order.side, order.qty, pytest.approx(order.limit or 0), pytest.approx(order.stop or 0), order.tag]
        for order in resting.values()
        if order.status == "open"
    ]
    trade("open_orders")
    assert "segment 1 (closed): differs under the present code and rules, and is kept" in verdict(folder, capsys)


def test_the_shipped_run_resumes_with_the_configs_and_models_of_this_release(serve, capsys):
    folder, exchange = unpack("shipped"), serve(closed=321)
    rows, cash = stored_rows(folder), {one.strategy: one.cash for one in journaled(folder, "equity")}
    command = [*exchange.arguments(), "--out", "shipped", *QUIET, "--max-bars"]
    assert paper.main([*command, "0"]) == 0
    summaries = json.loads((folder / "summary.json").read_text())
    assert {name: summaries[name]["final_cash"] for name in cash} == pytest.approx(cash)
    assert paper.main([*command, "40"]) == 0
    assert rows < stored_rows(folder)
    assert json.loads((folder / "summary.json").read_text())["buy_and_hold"]["bars"] == 120
    assert "identical: 120 bars" in verdict(folder, capsys)
