"""Panels stacked on one time axis. `scripts/chart.js` draws them in the page, and `figures.py` in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from engine.market.timeframes import HOUR
from engine.report.layers import Layer, Times

# In the light theme and in the dark.
COLOURS = {
    "paper": ("#ffffff", "#171c24"),
    "ink": ("#1c2430", "#e3e8ef"),
    "grid": ("#e9ecf1", "#272e39"),
    "grey": ("#7b8594", "#8994a5"),
    "green": ("#047857", "#34d399"),
    "red": ("#d02424", "#f87171"),
    "blue": ("#2563eb", "#60a5fa"),
    "orange": ("#d97706", "#f59e0b"),
    "teal": ("#0d9488", "#2bb5a7"),
    "purple": ("#9333ea", "#c084fc"),
    "pink": ("#db2777", "#f472b6"),
    "lime": ("#65a30d", "#a3d44a"),
    "brown": ("#92400e", "#b08968"),
    "cyan": ("#22b8e0", "#7de3f4"),
    "yellow": ("#e0b400", "#f7e36b"),
    "navy": ("#1e3a6e", "#5a67d8"),
}
PALETTE = ("blue", "orange", "teal", "purple", "pink", "lime", "brown", "cyan", "yellow", "navy")


@dataclass(frozen=True)
class Shading:
    label: str
    start: int  # microseconds, as are all times here
    stop: int
    colour: str


@dataclass(frozen=True)
class Panel:
    title: str
    height: int  # pixels
    layers: Sequence[Layer]
    percent: bool = False
    from_zero: bool = False
    log: bool = False
    shadings: Sequence[Shading] = ()


@dataclass(frozen=True)
class Chart:
    """Panels from top to bottom. Zooming one zooms them all. A bar is drawn around its opening time."""

    panels: Sequence[Panel]
    extent: tuple[int, int]
    bar_length: int

    @classmethod
    def over(cls, times: Times, bar_length: int, panels: Sequence[Panel]) -> Self:
        first, last = times[[0, -1]].tolist() if len(times) else (0, 0)
        margin = (bar_length or HOUR) // 2
        return cls(panels, (first - margin, last + margin), bar_length)


def colour_of(place: int) -> str:
    return PALETTE[place % len(PALETTE)]
