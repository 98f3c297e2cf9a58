"""What the accounts will ask of the next bar, in shares, for a trader who places those orders by hand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from engine.core.broker import Broker
from engine.core.orders import Order
from engine.core.snapshot import restore, snapshot
from engine.kernel.instrument import round_to_lot
from engine.kernel.sizing import wanted
from engine.live.accounts import Account
from engine.live.wording import number
from engine.market.calendars import trades_through_weekends
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import DAY, period_start
from engine.terminal import table

_COLUMNS = ["strategy", "order_id", "symbol", "side", "qty", "type", "limit", "stop", "change", "is_estimate", "tag"]
_PRICES = ("open", "high", "low", "close")
_ENDLESS_VOLUME = 1e18


def next_orders(accounts: Iterable[Account], copy_of: Callable[[Account], Account]) -> pd.DataFrame:
    """`copy_of` gives an account's twin, on a tape of its own."""
    rows: list[tuple[Any, ...]] = []
    for account in accounts:
        last_step = account.until - 1
        if weekend := _weekend_that_ends_its_period(account):
            account = copy_of(account)
            _pass_quiet_day(account, weekend)
        rows += _rows(account, last_step)
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"limit": float, "stop": float})


def next_orders_text(orders: pd.DataFrame) -> str:
    if orders.empty:
        return "No orders for the next bar."
    rows = [
        [
            *(row["strategy"], row["side"], "about " * row["is_estimate"] + number(row["qty"]), row["symbol"]),
            *(row["type"], *("" if pd.isna(row[key]) else number(row[key]) for key in ("limit", "stop"))),
            row["change"],
        ]
        for row in orders.to_dict("records")
    ]
    headings = ("Strategy", "Side", "Shares", "Symbol", "Type", "Limit", "Stop", "")
    return f"Orders for the next bar:\n{table(headings, rows, left=(0, 1, 3, 4, 7))}"


def _weekend_that_ends_its_period(account: Account) -> int | None:
    """Its last day. With no calendar, a weekly strategy hears of Friday only on Monday: too late to order by hand."""
    aggregator, tape = account.trader.bus.aggregator, account.tape.between(0, account.until)
    if not aggregator or not len(tape) or tape.bar_length != DAY or tape.calendar.is_given or account.halt:
        return None
    days = np.arange(tape.times[-1], period_start(tape.times[-1:], aggregator.length, later=1)[0], DAY)[1:]
    is_over = len(days) and not np.is_busday(days.view("M8[us]").astype("M8[D]")).any()
    return int(days[-1]) if is_over and not trades_through_weekends(tape.times, DAY) else None


def _pass_quiet_day(account: Account, time: int) -> None:
    """With no range and no volume, it fills nothing and leaves the period's bar as it is."""
    columns = []
    for series in account.tape.series:
        last = series.columns(max(len(series) - 1, 0))
        count = int(len(series) and series.times[-1] == account.tape.times[-1])
        zeros = dict.fromkeys(("volume", "funding", "cash_dividend", "split_ratio"), 0.0)
        values: dict[str, Any] = {**last, **dict.fromkeys(_PRICES, last["close"]), **zeros, "times": time}
        columns.append({name: np.resize(values[name], count) for name in last})
    account.tape.extend(dict(zip(account.tape.symbols, columns, strict=True)))
    account.trader.is_replaying = True
    account.take_bars()
    account.advance(account.until + 1)


def _rows(account: Account, last_step: int) -> Iterator[tuple[Any, ...]]:
    """Market orders are sized by trading a copy of the account through a bar on which no price moves."""
    broker = account.broker
    if not (orders := broker.all_orders()) or not account.until:
        return
    copy = Broker(broker.settings, _unmoving_bar(account.tape.between(0, account.until)), first_step=1)
    restore(copy, snapshot(broker))
    copy.now = 1
    copy.match()
    moves = broker.tables.moves[: broker.account.move_count]
    moved = set(moves["order_id"][moves["step"] >= last_step].tolist())
    for number_in_copy, order in enumerate(orders, 1):
        tried = copy.order(number_in_copy)
        side, qty = order.side, order.qty and order.qty - order.filled
        if is_estimate := not qty:
            side, qty = (tried.side, tried.filled - order.filled) if order.record.is_market else (side, _size(order))
        if qty:
            change = "new" if order.record.step >= last_step else "moved" if order.id in moved else "standing"
            terms = (side, qty, _kind(order), order.limit, order.stop)
            yield account.name, order.id, order.symbol, *terms, change, is_estimate, order.tag


def _unmoving_bar(tape: Tape) -> Tape:
    """Two bars at each symbol's last close: one to stand for the past, and the next."""
    times = tape.times[-1] + np.array([0, tape.bar_length])
    series = []
    for one in tape.series:
        count = 2 if len(one) else 0
        prices = dict.fromkeys(_PRICES, np.repeat(one.close[-1:], count))
        series.append(
            BarSeries(one.symbol, {"times": times[:count], **prices, "volume": np.full(count, _ENDLESS_VOLUME)})
        )
    return Tape(series, tape.bar_length)


def _size(order: Order) -> float:
    """At its own price."""
    kernel, record = order.tables.state, order.record
    asset = kernel.assets[record.slot]
    price = record.limit or record.stop or asset.bar.close
    return round_to_lot(asset.instrument, max(wanted(kernel, asset, record, price, price, not record.armed), 0.0))


def _kind(order: Order) -> str:
    if order.record.at_close:
        return "market on close"
    return " ".join(name for name in ("stop", "limit") if getattr(order, name)) or "market"
