"""One account's orders and their fates. The arithmetic is the kernel's."""

from collections.abc import Callable

from engine.core import brackets, inside
from engine.core.events import Fill, Rejection
from engine.core.lane import NO_BAR, Lane, Lanes
from engine.core.ledger import FillLog, FillRow, InterestRow, Ledger, pack_fill
from engine.core.orders import Order
from engine.core.settings import BrokerSettings, market_rules, open_account
from engine.kernel import state
from engine.kernel.execution import match_alone
from engine.kernel.margin import years_between
from engine.kernel.marks import mark
from engine.kernel.phases import match_close, match_timestamp, refuse_wiped_out, retarget
from engine.kernel.sizing import aim_at_close
from engine.kernel.state import EXPIRED, NEVER, OPEN, REJECTED, TIME_RAN_OUT
from engine.market.tape import Tape


class Broker:
    def __init__(self, settings: BrokerSettings, tape: Tape) -> None:
        self.tape = tape
        self.account = open_account(settings)
        self.lanes = [
            Lane(slot, **market_rules(settings, symbol), bar=NO_BAR, symbol=symbol)
            for slot, symbol in enumerate(tape.symbols)
        ]
        self.lane_of = {lane.symbol: lane for lane in self.lanes}
        self.orders: list[Order] = []
        self.fills = FillLog()
        self.interest: list[InterestRow] = []
        self.open_count = 0
        # Events wait here for the strategy, and are made only if it listens.
        self.notices: list[Fill | Rejection] = []
        self.reports_fills = self.reports_rejections = False
        self.on_change: Callable[[Order], object] | None = None  # told of each order that fills, ends or moves
        self.due: list[Order] = []  # the orders that the timestamp being matched may reach
        self.due_at_close: list[Order] = []
        self.new_legs: list[Order] = []
        self._marked = (NEVER, 0, 0.0)

    def turn_to(self, step: int) -> Lanes:
        """Jump to `step`, over timestamps with nothing to match, and return the lanes with a bar there."""
        self.account.step = step
        for lane, series, rows in zip(self.lanes, self.tape.series, self.tape.rows_before(step + 1), strict=True):
            if rows:
                lane.bar = series.bar(rows - 1)
                lane.step = int(self.tape.times.searchsorted(series.times[rows - 1]))
        return [lane for lane in self.lanes if lane.step == step]

    def equity(self) -> float:
        """At the latest closes."""
        step, fills, equity = self._marked
        if step != self.account.step or fills != len(self.fills.packed):
            equity = mark(self.account, self.lanes, False)
            self._marked = (self.account.step, len(self.fills.packed), equity)
        return equity

    def submit(self, lane: Lane, order: Order) -> None:
        """Take a strategy's order, whose id is the next."""
        self.orders.append(order)  # `admit`, without the call
        lane.watched[order.id] = order
        self.open_count += 1
        if self.account.wiped_out_step != NEVER:
            refuse_wiped_out(order, self)
        elif order.limit_price == 0.0 and not order.armed:
            order.queued = lane.target_id > 0 and self.orders[lane.target_id - 1].state == OPEN
            lane.market[order.id] = order
            if self.account.fills_at_close:
                self.due_at_close.append(order)
                self.match_close()

    def target(self, lane: Lane, sizing: int, amount: float) -> Order | None:
        count = len(self.orders)
        if sizing == state.TARGET_WEIGHT:
            self.account.target_equity = self.equity()
        order_id = retarget(self.account, lane, self.orders, self, sizing, amount, not lane.market)
        if order_id > count and self.account.fills_at_close:
            self.due_at_close.append(self.orders[-1])  # filled together, so that a rebalance sells first
        return self.orders[order_id - 1] if order_id else None

    def cancel(self, order: Order) -> None:
        ours = order.id <= len(self.orders) and self.orders[order.id - 1] is order
        if ours and order.state == OPEN and order.cause != state.MARGIN_CALL:
            self.withdraw(order, state.BY_STRATEGY)

    def admit(self, lane: Lane, order: Order) -> None:
        self.orders.append(order)
        lane.watched[order.id] = order
        self.open_count += 1

    def match(self, lanes: Lanes) -> None:
        """Match the open orders against the bars that have just come to `lanes`; then expire and trail."""
        account = self.account
        if self.open_count == 1 and account.cash_only and lanes[0].watched:
            order = self.orders[-1]
            # The usual case needs no phases: one new order, and nothing for its fill to set off.
            if order.state == OPEN and not order.rested and order.protection is None:
                qty, price, fee, maker = match_alone(account, self.lanes, order)
                if qty != 0.0 or order.state != OPEN:
                    self.record(order, qty, price, fee, maker)
                if order.state == OPEN:
                    self._carry_over(order)
                return

        due: list[Order] = []
        for lane in lanes:
            if lane.parked:
                lane.wake()
            due += lane.watched.values()
        if due or account.borrowed:
            self.due, known = due.copy(), len(self.orders)
            times, step = self.tape.times, account.step
            years = years_between(times[max(step - 1, 0)], times[step]) if account.borrow_rate else 0.0
            match_timestamp(account, self.lanes, self.orders, _in_priority(due), self, years)
            for order in due + self.orders[known:]:  # with the new legs and forced exits
                if order.state == OPEN:
                    self._carry_over(order)
        for lane in lanes:
            if lane.expiries and lane.expiries[0][0] <= lane.row:
                self.expire(lane)
            if lane.trailing:
                brackets.move_trailing_stops(self, lane)

    def match_close(self) -> None:
        due, self.due_at_close = [order for order in self.due_at_close if order.state == OPEN], []
        if due:
            match_close(self.account, self.lanes, self.orders, _in_priority(due), self)
            self.new_legs.clear()

    def expire(self, lane: Lane) -> None:
        for order in [*lane.watched.values(), *lane.lapsed()]:
            if order.state == OPEN and order.expires <= lane.row:
                self._end(order, EXPIRED, TIME_RAN_OUT)

    # The kernel's `Book`.

    def record(self, order: Order, qty: float, price: float, fee: float, maker: bool) -> None:
        lane = self.lanes[order.slot]
        if order.state != OPEN:
            self._retire(lane, order)
        elif qty != 0.0 and self.on_change is not None:
            self.on_change(order)
        if qty != 0.0:
            account = self.account
            row = pack_fill(account.step, lane.slot, order.id, qty, price, fee, maker, account.cash, lane.position)
            self.fills.packed += row
            if self.reports_fills:
                self.notices.append(self.describe(self.fills[-1]))
            if order.protection is not None or order.parent_id > 0 or lane.legs:
                brackets.follow_fill(self, lane, order, qty, price)
        elif order.state == REJECTED and self.reports_rejections:
            time = self.tape.time_at(max(self.account.step, 0))
            self.notices.append(Rejection(time, order.symbol, order.side, order.reason, order.id, order.tag))

    def record_interest(self, amount: float) -> None:
        self.interest.append((self.account.step, amount, self.account.cash))

    def add_target(self, slot: int, sizing: int, amount: float) -> Order:
        lane = self.lanes[slot]
        order = Order(len(self.orders) + 1, slot, self.account.step, state.BUY, sizing, amount, symbol=lane.symbol)
        aim_at_close(self.account, lane, order)
        self.admit(lane, order)
        return order

    def withdraw(self, order: Order, cause: int) -> None:
        self._end(order, state.CANCELLED, cause)

    def match_guards(self) -> None:
        inside.match_guards(self)

    def match_range(self) -> None:
        inside.match_range(self)

    def describe(self, row: FillRow) -> Fill:
        step, _, order_id, qty, price, fee, maker, _, _ = row
        order = self.orders[order_id - 1]
        return Fill(
            time=self.tape.time_at(step),
            symbol=order.symbol,
            side="buy" if qty > 0 else "sell",
            qty=abs(qty),
            price=price,
            fee=fee,
            liquidity="maker" if maker else "taker",
            order_id=order_id,
            tag=order.tag,
        )

    def ledger(self, first_step: int, opening_cash: float, opening_positions: dict[int, tuple[float, float]]) -> Ledger:
        """The record so far. It shares the broker's lists, so take another after more trading."""
        return Ledger(
            first_step=first_step,
            last_step=self.account.step,
            opening_cash=opening_cash,
            opening_positions=opening_positions,
            fills=self.fills.as_array(),
            interest_rows=self.interest,
            orders=self.orders,
            final_equity=self.equity(),
            final_cash=self.account.cash,
            ambiguous_bars=self.account.ambiguous_bars,
            wiped_out_step=self.account.wiped_out_step,
        )

    def _carry_over(self, order: Order) -> None:
        lane = self.lanes[order.slot]
        if order.expires > lane.row:
            lane.park(order)
        else:
            order.state, order.cause = EXPIRED, TIME_RAN_OUT
            self._retire(lane, order)

    def _end(self, order: Order, fate: int, cause: int) -> None:
        order.state = fate
        order.cause = cause
        self._retire(self.lanes[order.slot], order)

    def _retire(self, lane: Lane, order: Order) -> None:
        if lane.parked:
            lane.forget(order)
        else:
            del lane.watched[order.id]
        self.open_count -= 1
        if lane.market:
            lane.market.pop(order.id, None)
        if order.parent_id > 0:
            del lane.legs[order.id]
            lane.trailing.pop(order.id, None)
        if self.on_change is not None:
            self.on_change(order)


def _in_priority(orders: list[Order]) -> list[int]:
    """Their ids, oldest first. One bar's targets go by symbol, so the order of the calls changes nothing."""
    return [order.id for order in (sorted(orders, key=_priority) if len(orders) > 1 else orders)]


def _priority(order: Order) -> tuple[int, int, int]:
    rebalances = order.sizing >= state.TARGET_UNITS and not order.queued and order.cause != state.MARGIN_CALL
    return order.step, order.slot if rebalances else -1, order.id
