"""`python -m engine.backtest CONFIG`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from engine.cli import command_parser, run_command
from engine.terminal import show

if TYPE_CHECKING:
    from engine.analysis.stress import Outcome
    from engine.config import Project
    from engine.result import Result


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "backtest",
        "Backtest a config's strategies, print the comparison and write the result files.",
        "candlebus backtest configs/sp500.toml --set broker.taker_fee=0.001",
    )
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write; by default a new folder under runs/")
    parser.add_argument("--no-report", action="store_true", help="skip report.html")
    parser.add_argument("--stress", action="store_true", help="rerun each strategy under harsher fees and fills")
    parser.add_argument("--check-every-bar", action="store_true", help="check for look-ahead on every bar (slow)")
    options = parser.parse_args(arguments)

    # After the parser, so that --help does not wait for pandas.
    from engine.config import load_config, load_project, make_strategies, named_files
    from engine.outputs import ResultFolder, new_run_folder
    from engine.report.files import result_files, write_tables
    from engine.report.text import comparison_text
    from engine.simulation import simulate

    config = load_config(options.config, options.overrides)
    strategies = make_strategies(options.config, config)
    inputs = named_files(options.config, config)
    if options.out:
        ResultFolder(options.out, "backtest", inputs).check(result_files(strategies, not options.no_report))
    project = load_project(options.config, config)
    results = [
        simulate(
            strategy,
            project.tape,
            project.settings,
            project.first_traded_step,
            name=name,
            run=project.run,
            look_ahead_check="every_bar" if options.check_every_bar else "thorough",
        )
        for name, strategy in strategies.items()
    ]
    # Printed in any case, so that a full disk costs no figures.
    paragraphs = [comparison_text(results)]
    try:
        stress = _stress(project, results, paragraphs) if options.stress else {}
        folder = options.out or new_run_folder(options.config.stem)
        report = folder / "report.html"
        with ResultFolder(folder, "backtest", inputs).writing() as scratch:
            write_tables(results, scratch)
            if not options.no_report:
                from engine.report.page import split_periods, write_report

                periods = split_periods(project.boundaries, len(project.tape))
                title = f"Backtest of {options.config.name}"
                write_report(results, scratch / report.name, title=title, periods=periods, stress=stress)
        paragraphs.append(f"Results are in {folder}" + ("" if options.no_report else f"; open {report}"))
    finally:
        show(*paragraphs)


def _stress(project: Project, results: list[Result], paragraphs: list[str]) -> dict[str, list[Outcome]]:
    """Run each strategy's scenarios, and add them to its summary and to the `paragraphs` to print."""
    import msgspec

    from engine.analysis.stress import stress_test, stress_text, stressed_verdict
    from engine.plugins import make_strategy

    stress = {}
    for entry, result in zip(project.config.strategies, results, strict=True):
        outcomes = stress_test(result, partial(make_strategy, entry.use, entry.params, project.path.parent))
        paragraphs.append(stress_text(result.name, outcomes))
        result.summary["stress"] = msgspec.to_builtins(outcomes)
        result.verdict = stressed_verdict(result.verdict, outcomes)
        stress[result.name] = outcomes
    return stress


if __name__ == "__main__":
    run_command(main)
