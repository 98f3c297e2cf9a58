"""The ledger as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.ledger import Ledger
from engine.kernel.state import FILLED, LEG_UNITS, REASONS, STATUSES, TARGET_UNITS, TARGET_WEIGHT, WEIGHT
from engine.market.series import time_index
from engine.market.tape import Tape


def fills_table(tape: Tape, ledger: Ledger) -> pd.DataFrame:
    fills = ledger.fills
    return pd.DataFrame(
        {
            "time": _times(tape, fills["step"]),
            "symbol": _labels(tape.symbols, fills["slot"]),
            "side": _labels(("sell", "buy"), fills["qty"] > 0),
            "qty": np.abs(fills["qty"]),
            "price": fills["price"],
            "fee": fills["fee"],
            "liquidity": _labels(("taker", "maker"), fills["maker"]),
            "order_id": fills["order_id"].astype(np.int64),
            "tag": _tags(ledger, fills["order_id"]),
        }
    )


def orders_table(tape: Tape, ledger: Ledger) -> pd.DataFrame:
    ids, sizing, state = (ledger.orders[name] for name in ("id", "sizing", "status"))
    amount, filled, limit, stop = (ledger.orders[name] for name in ("amount", "filled", "limit", "stop"))
    unfilled_qty = np.where(sizing <= LEG_UNITS, filled + amount, np.nan)
    kind = np.where(sizing >= TARGET_UNITS, 4, (limit > 0) + 2 * (stop > 0))
    return pd.DataFrame(
        {
            "order_id": ids.astype(np.int64),
            "time": _times(tape, ledger.orders["step"]),
            "symbol": _labels(tape.symbols, ledger.orders["slot"]),
            "side": _labels(("sell", "buy"), ledger.orders["side"] > 0),
            "type": _labels(("market", "limit", "stop", "stop_limit", "target"), kind),
            "qty": np.where(state == FILLED, filled, unfilled_qty),
            "weight": np.where((sizing == WEIGHT) | (sizing == TARGET_WEIGHT), amount, np.nan),
            "limit": np.where(limit > 0, limit, np.nan),
            "stop": np.where(stop > 0, stop, np.nan),
            "filled": filled,
            "status": _labels(STATUSES, state),
            "reason": _labels(REASONS, ledger.orders["cause"]),
            "parent_id": ledger.orders["parent_id"].astype(np.int64),
            "tag": _tags(ledger, ids),
        }
    )


def trades_table(tape: Tape, ledger: Ledger, lots: NDArray[np.void]) -> pd.DataFrame:
    lots = lots[lots["exit_order"] > 0]
    qty = np.abs(lots["qty"])
    return pd.DataFrame(
        {
            "symbol": _labels(tape.symbols, lots["slot"]),
            "side": _labels(("short", "long"), lots["qty"] > 0),
            "qty": qty,
            "entry_time": _times(tape, lots["entry_step"]),
            "entry_price": lots["entry_price"],
            "exit_time": _times(tape, lots["exit_step"]),
            "exit_price": lots["exit_price"],
            "fees": lots["fees"],
            "pnl": lots["pnl"],
            "return": lots["pnl"] / (qty * lots["entry_price"]),
            "tag": _tags(ledger, lots["entry_order"]),
        }
    )


def _times(tape: Tape, steps: NDArray[Any]) -> pd.DatetimeIndex:
    """An order placed before any bar gets the first bar's time."""
    return time_index(tape.times[np.maximum(steps, 0)])


def _labels(names: Sequence[str], codes: NDArray[Any]) -> Any:
    return pd.array(list(names), dtype="str").take(codes.astype(np.intp))


def _tags(ledger: Ledger, order_ids: NDArray[Any]) -> Any:
    return _labels(ledger.labels, np.append(0, ledger.orders["tag"])[order_ids])
