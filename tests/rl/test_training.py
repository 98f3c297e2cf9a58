import msgspec
import numpy as np
import pytest
import torch

from engine import UserError
from engine.rl.model_file import load_model
from engine.rl.networks import Mlp, OneDnnLayers, predictor
from engine.rl.training import backtest, train, train_seed
from tests.rl.helpers import QUICK, make_task, same_weights

DROPOUT = """
from torch import nn

def network(shape):
    return nn.Sequential(nn.Linear(shape.inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, shape.outputs))
"""
FLAWED = """
from torch import nn

class Base(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.head = nn.Linear(shape.inputs, shape.outputs)
        self.unregistered = [nn.Linear(shape.inputs, shape.inputs)]

class network(Base):
    def forward(self, rows):
        return self.head({})
"""


class KilledError(Exception):
    pass


def kill_at_second_point():
    points = []

    def report(point, resumed):
        points.append(point)
        if len(points) == 2:
            raise KilledError

    return report


@pytest.mark.parametrize("algo", QUICK)
def test_a_seed_fixes_the_file_and_test_bars_cannot_touch_it(algo, bars, tmp_path):
    other_future = bars.copy()
    other_future.iloc[800:] *= 3
    files = []
    for seed, data in ((1, bars), (1, other_future), (2, bars)):
        task, out = make_task(QUICK[algo], data), tmp_path / f"{len(files)}.safetensors"
        train(algo, task.settings, task.tape, task.broker, task.training, task.validation, seed, out)
        files.append(out)
    assert files[0].read_bytes() == files[1].read_bytes()
    assert not same_weights(load_model(files[0]), load_model(files[2]))


@pytest.mark.parametrize("algo", QUICK)
def test_validation_bars_choose_but_do_not_teach(algo, bars):
    other = bars.copy()
    other.iloc[600:] *= np.linspace(1, 2, 400)[:, None]
    settings = msgspec.structs.replace(QUICK[algo], keep="last")
    assert same_weights(*(train_seed(make_task(settings, data), 0).model for data in (bars, other)))


def test_the_checkpoint_that_was_best_on_validation_is_kept(bars):
    task = make_task(msgspec.structs.replace(QUICK["dqn"], evaluations=16, lr=0.003), bars)
    trained = train_seed(task, 0)
    scores = [point.validation_return for point in trained.curve]
    assert scores[-1] < max(scores) == trained.model.card.validation_return
    assert backtest(task, trained.model, task.validation).total_return == max(scores)


def test_validation_is_the_ordinary_backtest_when_symbols_come_and_go(bars):
    symbols = {"A": bars, "GONE": bars.iloc[:300] * 2, "NEW": bars.iloc[598:] / 2, "LATER": bars.iloc[900:]}
    task = make_task(QUICK["ppo"], symbols | {"THIN": bars.iloc[::2].combine_first(bars.iloc[::3])}, maker_fee=-0.001)
    model = train_seed(task, 0).model
    result = backtest(task, model, task.validation)
    assert set(result.fills["symbol"]) == {"A", "NEW", "THIN"}
    assert result.total_return == model.card.validation_return


@pytest.mark.parametrize("network", [None, "net.py:network"])
@pytest.mark.parametrize("algo", QUICK)
def test_a_resumed_run_ends_with_the_same_model(algo, network, bars, tmp_path):
    (tmp_path / "net.py").write_text(DROPOUT)
    task = make_task(msgspec.structs.replace(QUICK[algo], network=network, keep="last"), bars, tmp_path)
    with pytest.raises(KilledError):
        train_seed(task, 3, tmp_path, kill_at_second_point())
    reports = []
    resumed = train_seed(task, 3, tmp_path, lambda point, resumed: reports.append(resumed))
    whole = train_seed(task, 3)
    assert reports == [True, False, False]
    assert resumed.curve == whole.curve
    assert same_weights(resumed.model, whole.model)


@pytest.mark.parametrize("change", ["bars", "fee", "settings"])
def test_another_run_s_checkpoint_is_not_resumed(change, bars, tmp_path):
    settings = QUICK["dqn"]
    with pytest.raises(KilledError):
        train_seed(make_task(settings, bars), 0, tmp_path, kill_at_second_point())
    task = {
        "bars": make_task(settings, bars.assign(open=bars["close"])),
        "fee": make_task(settings, bars, taker_fee=0.01),
        "settings": make_task(msgspec.structs.replace(settings, lr=0.01), bars),
    }[change]
    reports = []
    train_seed(task, 0, tmp_path, lambda point, resumed: reports.append(resumed))
    assert not any(reports)


def test_the_forward_pass_that_trades_is_the_one_that_trained():
    network, observations = Mlp([7, 16, 8, 3], last_gain=1.0), torch.randn(300, 7)
    for bias in network.biases:
        torch.nn.init.normal_(bias)
    expected = network(observations).detach().numpy()
    assert predictor(network)(observations.numpy()) == pytest.approx(expected, abs=1e-5)
    assert predictor(network)(observations[0].numpy()) == pytest.approx(expected[0], abs=1e-5)
    assert network(observations.bfloat16()).detach().numpy() == pytest.approx(expected, abs=0.1)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_layers_in_onednn_have_the_outputs_and_gradients_of_torch_s_own():
    torch.manual_seed(0)
    values, slopes = torch.randn(300, 7), torch.randn(300, 5)
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((7, 16), (16,), (16, 5), (5,))]
    ours = OneDnnLayers.apply(values, *parameters)
    expected = ((values @ parameters[0] + parameters[1]).relu() @ parameters[2] + parameters[3]).relu()
    torch.testing.assert_close(ours, expected)
    gradients = (torch.autograd.grad(outputs, parameters, slopes.clone()) for outputs in (ours, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("algo", QUICK)
def test_a_budget_of_one_step_still_gives_a_model(algo, bars):
    trained = train_seed(make_task(type(QUICK[algo])(steps=1, n_market=1), bars), 0)
    assert trained.network.card.steps == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("network = lambda shape: 3", "must give a torch.nn.Module"),
        ("import torch\nnetwork = lambda shape: torch.nn.Linear(shape.inputs, 9)", "shape.outputs"),
        ("network = 3", "must be a function or a class"),
        ("network = lambda: 3", "must take one argument, `shape`"),
        ("import torch\nnetwork = torch.nn.Linear(13, 4)", "already built"),
        ("import torch\nnetwork = lambda shape: torch.nn.AdaptiveAvgPool1d(shape.outputs)", "no parameters"),
        (FLAWED.format("nn.functional.dropout(rows)"), "other outputs each time"),
        (FLAWED.format("self.unregistered[0](rows)"), "a model file would miss"),
        (FLAWED.format("rows.cumsum(0)"), "mixes the rows"),
    ],
)
def test_an_unusable_network_is_refused(source, message, bars, tmp_path):
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(UserError, match=message):
        train_seed(make_task(msgspec.structs.replace(QUICK["ppo"], network="net.py:network"), bars, tmp_path), 0)


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("features", "lambda: 1", "one argument, `bars`"),
        ("features", "lambda bars: bars[[]]", "no columns"),
        ("reward", "lambda step, action: 1", "one argument, `step`"),
    ],
)
def test_unusable_features_and_rewards_are_refused(key, source, message, bars, tmp_path):
    (tmp_path / "own.py").write_text(f"mine = {source}")
    with pytest.raises(UserError, match=message):
        train_seed(make_task(msgspec.structs.replace(QUICK["dqn"], **{key: "own.py:mine"}), bars, tmp_path), 0)


def test_rewards_are_not_scaled_by_rounding_noise(bars):
    steady = bars.assign(**dict.fromkeys(("open", "high", "low", "close"), 1.001 ** np.arange(len(bars))))
    with pytest.raises(UserError, match="no volatility"):
        train_seed(make_task(QUICK["dqn"], steady), 0)


def test_a_symbol_that_begins_in_the_test_bars_cannot_sway_the_choice(bars):
    symbols = {"A": bars, "B": bars.iloc[100:] * 2}
    without = train_seed(make_task(QUICK["dqn"], symbols, lot={"A": 1}), 0)
    task = make_task(QUICK["dqn"], symbols | {"LATER": bars.iloc[900:]}, lot={"A": 1, "LATER": 5})
    assert train_seed(task, 0).curve == without.curve
    assert any(point.validation_return for point in without.curve)


def test_without_validation_bars_the_last_training_bars_give_the_evidence(bars, tmp_path):
    task = make_task(msgspec.structs.replace(QUICK["ppo"], keep="evidence"), bars)
    card = train("ppo", task.settings, task.tape, task.broker, range(1000), range(0), 0, tmp_path / "model.safetensors")
    assert (card.trained_on.last, card.selected_on.first) == (bars.index[799], bars.index[800])
