from engine.core.settings import broker_settings


def test_a_table_for_one_symbol_leaves_the_others_the_markets_value():
    market = {"maker_fee": 0.001, "taker_fee": 0.002}
    by_table = broker_settings({"taker_fee": {"A": 0.0}}, market, ["A", "B"])
    by_unit = broker_settings({"fee_per_unit": {"A": 1.0}}, market, ["A", "B"])

    assert by_table.taker_fee == by_unit.taker_fee == {"A": 0.0, "B": 0.002}
    assert (by_table.maker_fee, by_unit.maker_fee) == (0.001, {"A": 0.0, "B": 0.001})
