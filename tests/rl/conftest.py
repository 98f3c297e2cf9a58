import pytest

from engine.rl.markets import wick
from engine.rl.model_file import save_model
from engine.rl.training import train_seed
from tests.rl.helpers import QUICK, make_task


@pytest.fixture(scope="session")
def bars():
    return wick(1000, seed=5)


@pytest.fixture(scope="session")
def models(bars, tmp_path_factory):
    """Files of briefly trained models, by algo. With a rebate and no fee, both trade often."""
    folder = tmp_path_factory.mktemp("models")
    for algo, settings in QUICK.items():
        task = make_task(settings, bars, maker_fee=-0.001, taker_fee=0.0)
        save_model(train_seed(task, 0).model, folder / f"{algo}.safetensors")
    return {algo: folder / f"{algo}.safetensors" for algo in QUICK}
