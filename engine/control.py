"""`python -m engine.control DIR pause|resume|close|cancel`."""

import time
from contextlib import closing
from pathlib import Path
from typing import get_args

from engine.cli import command_parser, run_command
from engine.errors import UserError, did_you_mean
from engine.live.commands import Action, Command, send
from engine.terminal import printable, show

_PATIENCE = 3.0  # seconds for the run to take the command


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "control",
        "Give a command to a paper run.\n"
        "  pause   reject orders that would grow a position; exits still work\n"
        "  resume  end the pause\n"
        "  close   close positions at the market\n"
        "  cancel  cancel open orders, stop-losses included",
        "candlebus control runs/paper-binance pause\n"
        "  candlebus control runs/paper-binance close --strategy sma_cross --symbol BTC/USDT",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    parser.add_argument("action", choices=get_args(Action))
    parser.add_argument("--strategy", default="", metavar="NAME", help="only this strategy")
    parser.add_argument("--symbol", default="", metavar="S", help="only this symbol")
    options = parser.parse_args(arguments)
    if options.overrides:
        raise UserError("control reads no config, so --set has nothing to change")
    show(printable(_give(options.folder, Command(options.action, options.strategy, options.symbol))))


def _give(folder: Path, command: Command) -> str:
    # After the parser, so that --help does not wait for pandas.
    from engine.live.journal import Journal
    from engine.live.wording import command_text

    with closing(Journal(folder)) as journal:
        if not (last := journal.last_segment()):
            raise UserError(f"the run in {folder} is still warming up; give the command once it has begun")
    market = last.message.market
    for kind, known in (("strategy", last.message.strategies), ("symbol", market.symbols)):
        if (name := getattr(command, kind)) and name not in known:
            raise UserError(f"the run in {folder} has no {kind} {name!r}; {did_you_mean(name, known)}")
    try:
        file = send(folder, command)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}; only the run's owner can control it") from None

    give_up = time.monotonic() + _PATIENCE
    while file.exists() and time.monotonic() < give_up:
        time.sleep(0.02)
    with closing(Journal(folder)) as journal:
        taken, last_ms = journal.command(file.stem), journal.last_ms()
    if not taken:
        return f"Queued: {command_text(command)}. The run is stopped or busy, and takes it when it goes on."
    if taken.after_ms > last_ms:
        return f"Accepted: {command_text(command)}. It takes effect when the bar under way closes."
    return f"Done: {command_text(command)}." + " Its orders fill as market orders do." * (command.action == "close")


if __name__ == "__main__":
    run_command(main)
