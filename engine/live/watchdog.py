"""Notices a strategy that does not return from a hook, and keeps it from holding up a stop.

It samples the trading thread's stack from a thread of its own, so calling a hook costs nothing more.
"""

import os
import signal
import sys
import threading
import traceback
from _thread import interrupt_main
from types import FrameType

import structlog

from engine.core.trader import Trader
from engine.live.accounts import NamedTrader
from engine.plugins import PRIVATE_PREFIX

log = structlog.get_logger()

_SAMPLING = 0.25  # seconds
_WARN_AFTER = 10.0
_INTERRUPT_AFTER = 4.0  # in one call, once the run is asked to stop
_EXIT_AFTER = 3.0  # more, for a hook that swallows the interrupt or is stuck outside Python
_INTERRUPTED = 130
_COMPILED = "engine.compiled.runner"  # the last Python frame of a compiled strategy


class Watchdog:
    """Watches the thread that makes it, until it is closed."""

    def __init__(self, stop: threading.Event) -> None:
        self.problem = ""
        self._stop = stop
        self._watched = threading.get_ident()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        hook, stuck_for, resisted_for = None, 0.0, 0.0
        # Counted in samples and not by the clock, so that a suspended machine blames nobody.
        while not self._closed.wait(_SAMPLING):
            stack = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._watched])][::-1]
            before, hook = hook, _hook_in(stack)
            if hook is None or hook is not before:
                self.problem, stuck_for, resisted_for = "", 0.0, 0.0
                continue
            stuck_for += _SAMPLING
            must_stop = self._stop.is_set() and stuck_for >= _INTERRUPT_AFTER
            if not self.problem and (must_stop or stuck_for >= _WARN_AFTER):
                self._warn(stack, hook, stuck_for)
            if must_stop:
                resisted_for += _SAMPLING
                if resisted_for > _EXIT_AFTER:
                    os._exit(_INTERRUPTED)  # the journal is whole at any moment
                _interrupt(self._watched)

    def _warn(self, stack: list[FrameType], hook: FrameType, seconds: float) -> None:
        owners = (frame.f_locals.get("self") for frame in stack[: stack.index(hook)])
        name = next(owner.name for owner in owners if isinstance(owner, NamedTrader))
        function, where = hook.f_code.co_name, f"{hook.f_code.co_filename}, line {hook.f_lineno}"
        if hook.f_globals["__name__"] == _COMPILED:
            function, where = "a hook", "compiled"
        self.problem = f"{name} has not returned from {function} ({where})"
        facts = {"strategy": name, "hook": function, "seconds": seconds, "where": where}
        log.warning("strategy has not returned", **facts, hint="no account trades until it does")


def _hook_in(stack: list[FrameType]) -> FrameType | None:
    """The outermost call of a strategy's own code that a trader has made."""
    in_trader = False
    for frame in stack:
        module = frame.f_globals.get("__name__", "")
        in_trader = in_trader or module == Trader.__module__
        if in_trader and (module.startswith(PRIVATE_PREFIX) or frame.f_code.co_name.startswith("on_")):
            return frame
    return stack[-1] if stack[-1].f_globals.get("__name__") == _COMPILED else None


def _interrupt(thread: int) -> None:
    """As if Ctrl-C were pressed again. Only a real signal also ends a sleep or a read."""
    if sys.platform == "win32":
        interrupt_main()
    else:
        signal.pthread_kill(thread, signal.SIGINT)
