"""The training bars, ready for the env: features checked for look-ahead, and scaled by these bars alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engine.core.lookahead import BarFunction, check_look_ahead, evaluate
from engine.errors import UserError
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.rl.code import portable
from engine.rl.features import load_features, returns
from engine.rl.observation import Floats, ObservationSpec, Observer


@dataclass(frozen=True)
class TrainingBars:
    """Every symbol's rows, one symbol after another."""

    tape: Tape
    observer: Observer
    prices: NDArray[np.float64]  # a row of open, high, low, close and volume for each bar
    features: Floats
    spans: NDArray[np.int64]  # for each symbol with enough bars: its slot, its first row to act on, and its last row


def training_bars(
    tape: Tape,
    steps: range,
    features: tuple[str | BarFunction, ...],
    obs_length: int,
    *,
    observe_position: bool = True,
    scale: bool = True,
    base: Path | None = None,
) -> TrainingBars:
    """Bars before `steps` serve as history. Later ones are out of reach."""
    tape = tape.until(steps.stop)
    functions = [one if callable(one) else load_features([one], base)[0] for one in features]
    names = tuple(getattr(one, "__name__", "features") if callable(one) else portable(one, base) for one in features)
    firsts = tape.rows_before(steps.start)
    slots = [slot for slot, series in enumerate(tape.series) if len(series) > max(firsts[slot], obs_length) + 1]
    tables = {slot: checked_features(functions, tape.series[slot], slot) for slot in slots}
    if any(table.shape[1] == 0 for table in tables.values()):
        raise UserError(f"{', '.join(names)} gave no columns; a policy needs at least one feature")
    leads = {slot: int(whole.argmax()) for slot in slots if (whole := np.isfinite(tables[slot]).all(axis=1)).any()}
    if slots and not leads:
        raise UserError(f"{', '.join(names)}: no training bar has a value in every feature column")
    lead = max(leads.values(), default=0)
    starts = {slot: max(firsts[slot], lead + obs_length - 1) for slot in leads}
    slots = [slot for slot, start in starts.items() if start < len(tape.series[slot]) - 1]
    if not slots:
        raise UserError(
            f"{len(steps):,} training bars are too few for observations of {obs_length} bars; "
            "give more bars, a smaller [split] or a smaller obs_length"
        )
    if len({tables[slot].shape[1] for slot in slots}) > 1:
        raise UserError(f"{', '.join(names)} must give the same columns for every symbol")

    fitted = np.concatenate([tables[slot][firsts[slot] :] for slot in slots])
    known = np.ma.masked_invalid(fitted)
    volatility = float(np.nanstd(np.concatenate([returns(tape.series[s].frame())[firsts[s] :] for s in slots])))
    if not volatility > 0:
        raise UserError("the training bars' returns never vary, so there is nothing to learn")
    spec = ObservationSpec(
        features=names,
        obs_length=obs_length,
        observe_position=observe_position,
        columns=fitted.shape[1],
        lead=lead,
        mean=tuple(known.mean(axis=0).filled(0.0).tolist()) if scale else (),
        deviation=tuple(value or 1.0 for value in known.std(axis=0).filled(0.0).tolist()) if scale else (),
        volatility=volatility,
    )
    observer = Observer(spec, functions)
    lengths = np.array([len(tables[slot]) for slot in slots])
    ends = np.cumsum(lengths)
    prices = [np.column_stack([getattr(tape.series[slot], name) for name in FIELDS]) for slot in slots]
    return TrainingBars(
        tape,
        observer,
        np.concatenate(prices),
        np.concatenate([observer.scaled(tables[slot]) for slot in slots]),
        np.column_stack([slots, ends - lengths + [starts[slot] for slot in slots], ends - 1]).astype(np.int64),
    )


def checked_features(functions: Sequence[BarFunction], series: BarSeries, slot: int) -> NDArray[np.float64]:
    frame, parts = series.frame(), []
    for function in functions:
        parts.append(evaluate(function, frame))
        check_look_ahead(function, frame, parts[-1], slot=slot)
    return np.column_stack(parts).astype(np.float64, copy=False)
