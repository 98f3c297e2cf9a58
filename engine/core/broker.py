"""Python's side of one account: it shows the kernel a tape, passes calls on, and turns records into objects.

Every rule is the kernel's, and so is the order of events inside a timestamp.
"""

import ctypes
from operator import is_not
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core import mistakes, runtime
from engine.core.events import Fill, Rejection
from engine.core.ledger import Carried, Ledger
from engine.core.orders import Order, Trade
from engine.core.settings import BrokerSettings, GapFillByMarket, account_rules, cash_rates, instrument
from engine.core.tables import Tables, address_of
from engine.errors import did_you_mean
from engine.kernel import step
from engine.kernel.accounting import bars_held, basis, equity, free_cash, open_profit
from engine.kernel.book import newest_open, older_open
from engine.kernel.records import dtype_of
from engine.kernel.requests import NEEDS_ROOM
from engine.kernel.state import BY_STRATEGY, FOREVER, NEVER, OPEN, Target
from engine.kernel.step import STEP
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import DAY

TARGET = dtype_of(Target)
NUMBERS = frozenset(mistakes.NUMBERS)
WORDS = {"at": "close", "good_for": "day"}
KEYWORDS = NUMBERS | {"at", "reduce_only", "post_only", "oco", "tag"}
_PRUNE_EVERY = 1024  # orders
_NO_EVENTS: Any = ctypes.pointer(ctypes.c_int64(FOREVER))


class Broker:
    """An account that trades `tape` from `first_step` on. `settings` must be settled against that tape."""

    def __init__(self, settings: BrokerSettings, tape: Tape, first_step: int = 0) -> None:
        self.settings, self.tape, self.first_step = settings, tape, first_step
        self.slots = {symbol: slot for slot, symbol in enumerate(tape.symbols)}
        self.tables = tables = Tables(tape.symbols)
        self._attach()
        shared = None if settings.tables() else instrument(settings, "")
        instruments = [shared or instrument(settings, symbol) for symbol in tape.symbols]
        for slot, rules in enumerate(instruments):
            self.state.assets[slot].instrument = rules
        tables.assets["instrument"]["is_watched"] = [symbol in tape.watched for symbol in tape.symbols]
        self.state.settings = account_rules(settings, [shared] if shared else instruments)
        self.state.settings.interest_from = first_step
        self.account.cash = self.opening_cash = self.opening_equity = settings.cash
        self.opening_positions: dict[int, Carried] = {}

        # The driver moves `now`. It need not call `match` before `wake`: any call catches up first.
        self.now = first_step - 1
        self.wake = 0
        self.handles: dict[int, Order] = {}  # so that an open order is always the same object
        self.prune_at = _PRUNE_EVERY  # an order's id
        self.uses_sessions = False
        self._sessions_checked: set[str] = set()
        self.take_bars()
        if first_step:
            step.turn_to(self.state, self.now)

    def _attach(self) -> None:
        self.state, self.address = self.tables.state, self.tables.address
        self.account, self.request = self.state.account, self.state.request
        self.request_numbers = memoryview(self.request).cast("B").cast("d")  # quicker to write than by field
        self._buffers: list[object] = []
        self._prices: list[list[NDArray[Any]]] = []
        self.compiled_call = runtime.compiled_kernel().call if runtime.is_loaded() else None

    def __getstate__(self) -> dict[str, Any]:
        views = ("state", "address", "account", "request", "request_numbers")
        attached = (*views, "compiled_call", "_shown", "_buffers", "_prices")
        return {name: value for name, value in vars(self).items() if name not in attached}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        self._attach()
        self.take_bars()

    def take_bars(self) -> None:
        """Show the kernel the tape as it is now. Call it again whenever the tape has grown."""
        tape = self.tape
        self._shown: list[NDArray[Any]] = []  # what the kernel points at must stay alive
        self.state.timeline.length = len(tape)
        self._show_prices()
        self._show_events()
        by_market = [isinstance(self.settings.of("gap_fill", symbol), GapFillByMarket) for symbol in tape.symbols]
        if any(by_market):
            for name, steps in zip(("auction_from", "auction_until"), tape.auction_steps.T, strict=True):
                np.copyto(self.tables.assets["instrument"][name], steps.clip(max=FOREVER), where=by_market)
        if self.settings.cash_rate:
            self._show("cash_rate", cash_rates(self.settings, tape.times))
        if self.uses_sessions:
            self.use_sessions()
        self.wake = 0

    def _show_prices(self) -> None:
        """A live tape mostly grows in place, and then the kernel already points at it."""
        tape, columns = self.tape, self.tables.assets["columns"]
        columns["rows"] = [len(series) for series in tape.series]
        columns["first_volume_row"] = [_first_volume_row(series) for series in tape.series]
        buffers: list[object] = [tape, tape.times.base, *(series.times.base for series in tape.series)]
        if not self._prices or any(map(is_not, buffers, self._buffers)):
            self._buffers, self._prices = buffers, [[np.ascontiguousarray(tape.times)]]
            self.tables.point("timeline", "times", self._prices[0][0])
            for name in ("times", *FIELDS):
                self._prices.append([np.ascontiguousarray(getattr(series, name)) for series in tape.series])
                columns[name] = list(map(address_of, self._prices[-1]))

    def _show_events(self) -> None:
        """Dividends, splits, funding and delistings."""
        tape, columns, events = self.tape, self.tables.assets["columns"], []
        if len(tape.series) > 1:
            delistings = tape.delisting_steps
            columns["delisting_step"] = np.where(delistings < 0, NEVER, delistings)
            events.append(delistings[delistings >= 0])
        for slot, series in enumerate(tape.series):
            for name, values in self._event_columns(series):
                columns[name][slot] = self._address(values)
                if name != "mark":
                    events.append(tape.times.searchsorted(series.times[np.abs(values) > 0]))
        timeline = self.state.timeline
        if events:
            steps = np.unique(np.concatenate([*events, [FOREVER]]))
            timeline.next_event = int(steps.searchsorted(self.account.step, "right"))
            self._show("event_steps", steps)
        else:
            timeline.next_event, timeline.event_steps = 0, _NO_EVENTS

    def use_sessions(self) -> None:
        """For orders at the close and day orders. Other runs are spared the calendar."""
        self.uses_sessions = True
        self._show("ends_session", self.tape.ends_session)
        self._show("session_ends", self.tape.session_ends)

    def _event_columns(self, series: BarSeries) -> list[tuple[str, NDArray[np.float64]]]:
        names = {"spot": ("cash_dividend", "split_ratio"), "perpetual": ("funding", "mark"), "future": ()}
        columns, wanted = series.columns(), names[self.settings.of("kind", series.symbol)]
        return [(name, np.asarray(columns[name], np.float64)) for name in wanted if name in columns]

    def _address(self, values: NDArray[Any]) -> int:
        self._shown.append(np.ascontiguousarray(values))
        return address_of(self._shown[-1])

    def _show(self, name: str, values: NDArray[Any]) -> None:
        self._shown.append(np.ascontiguousarray(values))
        self.tables.point("timeline", name, self._shown[-1])

    def match(self) -> None:
        """Match the orders against every timestamp through `now`."""
        # `call`, spelled out: this runs on most bars.
        compiled_call = self.compiled_call
        self.wake = wake = compiled_call(self.address, STEP, self.now, 0) if compiled_call is not None else NEEDS_ROOM
        if wake < 0:
            self.wake = self.call(STEP)

    def follow(self, sizing: int, steps: NDArray[Any], slots: NDArray[Any], amounts: NDArray[Any], last: int) -> None:
        """Trade through step `last`, setting each target after its step. They come in the order of those steps."""
        targets = np.empty(len(steps), TARGET)
        targets["step"], targets["slot"], targets["amount"] = steps, slots, amounts
        plan = self.state.plan
        plan.count, plan.done, plan.sizing = len(targets), 0, sizing
        self.tables.point("plan", "targets", targets)
        self.tables.make_room(expected=len(targets))
        self.now = last
        try:
            self.wake = self.call(step.FOLLOW)
        finally:
            plan.count = 0

    def call(self, action: int, slot: int = 0) -> int:
        """Do one of `engine.kernel.step`'s actions at `now`, with the arguments in `request`."""
        compiled_call = self.compiled_call  # Python calls a local sooner than an attribute
        if compiled_call is not None:
            outcome = compiled_call(self.address, action, self.now, slot)
        else:
            outcome = self._interpret(action, slot)
        return outcome if outcome >= 0 else self.recover(outcome, action, slot)

    def recover(self, outcome: int, action: int, slot: int) -> int:
        """After a call that failed: raise its mistake, or make the room that it needs and call again."""
        if outcome != NEEDS_ROOM:
            raise self.refusal(outcome, slot)
        self.make_room()
        return self.call(action, slot)

    def _interpret(self, action: int, slot: int) -> int:
        """A long way is taken in stages, after any of which the compiled kernel can take over."""
        state, stage = self.state, 16
        while True:
            before, until = state.work, self.account.step + stage
            arrives = until >= self.now
            outcome = step.call(state, action, self.now, slot) if arrives else step.call(state, step.FOLLOW, until, 0)
            if runtime.compiling_pays(state.work - before, state.work, self._progress()):
                self.compile()
                return outcome if arrives else self.call(action, slot)
            if arrives or outcome < 0:
                return outcome
            stage += stage // 4

    def compile(self) -> None:
        self.compiled_call = runtime.compiled_kernel().call

    def make_room(self) -> None:
        self.tables.make_room(self._progress())

    def _progress(self) -> float:
        return (self.account.step + 2 - self.first_step) / (len(self.tape) + 1 - self.first_step)

    def refusal(self, mistake: int, slot: int) -> ValueError:
        close = self.state.assets[slot].bar.close
        return ValueError(mistakes.describe(mistake, self.state.refused, self.tape.symbols[slot], close))

    def place(self, action: int, slot: int) -> Order | None:
        """An action that gives an order's id, or 0."""
        order_id = self.call(action, slot)
        self.wake = 0
        return self.order(order_id) if order_id else None

    def order(self, order_id: int) -> Order:
        if order_id not in self.handles:
            self.handles[order_id] = Order(self.tables, order_id)
        return self.handles[order_id]

    def prune_handles(self) -> None:
        """Let go of the ended orders' objects, so that new ones reuse memory that is still in the processor's cache."""
        ids = np.fromiter(self.handles, np.intp)
        self.handles = {one: self.handles[one] for one in ids[self.tables.orders["status"][ids] == OPEN].tolist()}
        self.prune_at = self.account.order_count + _PRUNE_EVERY + 8 * len(self.handles)

    def target(
        self, slot: int, qty: Any = None, weight: Any = None, at: str | None = None, tag: str = ""
    ) -> Order | None:
        if type(weight) is float and qty is None and not (at or tag):  # as in a rebalance of many symbols
            self.request.weight = weight
        else:
            self.ask("target", {"qty": qty, "weight": weight, "at": at, "tag": tag or None})
        return self.place(step.SET_TARGET, slot)

    def ask(self, method: str, arguments: dict[str, Any]) -> None:
        """Write the keywords of a strategy's call into `request`. The kernel checks the numbers."""
        request = self.request
        try:
            for name, value in arguments.items():
                if type(value) in (float, int) and name in NUMBERS and abs(value) < 1e300:
                    setattr(request, name, value)
                elif name not in KEYWORDS:
                    raise TypeError(f"{method}() takes no keyword {name!r}; {did_you_mean(name, KEYWORDS)}")
                elif value is not None:
                    self._ask_for(name, value)
        except BaseException:
            self.forget_request()
            raise

    def _ask_for(self, name: str, value: Any) -> None:
        if name in ("tag", "oco"):
            setattr(self.request, "group" if name == "oco" else name, self.tables.number(value) if value else 0)
        elif name in ("reduce_only", "post_only"):
            setattr(self.request, name, bool(value))
        elif name == "at" or (name == "good_for" and isinstance(value, str)):
            self.need_sessions(name, value)
            setattr(self.request, "at_close" if name == "at" else "for_day", True)
        else:
            try:
                setattr(self.request, name, float(value))
            except (TypeError, ValueError, OverflowError):
                raise ValueError(f"{name} must be a number, not {value!r:.60}") from None

    def need_sessions(self, name: str, value: str) -> None:
        """For `at="close"` or `good_for="day"`."""
        if value != WORDS[name]:
            raise ValueError(f'{name} can be "{WORDS[name]}", but not {value!r}')
        if name not in self._sessions_checked:
            if name == "good_for":
                self.tape.check_day_cut()
            elif 0 < self.tape.bar_length < DAY:
                self.tape.require_calendar('at="close"')
            self._sessions_checked.add(name)
            self.use_sessions()

    def forget_request(self) -> None:
        self.state.request = self.state.blank_request

    def cancel(self, order: Order, cause: int = BY_STRATEGY) -> None:
        if order.tables is self.tables:
            self.request.order_id, self.request.cause = order.id, cause
            self.call(step.CANCEL)

    def cancel_all(self, slot: int, cause: int = BY_STRATEGY) -> None:
        self.request.cause = cause
        self.call(step.CANCEL_ALL, slot)

    def match_close(self) -> None:
        """With `market_fill = "close"`, trade the targets of this timestamp together."""
        if self.account.target_count:
            self.call(step.MATCH_CLOSE)

    def open_orders(self, slot: int) -> list[Order]:
        """Oldest first."""
        state, orders = self.state, []
        order_id = newest_open(state, state.assets[slot])
        while order_id:
            orders.append(self.order(order_id))
            order_id = older_open(state, state.orders[order_id])
        return orders[::-1]

    def all_orders(self) -> list[Order]:
        if not self.account.open_count:
            return []
        slots = np.flatnonzero(self.tables.assets["book"]["open_count"]).tolist()
        return sorted((order for slot in slots for order in self.open_orders(slot)), key=lambda order: order.id)

    def active_slots(self) -> set[int]:
        """The symbols with a position or an open order."""
        assets = self.tables.assets
        return set(np.flatnonzero((assets["position"]["qty"] != 0) | (assets["book"]["open_count"] > 0)).tolist())

    def positions(self) -> dict[str, float]:
        """Those that are not zero."""
        held = self.tables.assets["position"]["qty"]
        return {self.tape.symbols[slot]: held.item(slot) for slot in held.nonzero()[0].tolist()}

    def equity(self) -> float:
        """At the latest closes."""
        if self.account.marked_step != self.now:
            self.call(step.MARK)
        return equity(self.account)

    def free_cash(self) -> float:
        return free_cash(self.account)

    def trade(self, slot: int) -> Trade | None:
        asset = self.state.assets[slot]
        position = asset.position
        if not position.qty:
            return None
        self.call(step.UPDATE_TRADE, slot)
        entry_time = self.tape.time_at(max(position.entry_step, 0))
        bars = bars_held(self.state, asset)
        return Trade(position.entry_price, entry_time, bars, open_profit(asset), position.best_price)

    def rejection(self, order_id: int) -> Rejection:
        order = self.order(order_id)
        time = self.tape.time_at(max(order.record.end_step, 0))
        return Rejection(time, order.symbol, order.side, order.reason, order_id, order.tag)

    def fill(self, row: int) -> Fill:
        entry = self.state.entries[row]
        return Fill(
            time=self.tape.time_at(entry.step),
            symbol=self.tape.symbols[entry.slot],
            side="buy" if entry.qty > 0 else "sell",
            qty=abs(entry.qty),
            price=entry.price,
            fee=entry.fee,
            liquidity="maker" if entry.maker else "taker",
            order_id=entry.order_id,
            tag=self.tables.labels[self.state.orders[entry.order_id].tag],
        )

    def open_books(self) -> None:
        """Take the account as it stands for the start of the ledger."""
        self.opening_cash, self.opening_equity = self.account.cash, self.equity()
        for slot in map(self.slots.__getitem__, self.positions()):
            asset = self.state.assets[slot]
            self.opening_positions[slot] = Carried(asset.position.qty, asset.bar.close, basis(asset))

    def ledger(self, first_step: int | None = None) -> Ledger:
        """The record through `now`. It shares the broker's tables, so take another after more trading."""
        account, tables = self.account, self.tables
        self.call(STEP)
        # Marked afresh, so that it equals the equity curve's last value to the bit. Later reads keep their own marks.
        marks = bytes(account)
        account.marked_step = NEVER
        final_equity = self.equity()
        self.state.account = type(account).from_buffer_copy(marks)
        return Ledger(
            first_step=self.first_step if first_step is None else first_step,
            last_step=self.now,
            opening_cash=self.opening_cash,
            opening_equity=self.opening_equity,
            opening_positions=self.opening_positions,
            entries=tables.entries[: account.entry_count],
            orders=tables.orders[1 : account.order_count + 1],
            moves=tables.moves[: account.move_count],
            labels=tables.labels,
            multipliers=tables.assets["instrument"]["multiplier"].copy(),
            final_equity=final_equity,
            final_cash=account.cash,
            ambiguous_bars=account.ambiguous_bars,
            wiped_out_step=account.wiped_out_step,
        )


def _first_volume_row(series: BarSeries) -> int:
    if len(series) and series.volume[0] > 0:
        return 0
    shown = series.volume > 0
    return int(shown.argmax()) if shown.any() else FOREVER
