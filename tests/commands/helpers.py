import subprocess
import sys

from engine.__main__ import dispatch
from engine.cli import run_command
from tests.conftest import ROOT

CONFIG = f"""
[data]
path = '{ROOT / "configs/data/sp500.csv"}'

[[strategies]]
use = "sma_cross"
"""


def command(*arguments):
    """Runs `candlebus ...` in this process, and returns its exit status."""
    try:
        run_command(dispatch, [str(argument) for argument in arguments])
    except SystemExit as exit_:
        return exit_.code or 0


def python(*arguments, executable=sys.executable, **options):
    return subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
