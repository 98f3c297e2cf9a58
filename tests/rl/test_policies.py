"""Trading a model file."""

import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import safetensors.numpy

from engine import UserError, load_bars, load_strategy, run
from engine.config import load_config
from engine.core.settings import BrokerSettings
from engine.core.trader import Trader
from engine.market.series import columns_of
from engine.market.tape import Tape
from engine.plugins import make_strategy
from engine.rl.markets import wick
from engine.rl.model_file import Model, load_model, save_model
from engine.rl.training import train_seed
from engine.simulation import result_of
from tests.rl.helpers import CONFIGS, QUICK, STRATEGY, make_task

AS_TRAINED = {"maker_fee": -0.001, "taker_fee": 0.0, "gap_fill": "book"}


@pytest.fixture(params=STRATEGY)
def policy(request, models):
    return lambda: load_strategy(STRATEGY[request.param], model=models[request.param])


@pytest.mark.parametrize("cut", [40, 333, 900])
def test_future_bars_change_no_earlier_order(policy, bars, cut):
    changed = bars.copy()
    changed.iloc[cut:] = wick(len(bars) - cut, seed=cut).to_numpy()
    placed = [run(data, policy()).ledger.orders[["step", "side", "limit"]].tolist() for data in (bars, changed)]
    earlier = [[order for order in orders if order[0] < cut] for orders in placed]
    assert earlier[0] == earlier[1] != []
    assert placed[0] != placed[1]


def test_bars_that_arrive_one_by_one_give_the_same_fills(policy, bars):
    tape = Tape.of({"X": bars.iloc[:2]})
    trader = Trader(policy(), tape, BrokerSettings(gap_fill="book"))
    trader.start()
    for row in range(2, 200):
        tape.extend({"X": columns_of(bars.iloc[[row]])})
        trader.advance()
    fills = run({"X": bars.iloc[:200]}, policy(), gap_fill="book").fills
    assert len(fills) > 5
    assert result_of(trader).fills.equals(fills)


def test_deciding_in_blocks_changes_no_decision(policy, bars, monkeypatch):
    split = wick(700, seed=1).assign(split_ratio=np.where(np.arange(700) == 300, 2.0, 0.0))
    split.iloc[300:, :4] /= 2
    data = {"whole": bars, "late": wick(1000, seed=2).iloc[333:], "split": split}
    in_blocks = policy().decisions(data)
    monkeypatch.setattr("engine.rl.outputs._SMALL_NETWORK", 0)
    assert in_blocks.equals(policy().decisions(data))
    assert (in_blocks.groupby("symbol")["position"].nunique() > 2).all()


def test_several_symbols_share_the_equity(policy, bars):
    result = run({"A": bars, "B": wick(1000, seed=9)}, policy())
    buys = result.fills[result.fills["side"] == "buy"]
    shares = (buys["qty"] * buys["price"]).to_numpy() / result.equity[buys["time"]].to_numpy()
    assert set(buys["symbol"]) == {"A", "B"}
    assert 0.4 < shares.min() < shares.max() < 0.52


@pytest.mark.parametrize(
    ("start", "phrases"),
    [(590, ["10 of these 410 bars", "200 of these 410 bars"]), (799, ["model was selected on"]), (800, [])],
)
def test_bars_that_shaped_the_model_are_named_beside_the_figures(policy, bars, start, phrases):
    notes = run(bars, policy(), start=bars.index[start], **AS_TRAINED).notes
    assert len(notes) == len(phrases)
    assert all(phrase in note for phrase, note in zip(phrases, notes, strict=True))


def test_other_fees_and_too_few_bars_are_noted(policy, bars):
    notes = run(bars.iloc[-3:], policy(), **AS_TRAINED | {"taker_fee": 0.002}).notes
    assert notes == [
        "The model was trained with taker_fee 0; this run has 0.002.",
        "The policy made no decision: it needs more than 4 bars.",
    ]


def test_another_timeframe_is_refused(policy, bars):
    with pytest.raises(UserError, match=r"trained on 1h bars, and these are 2h.*candlebus train"):
        run(bars.iloc[::2], policy())


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[:-10], "damaged"),
        (lambda data: flip(data, len(data) - 9), "checksum"),
        (lambda data: data.replace(b'obs_length\\":4', b'obs_length\\":5'), "checksum"),
        (lambda data: b"\x80\x04not a safetensors file", "damaged"),
        (lambda data: data.replace(b'version\\":2', b'version\\":3'), "format 3"),
        (lambda data: safetensors.numpy.save({"w": np.zeros(2)}), "not a model that"),
    ],
)
def test_a_damaged_model_is_refused(damage, message, models, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(damage(models["ppo"].read_bytes()))
    with pytest.raises(UserError, match=message):
        load_strategy("ppo_limit", model=path)


def test_a_missing_model_and_the_other_method_s_are_refused(models, tmp_path):
    with pytest.raises(UserError, match="no such model file"):
        load_strategy("ppo_limit", model=tmp_path / "none.safetensors")
    with pytest.raises(UserError, match="trade it with dqn_market"):
        load_strategy("ppo_limit", model=models["dqn"])


def edited(path, out, **changes):
    model = load_model(path)
    spec = msgspec.structs.replace(model.card.observation, **changes)
    save_model(Model(msgspec.structs.replace(model.card, observation=spec), model.weights), out)
    return out


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"features": ("returns",)}, "3 feature columns, but returns now gives 1"), ({"obs_length": 9}, "do not fit")],
)
def test_a_model_that_does_not_fit_its_features_is_refused(changes, message, models, bars, tmp_path):
    path = edited(models["ppo"], tmp_path / "model.safetensors", **changes)
    with pytest.raises(UserError, match=message):
        run(bars, load_strategy("ppo_limit", model=path))


@pytest.mark.parametrize("reference", ["{folder}/stray.py:f", "../stray.py:f", "../stray:f", "stray:f"])
def test_a_model_cannot_run_code_from_outside_the_project(reference, models, bars, tmp_path):
    (tmp_path / "stray.py").write_text("raise SystemExit('it ran')")
    (tmp_path / "project").mkdir()
    path = edited(models["ppo"], tmp_path / "model.safetensors", features=(reference.format(folder=tmp_path),))
    with pytest.raises(UserError):
        run(bars, make_strategy("ppo_limit", {"model": str(path)}, tmp_path / "project"))


@pytest.mark.parametrize("place", ["mine.py", "lib/mine.py", "../strategies/mine.py"])
def test_own_features_are_found_again_after_the_project_moves(place, bars, tmp_path):
    base = tmp_path / "old/configs"
    base.mkdir(parents=True)
    (base / place).parent.mkdir(exist_ok=True)
    (base / place).write_text("def trend(bars):\n    return bars['close'].pct_change(7)\n")
    settings = msgspec.structs.replace(QUICK["dqn"], features=f"{base / place}:trend")
    save_model(train_seed(make_task(settings, bars, base), 0).model, base / "model.safetensors")
    assert b"old" not in (base / "model.safetensors").read_bytes()[:2000]
    base = (tmp_path / "old").rename(tmp_path / "new") / "configs"

    def notes():
        strategy = make_strategy("dqn_market", {"model": "model.safetensors"}, base)
        assert strategy.warmup == 7 + 3
        return run(bars, strategy, start=bars.index[800]).notes

    assert notes() == []
    (base / place).write_text("def trend(bars):\n    return bars['close'].pct_change(3)\n")
    assert "has changed since the model was trained" in notes()[0]
    (base / place).unlink()
    with pytest.raises(UserError, match=r"needs .*mine.*`code`"):
        notes()


def test_the_main_job_runs_without_torch_or_numba(tmp_path):
    script = (
        "import sys; from engine.backtest import main; main(sys.argv[1:]);"
        "assert not {'torch', 'numba'} & sys.modules.keys()"
    )
    arguments = [CONFIGS / "sp500.toml", "--out", tmp_path, "--no-report"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert list(summary) == ["ppo_limit", "dqn_market", "sma_cross", "buy_and_hold"]
    assert not any("out of sample" in note for figures in summary.values() for note in figures["notes"])


@pytest.mark.parametrize("name", ["sp500", "binance", "btc_hourly", "ppo_published", "dqn_published"])
def test_each_shipped_model_is_seed_0_of_its_config(name):
    config = load_config(CONFIGS / f"{name}.toml")
    cards = [load_model(CONFIGS / one.params["model"]).card for one in config.strategies if "model" in one.params]
    assert cards
    for card in cards:
        settings = getattr(config.train, card.algo)
        assert card.seed == 0
        assert msgspec.convert(card.settings | {"features": settings.features}, type(settings)) == settings
        assert card.observation.features == (settings.features,)


def test_decisions_are_those_of_the_backtest(policy, bars):
    strategy = policy()
    decisions, result = strategy.decisions(bars, start=bars.index[800]), run(bars, strategy, start=bars.index[800])
    acted = decisions[decisions["action"] != "nothing"]
    assert decisions.index.equals(bars.index[800:])
    assert acted.index.tolist() == result.orders["time"].tolist() != []
    assert acted["action"].tolist() == result.orders["side"].tolist()
    np.testing.assert_array_equal(acted["price"], result.orders["limit"].astype(float))
    chances = decisions[["p_nothing", "p_buy", "p_sell"]]
    assert chances.sum(axis=1).to_numpy() == pytest.approx(1)
    assert chances.idxmax(axis=1).tolist() == ("p_" + decisions["action"]).tolist()
    assert strategy.latest_decision.startswith(decisions["action"].iloc[-1].replace("nothing", "wait"))
    assert policy().latest_decision == ""


def test_a_policy_that_cannot_short_says_so(policy, bars):
    (note,) = run(bars, policy(), start=bars.index[800], allow_short=True, **AS_TRAINED).notes
    assert "makes no use of allow_short" in note


def test_a_symbol_that_lists_later_or_is_watched_takes_no_share_of_equity(policy, bars):
    alone = run({"A": bars}, policy()).equity
    assert run({"A": bars, "NEW": wick(1000, seed=9).iloc[900:]}, policy()).equity.iloc[:800].equals(alone.iloc[:800])
    assert run({"A": bars, "VIX": wick(1000, seed=9)}, policy(), watch=["VIX"]).equity.equals(alone)


def test_a_model_of_weights_trades_its_own_symbols_in_any_order(bars, tmp_path):
    symbols = {"A": bars, "B": wick(1000, seed=9)}
    task = make_task(msgspec.structs.replace(QUICK["ppo"], orders="weights"), symbols, allow_short=True)
    save_model(train_seed(task, 0).model, path := tmp_path / "model.safetensors")
    strategy, options = load_strategy("ppo_weights", model=path), {"start": bars.index[800], "allow_short": True}
    decisions = strategy.decisions(symbols, **options)
    assert decisions["weight"].min() < 0 < decisions["weight"].max()
    others = strategy.decisions({"C": bars, "B": symbols["B"], "A": bars}, **options)
    assert others["weight"].to_numpy() == pytest.approx(decisions["weight"].to_numpy(), abs=1e-5)
    with pytest.raises(UserError, match="cannot trade B here"):
        run({"A": bars}, strategy)
    with pytest.raises(UserError, match="trade it with ppo_weights"):
        load_strategy("ppo_limit", model=path)


def test_the_default_paper_run_s_grid_bids_at_once_and_soon_fills(shared_data):
    bars, config = load_bars(shared_data / "market/BTCUSDT_1m_2024.csv.gz"), load_config(CONFIGS / "binance.toml")
    (grid,) = (entry.params for entry in config.strategies if entry.use == "grid")
    starts = range(0, len(bars) - 10, 5000)
    results = [run(bars.iloc[start : start + 10], load_strategy("grid", **grid), **config.broker) for start in starts]
    assert all(result.ledger.orders["step"][: grid["rungs"]].max() == 0 for result in results)
    assert np.mean([len(result.ledger.fills) > 0 for result in results]) > 2 / 3
    assert grid["step"] > 2 * config.broker["maker_fee"]
