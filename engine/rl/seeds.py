"""Trains several seeds on all cores, and sets their results side by side."""

import dataclasses
import multiprocessing
import os
import signal
import statistics
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from engine.machine import core_count
from engine.report.text import comparison_text
from engine.result import Result
from engine.rl.checkpoint import Point
from engine.rl.training import Task, Trained, train_seed


def train_seeds(task: Task, seeds: Sequence[int], checkpoints: Path) -> list[Trained]:
    """Each seed trains on one thread, so its model is the same however many run at once."""
    work = partial(train_seed, task, checkpoints=checkpoints, report=partial(_print_progress, task.settings.steps))
    workers = min(len(seeds), core_count())
    if workers == 1:
        return [work(seed) for seed in seeds]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _end_with_parent) as pool:
        try:
            return list(pool.map(work, seeds))
        except BaseException:
            for worker in context.active_children():  # or the pool would wait for every seed to finish
                worker.terminate()
            raise


def best_on_validation(runs: Sequence[Trained]) -> Trained:
    """The first seed, if there were no validation bars to choose by."""
    return max(runs, key=lambda run: run.model.card.validation_return or 0.0)


def results_text(results: Sequence[Result], by_unit: bool) -> str:
    """The seeds' results on the same bars, beside holding."""
    holding = dataclasses.replace(results[0].holding, notes=results[0].tape.notes)  # they hold for every row
    text = comparison_text([*results, holding])
    if by_unit:  # its return depends on how much cash lay idle
        profits = "; ".join(f"{result.name} {result.summary['realized_pnl']:,.2f}" for result in results)
        text += f"\n\nRealized profit: {profits}."
    if len(results) == 1:
        return text
    returns = [result.total_return for result in results]
    return (
        f"{text}\n\nMedian of {len(returns)} seeds {statistics.median(returns):+,.2%}, range {min(returns):+,.2%} to "
        f"{max(returns):+,.2%}; holding {holding.total_return:+,.2%}."
    )


def _print_progress(budget: int, point: Point, resumed: bool) -> None:
    line = f"seed {point.seed}  {point.steps:>{len(f'{budget:,}') + 1},} of {budget:,} steps"
    if resumed:
        line += "  resumed from a checkpoint"
    else:
        line += f"  reward {point.reward:+.3e}  entropy {point.entropy:+.3f}"
        if point.validation_return is not None:
            line += f"  validation {100 * point.validation_return:+.4g}%"
    sys.stderr.write(line + "\n")


def _end_with_parent() -> None:
    """A killed command must leave no worker behind to write checkpoints beside the resumed one."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=watch, daemon=True).start()
