"""Evaluates a function of the bars, and checks that no value depends on a later bar.

The check keeps the bars up to some row, drops the later ones or puts a crash or a rally in their place, and computes
again. An honest function gives the same values for the bars that were kept. A crash or a rally sets off a peek that
the real prices seldom do, so a few probes near the start, where they are cheap, find most leaks.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from time import thread_time
from types import FrameType
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import LookAheadError, UserError
from engine.market.series import EVENTS, FIELDS, BarSeries, read_only
from engine.market.tape import Tape

BarFunction = Callable[[pd.DataFrame], Any]
Effort = Literal["light", "thorough", "every_bar"]  # in a sweep's trial, in any other run, and on request

_TOLERANCE = 1e-6  # a library may add in another order when it has more bars
_FLOAT32_TOLERANCE = 1e-4
_COMPARED_ROWS = 2048  # before each probe, where a leak shows
_CHEAP_ROWS = 1024  # up to here, a probe costs little more than the call
_ENOUGH_ROWS = 512  # for any usual window
_FEW_VALUES = 8  # as a signal has, unlike an average
_THOROUGH_SYMBOLS = 3  # one function serves all symbols, so the rest get fewer probes
# Factors for later prices: a leap, then a run of large moves, so that a peek at any of the next bars meets one.
_RALLY = 3 * 1.15 ** np.minimum(np.arange(256), 32)
_CRASH = 1 / _RALLY
_HORIZONS = (1, 3, 10, 30)  # in bars
_SPIKE_SPACINGS = (8, 32, 128, 512)  # in bars, from less than most functions remember to more
_SPIKED_ROWS = 16_384
# What the full check may spend on one symbol.
_FULL_ROWS = 2_000_000
_FULL_SECONDS = 3.0


class Probe(NamedTuple):
    row: int  # the last bar that is kept as it is
    factors: NDArray[np.float64] | None = None  # for the prices of the next bars; with None, those are dropped


def evaluate(function: BarFunction, bars: pd.DataFrame) -> NDArray[Any]:
    """One value, or one row of values, per bar: read-only, and floats unless they are booleans or integers."""
    return as_values(function, function(bars.copy(deep=False)), bars.index)  # it may add columns to its copy


def as_values(function: BarFunction, output: Any, index: pd.Index) -> NDArray[Any]:
    """What `evaluate` makes of the function's `output` for the bars at `index`."""
    if isinstance(output, tuple) and all(np.shape(line) == (len(index),) for line in output):
        output = np.column_stack(output)  # several lines, as TA-Lib gives them
    if isinstance(output, pd.Series | pd.DataFrame):
        if isinstance(output.index, pd.DatetimeIndex) and not _same_times(output.index, index):
            raise UserError(
                f"{_name(function)} must give one value per bar, but its {len(output)} times are not those of the "
                f"{len(index)} bars; keep the NaN rows, or use .reindex(bars.index)"
            )
        output = output.to_numpy()
    values = np.asarray(output)
    if values.ndim not in (1, 2) or len(values) != len(index):
        raise UserError(
            f"{_name(function)} must give one value per bar, but gave shape {values.shape} for {len(index)} bars"
        )
    if values.dtype not in (np.bool_, np.int64, np.float32, np.float64):
        try:
            values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError):
            raise UserError(f"{_name(function)} must give numbers or booleans, not {values.flat[-1]!r}") from None
    return read_only(values)


def needs_probes(values: NDArray[Any], series: BarSeries, place: int, effort: Effort) -> bool:
    """Not for one of the bars' own columns, once the first symbols' probes have tried how the function picks it."""
    if place < _THOROUGH_SYMBOLS or effort == "every_bar":
        return True
    return not any(
        np.may_share_memory(values, column) and values.strides == column.strides
        for column in reversed(series.columns().values())
    )


def check_look_ahead(
    function: BarFunction,
    bars: pd.DataFrame,
    values: NDArray[Any],
    first: int = 0,
    place: int = 0,
    effort: Effort = "thorough",
) -> None:
    """Raise LookAheadError if `values`, from row `first` on, change with later bars. Every run pays for this.

    `place` is the symbol's among those that the function is computed on.
    """
    if effort == "every_bar":
        for row in range(first, len(bars) - 1):
            _try_probe(function, bars, values, Probe(row), compared=len(bars))
    thorough = effort != "light" and place < _THOROUGH_SYMBOLS
    with _noting_gaps(thorough) as gaps:
        probed = _try_probe(function, bars, values, Probe(min((first + len(bars) - 1) // 2, first + _CHEAP_ROWS)))
    if isinstance(probed, Exception) and len(bars) > _ENOUGH_ROWS:
        probed = _try_probe(function, bars, values, Probe(len(bars) - 2))
        if isinstance(probed, Exception):
            raise UserError(f"{_name(function)} cannot be checked for look-ahead, as it fails on fewer bars: {probed}")
    if not values.size or (isinstance(probed, np.ndarray) and np.may_share_memory(probed, values)):
        return  # it hands over values made beforehand, which no probe can change
    probes: Iterable[Probe] = _quick_probes(values, first, thorough)
    if gaps:
        with _noting_gaps() as gaps:
            evaluate(function, bars)
        probes = chain(probes, _gap_probes(bars, values, gaps))
    for probe in probes:
        _try_probe(function, bars, values, probe)


def check_extension(function: BarFunction, bars: pd.DataFrame, old: NDArray[Any], new: NDArray[Any]) -> None:
    """Raise LookAheadError if new bars changed the values of the earlier ones."""
    if len(old):
        _compare(function, bars, new, old, Probe(len(old) - 1))


class FullCheck:
    """The slower check of a run's indicators, which waits until a person is about to read its result."""

    def __init__(
        self, indicators: Iterable[tuple[BarFunction, Sequence[BarSeries]]], tape: Tape, read: Iterable[str] = ()
    ) -> None:
        """`read` names the columns that the strategy took from its history, outside any indicator."""
        self._waiting = list(indicators)
        self._checked_columns = {"times", *FIELDS, *EVENTS, *tape.joined_columns}
        self._unchecked_columns = set(read) - self._checked_columns
        self._notes: list[str] = []

    def finish(self) -> list[str]:
        """Raise LookAheadError, or give a sentence on each input that no check can see into."""
        while self._waiting:
            self._check(*self._waiting[0])
            del self._waiting[0]
        if not self._unchecked_columns:
            return list(self._notes)
        names = ", ".join(map(repr, sorted(self._unchecked_columns)))
        subject = f"column {names} was" if len(self._unchecked_columns) == 1 else f"columns {names} were"
        return [f"Unchecked for look-ahead: your {subject} computed before the run.", *self._notes]

    def __getstate__(self) -> dict[str, Any]:
        self.finish()  # a lambda cannot be pickled
        return vars(self)

    def _check(self, function: BarFunction, all_series: Sequence[BarSeries]) -> None:
        untried = {name for series in all_series for name in series.frame().columns} - self._checked_columns
        longest_first = sorted((series for series in all_series if len(series) > 1), key=len, reverse=True)
        for rank, series in enumerate(longest_first):
            bars = series.frame()
            try:
                with _noting_gaps() as gaps:
                    values = evaluate(function, bars)
            except Exception as error:  # something that it reads has changed since the run
                self._notes.append(f"Only partly checked for look-ahead: {_name(function)} now fails with {error!r}.")
                return
            if not values.size:
                return
            probes = _gap_probes(bars, values, gaps)
            if rank < _THOROUGH_SYMBOLS:
                probes = chain(probes, _full_probes(function, bars, values))
            for probe in _affordable(probes):
                _try_probe(function, bars, values, probe)
            for name in untried.intersection(bars.columns):
                untried.remove(name)
                if _changes_with(function, bars.drop(columns=name), values):
                    self._unchecked_columns.add(str(name))
            if not rank and _reads_outside_values(function, bars, values):
                self._notes.append(f"Unchecked for look-ahead: {_name(function)} reads values from outside the bars.")


def _try_probe(
    function: BarFunction, bars: pd.DataFrame, values: NDArray[Any], probe: Probe, compared: int = _COMPARED_ROWS
) -> NDArray[Any] | Exception:
    """The function's values under the probe, if they show no leak; or its error, as on fewer bars than its window."""
    changed = bars.iloc[: probe.row + 1] if probe.factors is None else _moved(bars, probe.row + 1, probe.factors)
    index = changed.index
    try:
        with np.errstate(all="ignore"):  # invented prices may overflow
            probed = as_values(function, function(changed), index)
    except Exception as error:
        return error
    _compare(function, bars, values, probed, probe, compared)
    return probed


def _moved(bars: pd.DataFrame, first: int, factors: NDArray[np.float64]) -> pd.DataFrame:
    """The bars before row `first`, and then a bar for each factor with its numbers multiplied by that."""
    bars = bars.iloc[: first + len(factors)]
    factors = factors[: len(bars) - first]
    # Half of each move comes as a gap at the open, and half within the bar.
    own = {"open": np.sqrt(factors * np.append(1.0, factors[:-1])), "volume": factors**2}
    own |= {"high": np.maximum(own["open"], factors), "low": np.minimum(own["open"], factors)}
    floats = bars if all(kind == np.float64 for kind in bars.dtypes) else bars.select_dtypes(np.float64)
    block = floats.to_numpy().T.copy()
    for name, column in zip(floats.columns.tolist(), block, strict=True):
        column[first:] *= own.get(name, factors)
    moved = pd.DataFrame(block.T, bars.index, floats.columns, copy=False)
    if floats is not bars:
        moved = pd.concat([moved, bars.drop(columns=floats.columns)], axis=1)[bars.columns]
    moved.attrs = bars.attrs
    return moved


def _compare(
    function: BarFunction,
    bars: pd.DataFrame,
    values: NDArray[Any],
    probed: NDArray[Any],
    probe: Probe,
    compared: int = _COMPARED_ROWS,
) -> None:
    rows = slice(max(probe.row + 1 - compared, 0), probe.row + 1)
    real, other = values[rows], probed[rows]
    if real.shape != other.shape:
        raise LookAheadError(f"look-ahead in {_name(function)}: its number of columns depends on later bars")
    if len(differences := _differences(real, other)):
        where, last = tuple(differences[-1]), bars.index[probe.row]
        cause = f"from the bars up to {last}" if probe.factors is None else f"with other prices after {last}"
        raise LookAheadError(
            f"look-ahead in {_name(function)}: its value for {bars.index[rows.start + where[0]]} is "
            f"{real[where]:.10g} with the real later bars, but {other[where]:.10g} {cause}; "
            "look for shift(-n), center=True, bfill, interpolate, or a statistic of the whole column"
        )


def _differences(real: NDArray[Any], other: NDArray[Any]) -> NDArray[np.intp]:
    """The places, as `np.argwhere` gives them, where the values differ by more than rounding."""
    if real.dtype == other.dtype and real.tobytes() == other.tobytes():
        return np.empty((0, real.ndim), np.intp)
    tolerance = _FLOAT32_TOLERANCE if real.dtype == np.float32 else _TOLERANCE
    real, other = real.astype(np.float64), other.astype(np.float64)
    scale = np.abs(real, where=np.isfinite(real), out=np.zeros_like(real)).mean(axis=0)
    return np.argwhere(~np.isclose(other, real, rtol=tolerance, atol=tolerance * scale, equal_nan=True))


def _changes_of(series: NDArray[Any]) -> NDArray[np.intp]:
    """The rows whose value is not the previous row's. NaN after NaN is no change."""
    changes = np.flatnonzero(series[1:] != series[:-1]) + 1
    if series.dtype.kind == "f" and (missing := np.isnan(series[changes])).any():
        changes = changes[~(missing & np.isnan(series[changes - 1]))]
    return changes


def _quick_probes(values: NDArray[Any], first: int, thorough: bool) -> list[Probe]:
    """A crash where the output is high and a rally where it is low, and cuts where it may have been filled back."""
    series = values.reshape(len(values), -1)[first:-1, -1]
    if not len(series):
        return []
    changes = _changes_of(series[:_CHEAP_ROWS])
    if not len(changes):
        changes = _changes_of(series)[:1]
    start = int(changes[0]) if len(changes) else len(series[:_CHEAP_ROWS]) - 1
    early = np.nan_to_num(series[start : start + _CHEAP_ROWS])
    high, low = (first + start + _in_longest_run(early == level) for level in (early.max(), early.min()))
    probes = [Probe(high, _CRASH), Probe(low, _RALLY)]
    if thorough and len(changes):
        probes += [Probe(high, _RALLY), Probe(first + max(start - 2, 0))]
        if len(set(series[changes[:64]].tolist())) <= _FEW_VALUES:
            probes.append(Probe(low, _CRASH))
        elif (lives := np.diff(changes)).max() > 1:
            probes.append(Probe(first + int(changes[lives.argmax()])))
    return probes


def _in_longest_run(mask: NDArray[np.bool_]) -> int:
    """A row at which the state has held for a while, so that a peek of several bars meets it too."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    return int(ends[(ends - starts).argmax()]) - 1


def _full_probes(function: BarFunction, bars: pd.DataFrame, values: NDArray[Any]) -> Iterator[Probe]:
    """A peek hides among the ordinary changes of a signal. On a smooth line it stands out, so few probes will do."""
    if _is_smooth(values):
        yield from _quick_probes(-values, 0, thorough=False)  # a crash at its low, which the run did not try
        rounds, cuts = 1, 12
    else:
        rounds, cuts = 12, 64
    yield from _spike_probes(function, bars, values, rounds)
    yield from islice(_telling_cuts(values, bars["close"].to_numpy()), cuts)


def _spike_probes(function: BarFunction, bars: pd.DataFrame, values: NDArray[Any], rounds: int) -> Iterator[Probe]:
    """Tries many rows at once, by putting spikes in the prices, and gives a probe for the most suspect row.

    An honest function changes only for a while after each spike, so that is the changed row furthest after one.
    """
    random = np.random.default_rng(0)
    count = min(len(bars), _SPIKED_ROWS)
    for spacing in _SPIKE_SPACINGS * rounds:
        spiked = random.random(count) < 1 / spacing
        spikes = np.count_nonzero(spiked)
        factors = np.ones(count)
        factors[spiked] = np.exp(random.choice([-1, 1], spikes) * 0.01 ** random.random(spikes))  # from 1% to 170%
        try:
            with np.errstate(all="ignore"):
                rows = _differences(values[:count], evaluate(function, _moved(bars, 0, factors)))[:, 0]
        except Exception:
            return
        rows = rows[rows < count - 1]
        distances = rows - np.maximum.accumulate(np.where(spiked, np.arange(count), -count))[rows]
        if len(rows):
            row = int(rows[distances.argmax()])
            yield Probe(row, factors[row + 1 :])


def _is_smooth(values: NDArray[Any]) -> bool:
    """Whether each line moves on nearly every bar, by little beside its range, as an average does."""
    table = values.reshape(len(values), -1).astype(np.float64)
    table = table[np.isfinite(table).all(axis=1)]
    steps = np.abs(np.diff(table, axis=0))
    return len(steps) > 0 and bool((steps.astype(bool).mean(0) > 0.95).all() & (steps.mean(0) < table.std(0) / 3).all())


def _telling_cuts(values: NDArray[Any], close: NDArray[np.float64]) -> Iterator[Probe]:
    """Cuts where the output does something unusual, and where a peek would have paid most, each kind in turn."""
    rows = np.arange(len(close) - 1)
    kinds = []
    with np.errstate(all="ignore"):
        moves = [close.take(rows + horizon, mode="clip") / close[:-1] - 1 for horizon in _HORIZONS]
        for series in values.reshape(len(values), -1)[:, -4:].T.astype(np.float64):
            if len(changes := _changes_of(series[:-1])):
                lives = np.diff(changes, append=len(rows))
                brief = changes[lives == lives.min()]
                kinks = _highest(changes, np.abs(2 * series[changes] - series[changes - 1] - series[changes + 1]))
                kinds += [kinks[::2], kinks[1::2], _highest(changes, lives)]
                kinds += [_highest(brief, np.abs(move[brief])) for move in moves]
        kinds += [_highest(rows, sign * move) for move in moves for sign in (1, -1)]
    return map(Probe, dict.fromkeys(row for rank in zip_longest(*kinds) for row in rank if row is not None))


def _highest(rows: NDArray[np.intp], scores: NDArray[Any]) -> list[int]:
    """The few rows that score highest, in order. NaN counts as the highest."""
    count = min(len(rows), 8)
    best = np.argpartition(scores, -count)[-count:]
    return rows[best[np.argsort(scores[best])[::-1]]].tolist()  # type: ignore[no-any-return]


def _gap_probes(bars: pd.DataFrame, values: NDArray[Any], gaps: list[NDArray[np.bool_]]) -> Iterator[Probe]:
    """Probes at the ends of `gaps`, and wherever else a missing value may have been filled in from the next one."""
    series = values.reshape(len(values), -1)[:, -1].astype(np.float64)
    warm = max(int(np.isfinite(series).argmax()), _ENOUGH_ROWS)
    with np.errstate(all="ignore"):
        steps = np.diff(series, prepend=np.nan, append=np.nan)
        on_a_line = np.abs(np.diff(steps)) < 1e-9 * np.abs(steps[1:])
    blanks = [column.isna().to_numpy() for _, column in bars.iloc[:, len(FIELDS) : len(FIELDS) + 8].items()]
    rows: list[int] = []
    for masks, each in ((gaps[:4], 6), ([on_a_line, bars["volume"].to_numpy() == 0, *blanks], 2)):
        for mask in masks:
            ends = np.flatnonzero(mask[:-1] & ~mask[1:]) if len(mask) == len(bars) else np.empty(0, np.intp)
            # The earliest are the cheapest, but the output may still be warming up there.
            rows += np.roll(ends, -ends.searchsorted(warm))[:each].tolist()
    for row in dict.fromkeys(rows):
        # One filled value moves a long average very little, so it takes a vast move to flip a signal on that.
        yield from (Probe(row, 100 * _RALLY), Probe(row, _CRASH / 100))


@contextmanager
def _noting_gaps(wanted: bool = True) -> Iterator[list[NDArray[np.bool_]]]:
    """Collects which rows were missing each time pandas fills some from later ones. The output need not show them."""
    gaps: list[NDArray[np.bool_]] = []

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name in ("interpolate", "bfill"):
            subject = frame.f_locals.get("self")
            if isinstance(subject, pd.Series | pd.DataFrame):
                gaps.append(pd.DataFrame(subject).isna().any(axis=1).to_numpy())

    if not wanted or sys.getprofile():  # a profiler may have the hook
        yield gaps
        return
    sys.setprofile(note)
    try:
        yield gaps
    finally:
        sys.setprofile(None)


def _affordable(probes: Iterable[Probe]) -> Iterator[Probe]:
    rows, deadline = 0, thread_time() + _FULL_SECONDS  # only a very slow function meets the deadline
    for probe in probes:
        if thread_time() > deadline:
            return
        if rows < _FULL_ROWS or probe.row < _SPIKED_ROWS:
            rows += probe.row
            yield probe


def _changes_with(function: BarFunction, other_bars: pd.DataFrame, values: NDArray[Any]) -> bool:
    try:
        other = evaluate(function, other_bars)
    except Exception:
        return True
    return other.shape != values.shape or len(_differences(values, other)) > 0


def _reads_outside_values(function: BarFunction, bars: pd.DataFrame, values: NDArray[Any]) -> bool:
    """Whether it looks values up by date, or hands over an array of its own."""
    later = bars.set_axis(bars.index + pd.Timedelta(days=10_227))  # weekdays and months repeat after 28 years
    return _changes_with(function, later, values) or np.may_share_memory(evaluate(function, bars.copy()), values)


def _same_times(left: pd.Index, right: pd.Index) -> bool:
    """Compares the ends only: a result of the right length was dropped or reordered if they differ."""
    return len(left) == len(right) and (left.is_(right) or bool(np.array_equal(_ends(left), _ends(right))))


def _ends(index: pd.Index) -> NDArray[np.datetime64]:
    return index[[0, -1][: len(index)]].to_numpy("M8[us]")


def _name(function: BarFunction) -> str:
    code = getattr(function, "__code__", None)
    name = getattr(function, "__qualname__", "the function").replace(".<locals>", "")
    return f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name
