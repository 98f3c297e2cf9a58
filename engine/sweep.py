"""`python -m engine.sweep CONFIG`."""

import argparse
import hashlib
import sys
from contextlib import redirect_stdout
from pathlib import Path

from engine.cli import command_parser, run_command
from engine.workers.local import start_spare


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "sweep",
        "Search the parameters in a config's [sweep] table, or walk forward, and say whether the winner is luck.",
        "candlebus sweep configs/sweep.toml --set sweep.method=random --set sweep.trials=50",
    )
    parser.add_argument("config", type=Path)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the store and the results; the same DIR resumes, as does the default"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="processes; 1 runs in series; by default every core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster, such as tcp://127.0.0.1:8786")
    parser.add_argument("--retry-failed", action="store_true", help="run the store's failed trials again")
    parser.add_argument("--no-report", action="store_true", help="skip the HTML pages")
    options = parser.parse_args(arguments)

    if not options.scheduler:
        start_spare("engine.research.trial")
    _sweep(options)


def _sweep(options: argparse.Namespace) -> None:
    from engine.config import load_config
    from engine.outputs import ResultFolder
    from engine.research.plan import Execution, plan_of_config
    from engine.research.sweep import tune
    from engine.research.walk_forward import walk
    from engine.terminal import show
    from engine.workers.executor import Workers

    workers = Workers(options.workers, options.scheduler)
    plan = plan_of_config(options.config, load_config(options.config, options.overrides))
    # Named after what decides the trials, so that the same command resumes and any change starts afresh.
    label = hashlib.sha256(repr(plan.made_by).encode()).hexdigest()[:8]
    folder = options.out or Path("runs", f"{options.config.stem}-{label}")
    folds = plan.settings.walk_forward
    names = ["trials.csv", "summary.json", "folds.csv" if folds else "sweep.json"]
    pages = [] if options.no_report else ["report.html"] if folds else ["sweep.html", "report.html"]
    ResultFolder(folder, "sweep", plan.inputs).check([*names, *pages])

    execution = Execution(workers, folder, progress=True, retry_failed=options.retry_failed)
    with redirect_stdout(sys.stderr):  # as in a worker: a strategy's print must not fail when `| head` has left
        result = walk(plan, folds, execution) if folds else tune(plan, execution)
    show(str(result))
    result.save(folder, report=bool(pages))
    show(f"\nResults are in {folder}" + (f"; open {folder / pages[0]}" if pages else ""))


if __name__ == "__main__":
    run_command(main)
