"""Training's judgement of itself: every part's results beside holding and luck, and a finding in words."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from engine.core.vector import VectorStrategy
from engine.market.series import BarSeries
from engine.report.text import comparison_text
from engine.result import Result
from engine.rl.rules import PASSIVE, is_evidence, log_of, log_returns
from engine.rl.training import Task, Trained, backtest
from engine.simulation import simulate
from engine.terminal import counted, table, wrapped

_RANDOM_POLICIES = 30
_SAME_WEIGHT = 0.05  # target weights no further apart than this count as one position
_TARGET = "random target"

Parts = dict[str, Result]  # one policy's results, by the name of the bars


class _Shifted(VectorStrategy):
    sizing = "weight"

    def targets(self, bars: pd.DataFrame) -> Any:
        return bars[_TARGET]


def random_band(result: Result, by_limit: bool) -> tuple[float, float]:
    """The returns between which 95% of random policies end, if they trade as often and hold as long.

    Each takes the result's own positions, moved round by a random number of bars. If the result's orders were limits,
    they pay the maker's fee too.
    """
    held = result.positions
    weights = result.weights.reindex(columns=held.columns).where(held.ne(held.shift())).ffill()
    tape, broker = result.tape, result.settings
    if by_limit:
        fees = {symbol: max(broker.of("maker_fee", symbol), 0.0) for symbol in tape.symbols}
        broker = msgspec.structs.replace(broker, taker_fee=fees, slippage=0.0)
    logs = []
    for shift in np.random.default_rng(0).integers(len(weights), size=_RANDOM_POLICIES):
        series = []
        for one in tape.series:
            targets, first = np.full(len(one), np.nan), one.rows_before(result.times[0])
            if one.symbol in weights:
                targets[first:] = np.roll(weights[one.symbol], shift)[result.times.searchsorted(one.times[first:])]
            series.append(BarSeries(one.symbol, one.columns() | {_TARGET: targets}))
        random = simulate(
            _Shifted(), tape.with_series(series), broker, result.ledger.first_step, look_ahead_check="light"
        )
        logs.append(log_of(random.total_return))
    low, high = np.expm1(np.mean(logs) + np.array([-2, 2]) * np.std(logs, ddof=1)).tolist()
    return low, high


def agreement(results: Sequence[Result], by_weights: bool) -> float:
    """The share of bars on which all the results hold the same position, averaged over the symbols."""
    symbols = [symbol for symbol in results[0].tape.symbols if symbol not in results[0].tape.watched]
    held = np.array([result.weights.reindex(columns=symbols, fill_value=0.0) for result in results])
    return float(np.mean(np.ptp(held if by_weights else np.sign(held), axis=0) <= _SAME_WEIGHT))


class Findings:
    """Of the seeds' `runs`, of which `saved` was chosen. It is the first to read the test bars."""

    def __init__(self, task: Task, runs: Sequence[Trained], saved: Trained, test: range) -> None:
        self.task, self.runs, self.saved, self.card = task, runs, saved, saved.model.card
        steps = {"Training": task.training, "Validation": task.validation, "Test": test}
        self.steps = {name: part for name, part in steps.items() if part}
        self.seeds = [{name: backtest(task, run.model, part) for name, part in self.steps.items()} for run in runs]
        self.own = self.seeds[self.card.seed - runs[0].model.card.seed]
        self.unseen = next((name for name in ("Test", "Validation") if name in self.steps), None)
        self.bands = {} if self.card.rule in PASSIVE else self._bands(self.own)

    def text(self) -> str:
        parts = [self._test_text()] if "Test" in self.steps else []
        sentences = [*self._what_was_saved(), *self.card.unused_settings(self.card.broker), *self._faults()]
        side_by_side = table(["", *self.steps], self._rows(), left=(0,))
        return "\n\n".join([*parts, side_by_side, wrapped(sentences)])

    def finding(self) -> str:
        rule, unseen = self.card.rule, self.unseen
        if rule in PASSIVE:
            return f"found nothing beyond holding or cash. The saved policy {rule}."
        if unseen is None:
            return "none, as no bars were kept from training; set validation = 0.16 and test = 0.2 under [split]."
        if self._beats_luck(unseen):
            return f"learned something. It beat luck on the {unseen.lower()} bars, which it had not learned from."
        if rule or not self._beats_luck("Training"):
            return f"found nothing beyond holding or cash. What it did on the {unseen.lower()} bars could be luck."
        hopeful = unseen == "Test" and "Validation" in self.steps and self._beats_luck("Validation")
        return f"memorised. It beat luck on the training bars, but not on the {unseen.lower()} bars." + (
            " It did on the validation bars, so more test bars could change this finding." * hopeful
        )

    def _beats_luck(self, part: str) -> bool:
        result = self.own[part]
        above = result.total_return > self.bands[part][1]
        return above and is_evidence(log_returns(result), log_returns(result.holding))

    def _bands(self, results: Parts) -> dict[str, tuple[float, float]]:
        return {name: random_band(result, self.card.orders == "limit") for name, result in results.items()}

    def _test_text(self) -> str:
        results = [seed["Test"] for seed in self.seeds]
        holding = dataclasses.replace(results[0].holding, notes=results[0].tape.notes)  # they hold for every row
        return f"Test\n{comparison_text([*results, holding])}"

    def _rows(self) -> Iterator[list[str]]:
        def returns(label: str, values: Sequence[float]) -> list[str]:
            return [label, *map(_percent, values)]

        def policy(label: str, results: Parts, bands: dict[str, tuple[float, float]]) -> Iterator[list[str]]:
            yield returns(label, [result.total_return for result in results.values()])
            if self.card.size == "unit":  # its return depends on how much cash lay idle
                yield ["  realized profit", *(f"{result.summary['realized_pnl']:,.2f}" for result in results.values())]
            if bands:
                yield ["  fills", *(f"{len(result.ledger.fills):,}" for result in results.values())]
                yield ["  random policies", *(f"{_percent(low)} to {_percent(high)}" for low, high in bands.values())]

        own, by_part = self.own.values(), [[seed[name] for seed in self.seeds] for name in self.steps]
        yield ["Bars", *(f"{len(part):,}" for part in self.steps.values())]
        yield returns("Holding", [result.holding.total_return for result in own])
        if self.task.run.benchmark != "holding":
            yield returns(
                f"Benchmark, {self.own['Training'].benchmark.name}", [one.benchmark.total_return for one in own]
            )
        yield from policy(f"Seed {self.card.seed}, saved", self.own, self.bands)
        if self.card.rule:
            network = {name: backtest(self.task, self.saved.network, part) for name, part in self.steps.items()}
            yield from policy("Its network, set aside", network, self._bands(network))
        for run, results in zip(self.runs, self.seeds, strict=True):
            if results is not self.own:
                yield from policy(f"Seed {run.model.card.seed}", results, {})
        if len(self.runs) > 1:
            medians = [statistics.median(result.total_return for result in results) for results in by_part]
            yield returns(f"Median of {len(self.runs)} seeds", medians)
            yield [
                "Seeds hold the same position",
                *(f"{agreement(one, bool(self.card.bounds)):.0%}" for one in by_part),
            ]

    def _what_was_saved(self) -> Iterator[str]:
        card, period = self.card, self.card.trained_on
        yield (
            f"Trained on {counted(len(self.task.training), 'bar')}, {period.first:%Y-%m-%d} to {period.last:%Y-%m-%d}, "
            f"of which the first {card.observation.warmup:,} are history only."
        )
        if card.rule:
            yield (
                f"The simple rule that suited those bars {card.rule}. The network did not beat it by more than luck on "
                "the validation bars, so the rule was saved."
            )
        else:
            yield f"Saved seed {card.seed} at {card.steps:,} steps."
        if len(self.runs) == 1:
            yield "To see how far seeds agree, train several, as with --seeds 5."
        if self.unseen == "Validation":
            yield "There are no test bars to judge it by; set validation = 0.16 and test = 0.2 under [split]."

    def _faults(self) -> Iterator[str]:
        curve, steps = self.saved.curve, self.saved.network.card.steps
        if all(point.loss is None for point in curve if point.steps <= steps):
            yield f"The network learned nothing: it has had no update. Raise train.{self.card.algo}.steps."
        elif not any(point.reward for point in curve):
            yield "The network learned nothing: every reward was 0. Check the reward, and the cash for an order."


def _percent(value: float) -> str:
    """A return that has compounded past all meaning is shown as a factor."""
    return f"{value:+,.2%}" if value < 1000 else f"x {value + 1:.2g}"
