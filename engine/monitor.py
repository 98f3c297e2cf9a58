"""`python -m engine.monitor [RUN]`."""

from __future__ import annotations

import sys
import threading
from typing import Any

from engine.cli import command_parser, run_command
from engine.errors import UserError
from engine.live.terminal import has_screen, stop_requests
from engine.terminal import printable, warn

_POLL = 0.1  # seconds


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "monitor",
        "Show a running paper account. Without a terminal, print each of its messages as a JSON line, from the first.",
        "candlebus monitor\n  candlebus monitor runs/paper-binance --json\n  candlebus monitor --web",
    )
    parser.add_argument("run", nargs="?", metavar="RUN", help="an address or a folder; by default your newest run")
    parser.add_argument("--json", action="store_true", help="print the messages, in a terminal too")
    parser.add_argument("--once", action="store_true", help="print what there is now, and exit")
    parser.add_argument("--web", action="store_true", help="serve a page that updates itself, on this machine only")
    parser.add_argument("--port", type=int, metavar="N", help="the page's port; by default a free one from 8711")
    options = parser.parse_args(arguments)
    if options.web and (options.json or options.once):
        raise UserError("--web serves a page until it is stopped, so it goes with neither --json nor --once")
    if options.port is not None and not (options.web and 0 <= options.port < 2**16):
        raise UserError("--port is the port for --web: up to 65535, or 0 for any free one")
    if options.overrides:
        raise UserError("the monitor reads no config, so --set has nothing to change; name a run's address or folder")

    with stop_requests() as stop:
        from engine.live.addresses import locator, running_folders
        from engine.plugins import load_adapter

        if options.run is None and len(folders := running_folders()) != 1:
            if not folders and options.once:
                raise UserError("no paper run is going; start one with `candlebus paper`, or name its address")
            others = f"Showing the newest of {len(folders)} runs. Name another: {', '.join(map(str, folders[:-1]))}"
            warn(others if folders else "Waiting for a paper run to start.")
        if options.web:
            from engine.live.web import serve

            serve(load_adapter("zeromq").subscribe(locator(options.run), "bar", prompt=False), options.port, stop)
            return
        as_lines = options.json or not has_screen()
        subscriber = load_adapter("zeromq").subscribe(locator(options.run), None if as_lines else "heartbeat")
        try:
            if options.run or options.once:
                _await_answer(subscriber, options.run or "the paper run", options.once, stop)
            show = _print_messages if as_lines else _show_board
            show(subscriber, options.once, stop)
        finally:
            subscriber.close()


def _await_answer(subscriber: Any, run: str, once: bool, stop: threading.Event) -> None:
    while not subscriber.is_unanswered:
        subscriber.listen(_POLL)
        if subscriber.board or stop.is_set():
            return
    if once:
        raise UserError(f"no answer from {run}; is it running?")
    warn(f"Waiting for {run} to answer.")


def _print_messages(subscriber: Any, once: bool, stop: threading.Event) -> None:
    import msgspec

    encoder, last = msgspec.json.Encoder(), subscriber.latest
    while not (stop.is_set() or subscriber.has_ended or (once and subscriber.cursor >= last)):
        if messages := subscriber.receive(_POLL):
            lines = encoder.encode_lines(messages)
            if sys.stdout.isatty():
                lines = b"\n".join(printable(line.decode()).encode() for line in lines.split(b"\n"))
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
        if once and subscriber.is_silent:
            raise UserError(f"the paper run stopped answering after message {subscriber.cursor} of {last}")


def _show_board(subscriber: Any, once: bool, stop: threading.Event) -> None:
    from engine.live.view import draw, live_view

    board = subscriber.shown_board
    with live_view(board) as view:
        while not (stop.is_set() or once or board().state in ("stopped", "finished")):
            subscriber.listen(_POLL)
    view.console.print(draw(board(), hint=""))


if __name__ == "__main__":
    run_command(main)
