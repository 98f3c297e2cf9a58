"""Stops any connection or name look-up that is not for loopback, before anything is sent.

It sees Python's sockets only. ZeroMQ and browsers open their own.
"""

import functools
import ipaddress
import os
import socket
import sys

LOG_VARIABLE = "CANDLEBUS_TEST_NETWORK_LOG"

_LOOK_UPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}


class NetworkBlocked(RuntimeError):
    pass


def check(host):
    if isinstance(host, bytes | bytearray):
        host = host.decode(errors="replace")
    if host in (None, "", "localhost"):
        return
    try:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return
    except ValueError:
        pass
    if log := os.environ.get(LOG_VARIABLE):
        with open(log, "a", encoding="utf-8") as file:  # noqa: PTH123 (pathlib would slow every subprocess's start)
            print(host, file=file)
    raise NetworkBlocked(f"tests may reach loopback only, not {host!r}")


def install():
    sys.addaudithook(_audit)
    # These resolve a host name before they raise their audit event.
    for name in ("connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, _checked(getattr(socket.socket, name)))


def _check_address(address):
    if isinstance(address, tuple) and isinstance(address[0], str | bytes):  # anything else is not an internet address
        check(address[0])


def _checked(method):
    @functools.wraps(method)
    def checked(self, *arguments):
        _check_address(arguments[-1])
        return method(self, *arguments)

    return checked


def _audit(event, arguments):
    if event in _LOOK_UPS:
        check(arguments[0])
    elif event in _SENDS:
        _check_address(arguments[1])
    elif event == "socket.getnameinfo":
        _check_address(arguments[0])
