"""`candlebus monitor --web`, in a real browser."""

import re
import signal
from http.client import HTTPConnection

import pytest

from engine import monitor
from engine.errors import UserError
from engine.live import commands
from tests.live.helpers import Project, wait_for
from tests.report.browsing import Chart, cells, fits, settle

MARKUP = "<img src=x onerror=alert(1)>"
SOURCE = f"""
from engine import Strategy

class Quoter(Strategy):
    latest_decision = "{MARKUP}"

    def on_bar(self, bar):
        if len(self.history) == 280:
            self.buy(100, stop_loss=98, take_profit=104, tag="{MARKUP}")
            self.buy(5, limit=97)
"""


def test_the_page_shows_the_run_updates_itself_and_fits_a_phone(tmp_path, lead, spawn, visit):
    project = Project(tmp_path, count=400, rest='[[strategies]]\nuse = "quoter.py"\n')
    project.write("quoter.py", SOURCE)
    leader = lead(project)
    leader.trade(270)
    server = spawn("engine.monitor", [project.out, "--web", "--port", 0])
    address, port = wait_for(lambda: re.search(r"http://127.0.0.1:(\d+)/", server.log.read_text()), server).group(0, 1)
    page = visit(address, width=360)
    page.wait_for_selector("text=270 traded")
    assert "Feed: live" in page.inner_text("header") and "No position." in page.inner_text("main")

    leader.trade(30)
    commands.send(project.out, commands.Command("pause"))
    leader.loop.run(max_bars=0)
    leader.loop.end = None
    page.wait_for_selector("h2:text('quoter PAUSED')")
    chart = Chart(page, ".chart")
    wait_for(lambda: settle(page) or chart.rows("candles")["time"].iloc[-1] == project.bars.index[299])
    entry, close = project.bars["open"].iloc[280], project.bars["close"].iloc[299]
    assert cells(page, "section:has(th:text('Entry price'))") == [
        ["100", f"{entry:g}", f"{100 * (close - entry):+.2f}"]
    ]
    assert cells(page, "section:has(h2:text('latest fills'))") == [["2024-01-01 04:40", "buy 100", f"{entry:g}"]]
    assert chart.rows("buy order, not filled")["price"].tolist() == [97]
    assert sorted(chart.rows("sell order, not filled")["price"]) == [98, 104]
    assert MARKUP in page.inner_text("main") and not page.locator("img").count()
    assert fits(page)

    for method, host, status in [("GET", "example.com", 403), ("POST", "localhost", 501), ("GET", "localhost", 200)]:
        connection = HTTPConnection("127.0.0.1", int(port))
        connection.request(method, "/update", headers={"Host": f"{host}:{port}"})
        assert connection.getresponse().status == status
    with pytest.raises(UserError, match=f"cannot serve the page on port {port}"):
        monitor.main([str(project.out), "--web", "--port", port])

    leader.loop.end = "stopped"
    leader.stack.close()
    page.wait_for_selector("text=Feed: stopped")
    lead(project).trade(5)
    page.wait_for_selector("text=305 traded")
    page.close()
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
