"""What the train command says of the model that it saved."""

from collections.abc import Iterator

from engine.result import Result
from engine.rl.training import Task, Trained


def summary_text(task: Task, saved: Trained, test: Result | None) -> str:
    card = saved.model.card
    period = f"{card.trained_on.first:%Y-%m-%d} to {card.trained_on.last:%Y-%m-%d}"
    lines = [
        f"Trained on {len(task.training):,} bars, {period}, of which the first {card.observation.warmup:,} "
        "are history only."
    ]
    choice = f"Saved seed {card.seed} at {card.steps:,} steps"
    if card.validation_return is None:
        lines.append(f"{choice}, its last: there were no validation bars to choose by.")
    else:
        lines.append(f"{choice}, which made {card.validation_return:+,.2%} on the validation bars.")
    if test is None:
        lines.append("There are no test bars to judge it by; set validation = 0.16 and test = 0.2 under [split].")
    else:
        lines.append(
            f"On the test bars it made {test.total_return:+,.2%}, and holding {test.holding.total_return:+,.2%}."
        )
    return "\n".join([*lines, *_nothing_learned(saved)])


def _nothing_learned(saved: Trained) -> Iterator[str]:
    card = saved.model.card
    points = [point for point in saved.curve if point.steps <= card.steps]
    if all(point.loss is None for point in points):
        yield f"It has learned nothing: these weights are from before the first update. Raise train.{card.algo}.steps."
    elif not any(point.reward for point in saved.curve):
        yield "It has learned nothing: every reward was 0. Check the reward, and that the cash covers an order."
