"""Walk-forward: each fold is tuned on earlier bars only, and one account trades all the folds' test parts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.analysis import metrics
from engine.analysis.settings import HOLDING
from engine.config import Split
from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.lookahead import FullCheck
from engine.core.reuse import as_new
from engine.core.settings import BrokerSettings
from engine.core.snapshot import snapshot
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.kernel.state import NEVER, OPEN
from engine.market.tape import Tape
from engine.outputs import ResultFolder
from engine.report.files import write_csv, write_tables
from engine.report.text import comparison_text
from engine.research import text
from engine.research.plan import Bars, Constraint, Execution, SweepPlan, execution_of_keywords, plan_of_keywords
from engine.research.settings import WalkForwardSettings
from engine.research.space import value_text
from engine.research.study import Study, param_columns, run_studies
from engine.research.trial import Objective
from engine.research.tunables import Idle, Swept
from engine.result import Result
from engine.schema import as_builtin, convert
from engine.terminal import counted, figure, table, wrapped

_PRINTED_FOLDS = 30


def walk_forward(
    bars: Bars,
    strategy: Swept,
    params: Mapping[str, Any] | None = None,
    *,
    fit: int,
    test: int,
    gap: int = 0,
    anchored: bool = False,
    carry: bool = True,
    constraints: Constraint | Sequence[Constraint] = (),
    objective: Objective = "sharpe",
    **options: Any,
) -> "WalkForwardResult":
    """Tune on `fit` bars, skip `gap`, trade the next `test`, and move on. `options` are those of `run_sweep`."""
    given = {"fit": fit, "test": test, "gap": gap, "anchored": anchored, "carry": carry}
    folds = convert({key: as_builtin(value) for key, value in given.items()}, WalkForwardSettings)
    settings = {"params": params or {}, "walk_forward": folds}
    plan = plan_of_keywords(bars, strategy, settings, Split(), objective, constraints, options)
    return walk(plan, folds, execution_of_keywords(options))


@dataclass(frozen=True)
class Fold:
    study: Study
    first: int  # the steps of its test part
    end: int

    @property
    def key(self) -> str | None:
        """Of its winner. None if no trial has a score."""
        return next(iter(self.study.ranking), None)

    @property
    def best(self) -> dict[str, Any] | None:
        return None if self.key is None else self.study.params(self.key)


class Shift(NamedTuple):
    """One strategy's time at the account."""

    strategy: Strategy | None  # None to stay out of the market
    end: int
    full_check: bool = False  # for look-ahead


def walk(plan: SweepPlan, settings: WalkForwardSettings, execution: Execution) -> "WalkForwardResult":
    folds = []
    for study in run_studies(plan, execution):
        first = study.window.end + settings.gap
        folds.append(Fold(study, first, min(first + settings.test, len(plan.tape))))
    if all(len(fold.study.errors()) == len(fold.study.points) for fold in folds):
        folds[0].study.check_ran()

    shifts = _shifts(plan, folds)
    result = trade_in_shifts(plan.tunable.name, shifts, plan.tape, plan.broker, folds[0].first, settings.carry)
    result.run = plan.run
    result.params = plan.tunable.fixed | {
        axis.name: [fold.best and fold.best[axis.name] for fold in folds] for axis in plan.axes
    }
    result.notes.append(f"A walk-forward test: each of {len(folds):,} folds was tuned on earlier bars only.")
    if idle := sum(fold.key is None for fold in folds):
        result.notes.append(f"No trial had a score in {idle:,} of the folds, and the account stayed out of those.")
    return WalkForwardResult(folds, result)


def _shifts(plan: SweepPlan, folds: list[Fold]) -> Iterator[Shift]:
    """A winner that wins again trades on, with its state and its orders."""
    last_ends = {fold.key: fold.end for fold in folds}
    for _, group in groupby(folds, lambda fold: (fold.key, fold.study.model)):
        *_, fold = group
        if fold.best is None:
            yield Shift(None, fold.end)
        else:
            fold.study.replay_winner()
            # Each winner's last shift has all the bars of its earlier ones.
            yield Shift(plan.tunable.build(fold.best, fold.study.model), fold.end, fold.end == last_ends[fold.key])


def trade_in_shifts(
    name: str, shifts: Iterable[Shift], tape: Tape, settings: BrokerSettings, first_step: int, carry: bool
) -> Result:
    """With `carry`, each strategy inherits the positions and open orders; without, orders close them out first."""
    ledgers: list[Ledger] = []
    notes, unchecked, entry_ids = [], [], []
    before: Broker | None = None
    for shift, following in pairwise(chain(shifts, [None])):
        assert shift
        with as_new(strategy := shift.strategy or Idle()):
            step, opening = (before.now + 1, snapshot(before)) if before else (first_step, None)
            trader = Trader(strategy, tape.until(shift.end), settings, step, opening=opening)
            if before and before.account.wiped_out_step != NEVER:
                trader.broker.account.wiped_out_step = before.account.wiped_out_step
            trader.run()
        before = trader.broker
        if following and not (carry and following.strategy):
            for slot in sorted(before.active_slots()):
                before.cancel_all(slot)
                before.target(slot, qty=0.0, tag="end of fold")
            before.match_close()
        ledgers.append(trader.ledger())
        entry_ids.append(before.tables.assets["position"]["entry_id"].copy())
        notes += trader.notes
        if shift.full_check:
            unchecked += FullCheck([(one.function, one.series) for one in trader.indicators], trader.tape).finish()
        trader.release()
    result = Result(name, tape, trader.settings, _joined(ledgers, entry_ids))
    result.notes = list(dict.fromkeys([*notes, *tape.notes]))
    result.finish_check = list(dict.fromkeys(unchecked)).copy
    return result


def _joined(ledgers: list[Ledger], entry_ids: list[NDArray[np.int32]]) -> Ledger:
    """An order that stays open over a seam is one order, though each broker has its own number for it.

    `entry_ids` has, for each ledger, the order that opened each symbol's last position, if that ledger holds it.
    """
    opened_by = np.zeros_like(entry_ids[0])
    orders, labels = ledgers[0].orders[:0], [""]
    entries: list[Any] = []
    moves: list[Any] = []
    for ledger, own_entries in zip(ledgers, entry_ids, strict=True):
        carried = orders[orders["status"] == OPEN]
        added = len(ledger.orders) - len(carried)
        ids = np.concatenate([[0], carried["id"], len(orders) + 1 + np.arange(added)])
        own = ledger.orders.copy()
        for link in ("id", "parent_id", "sibling_id"):
            own[link] = ids[own[link]]
        orphans = own["parent_id"] == own["id"]  # legs that protect an inherited position
        own["parent_id"][orphans] = opened_by[own["slot"][orphans]]
        for label in ("tag", "group"):
            own[label] += (own[label] > 0) * (len(labels) - 1)
        labels += ledger.labels[1:]
        for kept in ("step", "parent_id"):
            own[kept][: len(carried)] = carried[kept]
        orders = np.concatenate([orders, own[len(carried) :]], dtype=own.dtype)
        orders[carried["id"] - 1] = own[: len(carried)]
        for records, parts in ((ledger.entries, entries), (ledger.moves, moves)):
            parts.append(records.copy())
            parts[-1]["order_id"] = ids[records["order_id"]]
        opened_by = np.where(own_entries > 0, ids[own_entries], opened_by)
    return replace(
        ledgers[-1],
        first_step=ledgers[0].first_step,
        opening_cash=ledgers[0].opening_cash,
        opening_equity=ledgers[0].opening_equity,
        opening_positions={},
        orders=orders,
        labels=labels,
        entries=np.concatenate(entries),
        moves=np.concatenate(moves),
        ambiguous_bars=sum(ledger.ambiguous_bars for ledger in ledgers),
    )


@dataclass(eq=False, repr=False)
class WalkForwardResult:
    parts: list[Fold]
    test: Result  # the one account, over every fold's test part

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A row for each fold: its dates, its winner, and what the account made on its test part."""
        folds, times = self.parts, self.test.tape.index
        dates = {
            "fit_start": times[[fold.study.window.first for fold in folds]],
            "fit_end": times[[fold.study.window.end - 1 for fold in folds]],
            "test_start": times[[fold.first for fold in folds]],
            "test_end": times[[fold.end - 1 for fold in folds]],
        }
        account = self.test
        excess = pd.Series(account.excess_returns, account.returns.index)
        parts = [excess[first:last] for first, last in zip(dates["test_start"], dates["test_end"], strict=True)]
        own = self._by_fold(account.equity_curve)
        figures = {
            "fit_score": [fold.key and fold.study.stored[fold.key].score for fold in folds],
            "test_sharpe": [metrics.sharpe(np.asarray(part), account.periods_per_year) for part in parts],
            "test_return": _returns(own),
            "buy_and_hold_return": _returns(self._by_fold(account.holding.equity_curve)),
            "benchmark_return": _returns(self._by_fold(account.benchmark.equity_curve)),
            "equity": [part[-1] for part in own],
        }
        numbers = {name: np.array(values, float) for name, values in figures.items()}
        chosen = param_columns([fold.best or {} for fold in folds], dates | numbers)
        return pd.DataFrame(dates | chosen | numbers, pd.RangeIndex(1, len(folds) + 1, name="fold"))

    @cached_property
    def trials(self) -> pd.DataFrame:
        return pd.concat({number: fold.study.table() for number, fold in enumerate(self.parts, 1)}, names=["fold"])

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the files that the command writes."""
        first = self.parts[0].study
        with ResultFolder(Path(folder), "sweep", first.plan.inputs).writing() as scratch:
            write_csv(self.folds.reset_index(), scratch / "folds.csv")
            write_csv(self.trials.reset_index(), scratch / "trials.csv")
            write_tables([self.test], scratch)
            for number, fold in enumerate(self.parts, 1):
                if fold.study.model:
                    (scratch / f"fold-{number}.safetensors").write_bytes(fold.study.model)
            if report:
                from engine.report.sweep import write_walk_forward_page

                folds = [range(fold.first, fold.end) for fold in self.parts]
                page = scratch / "report.html"
                write_walk_forward_page(self.test, page, self._search(), self._rows(), first.window.end, folds)

    def __repr__(self) -> str:
        headings, *rows = self._rows()
        earlier = f"\n(the last {_PRINTED_FOLDS} of {len(rows):,} folds)" if len(rows) > _PRINTED_FOLDS else ""
        folds = table(headings, rows[-_PRINTED_FOLDS:]) + earlier
        account = [comparison_text([self.test]), wrapped([str(self.test.verdict)])]
        return "\n\n".join([wrapped(self._search()), folds, *account])

    def _search(self) -> list[str]:
        studies = [fold.study for fold in self.parts]
        size = f"{counted(len(studies), 'fold')} of {counted(len(studies[0].points), 'trial')}"
        lead = f"{self.test.name}: {size}, {text.ranked_by(studies[0])}.{text.reused(studies)}"
        return [lead, *text.notes(studies), *text.failures(studies)]

    def _rows(self) -> list[list[str]]:
        """Headings, then the folds."""
        study = self.parts[0].study
        label, spec = text.score_format(study)
        specs = {"fit_score": spec, "test_sharpe": ".2f", "test_return": "+,.2%", "benchmark_return": "+,.2%"}
        benchmark = "Holding" if study.plan.run.benchmark == HOLDING else self.test.benchmark.name
        names = [axis.name for axis in study.plan.axes]
        rows = [["Fold", "Tested on", *names, f"Fit {label}", "Test Sharpe", "Test return", benchmark]]
        for fold, (number, row) in zip(self.parts, self.folds.iterrows(), strict=True):
            chosen = [value_text(fold.best[name]) if fold.best else "n/a" for name in names]
            figures = (figure(metrics.defined(row[name]), spec) for name, spec in specs.items())
            rows.append([str(number), text.dates(study, fold.first, fold.end), *chosen, *figures])
        return rows

    def _by_fold(self, curve: metrics.Curve) -> list[metrics.Curve]:
        """Through each fold's test part, from the close before it. It is flat while the first winner warms up."""
        first = self.parts[0].first
        equity = np.pad(curve, (1 + self.test.ledger.first_step - first, 0), constant_values=self.test.starting_equity)
        return [equity[fold.first - first : fold.end - first + 1] for fold in self.parts]


def _returns(parts: list[metrics.Curve]) -> list[float | None]:
    return [part[-1] / part[0] - 1 if part[0] > 0 else None for part in parts]
