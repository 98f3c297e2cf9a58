"""The validation bars, ready to be backtested many times."""

from typing import NamedTuple

import msgspec

from engine.core.settings import BrokerSettings
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.rl.bars import checked_features
from engine.rl.observation import Observer


class Stage(NamedTuple):
    """What a backtest of a policy runs on."""

    tape: Tape
    first_step: int
    observer: Observer


def known_before(tape: Tape, step: int) -> Tape:
    """Without the symbols that begin later: each would take a share of equity, and so sway the choice of model."""
    tape = tape.until(step)
    begun = [series for series in tape.series if len(series)]
    return tape if len(begun) == len(tape.series) else Tape(begun, tape.bar_length, tape.notes)


def settings_for(broker: BrokerSettings, tape: Tape) -> BrokerSettings:
    """With only the tape's symbols in each table."""
    tables = {
        key: {symbol: value for symbol, value in table.items() if symbol in tape.symbols}
        for key, table in msgspec.structs.asdict(broker).items()
        if isinstance(table, dict)
    }
    return msgspec.structs.replace(broker, **tables)


def with_ready_features(stage: Stage) -> Stage:
    """The same, with only the history it needs and its features, which may be slow, computed and checked once."""
    tape, first_step, observer = stage
    spec = observer.spec
    names = [f"feature {column}" for column in range(spec.columns)]
    series = []
    for slot, (one, rows) in enumerate(zip(tape.series, tape.rows_before(first_step), strict=True)):
        table = checked_features(observer.functions, one, slot)
        columns = {name: getattr(one, name) for name in ("times", *FIELDS)} | dict(zip(names, table.T, strict=True))
        first = max(rows - spec.warmup, 0)
        series.append(BarSeries(one.symbol, {name: values[first:] for name, values in columns.items()}))
    short = Tape(series, tape.bar_length)
    return Stage(
        short, int(short.times.searchsorted(tape.times[first_step])), Observer(spec, [lambda bars: bars[names]])
    )
