"""`python -m engine.train CONFIG --algo ppo|dqn`."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from engine.cli import command_parser, run_command
from engine.errors import UserError
from engine.terminal import show, wrapped

if TYPE_CHECKING:
    from engine.config import Project

_MOST_SEEDS = 1000


def main(arguments: list[str]) -> None:
    options = _parse(arguments)

    # After the parser and the config, so that neither --help nor a mistake waits for torch.
    from engine.config import open_project
    from engine.outputs import check_file, new_run_folder
    from engine.rl.curves import curve_files, write_curves
    from engine.rl.model_file import WRITER, holds, save_model
    from engine.rl.trading import STRATEGIES

    project = open_project(options.config, options.overrides)
    strategy = STRATEGIES[getattr(project.config.train, options.algo).orders]
    named = _named_models(project, strategy)
    out = options.out or next((path for path in named.values() if not path.exists()), None)  # never over a model
    if out:
        check_file(out, holds("model"), WRITER)
        curve_files(out)

    from engine.rl.checkpoint import remove_checkpoint
    from engine.rl.findings import Findings
    from engine.rl.seeds import best_on_validation, train_seeds
    from engine.rl.training import task_of

    task = task_of(project, options.algo, options.device)
    seeds = range(options.seed, options.seed + options.seeds)
    runs = train_seeds(task, seeds, (out.parent if out else Path("runs")) / ".checkpoints", options.tensorboard)
    best = best_on_validation(runs)
    out = out or new_run_folder(options.config.stem) / f"{options.config.stem}_{options.algo}.safetensors"
    save_model(best.model, out)

    # The choice is made and saved, so the test bars can no longer sway it.
    findings = Findings(task, runs, best, range(project.boundaries[1], len(project.tape)))
    holding = findings.own["Validation"].holding.total_return if task.validation else None
    write_curves([point for run in runs for point in run.curve], out, holding)
    for run in runs:
        if run.checkpoint:
            remove_checkpoint(run.checkpoint)
    table, page = curve_files(out)
    files = f"Model: {out}\nLearning curves: {table} and {page}\n{_how_to_trade(options.config, strategy, named, out)}"
    show(findings.text(), files, wrapped([f"Finding: {findings.finding()}"]))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = command_parser(
        "train",
        "Train a policy on a config's training bars, save it, and say whether it learned anything.\n"
        "After a kill, the same command resumes.",
        "candlebus train configs/sp500.toml --algo ppo --seeds 4 --set train.ppo.steps=1_000_000",
    )
    parser.add_argument("config", type=Path)
    parser.add_argument(
        "--algo", required=True, choices=("ppo", "dqn"), help="ppo: limit orders or weights; dqn: market orders"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the first seed (default: 0)")
    parser.add_argument("--seeds", type=int, default=1, metavar="K", help="train K seeds on all cores; keep the best")
    parser.add_argument(
        "--out",
        type=_model_path,
        metavar="FILE",
        help="by default the model that the config names or, if that exists, a new folder under runs/",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), auto, or a torch device such as cuda")
    parser.add_argument("--tensorboard", type=Path, metavar="DIR", help="also write the curves there, for TensorBoard")
    options = parser.parse_args(arguments)
    if not 0 <= options.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}, not {options.seed}")
    if not 1 <= options.seeds <= _MOST_SEEDS:
        parser.error(f"--seeds must be from 1 to {_MOST_SEEDS}, not {options.seeds}")
    return options


def _model_path(text: str) -> Path:
    if text.endswith(("/", os.sep)) or not Path(text).name:
        raise argparse.ArgumentTypeError(f"{text} is a folder; name a file, such as model.safetensors")
    return Path(text)


def _named_models(project: Project, strategy: str) -> dict[str, Path]:
    """The model file of each of the config's strategies that is `strategy`, on the bars as they are."""
    from engine.market.timeframes import format_timeframe, parse_timeframe
    from engine.plugins import plugin_name

    entries = [entry for entry in project.config.strategies if plugin_name(entry.use) == strategy]
    length = project.tape.bar_length
    fitting = [
        entry
        for entry in entries
        if not (timeframe := entry.params.get("timeframe")) or parse_timeframe(str(timeframe)) == length
    ]
    if entries and not fitting:
        timeframe = entries[0].params["timeframe"]
        raise UserError(
            f"{project.path}: {entries[0].label} has timeframe {timeframe!r}, but training uses the data's own "
            f"{format_timeframe(length)} bars; remove it, or train on {timeframe} bars with --set data.path=FILE"
        )
    return {
        entry.label: project.path.parent / Path(entry.params["model"]).expanduser()
        for entry in fitting
        if isinstance(entry.params.get("model"), str)
    }


def _how_to_trade(config: Path, strategy: str, named: dict[str, Path], out: Path) -> str:
    if not named:
        model, folder = out.resolve(), config.parent.resolve()  # a config's paths are relative to its folder
        shown = (model.relative_to(folder) if model.is_relative_to(folder) else model).as_posix()
        return f'To trade it, add [[strategies]] with use = "{strategy}" and params = {{ model = "{shown}" }}.'
    command = ["candlebus", "backtest", str(config)]
    if out.resolve() not in [path.resolve() for path in named.values()]:
        command += ["--set", f"strategies.{next(iter(named))}.params.model={out.resolve()}"]
    return f"To trade it: {shlex.join(command)}"


if __name__ == "__main__":
    run_command(main)
