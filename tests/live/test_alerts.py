"""Alerts through the real Apprise, to a service on loopback."""

import logging

import pytest

from engine.errors import UserError
from engine.live import alerts
from tests.exchange.server import exchange_bars
from tests.live.helpers import Project, close_and_wait, events, journaled, meanwhile, traded_times, wait_for
from tests.live.webhook import SECRET, Webhook


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setattr(alerts, "_POLL", 0.01)
    monkeypatch.setattr(alerts, "_BETWEEN_ALERTS", 0.01)
    with Webhook() as webhook:
        monkeypatch.setenv(alerts.VARIABLE, webhook.url)
        yield webhook


def fills(project, after=0):
    return [(one.strategy, one.side, one.order_id) for one in journaled(project.out, "fill") if one.seq > after]


def test_each_fill_and_halt_is_told_once_and_older_ones_never(project, webhook, monkeypatch):
    fails = ("--set", "strategies.busy.params.fails_at=90")
    with monkeypatch.context() as without:
        without.delenv(alerts.VARIABLE)
        project.replay("--max-bars", 50, *fails)
    before = len(journaled(project.out))
    for count in (50, 0, 50):
        project.replay("--max-bars", count, *fails)
    assert webhook.fills() == fills(project, before) != []
    assert sum(line.startswith("busy halted: RuntimeError: [bold]boom") for line in webhook.lines) == 1


def test_a_failing_service_is_told_later_and_the_url_is_kept_secret(project, webhook, monkeypatch, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    with Webhook() as healthy:
        monkeypatch.setenv(alerts.VARIABLE, f"{healthy.url} {webhook.url}")
        webhook.status = 500
        project.replay("--max-bars", 50)
        webhook.status = 200
        project.replay("--max-bars", 50)
    assert webhook.fills() == healthy.fills() == fills(project)
    printed = capsys.readouterr()
    assert {line["service"] for line in events(printed.err, "alert not sent")} == {2}
    stored = b"".join(path.read_bytes() for path in project.out.rglob("*") if path.is_file())
    assert SECRET not in printed.out + printed.err + caplog.text + stored.decode(errors="replace")


def test_a_service_that_hangs_holds_up_no_bar(project, webhook, monkeypatch):
    monkeypatch.setattr(alerts, "_FAREWELL", 0.05)
    webhook.answers.clear()
    project.replay("--pace", 0.002)
    assert (webhook.requests, len(traded_times(project.out))) == (1, 300)
    with Webhook() as later:
        monkeypatch.setattr(alerts, "_FAREWELL", 60)
        monkeypatch.setenv(alerts.VARIABLE, later.url)
        project.replay()
    assert webhook.fills() + later.fills() == fills(project)
    assert "cut off while it sent an alert" in later.lines[-1]


def test_stale_data_and_a_new_day_are_told(tmp_path, serve, webhook):
    bars = {"BTC/USDT": exchange_bars(200, timeframe="1h")}
    exchange = serve(bars=bars, timeframe="1h", closed=94)  # 22:00
    project = Project(tmp_path, data=exchange.toml(), rest='[[strategies]]\nuse = "buy_and_hold"\n')

    def go_silent():
        close_and_wait(exchange, project.out, 1)
        exchange.hide("BTC/USDT", 95)
        exchange.close_candles(2)
        wait_for(lambda: any(line.startswith("Stale data") and "BTC/USDT" in line for line in webhook.lines))
        exchange.reveal("BTC/USDT")
        wait_for(lambda: "The data is fresh again." in webhook.lines)
        close_and_wait(exchange, project.out, 1)

    with meanwhile(go_silent):
        project.paper("--max-bars", 4)
    assert webhook.lines.count("Daily summary") == 1
    assert "since the last summary" in webhook.lines[webhook.lines.index("Daily summary") + 1]


def test_a_bad_url_is_refused_without_being_shown(project, monkeypatch):
    monkeypatch.setenv(alerts.VARIABLE, f"nonsense://{SECRET}")
    with pytest.raises(UserError, match="URL 1 in CANDLEBUS_ALERTS") as refusal:
        project.replay()
    assert SECRET not in str(refusal.value)
    assert not project.out.exists()
