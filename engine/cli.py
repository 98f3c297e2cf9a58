"""What every command line shares: its parser, `--set`, and how failures end the process."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from engine.errors import UserError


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
    try:
        status = main(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        sys.exit(status)
    except UserError as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
