"""`python -m engine.data download|check`."""

from engine.cli import command_parser, run_command


def main(arguments: list[str]) -> int:
    parser = command_parser(
        "data",
        "download: fetch an exchange's candles into the cache.\ncheck: describe a bar file and its faults.",
        "candlebus data download --exchange binance --symbol BTC/USDT --timeframe 1h --start 2020-01-01\n"
        "  candlebus data check configs/data/sp500.csv",
    )
    parser.add_argument("command", choices=["download", "check"], help="each has its own --help")
    if parser.parse_args(arguments[:1]).command == "check":
        from engine.data import check

        return check.main(arguments[1:])
    from engine.data import download

    download.main(arguments[1:])
    return 0


if __name__ == "__main__":
    run_command(main)
