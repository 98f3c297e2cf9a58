import numpy as np
import pytest

from engine import UserError
from engine.market.tape import Tape
from engine.market.timeframes import DAY
from tests.core.helpers import play, random_bars

COIN = random_bars(0, 60)
STOCK = random_bars(1, 60, "1B")
CURRENCY = STOCK.assign(open=STOCK["close"].shift().fillna(100), high=200.0, low=50.0)


def in_zone(bars, zone):
    return bars.tz_localize(None).tz_localize(zone)


@pytest.mark.parametrize(
    "bars",
    [
        {"A": COIN, "B": COIN.shift(freq="16h")},
        {"A": COIN.shift(freq="1h"), "B": COIN},
        {"A": STOCK, "B": COIN.shift(freq="16h")},
        {"A": CURRENCY, "B": CURRENCY.shift(freq="17h")},
        {"A": CURRENCY, "B": CURRENCY.shift(freq="-2h")},
        {"A": COIN, "B": COIN.tz_localize(None).tz_localize("Asia/Shanghai")},
    ],
)
def test_days_that_start_at_different_hours_are_refused_if_a_market_never_closes(bars):
    with pytest.raises(UserError, match="could fill at an open from before"):
        play(bars, {})


@pytest.mark.parametrize(
    "bars",
    [
        {"A": in_zone(STOCK, "Asia/Tokyo"), "B": in_zone(STOCK, "America/New_York")},
        {"A": in_zone(CURRENCY, "Asia/Tokyo"), "B": in_zone(CURRENCY, "America/New_York")},
        {"A": COIN, "B": in_zone(STOCK, "Asia/Tokyo")},
        {"A": COIN, "B": STOCK.shift(freq="870min")},
        {"A": STOCK, "B": STOCK.shift(freq="16h")},
    ],
)
def test_stocks_are_matched_by_date(bars):
    result = play(bars, {0: [("buy", {"qty": 1, "symbol": "B"})]})
    assert list(result.fills["time"]) == [STOCK.index[1]]
    assert list(result.fills["price"]) == [bars["B"]["open"].iloc[1]]


def test_a_watched_symbol_may_close_first_but_not_last():
    bars = {"early": COIN, "late": COIN.shift(freq="16h")}
    assert not (Tape.of(bars, watch=["early"]).times % DAY).any()
    with pytest.raises(UserError, match="an order in early"):
        Tape.of(bars, watch=["late"])


def test_coins_whose_days_start_together_keep_their_hour():
    late = COIN.shift(freq="16h")
    assert np.array_equal(Tape.of({"A": late, "B": late.iloc[5:]}).index, late.index)
