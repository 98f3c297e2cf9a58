"""What must hold for random orders on random bars."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal

from engine import Strategy, VectorStrategy, run
from engine.core.settings import broker_settings
from engine.core.trader import Trader
from engine.market.series import columns_of
from engine.market.tape import Tape
from engine.simulation import result_of, simulate
from tests.core.helpers import assert_same_ledger, kernel, random_bars
from tests.core.random_runs import SEEDS, RandomOrders, examples, random_order, scenario


class RandomTargets(VectorStrategy):
    def targets(self, bars):
        noise = np.sin(bars["close"].to_numpy() * 1e4)
        size = np.round(np.cos(bars["high"].to_numpy() * 1e4) * 3 + 1) * (0.3 if self.sizing == "weight" else 1.37)
        return np.where(noise > 0.2, size, np.nan)


class TargetsByHand(Strategy):
    sizing: str = "units"
    targets = RandomTargets.targets

    def on_start(self):
        self.wanted = self.indicator(self.targets)
        self.last = {}

    def on_bar(self, bar):
        wanted = self.wanted[-1]
        before, self.last[bar.symbol] = self.last.get(bar.symbol), wanted
        if not np.isnan(wanted) and wanted != before:
            self.target(**{"weight" if self.sizing == "weight" else "qty": wanted})


@examples(25)
@given(SEEDS)
def test_the_books_balance(seed):
    bars, settings = scenario(seed)
    strategy = RandomOrders(seed=seed)
    result = run(bars, strategy, **settings)
    summary, fills = result.summary, result.fills

    signed = fills["qty"].where(fills["side"] == "buy", -fills["qty"])
    cash = 1000 - (signed * fills["price"]).sum() - fills["fee"].sum() - summary["interest"]
    held = sum(signed[fills["symbol"] == symbol].sum() * frame["close"].iloc[-1] for symbol, frame in bars.items())
    assert summary["final_cash"] == pytest.approx(cash, abs=1e-6)
    assert summary["final_equity"] == pytest.approx(cash + held, abs=1e-6)
    assert summary["final_equity"] == pytest.approx(
        1000 + summary["realized_pnl"] + summary["unrealized_pnl"], abs=1e-6
    )
    assert summary["final_equity"] == result.equity.iloc[-1]
    rates = fills["liquidity"].map({"maker": settings["maker_fee"], "taker": settings["taker_fee"]})
    assert list(fills["fee"]) == pytest.approx(list(fills["qty"] * fills["price"] * rates))
    if settings["market_fill"] == "next_open":
        assert list(strategy.equities.values()) == list(result.equity)


@examples(25)
@given(SEEDS)
def test_a_cash_account_never_borrows(seed):
    bars, settings = scenario(seed, allow_short=False, leverage=1)
    result = run(bars, RandomOrders(seed=seed), **settings)

    assert len(result.fills)
    assert result.ledger.fills["cash"].min() >= 0
    assert result.ledger.fills["position"].min() >= 0
    assert result.summary["interest"] == result.summary["forced_exits"] == 0


@examples(25)
@given(SEEDS)
def test_fills_keep_to_their_orders_and_to_prices_that_traded(seed):
    bars, settings = scenario(seed)
    result = run(bars, RandomOrders(seed=seed), **settings)
    fills = result.fills.merge(result.orders, on="order_id", suffixes=("", "_order"))
    fills = fills.join(pd.concat(bars), ["symbol", "time"])
    sign = np.where(fills["side"] == "buy", 1, -1)

    amended = fills["order_id"].isin(result.ledger.moves["order_id"])
    assert not (sign * (fills["price"] - fills["limit"]) > 0)[~amended].any()
    slip = 1 + sign * settings["slippage"] * (fills["liquidity"] == "taker")
    lowest, highest = fills["low"] * np.minimum(slip, 1), fills["high"] * np.maximum(slip, 1)
    untraded = ~fills["price"].between(lowest - 1e-9, highest + 1e-9)
    # Only a limit that the price jumped over, which pays its own price: worse than any that traded.
    assert settings["gap_fill"] != "open" or not untraded.any()
    assert ((fills["liquidity"] == "maker") & (sign * (fills["price"] - fills["open"]) > 0))[untraded].all()
    assert (fills["price"] == fills["limit"])[untraded & ~amended].all()
    own = (fills["parent_id"] == 0) & ~fills["reason"].str.contains("forced")
    if settings["market_fill"] == "next_open":
        assert (fills["time"] > fills["time_order"])[own].all()
    if settings["max_volume_share"] and not result.summary["wiped_out"]:
        per_bar = fills.groupby(["symbol", "time"]).agg({"qty": "sum", "volume": "first"})
        assert (per_bar["qty"] <= 0.1 * per_bar["volume"] + 1e-9).all()
    if settings["lot"]:
        assert np.allclose(fills["qty"] / settings["lot"], np.round(fills["qty"] / settings["lot"]))
    assert (result.orders["reason"] != "")[~result.orders["status"].isin(["open", "filled"])].all()


@examples(10)
@given(SEEDS, st.sampled_from([1e-7, 1e3]))
def test_scaling_prices_and_the_tick_changes_no_decision(seed, scale):
    bars, settings = scenario(seed)
    factors = pd.Series({"open": scale, "high": scale, "low": scale, "close": scale, "volume": 1})
    money = {key: settings[key] and settings[key] * scale for key in ("cash", "tick", "min_notional")}

    plain = run(bars, RandomOrders(seed=seed), **settings)
    scaled = run({key: frame * factors for key, frame in bars.items()}, RandomOrders(seed=seed), **settings | money)

    assert list(scaled.orders["status"]) == list(plain.orders["status"])
    assert list(scaled.fills["qty"]) == pytest.approx(list(plain.fills["qty"]), abs=1e-7)
    assert list(scaled.fills["price"] / scale) == pytest.approx(list(plain.fills["price"]))


@examples(12)
@given(SEEDS)
def test_later_bars_change_no_earlier_order(seed):
    bars, settings = scenario(seed)
    cut = bars["S0"].index[50]
    other = {key: pd.concat([frame[frame.index < cut], frame[frame.index >= cut] * 1.3]) for key, frame in bars.items()}

    first, second = (run(data, RandomOrders(seed=seed), **settings) for data in (bars, other))

    assert_frame_equal(first.fills[first.fills["time"] < cut], second.fills[second.fills["time"] < cut])
    assert_series_equal(first.equity[: cut - pd.Timedelta(1)], second.equity[: cut - pd.Timedelta(1)])


@examples(25)
@given(SEEDS)
def test_a_vector_strategy_equals_its_event_driven_twin(seed):
    bars, settings = scenario(seed)
    params = {"sizing": ("units", "weight")[seed % 2], "timeframe": (None, None, "3d")[seed % 3], "warmup": seed % 5}
    shared = (Tape.of(bars), broker_settings(settings), seed % 7)

    twin = simulate(TargetsByHand(**params), *shared)
    vector = simulate(RandomTargets(**params), *shared)
    assert_frame_equal(vector.fills, twin.fills, check_exact=True)
    assert_frame_equal(vector.orders, twin.orders, check_exact=True)
    assert vector.summary == twin.summary


@examples(12)
@given(SEEDS)
def test_bars_that_arrive_in_batches_trade_like_one_tape(seed):
    bars, settings = scenario(seed)
    timeframe = (None, "3d", "1w")[seed % 3]
    whole = simulate(RandomOrders(seed=seed, timeframe=timeframe), Tape.of(bars), broker_settings(settings), 10)

    times = bars["S0"].index
    tape = Tape.of({key: frame[frame.index < times[10]] for key, frame in bars.items()}, whole.tape.bar_length)
    trader = Trader(RandomOrders(seed=seed, timeframe=timeframe), tape, whole.settings, 10)
    trader.start()
    for batch in np.split(np.arange(10, len(times)), [1, 2, 3, 4, 9, 30, 31, 32, 33]):
        tape.extend({key: columns_of(frame[frame.index.isin(times[batch])]) for key, frame in bars.items()})
        for step in batch:
            trader.advance(step + 1)

    assert_frame_equal(result_of(trader).orders, whole.orders, check_exact=True)
    assert result_of(trader).summary == whole.summary


@examples(12)
@given(SEEDS)
def test_trades_are_first_in_first_out(seed):
    bars, settings = scenario(seed, lot=0.1)
    result = run({"S0": bars["S0"]}, RandomOrders(seed=seed), **settings)

    queue, expected = [], 0.0  # one entry per lot
    for fill in result.fills.itertuples():
        sign = 1 if fill.side == "buy" else -1
        for _ in range(round(fill.qty / 0.1)):
            cost = sign * fill.price * 0.1 + fill.fee * 0.1 / fill.qty
            if queue and queue[0][0] != sign:
                expected -= queue.pop(0)[1] + cost
            else:
                queue.append((sign, cost))
    assert result.trades["pnl"].sum() == pytest.approx(expected, abs=1e-7)
    assert not (result.trades["qty"] < 0.0999).any()


class Rebalancer(Strategy):
    seed: int = 0
    backwards: bool = False
    shorts: bool = False

    def on_start(self):
        self.random = np.random.default_rng(self.seed)
        self.wanted = []

    def on_bar(self, bar):
        if bar.symbol == "S0":
            weights = self.random.dirichlet(np.ones(4) / 2) * self.random.choice([1, -1 if self.shorts else 1], 4)
            self.wanted.append(weights)
            for symbol, weight in list(zip(self.positions, weights, strict=True))[:: -1 if self.backwards else 1]:
                self.target(weight=weight, symbol=symbol)


@examples(12)
@given(SEEDS)
def test_a_rebalance_succeeds_in_any_order_of_calls(seed):
    bars = {f"S{number}": random_bars([seed, number], 40, volatility=0.04) for number in range(4)}
    shorts, market_fill = bool(seed % 2), ("next_open", "next_open", "close")[seed % 3]
    strategies = [Rebalancer(seed=seed, backwards=backwards, shorts=shorts) for backwards in (False, True)]
    forwards, backwards = (
        run(bars, one, taker_fee=0.002, allow_short=shorts, market_fill=market_fill) for one in strategies
    )

    assert forwards.summary["rejected"] == 0
    assert_series_equal(forwards.equity, backwards.equity, check_exact=True)
    lag = int(market_fill == "next_open")
    values = forwards.positions * pd.DataFrame({key: frame["open" if lag else "close"] for key, frame in bars.items()})
    closes = forwards.positions * pd.DataFrame({key: frame["close"] for key, frame in bars.items()})
    equity = forwards.equity - closes.sum(axis=1) + values.sum(axis=1)
    assert np.abs(values.div(equity, axis=0).to_numpy()[lag:] - strategies[0].wanted[: 40 - lag]).max() < 0.01


@examples(25)
@given(SEEDS, st.integers(0, 300), st.booleans())
def test_interpreted_and_compiled_are_equal_to_the_bit(seed, switch_after, reserve):
    bars, settings = scenario(seed, reserve=reserve)
    ledgers = []
    for mode in ("interpreted", "compiled", switch_after):
        with kernel(mode):
            ledgers.append(run(bars, RandomOrders(seed=seed, rate=2), **settings).ledger)

    assert_same_ledger(ledgers[0], ledgers[1])
    assert_same_ledger(ledgers[0], ledgers[2])


class InAlphabeticalOrder(Strategy):
    """Its orders have the same ages however the symbols are given."""

    seed: int = 0

    def on_start(self):
        self.random = np.random.default_rng(self.seed)

    def on_bars(self, bars):
        for symbol in sorted(bars) * 2:
            side = self.random.choice([1, -1])
            order = random_order(self.random, bars[symbol].close, side, legs=side * self.positions[symbol] >= 0)
            (self.buy if side > 0 else self.sell)(symbol=symbol, **order)


@examples(20)
@given(SEEDS)
def test_the_order_of_the_symbols_changes_no_fill(seed):
    bars = {f"S{number}": random_bars([seed, number], 30, volatility=0.04) for number in range(3)}
    settings = scenario(seed, lot=0.001, cash=1000.123)[1]

    one, other = (
        run(data, InAlphabeticalOrder(seed=seed), **settings).fills.sort_values(["time", "symbol"], kind="stable")
        for data in (bars, dict(reversed(bars.items())))
    )

    assert len(one)
    assert list(one["symbol"]) == list(other["symbol"])
    np.testing.assert_allclose(one[["qty", "price"]], other[["qty", "price"]], rtol=1e-9)


class InOldShares(RandomOrders):
    """Trades the same money before and after a split."""

    def on_bar(self, bar):
        self.ratio = self.first_opens.setdefault(bar.symbol, bar.open) / self.history.open[0]
        super().on_bar(bar)

    def on_start(self):
        super().on_start()
        self.first_opens = {}
        for name in ("buy", "sell", "target"):
            setattr(self, name, partial(self.order, getattr(Strategy, name)))

    def order(self, method, qty=None, **keywords):
        return method(self, qty and qty * self.ratio, **keywords)


@examples(10)
@given(SEEDS, st.sampled_from([4, 0.5]), st.booleans())
def test_a_split_changes_no_equity(seed, ratio, reserve):
    bars, settings = scenario(seed, lot=None, tick=None, reserve=reserve)
    split = bars["S0"].assign(split_ratio=ratio * (np.arange(80) == 40))
    split.iloc[40:, :5] *= [1 / ratio] * 4 + [ratio]

    plain, raw = (run(data, InOldShares(seed=seed, rate=2), **settings) for data in (bars, bars | {"S0": split}))

    assert list(raw.orders["status"]) == list(plain.orders["status"])
    assert_series_equal(raw.equity, plain.equity, rtol=1e-9, check_freq=False)


@examples(10)
@given(SEEDS)
def test_a_perpetual_without_funding_trades_like_spot_on_margin(seed):
    """Spot pays for its units and a perpetual settles only its profit, so two sums must give one equity."""

    class WithoutBareBuys(RandomOrders):  # they spend the cash, of which a perpetual has more
        def buy(self, **order):
            return Strategy.buy(self, **order if order.keys() & {"qty", "weight"} else order | {"weight": 1})

    bars, settings = scenario(seed, allow_short=True, borrow_rate=0, maintenance_margin=0.02, cash=1000.123, lot=0.01)
    funded = {symbol: frame.assign(funding=0.0) for symbol, frame in bars.items()}

    spot = run(bars, WithoutBareBuys(seed=seed), **settings)
    perpetual = run(funded, WithoutBareBuys(seed=seed), kind="perpetual", **settings)

    assert list(perpetual.orders["status"]) == list(spot.orders["status"])
    assert list(perpetual.equity) == pytest.approx(list(spot.equity), abs=1e-6)
