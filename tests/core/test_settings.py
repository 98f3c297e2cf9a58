import pandas as pd

from engine import load_strategy, run
from engine.core.settings import broker_settings


def test_a_table_for_one_symbol_leaves_the_others_the_markets_value():
    market = {"maker_fee": 0.001, "taker_fee": 0.002}
    by_table = broker_settings({"taker_fee": {"A": 0.0}}, market, ["A", "B"])
    by_unit = broker_settings({"fee_per_unit": {"A": 1.0}}, market, ["A", "B"])

    assert by_table.taker_fee == by_unit.taker_fee == {"A": 0.0, "B": 0.002}
    assert (by_table.maker_fee, by_unit.maker_fee) == (0.001, {"A": 0.0, "B": 0.001})


def test_funding_that_nothing_pays_gets_a_note():
    times = pd.date_range("2024-01-01", periods=4, freq="8h", tz="UTC")
    bars = pd.DataFrame({"close": 100.0, "funding": 0.001}, times)

    as_spot, as_perpetual = (run(bars, load_strategy("buy_and_hold"), kind=kind) for kind in ("spot", "perpetual"))

    assert as_spot.summary["funding"] == 0 and as_perpetual.summary["funding"] < 0
    assert any('set kind = "perpetual"' in note for note in as_spot.summary["notes"])
    assert not any("No funding" in note for note in as_perpetual.summary["notes"])
