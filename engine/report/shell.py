"""A self-contained page: the template, the styles, Plotly and the figures, with all text escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from engine import __version__
from engine.outputs import is_page, writing_file
from engine.report.embedding import Figures


@dataclass(frozen=True)
class Table:
    """Cells are text. Columns are aligned right, except those whose numbers are in `left`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, a Plotly figure as a dict, and a table.

    Plotly reads tags in its text, so pass users' text in a figure through `engine.report.figures.plain`.
    """

    title: str
    text: Sequence[str] = ()
    table: Table | None = None
    figure: Mapping[str, Any] | None = None


def write_page(path: Path, title: str, sections: Sequence[Section], lead: str = "") -> None:
    """A page of plain sections, in the report's style."""
    write_template("shell.html", path, title=title, lead=lead, sections=sections)


def write_template(name: str, path: Path, **values: Any) -> None:
    """For a template that extends `shell.html`. The file appears whole or not at all."""
    plotly = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    page = render(name, **values, figures=Figures(), plotly=plotly, version=__version__)
    with writing_file(path, is_page, "Candlebus") as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def render(name: str, **values: Any) -> str:
    return _environment().get_template(name).render(values)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("engine.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
