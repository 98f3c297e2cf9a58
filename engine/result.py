"""What a run returns: its numbers, and the ways to look at them."""

from pathlib import Path
from typing import Any

from engine.analysis.performance import Performance
from engine.report.text import comparison_text


class Result(Performance):
    def plot(self, symbol: str | None = None) -> Any:
        """A Plotly figure of equity, drawdown, position and one symbol's candles: by default the most traded."""
        from engine.report.notebook import result_figure

        return result_figure(self, symbol)

    def report(self, path: str | Path = "report.html") -> Path:
        """Write the HTML report, and return its path. It replaces an earlier report, and no other file."""
        from engine.report.page import write_report

        write_report([self], Path(path), title=self.name)
        return Path(path)

    def _repr_html_(self) -> str:
        from engine.report.notebook import result_html

        return result_html(self)

    def __repr__(self) -> str:
        return comparison_text([self])
