"""With one order at a time, the fills are those of release 0.1.0, which recorded released-fills.json.

The runs with legs are the first twenty in which no leg is passed at its entry, or takes profit on a stop entry's bar.
Those two rules have changed, and fill-cases.json has them.
"""

import json
from pathlib import Path

import pytest

from engine import run
from tests.core.random_runs import OneAtATime, scenario

RUNS = json.loads(Path(__file__).with_name("released-fills.json").read_text())


@pytest.mark.parametrize("recorded", RUNS, ids=lambda one: f"{one['seed']}{'-legs' * one['legs']}")
def test_one_order_at_a_time_fills_as_it_did(recorded):
    bars, settings = scenario(recorded["seed"])
    fills = run(bars["S0"], OneAtATime(seed=recorded["seed"], legs=recorded["legs"]), **settings).ledger.fills

    steps, qty = fills["step"], fills["qty"]
    totals = [len(fills), steps @ fills["order_id"], steps @ qty, abs(qty) @ fills["price"], fills["fee"].sum()]
    assert totals == pytest.approx(recorded["totals"], rel=1e-9, abs=1e-9)
