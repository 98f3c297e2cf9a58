"""The keys of `[data]` that ask for an exchange's candles."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec

from engine.errors import UserError
from engine.market.timeframes import parse_timeframe

_CREDENTIALS = {"apikey", "secret", "uid", "login", "password", "twofa", "privatekey", "walletaddress", "token"}
_EXAMPLES = {"exchange": '"binance"', "symbols": '["BTC/USDT"]', "timeframe": '"1h"', "start": "2024-01-01"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class ExchangeSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    exchange: str | None = None
    symbols: tuple[str, ...] = ()
    timeframe: str | None = None
    # A date, a date and time, or either as text. msgspec cannot put those in one union.
    start: Any = None
    end: Any = None
    ccxt: dict[str, Any] = {}
    cache: str | None = None  # a folder; otherwise $CANDLEBUS_CACHE, or the user's cache folder
    grace: float = 5.0  # seconds after its close until a candle is final even though no later one exists
    patience: float = 10.0  # seconds after a close that the other symbols wait for a silent one
    retries: int = 12  # of one failing request, in a download or at start-up; a running feed never gives up

    def __post_init__(self) -> None:
        for key in self.ccxt:
            if key.replace("_", "").lower() in _CREDENTIALS:
                raise UserError(f"ccxt.{key} is a credential; candles are public and no key is used, so remove it")
        if self.timeframe is not None:
            parse_timeframe(self.timeframe)
        if len(set(self.symbols)) < len(self.symbols):
            raise UserError(f"symbols {list(self.symbols)} names a symbol twice")
        for key in ("grace", "patience", "retries"):
            value = getattr(self, key)
            if not 0 <= value < float("inf"):
                raise UserError(f"{key} must be zero or more, not {value}")
        start, end = self.start_ms, self.end_ms
        if start is not None and end is not None and start >= end:
            raise UserError(f"start {self.start} must come before end {self.end}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if not getattr(self, key):
                raise UserError(f"exchange data needs data.{key}, such as {key} = {_EXAMPLES[key]}")

    @property
    def patience_ms(self) -> float:
        """How long after a close a silent symbol is waited for. Its candle may not be final before `grace`."""
        return max(self.patience, self.grace) * 1000

    @property
    def start_ms(self) -> int | None:
        """Candles that open at or after this time are wanted."""
        return None if self.start is None else _milliseconds("start", self.start)

    @property
    def end_ms(self) -> int | None:
        """Candles that open before this time are wanted."""
        return None if self.end is None else _milliseconds("end", self.end)


def _milliseconds(key: str, value: object) -> int:
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = f"{text}-01-01"[:10]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{key} {value!r} is not a date; write it as 2024-01-31 or 2024-01-31T09:30:00") from None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND
