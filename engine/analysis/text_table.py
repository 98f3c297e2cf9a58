"""Rows of text set in columns for the terminal."""

Rows = list[list[str]]  # the first holds the headings

LINE_WIDTH = 100


def ruled(rows: Rows) -> Rows:
    return [rows[0], ["-" * width for width in _widths(rows)], *rows[1:]]


def figure_lines(rows: Rows) -> list[str]:
    widths = _widths(rows)
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def labelled_lines(rows: Rows) -> list[str]:
    """Each row is a label, figures, and a remark that may be empty."""
    widths = _widths(rows)
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), remark]).rstrip()
        for label, *figures, remark in rows
    ]


def _widths(rows: Rows) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]
