"""`python -m engine.sweep CONFIG`."""

import argparse
import hashlib
from contextlib import closing, nullcontext
from pathlib import Path

from engine.cli import command_parser, run_command
from engine.research.workers import LocalWorker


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

    # It loads while this process does, so even the first trial runs where a crash cannot end the sweep.
    with nullcontext() if options.workers == 1 or options.scheduler else closing(LocalWorker()) as started:
        _sweep(options, started)


def _sweep(options: argparse.Namespace, started: LocalWorker | None) -> None:
    from engine.config import load_config
    from engine.research.configured import plan_of
    from engine.research.dispatch import Venue
    from engine.research.forward import walk
    from engine.research.study import Running
    from engine.research.tuning import tune

    venue = Venue(options.workers, options.scheduler, started)
    plan = plan_of(options.config, load_config(options.config, options.overrides))
    # Named after what decides the trials, so that the same command resumes and any change starts afresh.
    label = hashlib.sha256(repr(plan.made_by).encode()).hexdigest()[:8]
    folder = options.out or Path("runs", f"{options.config.stem}-{label}")
    running = Running(folder, venue, progress=True, retry_failed=options.retry_failed)
    folds = plan.settings.walk_forward
    result = walk(plan, folds, running) if folds else tune(plan, running)
    print(result)
    result.save(folder, report=not options.no_report)
    page = folder / ("report.html" if folds else "sweep.html")
    print(f"\nResults are in {folder}" + ("" if options.no_report else f"; open {page}"))


if __name__ == "__main__":
    run_command(main)
