"""`candlebus NAME ...` is `python -m engine.NAME ...`."""

from importlib import import_module

from engine import __version__
from engine.cli import run_command
from engine.errors import UserError, did_you_mean

COMMANDS = {
    "init": ("engine.init", "write a working starter project"),
    "backtest": ("engine.backtest", "compare a config's strategies on past bars"),
    "sweep": ("engine.sweep", "search parameters, or walk forward"),
    "train": ("engine.train", "train a PPO or DQN policy"),
    "paper": ("engine.paper", "paper-trade on live or replayed candles"),
    "monitor": ("engine.monitor", "watch a running paper account"),
    "control": ("engine.control", "pause, resume, close or cancel in a paper run"),
    "data": ("engine.data.__main__", "download bars, or check a file"),
}


def dispatch(arguments: list[str]) -> int | None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print("usage: candlebus COMMAND [--help] ...\n")
        print(*(f"  {command:10}{purpose}" for command, (_, purpose) in COMMANDS.items()), sep="\n")
        print("\nexample:\n  candlebus backtest configs/sp500.toml")
        return None
    if name == "--version":
        print(f"candlebus {__version__}")
        return None
    if name not in COMMANDS:
        raise UserError(f"no command {name!r}; {did_you_mean(name, COMMANDS)}")
    status: int | None = import_module(COMMANDS[name][0]).main(arguments[1:])
    return status


def main() -> None:
    run_command(dispatch)


if __name__ == "__main__":
    main()
