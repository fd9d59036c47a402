"""Classify the first rows of a text table as titles, a header or data.

`find_header` runs on sampled rows during dialect detection. If it finds no header, `check_first_row` runs on the
parsed table, and rejects a first row that does not look like an edge.
"""

import re
from collections.abc import Iterable

from arcvec.errors import InputError
from arcvec.io.detection.column_checks import format_edge, format_options
from arcvec.io.detection.column_names import are_reversed_names, are_unambiguous_names, find_named_pairs, is_id_name
from arcvec.io.input_schema import casefold_name
from arcvec.io.options import ReadOptions
from arcvec.io.table import NUMBER, Table

Row = list[str]

MAX_TITLE_LINES = 10  # the number of leading rows that are searched for a header
MIN_SIGNIFICANT_ROWS = 20  # with text ids, a numeric column of fewer rows could be numeric by chance


def are_all_numbers(cells: Iterable[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells))


def find_header(
    rows: list[Row], comment_cells: Row, n_columns: int, options: ReadOptions, known_names: Row | None
) -> tuple[int, Row | None]:
    """Return the number of title rows, and the column names or None.

    `comment_cells` holds the cells of the comment above `rows`, and is itself returned if that comment is the header.
    `known_names` is the header of a previous file.
    """
    if options.header_finder is not None and rows:
        return options.header_finder(rows, comment_cells, n_columns)
    if options.header is False or not rows:
        return 0, None
    expected_names = set(map(casefold_name, options.selected_names or filter(None, known_names or ())))
    for index, row in enumerate(rows[:MAX_TITLE_LINES]):
        titles, later_rows = rows[:index], rows[index + 1 :]
        has_expected_names = expected_names and expected_names <= set(map(casefold_name, row))
        is_header = has_expected_names or _is_header(row, later_rows, n_columns)
        if is_header and not any(_may_be_edge(title, row, later_rows) for title in titles):
            return index, _trim_header(row, n_columns)
    n_titles = _count_title_rows(rows, n_columns)
    is_header_required = options.header or options.selected_names
    if len(comment_cells) == n_columns:
        has_expected_names = expected_names and expected_names <= set(map(casefold_name, comment_cells))
        if (
            has_expected_names
            or find_named_pairs(comment_cells)
            or (is_header_required and _has_recurring_id(rows[n_titles], rows[n_titles + 1 :]))
        ):
            return n_titles, comment_cells
    if is_header_required:
        index = next((index for index, row in enumerate(rows[:MAX_TITLE_LINES]) if _count_nonempty_cells(row) > 1), 0)
        return index, _trim_header(rows[index], n_columns)
    return n_titles, None


def _is_header(row: Row, later_rows: list[Row], n_columns: int) -> bool:
    """Return whether `row` has default endpoint names, or differs from `later_rows` as a header differs from data."""
    later_rows = [other for other in later_rows if other != row]  # concatenated files repeat their header
    if pairs := find_named_pairs(row):
        endpoint_names = [row[index] for index in pairs[0]]
        return not all(has_same_numbered_stem(name, later_rows) for name in endpoint_names)
    if (
        _count_nonempty_cells(row) < 2
        or len(_trim_header(row, n_columns)) != n_columns
        or row[1].startswith(("#", "%"))
    ):
        return False
    if not row[0] and all(row[1:]):  # pandas and R leave the column of row labels unnamed
        return len({other[0] for other in later_rows} - {""}) == len(later_rows)
    numeric = [
        i
        for i in range(n_columns)
        if later_rows and all(are_all_numbers(other[i : i + 1] or [""]) for other in later_rows)
    ]
    if numeric[:2] in ([0, 1], [1, 2]):  # numeric ids, or a matrix with row labels
        return not any(_is_number(row[index]) for index in numeric[:2])
    if _has_recurring_id(row, later_rows) or any(map(_is_number, row)):
        return False
    if sum(map(is_id_name, row)) > 1 or (n_columns == 2 and are_reversed_names(*row[:2])):
        return True
    return any(row[index] and (index > 1 or len(later_rows) >= MIN_SIGNIFICANT_ROWS) for index in numeric)


def _may_be_edge(title: Row, header: Row, later_rows: list[Row]) -> bool:
    """Return whether `title`, a row above the candidate `header`, could be an edge, and so must not be skipped."""
    if _count_nonempty_cells(title) != _count_nonempty_cells(header):
        return False
    if _has_recurring_id(title, later_rows) or are_all_numbers(title[:2]):
        return True
    return not are_unambiguous_names(*header) and not all(are_all_numbers(row[:2]) for row in later_rows)


def _count_title_rows(rows: list[Row], n_columns: int) -> int:
    """Count the titles of a table without a header: non-numeric rows of a different width above rows of numeric ids."""
    count = next((index for index, row in enumerate(rows[:MAX_TITLE_LINES]) if are_all_numbers(row[:1])), 0)
    are_titles = all(_count_nonempty_cells(row) != n_columns for row in rows[:count])
    return count if are_titles and all(are_all_numbers(row[:2]) for row in rows[count:]) else 0


def _count_nonempty_cells(row: Row) -> int:
    return sum(map(bool, row))


def _trim_header(row: Row, n_columns: int) -> Row:
    """Strip a leading # and any empty cells beyond `n_columns`."""
    names = [row[0].lstrip("#"), *row[1:]]
    return names if any(names[n_columns:]) else names[:n_columns]


def _is_number(cell: str) -> bool:
    return are_all_numbers([cell]) or cell.lower().lstrip("+-") in ("nan", "inf")


def _has_recurring_id(row: Row, later_rows: list[Row]) -> bool:
    """Return whether one of the first two cells of `row` occurs in the first two columns of `later_rows`."""
    return any(cell and cell in other[:2] for cell in row[:2] for other in later_rows)


def has_same_numbered_stem(cell: str, rows: Iterable[Iterable[str]]) -> bool:
    """Return whether `cell` is a numbered id with the same prefix as one in `rows`, such as `user1` and `user3`."""
    stem = cell.rstrip("0123456789")
    return stem != cell and any(other != stem and other.rstrip("0123456789") == stem for row in rows for other in row)


MIN_EVIDENCE_ROWS = 3  # with this many rows or fewer, an id's absence from the other rows is not evidence
# If more than this fraction of rows have ids that occur nowhere else, such a first row is not evidence of a header.
MAX_SINGLETON_FRACTION = 0.2
COLUMN_NAME = re.compile(r"#?[^\W\d][^\d@/]*\d?")


def check_first_row(table: Table, endpoints: tuple[int, int]) -> None:
    """Raise `InputError` if the first row of a table without a detected header looks like counts or column names."""
    if table.n_rows < 2:
        return
    if _is_count_row(table, endpoints):
        description = "the counts of nodes and edges"
    elif _is_column_name_row(table, endpoints):
        description = "a header"
    else:
        return
    first, second = ([table.columns[index][row] for index in endpoints] for row in (0, 1))
    raise InputError(
        f"the first row looks like {description}. "
        f"The first edge is {format_edge(second)} with {format_options(header=True)}; "
        f"or {format_edge(first)} with {format_options(header=False)}"
    )


def _is_count_row(table: Table, endpoints: tuple[int, int]) -> bool:
    """Return whether the first row holds the node count and the edge count of the remaining rows."""
    n_nodes, n_edges = table.get_first_edge(*endpoints)
    if n_edges != str(table.n_rows - 1) or table.n_rows <= MIN_EVIDENCE_ROWS or not n_nodes.isdecimal():
        return False
    sources, targets = (table.columns[index][1:].cast(int, strict=False) for index in endpoints)
    ids = sources.append(targets)
    return not ids.has_nulls() and int(n_nodes) in (ids.n_unique(), ids.max(), ids.max() + 1)


def _is_column_name_row(table: Table, endpoints: tuple[int, int]) -> bool:
    """Return whether the first row has two names that never recur, above ids that recur or do not look like names."""
    first = table.get_first_edge(*endpoints)
    samples = [table.sample_column(index).cells[1:] for index in endpoints]
    if first == tuple(map(str, endpoints)):  # pandas' default column names
        return any(not any(map(NUMBER.fullmatch, cells)) for cells in samples)
    if not all(map(COLUMN_NAME.fullmatch, first)) or first[1].startswith("#"):
        return False
    if any(has_same_numbered_stem(cell, samples) for cell in first):
        return False
    sources, targets = (table.columns[index][1:].cast(str) for index in endpoints)
    if any(cell in column for cell in first for column in (sources, targets)):
        return False
    has_name_like_cells = [any(map(COLUMN_NAME.fullmatch, cells)) for cells in samples]
    if table.n_rows <= MIN_EVIDENCE_ROWS:
        return not any(has_name_like_cells)
    is_repeated = sources.clone().append(targets).is_duplicated()
    is_singleton = ~(is_repeated[: len(sources)] | is_repeated[len(sources) :])
    return not all(has_name_like_cells) or is_singleton.mean() <= MAX_SINGLETON_FRACTION
