"""Models that version 0.1.0 wrote (format 1), with the fills that it gave them on the last 200 of the same bars."""

import pandas as pd
import pytest

from engine import load_strategy, run
from tests.rl.helpers import RELEASED


@pytest.mark.parametrize(
    ("name", "strategy"), [("ppo", "ppo_limit"), ("dqn", "dqn_market"), ("dqn_by_unit", "dqn_market")]
)
def test_a_released_model_trades_as_it_did(name, strategy, bars):
    then = pd.read_csv(RELEASED / f"{name}.csv")
    now = run(bars.iloc[800:], load_strategy(strategy, model=RELEASED / f"{name}.safetensors")).fills
    assert now["time"].astype(str).tolist() == then["time"].tolist()
    assert now["side"].tolist() == then["side"].tolist()
    for column in ("qty", "price", "fee"):  # float32 sums differ a little between processors
        assert now[column].tolist() == pytest.approx(then[column].tolist(), rel=1e-6)
