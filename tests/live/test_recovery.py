"""Changed strategies, halted ones, and journals that cannot be used."""

import json
import re
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from engine import paper
from engine.errors import UserError
from engine.live.recovery import Replay
from tests.live.helpers import BUSY, RELEASED, STRATEGIES, Project, events, files_in, fills_in, journaled, rows

SEED = ("--set", "strategies.busy.params.seed=2")
FAILS = ("--set", "strategies.busy.params.fails_at=40")


def edit_journal(project, statement):
    with closing(sqlite3.connect(project.out / "journal.sqlite")) as db, db:
        db.execute(statement)


def test_an_unchanged_run_resumes_on_its_checksums(project, monkeypatch):
    project.replay("--max-bars", 100, *FAILS)
    monkeypatch.delattr(Replay, "compared")
    assert project.replay(*FAILS) == 0


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--set", "strategies.sma_cross.params.fast=2"), "sma_cross.fast was 3 and is now 2; sma_cross at the bar of"),
        (("--set", "broker.taker_fee=0.002"), "broker.taker_fee was 0.0005 and is now 0.002"),
        (("--set", "broker.cash=5"), "broker.cash was 100000.0 and is now 5.0"),
        (("--strategy", "busy"), "its strategies were busy, sma_cross, and are now busy"),
        (FAILS, r"busy now raises RuntimeError"),
    ],
)
def test_a_change_is_refused_with_the_way_on(project, change, named):
    project.replay("--max-bars", 100)
    before = journaled(project.out), files_in(project.out)
    with pytest.raises(UserError, match=r"no longer reproduces.*--new-segment") as refusal:
        project.replay(*change)
    assert named in str(refusal.value)
    assert (journaled(project.out), files_in(project.out)) == before


def test_a_change_to_orders_that_never_filled_is_noticed(tmp_path):
    project = Project(tmp_path, rest='[[strategies]]\nuse = "low.py"\n')
    source = """
    from engine import Strategy
    class Low(Strategy):
        def on_bar(self, bar):
            if len(self.history) == 5:
                self.buy(1, limit={}, good_for=1)
    """
    project.write("low.py", source.format(1))
    project.replay("--max-bars", 20)
    project.write("low.py", source.format(2))
    with pytest.raises(UserError, match=r"order 1 \(buy bars\) has limit 1.0 in the journal and 2.0"):
        project.replay()


def test_a_new_segment_keeps_the_accounts_and_the_history(project, capsys):
    project.replay("--max-bars", 150)
    history, files = journaled(project.out), files_in(project.out)
    was = json.loads(files["summary.json"])
    latest = {order.order_id: order for order in journaled(project.out, "order") if order.strategy == "busy"}
    resting = [order for order in latest.values() if order.status == "open"]
    assert resting

    project.write("busy.py", BUSY.replace("draw < 0.2", "draw < 0.1"))
    project.replay("--new-segment", "--max-bars", 50)
    project.replay()
    now = json.loads((project.out / "summary.json").read_text())
    assert now["busy"]["starting_equity"] == pytest.approx(was["busy"]["final_equity"], abs=1e-9)
    assert (now["busy"]["bars"], now["sma_cross"]["bars"]) == (150, 300)
    assert journaled(project.out)[: len(history)] == history
    assert files_in(project.out / "segment-1") == files
    carried = [
        order for order in journaled(project.out, "order") if order.seq > len(history) and order.strategy == "busy"
    ]
    assert [(order.side, order.limit) for order in carried[: len(resting)]] == [
        (order.side, order.limit) for order in resting
    ]

    capsys.readouterr()
    assert project.verify() == 0
    closed, current = capsys.readouterr().out.splitlines()
    assert closed.startswith("segment 1 (closed): differs") and "busy at the bar of" in closed
    assert current.startswith("segment 2: identical: 300 bars")


def test_the_report_is_written_after_one_bar_and_for_a_carried_account(project):
    arguments = [part for part in project.arguments("--replay", project.file) if part != "--no-report"]
    report = project.out / "report.html"
    for more in (["--max-bars", "1"], ["--max-bars", "150"], ["--max-bars", "1", "--new-segment", *SEED], SEED):
        report.unlink(missing_ok=True)
        assert paper.main([*arguments, *more]) == 0
        assert "Paper trading on replay" in report.read_text(encoding="utf-8")


def test_each_segment_is_verified_with_its_own_settings(project, capsys):
    project.replay("--max-bars", 100)
    project.replay(
        "--new-segment", "--set", "broker.taker_fee=0.002", "--strategy", "busy", "--strategy", "buy_and_hold"
    )
    capsys.readouterr()
    assert project.verify() == 0
    assert capsys.readouterr().out.count("identical") == 2


def test_a_change_that_reproduces_the_journal_comes_into_force(project):
    project.replay("--max-bars", 20)
    project.replay(*FAILS)
    assert [halt.bars for halt in journaled(project.out, "halt")] == [40]
    assert project.verify() == 0


def test_a_change_before_the_first_bar_needs_no_flag(project):
    project.replay("--max-bars", 0)
    project.replay("--strategy", "busy")
    assert project.verify() == 0


def test_a_strategy_that_is_not_deterministic(project, capsys):
    project.write("busy.py", BUSY.replace("random.Random(self.seed)", "random.Random()"))
    project.replay("--max-bars", 100)
    assert project.verify() == 1
    assert "first difference: busy at the bar of 2024-01-01" in capsys.readouterr().out
    with pytest.raises(UserError, match="unseeded random numbers"):
        project.replay()
    assert project.replay("--new-segment") == 0


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("UPDATE fills SET price = 7 WHERE seq = (SELECT max(seq) FROM fills)", "has price 7.0 in the journal"),
        ("DELETE FROM fills WHERE seq = (SELECT min(seq) FROM fills)", "where the backtest has a fill of order"),
        ("DELETE FROM equity WHERE seq = (SELECT max(seq) FROM equity)", "only the backtest has the account's"),
        ("DELETE FROM accounts WHERE strategy = 'busy'", "busy: the journal's stored account is missing"),
        ("UPDATE accounts SET checkpoint = (SELECT min(checkpoint) FROM accounts)", "stored account differs"),
        ("UPDATE bars SET close = close + 0.01 WHERE seq > 300", "in the backtest"),
    ],
)
def test_verify_names_the_first_difference(project, capsys, statement, named):
    project.replay()
    edit_journal(project, statement)
    capsys.readouterr()
    assert project.verify() == 1
    printed = capsys.readouterr().out
    assert named in printed and "identical" not in printed


def test_an_exception_halts_one_strategy_and_it_stays_halted(project, capsys):
    project.replay(out=project.folder / "healthy")
    assert project.replay("--max-bars", 100, *FAILS) == 0
    first = capsys.readouterr()
    assert "Halted after 40 bars by RuntimeError: [bold]boom" in first.out
    assert "busy.py" in events(first.err, "strategy halted")[0]["traceback"]
    project.replay(*FAILS)
    assert events(capsys.readouterr().err, "strategy halted")
    assert len(journaled(project.out, "halt")) == 1
    assert rows(fills_in(project.out, "sma_cross")) == rows(fills_in(project.folder / "healthy", "sma_cross"))
    assert not [order for order in journaled(project.out, "order") if order.strategy == "busy" and order.order_id > 45]
    assert project.verify() == 0

    project.replay()  # mended, but the journal's later bars were not its to trade
    assert events(capsys.readouterr().err, "strategy halted")
    project.replay("--new-segment")
    assert not events(capsys.readouterr().err, "strategy halted")


@pytest.mark.parametrize(
    ("old", "new", "bars"),
    [
        ("self.count = 0", "self.buy(1); raise SystemExit('no')", 0),
        ('bars["close"].ewm(span=8).mean()', 'bars["close"].shift(-1)', 0),
        ('bars["close"].ewm(span=8).mean()', 'bars["close"] if len(bars) < 150 else 1 / 0', 100),
        ("    seed: int = 1", "    timeframe = '5m'\n    seed: int = 1\n    def on_fill(self, fill): 1 / 0\n", None),
    ],
)
def test_halts_outside_on_bar_resume_and_verify(project, old, new, bars):
    project.write("busy.py", BUSY.replace("def on_fill", "def unused").replace(old, new))
    project.bars[:100].to_csv(project.file)
    project.replay()
    project.bars.to_csv(project.file)
    project.replay("--max-bars", 100)
    project.replay()
    (halt,) = journaled(project.out, "halt")
    assert bars in (None, halt.bars)
    assert project.verify() == 0


def test_the_status_is_one_when_every_strategy_has_halted(project):
    assert project.replay("--strategy", "busy", *FAILS) == 1


def test_what_on_stop_does_stays_out_of_the_journal(tmp_path):
    project = Project(tmp_path, rest='[broker]\nmarket_fill = "close"\n' + STRATEGIES)
    project.write("busy.py", BUSY + "\n    def on_stop(self):\n        self.buy(1, tag='last')\n")
    project.replay("--max-bars", 50)
    project.replay()
    assert fills_in(project.out, "busy")["tag"].tolist().count("last") == 1
    assert not [fill for fill in journaled(project.out, "fill") if fill.tag == "last"]
    assert project.verify() == 0


@pytest.mark.parametrize(
    ("statement", "named"),
    [("PRAGMA user_version = 3", "format version 3"), ("PRAGMA application_id = 0", "not a paper journal")],
)
def test_a_newer_or_foreign_journal_is_refused(project, statement, named):
    project.replay("--max-bars", 5)
    edit_journal(project, statement)
    before = (project.out / "journal.sqlite").read_bytes()
    for command in (project.replay, project.verify):
        with pytest.raises(UserError, match=named):
            command()
    assert (project.out / "journal.sqlite").read_bytes() == before


def test_a_damaged_or_missing_journal_is_named(project):
    with pytest.raises(UserError, match="holds no paper journal"):
        project.verify()
    project.out.mkdir()
    (project.out / "journal.sqlite").write_text("not a database, but somebody's file " * 10)
    with pytest.raises(UserError, match="is damaged"):
        project.replay()
    assert (project.out / "journal.sqlite").exists()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE bars SET close = 'x' WHERE seq = (SELECT max(seq) FROM bars)",
        "UPDATE bars SET symbol = 'x' WHERE seq = (SELECT max(seq) FROM bars)",
        "UPDATE bars SET time_ms = 5 WHERE seq = (SELECT max(seq) FROM bars)",
        "DELETE FROM run",
        "DROP TABLE fills",
        "DELETE FROM segments",
        "UPDATE segments SET message = replace(message, 'busy', 'bush')",
        "UPDATE segments SET message = '{}'",
        "UPDATE segments SET recipe = x'c1'",
        "UPDATE accounts SET checkpoint = 7",
        "INSERT INTO halts VALUES (9999, 'busy', 'x', NULL)",
        "PRAGMA user_version = 1",
    ],
)
def test_a_journal_edited_into_nonsense_is_called_damaged(project, statement):
    project.replay("--max-bars", 10)
    edit_journal(project, statement)
    for use in (project.verify, project.replay):
        with pytest.raises(UserError, match=r"journal.sqlite is damaged"):
            use()


def test_a_new_segment_tells_what_the_whole_account_has_made(project):
    project.replay("--max-bars", 50, "--set", "broker.cash=20000")
    project.replay("--max-bars", 50, "--new-segment", "--strategy", "buy_and_hold")
    project.replay("--max-bars", 50, "--new-segment", "--strategy", "busy")
    project.replay("--max-bars", 50, "--new-segment", "--strategy", "busy", "--strategy", "buy_and_hold", *SEED)
    summaries = json.loads((project.out / "summary.json").read_text())
    for name, cash in [("busy", 20_000), ("buy_and_hold", 100_000)]:
        made = summaries[name]["final_equity"] / cash - 1
        assert f"has made {made:+.2%} on its first {cash:,}.00." in " ".join(summaries[name]["notes"])


def test_a_new_segment_warns_of_accounts_left_out_and_of_cash_not_used(project, capsys):
    project.replay("--max-bars", 50)
    project.replay("--max-bars", 1, "--new-segment", "--strategy", "busy", "--set", "broker.cash=5")
    logged = capsys.readouterr().err
    assert [line["strategy"] for line in events(logged, "account set aside")] == ["sma_cross"]
    (kept,) = events(logged, "broker.cash is for new accounts; this one keeps its own")
    assert kept["strategy"] == "busy"


@pytest.mark.parametrize("change", [SEED, ("--set", "broker.maker_fee=0.002")])
def test_an_untouched_strategy_keeps_its_state_through_a_new_segment(tmp_path, change):
    project = Project(tmp_path, rest=f"[[strategies]]\nuse = '{RELEASED / 'ladder.py'}'\n{STRATEGIES}")
    project.replay(out=tmp_path / "unbroken")
    project.replay("--max-bars", 40)
    before = journaled(project.out)
    project.replay("--new-segment", "--max-bars", 100, *change)
    project.replay(*change)
    assert journaled(project.out)[: len(before)] == before
    assert pd.read_csv(project.out / "ladder/orders.csv")["tag"].tolist().count("floor") == 1
    fills, unbroken = (fills_in(folder, "ladder") for folder in (project.out, tmp_path / "unbroken"))
    assert fills.drop(columns="fee").equals(unbroken.drop(columns="fee"))
    is_dearer = (fills["time"] >= project.bars.index[40]) & (fills["liquidity"] == "maker") & (change != SEED)
    assert is_dearer.any() == (change != SEED)
    assert (fills["fee"] / unbroken["fee"]).tolist() == pytest.approx((1 + 3 * is_dearer).tolist())
    assert project.verify() == 0


def test_a_list_on_the_class_starts_empty_in_each_replay(tmp_path):
    project = Project(tmp_path, rest='[[strategies]]\nuse = "seen.py"\n')
    source = """
    from engine import Strategy
    class Seen(Strategy):
        closes = []
        def on_bar(self, bar):
            self.closes.append(bar.close)
            self.buy(len(self.closes), limit=50, good_for=1)
    """
    project.write("seen.py", source)
    project.replay("--max-bars", 5)
    project.replay("--max-bars", 5)
    assert pd.read_csv(project.out / "seen/orders.csv")["qty"].tolist() == list(range(1, 11))


def test_a_journal_syncs_fully_and_needs_no_sqlite_after_3_34(project, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **keywords):
        (db := connect(*arguments, **keywords)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    project.replay("--max-bars", 5)
    project.verify()
    assert {"PRAGMA synchronous = FULL", "PRAGMA fullfsync = ON"} <= {*statements}
    assert not re.search(r"ON CONFLICT\s+DO|RETURNING|DROP COLUMN|\bSTRICT\b|->", "\n".join(statements))
