"""No test here opens a socket: they call the check, or raise the audit event by hand."""

import subprocess
import sys

import pytest

from tests.offline.network_guard import check


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1", "localhost", b"localhost", None])
def test_loopback_passes(host, network_attempts):
    check(host)
    assert not network_attempts.exists()


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("socket.connect", (None, ("192.0.2.1", 443))),
        ("socket.connect", (None, ("2001:db8::1", 443, 0, 0))),
        ("socket.sendto", (None, ("192.0.2.1", 53))),
        ("socket.getaddrinfo", ("exchange.invalid", 443, 0, 0, 0)),
        ("socket.getaddrinfo", ("localhost.invalid", 443, 0, 0, 0)),
        ("socket.gethostbyname", ("exchange.invalid",)),
        ("socket.getnameinfo", (("192.0.2.1", 443),)),
    ],
)
def test_other_addresses_are_stopped_and_recorded(event, arguments, network_attempts):
    with pytest.raises(RuntimeError, match="loopback only"):
        sys.audit(event, *arguments)
    assert len(network_attempts.read_text().splitlines()) == 1
    network_attempts.unlink()


def test_subprocesses_are_guarded(network_attempts):
    code = "import sys; sys.audit('socket.getaddrinfo', 'exchange.invalid', 443, 0, 0, 0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "NetworkBlocked" in done.stderr
    assert network_attempts.read_text() == "exchange.invalid\n"
    network_attempts.unlink()
