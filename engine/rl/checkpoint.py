"""Everything that training changes, saved so that a killed run carries on to the very same model."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
import torch

from engine.rl.curves import Point
from engine.rl.learner import Learner
from engine.rl.model_file import Card, Model, read_arrays, write_arrays


class _Progress(msgspec.Struct):
    steps: int
    updates: int
    random: dict[str, Any]
    curve: list[Point]
    kept: Card


def save_checkpoint(path: Path, learner: Learner, curve: list[Point], kept: Model) -> None:
    state = learner.state() | {f"env.{name}": values for name, values in learner.env.state().items()}
    state["torch_random"] = torch.get_rng_state()
    arrays = {name: one.numpy(force=True) if isinstance(one, torch.Tensor) else one for name, one in state.items()}
    arrays |= {f"kept.{name}": values for name, values in kept.weights.items()}
    progress = _Progress(learner.steps, learner.updates, dict(learner.random.bit_generator.state), curve, kept.card)
    write_arrays(path, "checkpoint", progress, arrays)


def load_checkpoint(path: Path, learner: Learner) -> tuple[list[Point], Model]:
    """Put a new learner where the saved one was. Returns its curve and the model it had kept."""
    content, arrays = read_arrays(path, "checkpoint")
    progress = msgspec.json.decode(content, type=_Progress)
    learner.steps, learner.updates = progress.steps, progress.updates
    learner.env.restore({name.removeprefix("env."): values for name, values in arrays.items()})
    for name, one in learner.state().items():
        one[...] = torch.tensor(arrays[name]) if isinstance(one, torch.Tensor) else arrays[name]  # type: ignore[assignment]
    torch.set_rng_state(torch.tensor(arrays["torch_random"]))
    learner.random.bit_generator.state = progress.random
    weights = {name.removeprefix("kept."): values for name, values in arrays.items() if name.startswith("kept.")}
    return progress.curve, Model(progress.kept, weights)


def remove_checkpoint(path: Path) -> None:
    """With the folder too, unless other runs use it."""
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        path.parent.rmdir()
