"""`python -m engine.paper [CONFIG]`."""

from __future__ import annotations

import argparse
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from engine.cli import command_parser, run_command
from engine.errors import UserError
from engine.live.terminal import has_screen, stop_requests
from engine.terminal import show

if TYPE_CHECKING:
    from engine.live.plan import Plan


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    if options.verify:
        from engine.live.verify import verify

        named = options.out or (options.config if options.config and options.config.is_dir() else None)
        return 0 if verify(named or _plan(options).folder) else 1
    if options.config and options.config.is_dir():
        raise UserError(f"{options.config} is a folder; to resume a run, repeat its command, with --out if it had one")
    with stop_requests() as stop:
        return _trade(_plan(options), stop)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = command_parser(
        "paper",
        "Trade live candles with simulated money, through the backtest's broker. No API key, and no real order.\n"
        "The same command again resumes.",
        "candlebus paper --exchange binance\n"
        "  candlebus paper --exchange kraken --symbol ETH/USD --timeframe 5m --strategy sma_cross\n"
        "  candlebus paper configs/sp500.toml --replay configs/data/sp500.csv",
    )
    add = parser.add_argument
    add("config", type=Path, nargs="?", help="by default the shipped configs/binance.toml")
    add("--exchange", metavar="ID", help="a ccxt id, such as binance or kraken")
    add("--symbol", action="extend", nargs="+", default=[], metavar="S", help="such as ETH/USDT; one or more")
    add("--timeframe", metavar="T", help="such as 1m or 1h")
    add("--strategy", action="append", default=[], metavar="NAME", help="only this one: a name or a file; may repeat")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--replay", type=Path, metavar="FILE", help="take the candles from a file")
    source.add_argument("--feed", metavar="ADDRESS", help="take them from another paper run: its address or folder")
    add("--publish", metavar="ADDRESS", help='where to publish, or "off"; by default a free port from 7711 on loopback')
    add("--pace", type=float, metavar="SECONDS", help="wait between the bars of a replay, to watch it")
    add("--out", type=Path, metavar="DIR", help="the journal's folder; by default runs/paper-NAME")
    add("--max-bars", type=int, metavar="N", help="stop after trading N more bars")
    add("--new-segment", action="store_true", help="go on after a change; only changed strategies start afresh")
    add("--verify", action="store_true", help="replay the journal as a backtest and compare; trade nothing")
    add("--no-report", action="store_true", help="skip report.html")
    options = parser.parse_args(arguments)
    if options.max_bars is not None and options.max_bars < 0:
        raise UserError(f"--max-bars must be a count of bars, not {options.max_bars}")
    return options


def _plan(options: argparse.Namespace) -> Plan:
    # After the parser, so that --help does not wait for pandas.
    from engine.live.plan import Choices, make_plan

    choices = Choices(
        config=options.config,
        exchange=options.exchange and options.exchange.lower(),
        symbols=options.symbol,
        timeframe=options.timeframe,
        strategies=options.strategy,
        overrides=options.overrides,
        replay=options.replay,
        feed=options.feed,
        publish=options.publish,
        pace=options.pace,
        out=options.out,
        max_bars=options.max_bars,
        new_segment=options.new_segment,
        report=not options.no_report,
    )
    return make_plan(choices)


def _trade(plan: Plan, stop: threading.Event) -> int:
    from engine.core.feed import FeedStopped
    from engine.live import logs
    from engine.live.next_orders import next_orders_text
    from engine.live.process import PaperProcess
    from engine.report.text import comparison_text

    process = PaperProcess(plan, stop)
    with ExitStack() as stack:
        if has_screen():
            from engine.live.view import live_view, print_event

            to_file = [] if sys.stderr.isatty() else [logs.write_json_line]
            view = live_view(process.board)
            view.start(refresh=True)
            stack.callback(view.stop)
            logs.log_to(partial(print_event, view.console), *to_file)
        else:
            logs.log_to(logs.write_json_line)
        try:
            ending = process.run()
        except FeedStopped:
            ending = None
    if not ending:
        show("Stopped before trading began.")
        return 0
    show(
        comparison_text(ending.results),
        f"Results are in {plan.folder}\nThe same command resumes; add --verify to check it against a backtest.",
        *([] if ending.next_orders is None else [next_orders_text(ending.next_orders)]),
    )
    return int(all(account.halted for account in process.board().accounts))


if __name__ == "__main__":
    run_command(main)
