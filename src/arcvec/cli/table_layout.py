"""Layout of text tables for `cli.console`. Widths are in terminal cells, and one character may occupy two."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

COLUMN_SEPARATOR = "  "
MIN_COLUMN_WIDTH = 11  # A narrower column would be unreadable, so the table overflows instead.

TextRows = Sequence[Sequence[str]]


def format_aligned(rows: TextRows) -> str:
    widths = _compute_column_widths(rows)
    lines = (COLUMN_SEPARATOR.join(map(set_cell_size, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)


def truncate_columns(rows: TextRows, column_indices: list[int], max_width: int) -> list[list[str]]:
    """Truncate the columns at `column_indices` to fit `max_width`, the one with the fewest distinct values first."""
    widths, table = _compute_column_widths(rows), list(map(list, rows))
    for index in sorted(column_indices, key=lambda index: len({row[index] for row in rows})):
        widths[index] = _fit_column_width(widths, index, max_width)
        for row in table:
            if cell_len(row[index]) > widths[index]:
                row[index] = set_cell_size(row[index], widths[index] - 1) + "…"
    return table


def wrap_column(rows: TextRows, index: int, max_width: int) -> list[list[str]]:
    """Wrap the column at `index` between words, adding continuation rows, so that the table fits `max_width`."""
    width, table = _fit_column_width(_compute_column_widths(rows), index, max_width), []
    for row in rows:
        cells = list(row)
        for line in textwrap.wrap(row[index], width or 1, break_long_words=False, break_on_hyphens=False) or [""]:
            cells[index] = line
            table.append(cells)
            cells = [""] * len(row)
    return table


def _compute_column_widths(rows: TextRows) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _fit_column_width(widths: list[int], index: int, max_width: int) -> int:
    """Return the width at which column `index` makes the table fit, but do not shrink it below `MIN_COLUMN_WIDTH`."""
    excess = sum(widths) + len(COLUMN_SEPARATOR) * (len(widths) - 1) - max_width
    return min(widths[index], max(MIN_COLUMN_WIDTH, widths[index] - excess))
