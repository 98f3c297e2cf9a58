"""`python -m engine.data download|check`."""

from engine.cli import Parser, run_command


def main(arguments: list[str]) -> int | None:
    parser = Parser(prog="candlebus data", description="Fetch bars from an exchange, or check a bar file.")
    parser.add_argument("command", choices=["download"])
    parser.parse_args(arguments[:1])
    from engine.data import download

    return download.main(arguments[1:])


if __name__ == "__main__":
    run_command(main)
