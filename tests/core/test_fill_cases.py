import json
from pathlib import Path

import pytest

from tests.core.helpers import fills_of, kernel, play

CASES = json.loads(Path(__file__).with_name("fill-cases.json").read_text())


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case, mode):
    with kernel(mode):
        result = play(case["bars"], {int(bar): calls for bar, calls in case["calls"].items()}, **case["broker"])

    assert fills_of(result) == [tuple(fill[:4]) for fill in case["fills"]]
    assert list(result.fills["fee"]) == pytest.approx([fill[4] for fill in case["fills"]])
    assert (result.orders["status"] == "rejected").sum() == case["rejected"]
    assert result.summary["final_cash"] == pytest.approx(case["cash"], abs=1e-9)
    assert result.positions.sum(axis=1).iloc[-1] == pytest.approx(case["position"], abs=0)
