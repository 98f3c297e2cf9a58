"""Where paper runs publish, and how a monitor or a follower finds one."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from engine.errors import UserError
from engine.machine import cache_root

Locator = Callable[[], str | None]  # a run's address, asked again whenever the run falls silent

DEFAULT_PORTS = range(7711, 7811)
_ADDRESS_FILE = "address.txt"


def parse_address(text: str) -> str:
    """ "7711", "HOST:7711" and "tcp://HOST:7711" as ZeroMQ spells them."""
    match = re.fullmatch(r"(?:(?:tcp://)?([\w.*-]+):)?(\d{1,5}|\*)", text.strip(), re.ASCII)
    if not match or (match[2] != "*" and int(match[2]) > 65535):
        raise UserError(f"{text!r} is not a paper run's folder, nor an address such as tcp://127.0.0.1:7711")
    return f"tcp://{'127.0.0.1' if match[1] in (None, 'localhost') else match[1]}:{match[2]}"


def address_in(folder: Path) -> str | None:
    """Where the run in `folder` publishes, or last did."""
    try:
        return parse_address((folder / _ADDRESS_FILE).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None


def default_addresses(folder: Path, followed: str | None) -> list[str]:
    """The folder's last port comes first, so that subscribers find a restarted run where it was."""
    last = address_in(folder)
    ports = [*([last.rpartition(":")[2]] if last else []), *DEFAULT_PORTS, "*"]
    return [address for port in ports if (address := parse_address(str(port))) != followed]


def locator(target: str | None) -> Locator:
    """`target` is an address or a run's folder. Without one, the newest run that this user has going."""
    if target is None:
        chosen: list[Path] = []

        def newest() -> str | None:
            chosen.extend([] if chosen else running_folders()[-1:])
            return address_in(chosen[0]) if chosen else None

        return newest
    if Path(target).is_dir():
        return lambda: address_in(Path(target))
    address = parse_address(target)
    if "*" in address:
        raise UserError(f"{target!r} is an address to publish on; give the run's own, such as tcp://127.0.0.1:7711")
    return lambda: address


@contextmanager
def announced(folder: Path, address: str) -> Iterator[None]:
    """Lists a run as going. The lock tells that it still is, since a killed run removes nothing."""
    entry = _registry() / hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # trading does not depend on being found
            (folder / _ADDRESS_FILE).write_text(address + "\n", encoding="utf-8")
            entry.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.with_suffix(".lock"), timeout=1))
            stack.callback(entry.with_suffix(".run").unlink, missing_ok=True)
            entry.with_suffix(".run").write_bytes(bytes(folder.resolve()))
        yield


def running_folders() -> list[Path]:
    """Oldest first."""
    found = []
    for entry in _registry().glob("*.run"):
        with suppress(OSError):
            try:
                with FileLock(entry.with_suffix(".lock"), timeout=0):
                    entry.unlink()
            except Timeout:
                found.append((entry.stat().st_mtime_ns, Path(os.fsdecode(entry.read_bytes()))))
    return [folder for _, folder in sorted(found)]


def _registry() -> Path:
    return cache_root() / "running"
