import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
import pytest

from engine import Strategy, run
from engine.core.reuse import as_new
from tests.core.helpers import random_bars

BARS = random_bars(0, 5)


@dataclass
class Tracker:
    closes: list = field(default_factory=list)
    lock: object = field(default_factory=threading.Lock)


def bump(array):
    array += 1


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (list, lambda state: state.append(1), len),
        (lambda: deque(maxlen=50), lambda state: state.append(1), len),
        (lambda: defaultdict(lambda: [0]), lambda state: state["A"].append(1), lambda state: len(state["A"])),
        (lambda: {"A": {"closes": []}}, lambda state: state["A"]["closes"].append(1), str),
        (lambda: np.zeros(3), bump, np.sum),
        (Tracker, lambda state: state.closes.append(1), lambda state: len(state.closes)),
        (lambda: np.random.default_rng(0), lambda state: state.random(), lambda state: state.random()),
    ],
)
@pytest.mark.parametrize("annotations", [{}, {"state": object}])
@pytest.mark.parametrize("same_instance", [False, True])
def test_state_on_the_class_starts_clean_in_each_run(make, change, read, annotations, same_instance):
    seen = []

    class Keeper(type("Base", (Strategy,), {"state": make(), "__annotations__": annotations})):
        def on_bar(self, bar):
            change(self.state)

        def on_stop(self):
            seen.append(read(self.state))

    strategy = Keeper()
    for _ in range(3):
        run(BARS, strategy if same_instance else Keeper())
    assert seen[0] == seen[1] == seen[2] != read(make())


def test_the_class_shows_its_last_run_and_keeps_the_users_changes():
    class Counter(Strategy):
        count = 0
        steps = {"size": 1}  # noqa: RUF012

        def on_bar(self, bar):
            Counter.count += self.steps["size"]

    run(BARS, Counter)
    assert Counter.count == 5
    Counter.steps["size"] = 3
    run(BARS, Counter)
    assert Counter.count == 15


def test_a_list_given_as_a_parameter_stays_the_callers():
    class Collector(Strategy):
        closes: list = []  # noqa: RUF012

        def on_bar(self, bar):
            self.closes.append(bar.close)

    mine = []
    strategy = Collector(closes=mine)
    run(BARS, strategy)
    run(BARS, strategy)
    assert len(mine) == 10


def test_two_strategies_of_one_class_that_run_side_by_side_share_nothing():
    class Keeper(Strategy):
        closes = []  # noqa: RUF012

    first, second = Keeper(), Keeper()
    with as_new(first):
        first.closes.append(1)
        with as_new(second):
            second.closes.append(2)
    assert (first.closes, second.closes) == ([1], [2])
