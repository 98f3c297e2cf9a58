"""How many leaks the look-ahead check catches on real bars, and whether it refuses any honest function."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import MARKET_DATA
from engine import LookAheadError, load_bars
from engine.core.lookahead import BarFunction, FullCheck, check_look_ahead, evaluate
from engine.market.tape import Tape

Rule = Callable[[pd.DataFrame], "pd.Series[Any]"]


def rsi(close: "pd.Series[float]") -> "pd.Series[float]":
    change = close.diff()
    gain, size = (part.ewm(alpha=1 / 14).mean() for part in (change.clip(lower=0), change.abs()))
    return 100 * gain / size


RULES: dict[str, Rule] = {
    "trend": lambda bars: bars["close"] > bars["close"].rolling(100).mean(),
    "up bar": lambda bars: bars["close"].diff() > 0,
    "oversold": lambda bars: rsi(bars["close"]) < 35,
    "macd": lambda bars: bars["close"].ewm(span=12).mean() - bars["close"].ewm(span=26).mean(),
}
# What a peek sees, `ahead` bars on. It acts on the rarest of these values.
SIGHTS: dict[str, Callable[..., "pd.Series[float]"]] = {
    "close": lambda bars, ahead: bars["close"].shift(-ahead) / bars["close"],
    "one bar's return": lambda bars, ahead: bars["close"].pct_change().shift(-ahead),
    "lowest low": lambda bars, ahead: bars["low"].rolling(ahead).min().shift(-ahead) / bars["close"],
    "body": lambda bars, ahead: (bars["close"] / bars["open"]).shift(-ahead),
    "volume": lambda bars, ahead: bars["volume"].shift(-ahead) / bars["volume"].rolling(20).mean(),
}
GAPS: dict[str, Rule] = {
    "by position": lambda bars: pd.Series(np.arange(len(bars)) % 701 == 700, bars.index),
    "at random": lambda bars: pd.Series(np.random.default_rng(1).random(len(bars)) < 0.002, bars.index),
    "on low volume": lambda bars: bars["volume"] < 0.35 * bars["volume"].rolling(50).mean(),
    "on outliers": lambda bars: bars["close"].pct_change().abs() > 0.07,
}
USES: dict[str, Callable[["pd.Series[float]"], Any]] = {
    "price": lambda close: close,
    "mean": lambda close: close.rolling(50).mean(),
    "cross": lambda close: close.rolling(10).mean() > close.rolling(40).mean(),
    "rsi": lambda close: rsi(close) > 50,
}
PLAIN_LEAKS: dict[str, BarFunction] = {
    "centred mean": lambda bars: bars["close"] > bars["close"].rolling(21, center=True).mean(),
    "whole-column score": lambda bars: (bars["close"] - bars["close"].mean()) / bars["close"].std(),
    "whole-column rank": lambda bars: bars["volume"].rank(pct=True) > 0.99,
    "clipped at a quantile": lambda bars: bars["close"].diff().clip(upper=bars["close"].diff().quantile(0.999)),
    "this week's high": lambda bars: bars["close"] > 0.99 * bars["high"].resample("W").transform("max"),
    "swing low": lambda bars: bars["low"] == bars["low"].rolling(41, center=True).min(),
    "filled warm-up": lambda bars: bars["close"].rolling(200).mean().bfill(),
    "gradient": lambda bars: np.gradient(bars["close"].rolling(30).mean()) > 0,
}
HONEST: dict[str, BarFunction] = {
    **RULES,
    **{
        f"rolling {name}": lambda bars, name=name: getattr(bars["close"].rolling(20), name)()
        for name in ("mean", "std", "skew", "kurt", "median", "rank")
    },
    "correlation": lambda bars: bars["close"].rolling(30).corr(bars["volume"]),
    "exponential deviation": lambda bars: bars["close"].ewm(span=50).std(),
    "expanding score": lambda bars: bars["close"] / bars["close"].expanding().mean(),
    "on-balance volume": lambda bars: (np.sign(bars["close"].diff()) * bars["volume"]).cumsum(),
    "bands": lambda bars: (bars["high"].rolling(20).max(), bars["low"].rolling(20).min()),
    "convolution": lambda bars: np.convolve(bars["close"], np.ones(30) / 30)[: len(bars)],
    "Fourier convolution": lambda bars: np.fft.irfft(
        np.fft.rfft(bars["close"], 2 * len(bars) + 64) * np.fft.rfft(np.ones(30) / 30, 2 * len(bars) + 64)
    )[: len(bars)],
    "float32 model": lambda bars: np.tanh(bars.pct_change().fillna(0).to_numpy(np.float32) @ np.ones((5, 3), "f")),
    "last week's high": lambda bars: bars["high"].resample("W").max().shift().reindex(bars.index, method="ffill"),
    "day's mean so far": lambda bars: bars["close"].groupby(pd.DatetimeIndex(bars.index).normalize()).cumsum(),
    "weekday": lambda bars: pd.DatetimeIndex(bars.index).day_of_week,
    "gaps filled forward": lambda bars: bars["close"].mask(GAPS["at random"](bars)).ffill().rolling(50).mean(),
    "confirmed swing": lambda bars: (bars["low"] == bars["low"].rolling(11, center=True).min()).shift(5),
    "full window only": lambda bars: np.r_[
        np.full(49, np.nan), np.lib.stride_tricks.sliding_window_view(bars["close"], 50).std(axis=1)
    ],
}


def peeking(rule: Rule, fires: Rule, skips: bool, bars: pd.DataFrame) -> Any:
    honest = rule(bars)
    if honest.dtype == bool:
        return honest & ~fires(bars) if skips else honest | fires(bars)
    return honest.mask(fires(bars), honest.clip(upper=0) if skips else honest.abs())


def within(sight: Rule, low: float, high: float, on_mondays: bool, bars: pd.DataFrame) -> "pd.Series[bool]":
    seen = sight(bars).between(low, high)
    return seen & (pd.DatetimeIndex(bars.index).day_of_week == 0) if on_mondays else seen


def filling(gaps: Rule, fill: str, use: Callable[..., Any], bars: pd.DataFrame) -> Any:
    return use(getattr(bars["close"].mask(gaps(bars)), fill)())


def leaks(bars: pd.DataFrame) -> Iterator[tuple[str, BarFunction, BarFunction | None]]:
    """Each leak's kind, its function, and the honest function that it would be without the peek."""
    kinds = {"rare peek": (0.0, 0.002), "peek on Mondays only": (0.0, 0.01), "peek within a band": (0.004, 0.008)}
    for rule, see, ahead, skips, kind in product(RULES, SIGHTS, (1, 5, 24), (True, False), kinds):
        sight = partial(SIGHTS[see], ahead=ahead)
        side = 1 if skips else -1  # it skips the lowest values, or enters on the highest
        low, high = (side * sight(bars)).quantile(kinds[kind])
        edges = sorted([side * (low if kinds[kind][0] else -np.inf), side * high])
        fires = partial(within, sight, edges[0], edges[1], "Mondays" in kind)
        yield kind, partial(peeking, RULES[rule], fires, skips), RULES[rule]
    for gaps, fill, use in product(GAPS.values(), ("interpolate", "bfill"), USES.values()):
        yield f"{fill} over gaps", partial(filling, gaps, fill, use), partial(filling, gaps, "ffill", use)
    for function in PLAIN_LEAKS.values():
        yield "plain leak", function, None


def caught_by(function: BarFunction, tape: Tape) -> str | None:
    bars, stage = tape.series[0].frame(), "run"
    try:
        check_look_ahead(function, bars, evaluate(function, bars))
        stage = "full"
        FullCheck([(function, tape.series)], tape).finish()
    except LookAheadError:
        return stage
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stocks", type=int, default=10, help="how many of the stocks to use")
    files = [MARKET_DATA / "BTCUSDT_1h.csv.gz", *sorted(MARKET_DATA.glob("stocks/*"))[: parser.parse_args().stocks]]
    counts: dict[str, Counter[str | None]] = {}
    refused = []
    for file in files:
        bars = load_bars(file)
        tape = Tape.of({"asset": bars})
        for kind, function, honest in leaks(bars):
            if honest and np.array_equal(evaluate(function, bars), evaluate(honest, bars), equal_nan=True):
                continue  # the peek changes nothing on these bars
            stage = caught_by(function, tape)
            for name in (kind, "all"):
                counts.setdefault(name, Counter())[stage] += 1
        refused += [f"{name} on {file.name}" for name, function in HONEST.items() if caught_by(function, tape)]
    print(f"{'':24}{'leaks':>7}{'by a bare run':>15}{'by the full check':>19}")
    for kind, count in sorted(counts.items(), key=lambda pair: pair[0] == "all"):
        total = count.total()
        print(f"{kind:24}{total:7}{count['run'] / total:15.1%}{1 - count[None] / total:19.1%}")
    print(f"Honest functions refused: {len(refused)} of {len(HONEST) * len(files)}", *refused, sep="\n    ")


if __name__ == "__main__":
    main()
