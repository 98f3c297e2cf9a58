"""`python -m engine.backtest CONFIG`."""

from pathlib import Path

from engine.cli import command_parser, run_command


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "backtest",
        "Backtest a config's strategies, print the comparison and write the result files.",
        "candlebus backtest configs/sp500.toml --set broker.taker_fee=0.001",
    )
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write; by default a new folder under runs/")
    parser.add_argument("--no-report", action="store_true", help="skip report.html")
    parser.add_argument("--check-every-bar", action="store_true", help="check for look-ahead on every bar (slow)")
    options = parser.parse_args(arguments)

    # After the parser, so that --help does not wait for pandas.
    from engine.analysis.comparison import comparison_text
    from engine.analysis.files import new_run_folder, staged, write_tables
    from engine.config import load_config
    from engine.project import load_project, make_strategies
    from engine.simulation import simulate

    config = load_config(options.config, options.overrides)
    strategies = make_strategies(options.config, config)
    project = load_project(options.config, config)
    results = [
        simulate(
            strategy,
            project.tape,
            project.settings,
            project.first_traded_step,
            name=name,
            check_every_bar=options.check_every_bar,
        )
        for name, strategy in strategies.items()
    ]
    print(comparison_text(results))
    folder = options.out or new_run_folder(options.config.stem)
    with staged(folder) as scratch:
        write_tables(results, scratch)
    print(f"\nResults are in {folder}")


if __name__ == "__main__":
    run_command(main)
