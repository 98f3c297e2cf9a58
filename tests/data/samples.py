"""Made-up bars, and ways to write them as vendors do."""

import numpy as np
import pandas as pd

from engine.data.load import load_bars

HEADER = "Date,Open,High,Low,Close,Volume"


def make_bars(count=30, freq="B", start="2024-01-02", price=1500.0, seed=0):
    """A random walk in whole cents."""
    random = np.random.default_rng(seed)
    close = (price * np.exp(np.cumsum(random.normal(0, 0.01, count)))).round(2)
    opens = np.append(price, close[:-1])
    columns = {
        "open": opens,
        "high": (np.maximum(opens, close) * 1.004).round(2),
        "low": (np.minimum(opens, close) * 0.996).round(2),
        "close": close,
        "volume": random.integers(200, 900, count) * 10_000.0,
    }
    index = pd.date_range(start, periods=count, freq=freq, tz="UTC", name="time", unit="us")
    return pd.DataFrame(columns, index=pd.DatetimeIndex(index, freq=None))


def render(bars, header=HEADER, row="{t:%Y-%m-%d},{o},{h},{l},{c},{v:.0f}"):
    """`row` sees the time as t and as epoch seconds s, the fields by their initials, and the money traded as q."""
    lines = [
        row.format(t=time, s=int(time.timestamp()), q=round(bar[3] * bar[4]), **dict(zip("ohlcv", bar, strict=True)))
        for time, bar in zip(bars.index, bars.to_numpy().tolist(), strict=True)
    ]
    return "\n".join([header, *lines] if header else lines) + "\n"


def read(folder, content, name="bars.csv", **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_bars(path, **options)


def assert_same(bars, expected):
    pd.testing.assert_frame_equal(bars, expected, check_exact=True, check_freq=False)


def notes(bars):
    return " ".join(bars.attrs["notes"])
