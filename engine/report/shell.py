"""A self-contained page: a template, the styles, the scripts and the packed data, with all text escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import msgspec

from engine import __version__
from engine.outputs import is_page, writing_file
from engine.report.charts import COLOURS, Chart
from engine.report.heatmap import Grid
from engine.report.packing import Blocks


@dataclass(frozen=True)
class Table:
    """Cells are text. Columns are aligned right, except those whose numbers are in `left`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)
    sortable: bool = False


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs, a chart or a heat map, and a table."""

    title: str
    text: Sequence[str] = ()
    table: Table | None = None
    figure: Chart | None = None
    grid: Grid | None = None


class Link(NamedTuple):
    text: str
    file: str  # beside the page


def write_page(
    path: Path,
    title: str,
    sections: Sequence[Section],
    lead: str = "",
    link: Link | None = None,
    template: str = "shell.html",
    **values: Any,
) -> None:
    """A page of sections, or a template that extends `shell.html`. The file appears whole or not at all."""
    with writing_file(path, is_page, "Candlebus") as scratch:
        page = _page(template, title=title, sections=sections, lead=lead, link=link, live=False, **values)
        scratch.write_text(page, encoding="utf-8", errors="replace")


def live_page(title: str, sections: Sequence[Section], lead: str = "") -> str:
    """A page that keeps asking its server for `update`, and expects `live_update` or "204 No Content"."""
    return _page("shell.html", title=title, sections=sections, lead=lead, link=None, live=True)


def live_update(title: str, sections: Sequence[Section], lead: str = "") -> bytes:
    blocks = Blocks()
    html = render("sections.html", sections=sections, blocks=blocks)
    return msgspec.json.encode({"title": title, "lead": lead, "html": html, "blocks": blocks.texts})


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _page(template: str, **values: Any) -> str:
    return render(template, **values, blocks=Blocks(), colours=COLOURS, version=__version__)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("engine.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
