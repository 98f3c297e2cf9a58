"""The validation bars, ready to be backtested many times."""

from typing import NamedTuple

import numpy as np

from engine.core.series import FIELDS, BarSeries
from engine.core.tape import Tape
from engine.rl.bars import checked_features
from engine.rl.observation import Observer


class Stage(NamedTuple):
    """What a backtest of a policy runs on."""

    tape: Tape
    first_step: int
    observer: Observer


def with_ready_features(stage: Stage) -> Stage:
    """The same, with only the history it needs and its features, which may be slow, computed and checked once."""
    tape, first_step, observer = stage
    spec = observer.spec
    names = [f"feature {column}" for column in range(spec.columns)]
    series = []
    for slot, (one, rows) in enumerate(zip(tape.series, tape.rows_before(first_step), strict=True)):
        table = checked_features(observer.functions, one, slot) if len(one) else np.empty((0, spec.columns))
        columns = {name: getattr(one, name) for name in ("times", *FIELDS)} | dict(zip(names, table.T, strict=True))
        first = max(rows - spec.warmup, 0)
        series.append(BarSeries(one.symbol, {name: values[first:] for name, values in columns.items()}))
    short = Tape(series, tape.bar_length)
    return Stage(
        short, int(short.times.searchsorted(tape.times[first_step])), Observer(spec, [lambda bars: bars[names]])
    )
