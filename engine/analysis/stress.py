"""The same strategy under harsher fill rules, to expose a profit that lives on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from engine.analysis.performance import Performance
from engine.analysis.verdict import Verdict, standing
from engine.core.reuse import as_new
from engine.core.settings import DEFAULT_FEE
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.terminal import figure, printable, table

_LEAST_STEP = 0.0005  # of slippage and of epsilon, since twice nothing is no test
_RANGE_SHARE = 0.1  # of the usual bar's range, added to epsilon
_VOLUME_SHARE = 0.01
_LARGEST_SHARE = 0.99


class Outcome(msgspec.Struct, frozen=True):
    """One scenario's figures. Holding, or a symbol that is the benchmark, suffers the same rules."""

    scenario: str
    change: str
    total_return: float | None = None  # None if the scenario cannot be run on these bars
    buy_and_hold_return: float | None = None
    sharpe: float | None = None
    fills: int | None = None
    against_holding: str = "n/a"  # or against the benchmark, if that is another
    benchmark: str = "holding"
    benchmark_return: float | None = None


def stress_test(result: Performance, new_strategy: Callable[[], Strategy]) -> list[Outcome]:
    """`result` as it is, then under each harsher rule, then under all. `new_strategy` makes a fresh instance."""
    scenarios = _scenarios(result)
    together = {key: value for changes in scenarios.values() for key, value in changes.items()}
    outcomes = [_outcome("As configured", "", result)]
    for scenario, changes in (scenarios | {"All together": together}).items():
        if not changes:
            outcomes.append(Outcome(scenario, "not run: a symbol has no volume"))
            continue
        settings = msgspec.structs.replace(result.settings, **changes)
        with as_new(strategy := new_strategy()):
            trader = Trader(strategy, result.tape, settings, result.ledger.first_step)
            rerun = replace(result, settings=trader.settings, ledger=trader.run())
        outcomes.append(_outcome(scenario, "" if changes is together else _describe(changes), rerun))
    return outcomes


def stress_headings(outcomes: Sequence[Outcome]) -> list[str]:
    return ["Scenario", "Return", "Sharpe", "Fills", f"Against {outcomes[0].benchmark if outcomes else ''}", "Change"]


def stress_rows(outcomes: Sequence[Outcome]) -> list[list[str]]:
    """A row of text for each outcome, under `stress_headings`."""
    return [
        [
            one.scenario,
            figure(one.total_return, "+,.2%"),
            figure(one.sharpe, ".2f"),
            figure(one.fills, ","),
            one.against_holding,
            one.change,
        ]
        for one in outcomes
    ]


def stress_finding(outcomes: Sequence[Outcome]) -> str:
    profit = outcomes[0].total_return or 0.0
    if profit <= 0:
        return "There was no profit to stress."
    returns = {one.scenario.lower(): one.total_return for one in outcomes[1:] if one.total_return is not None}
    fatal = [scenario for scenario, value in returns.items() if value <= 0]
    if fatal:
        return f"The profit is gone in {len(fatal)} of {len(returns)} scenarios: {', '.join(fatal)}."
    worst = min(returns, key=returns.__getitem__)
    return f"The worst scenario ({worst}) keeps {returns[worst] / profit:.0%} of the profit."


def stressed_verdict(verdict: Verdict, outcomes: Sequence[Outcome]) -> Verdict:
    """An edge that a scenario turns into a loss, or into a loss to the benchmark, is not proven."""
    floors = [(one.total_return, max(one.benchmark_return or 0.0, 0.0)) for one in outcomes]
    if verdict.finding == "edge" and any(made is not None and made <= floor for made, floor in floors):
        return replace(verdict, finding="unproven", headline=f"Beat {verdict.benchmark}, but not under harsher fills")
    return verdict


def stress_text(name: str, outcomes: Sequence[Outcome]) -> str:
    rows = table(stress_headings(outcomes), stress_rows(outcomes), left=(0, 5), rule=False)
    return f"{printable(name)} under stress. {stress_finding(outcomes)}\n{rows}"


def _scenarios(result: Performance) -> dict[str, dict[str, Any]]:
    settings, tape = result.settings, result.tape

    def harsher(key: str, change: Callable[[float, str], float]) -> dict[str, Any]:
        by_symbol = {symbol: change(settings.of(key, symbol) or 0.0, symbol) for symbol in tape.symbols}
        return {key: by_symbol if len(set(by_symbol.values())) > 1 else by_symbol[tape.symbols[0]]}

    def doubled_share(fee: float, symbol: str) -> float:
        """Doubling would leave free trading free and sweeten a rebate, so those get the default fee."""
        return _raised(fee, 0.0) if fee > 0 else 0.0 if settings.of("fee_per_unit", symbol) else DEFAULT_FEE

    fees = harsher("maker_fee", doubled_share) | harsher("taker_fee", doubled_share)
    for key in ("fee_per_unit", "min_fee"):
        fees |= harsher(key, lambda fee, _: 2 * fee) if getattr(settings, key) else {}
    volume_share = min(_VOLUME_SHARE, (settings.max_volume_share or 1) / 2)
    has_volume = all(series.volume.any() for series in tape.series if len(series))
    scenarios: dict[str, dict[str, Any]] = {
        "Doubled fees": fees,
        "Slippage": harsher("slippage", lambda share, _: _raised(share, _LEAST_STEP)),
        "Deeper trade-through": {"epsilon": _raised(settings.epsilon, max(_LEAST_STEP, _range_step(result)))},
        "Volume cap": {"max_volume_share": volume_share} if has_volume else {},
    }
    if settings.market_fill == "close":
        scenarios["Fills at the next open"] = {"market_fill": "next_open"}
    return scenarios


def _raised(share: float, least: float) -> float:
    return max(share, min(share + max(share, least), _LARGEST_SHARE))


def _range_step(result: Performance) -> float:
    ranges = [np.median(np.log(series.high / series.low)) for series in result.tape.series if len(series)]
    return round(_RANGE_SHARE * float(np.median(ranges)), 4)


def _describe(changes: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} by symbol" if isinstance(value, dict) else f"{key} = {value:{'' if isinstance(value, str) else 'g'}}"
        for key, value in changes.items()
    )


def _outcome(scenario: str, change: str, result: Performance) -> Outcome:
    keys = ("total_return", "buy_and_hold_return", "sharpe", "fills", "benchmark", "benchmark_return")
    figures = {key: result.summary[key] for key in keys}
    return Outcome(scenario, change, **figures, against_holding=standing(result.summary))
