"""What a strategy is told."""

from datetime import datetime
from typing import Literal

import msgspec

Side = Literal["buy", "sell"]


class Fill(msgspec.Struct, frozen=True, gc=False):
    time: datetime  # of the bar it filled in
    symbol: str
    side: Side
    qty: float
    price: float
    fee: float
    liquidity: Literal["maker", "taker"]
    order_id: int
    tag: str


class Rejection(msgspec.Struct, frozen=True, gc=False):
    time: datetime
    symbol: str
    side: Side
    reason: str
    order_id: int
    tag: str


class Session(msgspec.Struct, frozen=True, gc=False):
    is_last_bar: bool
    is_week_end: bool  # on every bar of the week's last session
    is_month_end: bool
    closes_at: datetime
