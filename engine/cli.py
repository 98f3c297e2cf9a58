"""What every command line shares: its parser, `--set`, and how failures end the process."""

import argparse
import atexit
import gc
import sys
import tomllib
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from engine import terminal
from engine.errors import UserError, did_you_mean

_READER_LEFT = 141  # the status of a process that a broken pipe ended


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def command_parser(name: str, description: str, example: str) -> Parser:
    parser = Parser(
        prog=f"candlebus {name}",
        description=description,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY.PATH=VALUE",
        help="override a setting, as the config would give it; may be repeated",
    )
    return parser


def run_command(main: Callable[[list[str]], int | None], arguments: list[str] | None = None) -> NoReturn:
    """Run `main` and exit. A user's mistake is one line and status 2; the user's own code keeps its traceback."""
    # Searching pandas's modules for garbage, as they load and again at exit, is a fifth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.excepthook = _print_traceback
    try:
        status = main(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        sys.exit(status or (_READER_LEFT if terminal.reader_left else 0))
    except UserError as error:
        print("error:", *map(terminal.printable, str(error).splitlines()), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        terminal.discard_output()
        sys.exit(_READER_LEFT)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def _print_traceback(kind: object, error: BaseException, frames: object) -> None:
    """It may quote a symbol or a cell of a file."""
    lines = "".join(traceback.format_exception(error)).splitlines()
    print(*map(terminal.printable, lines), sep="\n", file=sys.stderr)


def apply_overrides(table: dict[str, Any], overrides: list[str]) -> None:
    """Write each override into `table`. A value is read as TOML, or else taken as text."""
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise UserError(f"--set {override}: expected KEY.PATH=VALUE, such as broker.cash=5000")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        set_path(table, key, value)


def set_path(table: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key. An entry of [[strategies]] is addressed by its name or its number from 0."""
    *parents, last = key.split(".")
    node: Any = table
    for step in parents:
        node = _entry(node, step, key) if isinstance(node, list) else node.setdefault(step, {})
        if not isinstance(node, dict | list):
            raise UserError(f"cannot set {key}: {step!r} is a value, not a table")
    if isinstance(node, list):
        raise UserError(f"cannot set {key}: name an entry and its key, such as strategies.0.params.fast")
    node[last] = value


def _entry(entries: list[Any], step: str, key: str) -> Any:
    from engine.plugins import plugin_name  # here, so that --help does not wait for pandas

    tables = [entry for entry in entries if isinstance(entry, dict)]
    named = {str(entry.get("name") or plugin_name(str(entry.get("use", "")))): entry for entry in tables}
    if step in named:
        return named[step]
    if step.isdecimal() and int(step) < len(tables):
        return tables[int(step)]
    raise UserError(f"cannot set {key}: there is no entry {step!r}; {did_you_mean(step, named)}")
