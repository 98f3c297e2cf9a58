import threading

from msgspec.structs import replace
from rich.console import Console

from engine.live.messages import Board
from engine.live.plan import Choices, make_plan
from engine.live.process import PaperProcess
from engine.live.view import draw
from tests.live.helpers import BUSY, Project


def text_of(board):
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(draw(board))
    return capture.get()


def test_the_view_shows_the_price_its_age_and_each_account(project):
    project.write("busy.py", BUSY.replace("raise Run", "self.cancel_all(); self.buy(2, limit=50); raise Run"))
    overrides = ["strategies.busy.params.fails_at=40"]
    choices = Choices(
        config=project.config,
        replay=project.file,
        overrides=overrides,
        out=project.out,
        publish="off",
        max_bars=41,
        report=False,
    )
    process = PaperProcess(make_plan(choices), threading.Event())
    assert "starting" in text_of(process.board())
    results = process.run().results
    board = process.board()
    shown = text_of(replace(board, now_ms=board.last_ms + 72_000))
    assert f"bars {project.bars['close'].iloc[40]:g}   last bar 2024-01-01 00:40, closed 12 s ago   41 traded" in shown
    assert all(f"{result.final_equity:,.2f}" in shown for result in results)
    assert "busy HALTED" in shown
    assert "RuntimeError: [bold]boom" in shown
    assert "buy 2 limit 50" in shown


def test_a_peers_text_cannot_steer_the_terminal():
    assert "\x1b" not in text_of(Board(folder="\x1b[2J", detail="\x1b]0;title\x07"))


def test_the_view_shows_the_entry_price_the_open_profit_the_fees_and_a_decision(tmp_path, lead):
    project = Project(tmp_path, rest='[broker]\nmaker_fee = 0\n[[strategies]]\nuse = "two.py"\n')
    project.write(
        "two.py",
        """
        from engine import Strategy
        class Two(Strategy):
            def on_bar(self, bar):
                self.latest_decision = f"wait \\x1b[2J{len(self.history)}"
                if len(self.history) in (1, 3):
                    self.buy(100)
        """,
    )
    leader = lead(project)
    leader.trade(30)
    shown = text_of(leader.loop.board())
    entry = project.bars["open"].iloc[[1, 3]].mean()
    profit = 200 * (project.bars["close"].iloc[29] - entry)
    assert next(line for line in shown.splitlines() if line.startswith("two")).split()[3:6] == [
        "200",
        f"{entry:g}",
        f"{profit:+,.2f}",
    ]
    assert "0% maker and 0.05% taker, from [broker] and" in shown
    assert "two: wait \\x1b[2J30" in shown
