"""The ledger as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.ledger import Ledger
from engine.kernel.instrument import worth
from engine.kernel.state import FILLED, LEG_UNITS, REASONS, ROLES, STATUSES, TARGET_UNITS, TARGET_WEIGHT, WEIGHT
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
    orders = ledger.orders
    sizing, amount, filled, limit, stop = (orders[name] for name in ("sizing", "amount", "filled", "limit", "stop"))
    unfilled_qty = np.where(sizing <= LEG_UNITS, filled + amount, np.nan)
    kind = np.where(sizing >= TARGET_UNITS, 4, (limit > 0) + 2 * (stop > 0))
    return pd.DataFrame(
        {
            "order_id": orders["id"].astype(np.int64),
            "time": _times(tape, orders["step"]),
            "symbol": _labels(tape.symbols, orders["slot"]),
            "side": _labels(("sell", "buy"), orders["side"] > 0),
            "type": _labels(("market", "limit", "stop", "stop_limit", "target"), kind),
            "qty": np.where(orders["status"] == FILLED, filled, unfilled_qty),
            "weight": np.where((sizing == WEIGHT) | (sizing == TARGET_WEIGHT), amount, np.nan),
            "limit": np.where(limit > 0, limit, np.nan),
            "stop": np.where(stop > 0, stop, np.nan),
            "filled": filled,
            "status": _labels(STATUSES, orders["status"]),
            "reason": _labels(REASONS, orders["cause"]),
            "parent_id": orders["parent_id"].astype(np.int64),
            "tag": _labels(ledger.labels, orders["tag"]),
        }
    )


def trades_table(tape: Tape, ledger: Ledger, lots: NDArray[np.void]) -> pd.DataFrame:
    return pd.DataFrame(_trade_columns(tape, ledger, lots[lots["exit_order"] > 0]))


def round_trips_table(tape: Tape, ledger: Ledger, trips: NDArray[np.void]) -> pd.DataFrame:
    exits, columns = trips["exit_order"], _trade_columns(tape, ledger, trips)
    return pd.DataFrame(
        columns
        | {
            "exit_time": columns["exit_time"].where(exits > 0),
            "exit_reason": _labels(("", *ROLES), np.append(0, ledger.orders["role"] + 1)[exits]),
            "exit_tag": _tags(ledger, exits),
            "open": exits == 0,
            "carry": trips["carry"],
            "bars": trips["exit_step"] - trips["entry_step"],
            "entry_order_id": trips["entry_order"],
            "exit_order_id": exits,
        }
    )


def _trade_columns(tape: Tape, ledger: Ledger, trades: NDArray[np.void]) -> dict[str, Any]:
    qty = np.abs(trades["qty"])
    return {
        "symbol": _labels(tape.symbols, trades["slot"]),
        "side": _labels(("short", "long"), trades["qty"] > 0),
        "qty": qty,
        "entry_time": _times(tape, trades["entry_step"]),
        "entry_price": trades["entry_price"],
        "exit_time": _times(tape, trades["exit_step"]),
        "exit_price": trades["exit_price"],
        "fees": trades["fees"],
        "pnl": trades["pnl"],
        "return": trades["pnl"] / worth(ledger.multipliers[trades["slot"]], qty, trades["entry_price"]),
        "tag": _tags(ledger, trades["entry_order"]),
    }


def _times(tape: Tape, steps: NDArray[Any]) -> pd.DatetimeIndex:
    """An order placed before any bar gets the first bar's time."""
    return time_index(tape.times[np.maximum(steps, 0)])


def _labels(names: Sequence[str], codes: NDArray[Any]) -> Any:
    return pd.array(list(names), dtype="str").take(codes.astype(np.intp))


def _tags(ledger: Ledger, order_ids: NDArray[Any]) -> Any:
    return _labels(ledger.labels, np.append(0, ledger.orders["tag"])[order_ids])
