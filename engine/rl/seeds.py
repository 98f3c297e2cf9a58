"""Trains several seeds on all cores, and shows how they are getting on."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from engine.rl.curves import Point, log_point, tensorboard_writer
from engine.rl.training import Task, Trained, train_seed
from engine.terminal import progress, warn
from engine.workers.executor import run_all


def train_seeds(task: Task, seeds: Sequence[int], checkpoints: Path, tensorboard: Path | None) -> list[Trained]:
    """Each seed trains on one thread, so its model is the same however many run at once."""
    return run_all(partial(_train_and_tell, task, checkpoints, tensorboard, len(seeds) == 1), seeds, "seed")


def best_on_validation(runs: Sequence[Trained]) -> Trained:
    """The first seed, if there were no validation bars to choose by."""
    return max(runs, key=lambda run: run.model.card.validation_return or 0.0)


def _train_and_tell(task: Task, checkpoints: Path, tensorboard: Path | None, alone: bool, seed: int) -> Trained:
    """Processes cannot share a progress bar, so each of several seeds writes lines."""
    budget, done = task.settings.steps, 0
    with ExitStack() as stack:
        writer = tensorboard and stack.enter_context(tensorboard_writer(tensorboard / f"seed-{seed}"))
        # Not before the first point, so that a mistake in the settings is the only line.
        bar = cache(lambda: stack.enter_context(progress(f"seed {seed}", budget, "steps", shown=alone)))

        def report(point: Point, resumed: bool) -> None:
            nonlocal done
            detail = "" if point.validation_return is None else f"validation {100 * point.validation_return:+.4g}%"
            bar()(min(point.steps, budget) - done, detail)
            done = min(point.steps, budget)
            if resumed or not alone:
                warn(f"seed {seed}: {done:,}/{budget:,} steps  {'resumed from a checkpoint' if resumed else detail}")
            if writer:
                log_point(writer, point)

        return train_seed(task, seed, checkpoints, report)
