"""`python -m engine.init [DIR]`."""

import shlex
from pathlib import Path

import tomlkit

from engine.cli import apply_overrides, command_parser, run_command
from engine.config import config_from
from engine.errors import UserError
from engine.outputs import writing_file
from engine.plugins import SHIPPED
from engine.terminal import show

_STARTER = Path(__file__).with_name("starter")
_OWN_CONFIG = Path("configs/mine.toml")


def starter_files(overrides: list[str]) -> dict[Path, bytes]:
    """The content of each file of a new project."""
    config = tomlkit.parse((_STARTER / "mine.toml").read_bytes())
    apply_overrides(config, overrides)
    config_from(config.unwrap(), "--set")
    shipped = [path for path in sorted((SHIPPED / "configs").rglob("*")) if path.is_file()]
    return {path.relative_to(SHIPPED): path.read_bytes() for path in shipped if "__pycache__" not in path.parts} | {
        _OWN_CONFIG: config.as_string().encode(),
        Path("strategies/my_strategy.py"): (_STARTER / "my_strategy.py").read_bytes(),
    }


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "init",
        "Write a starter project: configs, sample bars, trained models and a strategy. No file is overwritten.",
        "candlebus init my-project --set broker.cash=5000   # --set goes into configs/mine.toml",
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="by default, here")
    options = parser.parse_args(arguments)
    folder = options.folder
    if options.overrides and (folder / _OWN_CONFIG).exists():
        raise UserError(f"{folder / _OWN_CONFIG} exists, and init overwrites nothing; edit it in place of --set")

    for name, content in starter_files(options.overrides).items():
        path = folder / name
        if path.exists():
            show(f"kept   {path}")
            continue
        with writing_file(path, lambda _: False, "init") as scratch:
            scratch.write_bytes(content)
        show(f"wrote  {path}")

    show("\nNext:")
    if folder != Path():
        show(f"  cd {shlex.quote(str(folder))}")
    show("  candlebus backtest configs/sp500.toml   # the shipped strategies")
    show("  candlebus backtest configs/mine.toml    # yours: edit strategies/my_strategy.py")


if __name__ == "__main__":
    run_command(main)
