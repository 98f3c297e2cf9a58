"""`python -m engine.train CONFIG --algo ppo|dqn`."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from engine.cli import command_parser, run_command
from engine.errors import UserError

if TYPE_CHECKING:
    from engine.config import Project

_MOST_SEEDS = 1000


def main(arguments: list[str]) -> None:
    options = _parse(arguments)

    # After the parser and the config, so that neither --help nor a mistake waits for torch.
    from engine.config import open_project

    project = open_project(options.config, options.overrides)
    named = _named_models(project, options.algo)
    out = options.out or next((path for path in named.values() if not path.exists()), None)  # never over a model
    checkpoints = _checkpoint_folder(out)

    from engine.outputs import new_run_folder
    from engine.rl.checkpoint import remove_checkpoint
    from engine.rl.curves import write_curves
    from engine.rl.model_file import save_model
    from engine.rl.seeds import best_on_validation, results_text, train_seeds
    from engine.rl.summary import summary_text
    from engine.rl.training import backtest, task_of

    task = task_of(project, options.algo, options.device)
    test = range(task.validation.stop, len(project.tape))
    runs = train_seeds(task, range(options.seed, options.seed + options.seeds), checkpoints)

    best = best_on_validation(runs)
    model = best.model
    out = out or new_run_folder(options.config.stem) / f"{options.config.stem}_{options.algo}.safetensors"
    save_model(model, out)
    validated = [backtest(task, run.model, task.validation) for run in runs if task.validation]
    holding = validated[0].holding.total_return if validated else None
    table, picture = write_curves([point for run in runs for point in run.curve], model.card, out, holding)
    for run in runs:
        if run.checkpoint:
            remove_checkpoint(run.checkpoint)

    # The choice is made and saved, so the test bars can no longer sway it.
    tested = [backtest(task, run.model, test) for run in runs if test]
    for title, results in (("Validation, on which the choice was made", validated), ("Test", tested)):
        if results:
            print(f"\n{title}\n{results_text(results, model.card.size == 'unit')}")
    summary = summary_text(task, best, tested[model.card.seed - options.seed] if tested else None)
    print(f"\n{summary}\nModel: {out}\nLearning curves: {table} and {picture}")
    print(_how_to_trade(options.config, options.algo, named, out))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = command_parser(
        "train",
        "Train a policy on a config's training bars, and write the model that did best on its validation bars.\n"
        "After a kill, the same command resumes.",
        "candlebus train configs/sp500.toml --algo ppo --seeds 4 --set train.ppo.steps=1_000_000",
    )
    parser.add_argument("config", type=Path)
    parser.add_argument("--algo", required=True, choices=("ppo", "dqn"), help="limit orders, or market orders")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the first seed (default: 0)")
    parser.add_argument("--seeds", type=int, default=1, metavar="K", help="train K seeds on all cores; keep the best")
    parser.add_argument(
        "--out",
        type=_model_path,
        metavar="FILE",
        help="by default the model that the config names or, if that exists, a new folder under runs/",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), auto, or a torch device such as cuda")
    options = parser.parse_args(arguments)
    if not 0 <= options.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}, not {options.seed}")
    if not 1 <= options.seeds <= _MOST_SEEDS:
        parser.error(f"--seeds must be from 1 to {_MOST_SEEDS}, not {options.seeds}")
    return options


def _model_path(text: str) -> Path:
    """Only a model may be replaced."""
    from engine.rl.model_file import load_model

    path = Path(text)
    refusal = argparse.ArgumentTypeError(f"{text} is not a model file; name one, such as model.safetensors")
    if path.is_dir() or text.endswith(("/", os.sep)):
        raise refusal
    if path.exists() and path.suffix != ".safetensors":
        try:
            load_model(path)
        except UserError:
            raise refusal from None
    return path


def _named_models(project: Project, algo: str) -> dict[str, Path]:
    """The model file of each of the config's strategies that could trade what `algo` learns from its bars."""
    from engine.market.timeframes import format_timeframe, parse_timeframe
    from engine.plugins import plugin_name
    from engine.rl.trading import STRATEGIES

    entries = [entry for entry in project.config.strategies if plugin_name(entry.use) == STRATEGIES[algo]]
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


def _how_to_trade(config: Path, algo: str, named: dict[str, Path], out: Path) -> str:
    from engine.rl.trading import STRATEGIES

    if not named:
        model, folder = out.resolve(), config.parent.resolve()  # a config's paths are relative to its folder
        shown = (model.relative_to(folder) if model.is_relative_to(folder) else model).as_posix()
        return f'To trade it, add [[strategies]] with use = "{STRATEGIES[algo]}" and params = {{ model = "{shown}" }}.'
    command = ["candlebus", "backtest", str(config)]
    if out.resolve() not in [path.resolve() for path in named.values()]:
        command += ["--set", f"strategies.{next(iter(named))}.params.model={out.resolve()}"]
    return f"To trade it: {shlex.join(command)}"


def _checkpoint_folder(out: Path | None) -> Path:
    folder = (out.parent if out else Path("runs")) / ".checkpoints"
    if blocker := next((parent for parent in folder.parents if parent.is_file()), None):
        raise UserError(f"cannot write under {blocker}, which is a file; give another --out")
    return folder


if __name__ == "__main__":
    run_command(main)
