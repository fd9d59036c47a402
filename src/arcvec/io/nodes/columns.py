"""Determine the role of each column of a node table, for `table.py`.

The user's selection takes precedence, then the column's header, then its cell values.
"""

import re
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from arcvec.errors import SettingError
from arcvec.graph.attributes import ATTRIBUTE_KINDS, CATEGORY_SEPARATOR
from arcvec.io.detection.column_names import LABEL_NAMES, NAME_NAMES, TIME_NAMES, normalize_column_name
from arcvec.io.detection.columns import resolve_column_index
from arcvec.io.nodes.cells import MIN_MATCH_FRACTION, NodeColumn, is_vector_column, normalize_numbers
from arcvec.io.table import NUMBER, TIMESTAMP, Table

ROLES = "id", "name", *ATTRIBUTE_KINDS, "skip"
WILDCARD = "*"  # in a column selection, includes all columns that are not listed
CATEGORY_WORDS = {*LABEL_NAMES, "categories", "labels", "genre", "genres", "tag", "tags", "type", "id", "code", "zip"}
DATE_NAMES = *TIME_NAMES, "year"  # a date header is one of these, or contains one of `DATE_WORDS`
DATE_WORDS = {"published", "publication", "pub", "pubdate", "created", "creation", "release", "released", "joined"}
GROUPED_NUMBER = re.compile(r"[-+]?\d{1,3}([,. \xa0]\d{3})+([.,]\d+)?")
TEXTUAL_DATE = r"(?=.*\b\d{4}\b)(?=.*\b\d\d?\b).{8,40}"  # text that contains a year and a day number
DATE_OR_YEAR = re.compile(rf"{TEXTUAL_DATE}|[12]\d{{3}}(\.0)?")
MIN_DATED_FRACTION = 0.5  # of the cells under a date header that must contain a digit
MAX_DISTINCT_FRACTION = 0.5  # distinct values per cell, up to which a column has few distinct values
MAX_CATEGORY_WORDS, MAX_NAME_WORDS = 4, 25  # mean number of words per cell


def resolve_column_roles(table: Table, selected_roles: Mapping[str, str | None]) -> dict[int, str | None]:
    """Validate the user's selection and return each column's role by index. None means that it is to be inferred.

    Unlisted columns are skipped, unless the selection contains `WILDCARD` or assigns only "id" and "skip".
    """
    if invalid_roles := [role for role in selected_roles.values() if role not in (*ROLES, None)]:
        raise SettingError(f"invalid column role {invalid_roles[0]!r}: choose among {', '.join(ROLES)}")
    roles = {resolve_column_index(name, table): role for name, role in selected_roles.items() if name != WILDCARD}
    for role in "id", "name", "date":
        if list(roles.values()).count(role) > 1:
            raise SettingError(f"only one column can be the {role}")
    includes_unlisted = WILDCARD in selected_roles or set(roles.values()) <= {"id", "skip"}
    return {index: roles.get(index, None if includes_unlisted else "skip") for index in range(table.n_columns)}


def find_name_column(columns: Mapping[int, NodeColumn], has_header: bool) -> int | None:
    """Return the index of the column of node names, or None.

    The headers `name` and `title` are sufficient. Otherwise the cells must also look like names, because `label`
    means a name in Gephi and a class elsewhere.
    """
    text_columns = {
        index: cells for index, cells in columns.items() if cells.series.dtype == pl.String and cells.n_rows
    }
    for default_name in "name", "title":
        for index, cells in text_columns.items():
            if cells.header_words == [default_name]:
                return index
    for index, cells in text_columns.items():
        has_name_header = not has_header or "".join(cells.header_words).endswith(NAME_NAMES)
        if has_name_header and infer_column_kind(cells, has_header) in ("text", "category") and _may_be_names(cells):
            return index
    return None


def _may_be_names(cells: NodeColumn) -> bool:
    return not has_few_distinct_values(cells) and _compute_mean_word_count(cells) <= MAX_NAME_WORDS


def infer_column_kind(cells: NodeColumn, has_header: bool) -> str:
    """Return an attribute kind, "skip (DTYPE)" for an unsupported dtype, or "time".

    "time" is for dates other than the node's own date, such as a birthday.
    """
    series, header_words = cells.series, set(cells.header_words)
    if is_vector_column(cells):
        return "vector"
    if not (series.dtype.is_numeric() or series.dtype in (pl.String, pl.Date, pl.Datetime)):
        return f"skip ({series.dtype.base_type()})"
    normalized_header = normalize_column_name(" ".join(cells.header_words))
    has_date_header = normalized_header in DATE_NAMES or bool(header_words & DATE_WORDS)
    if is_timestamp_column(cells):
        return "date" if has_date_header or not has_header else "time"
    if cells.header_words[-1] in CATEGORY_WORDS and has_few_distinct_values(cells):
        return "category"
    if series.dtype.is_numeric() or _is_mostly_numeric(cells):
        # `released_at` and `published` hold dates, but `published_papers` holds a count.
        has_time_word = bool(header_words & {*DATE_NAMES, "at", "on"}) or header_words <= DATE_WORDS
        return "date" if has_date_header and has_time_word else "number"
    has_digit = series.str.contains(r"\d").to_numpy()
    is_dated = has_date_header and has_digit.mean() >= MIN_DATED_FRACTION
    # Cells without a digit count as missing.
    if is_dated and _is_mostly_matching(cells.select_cells(has_digit), DATE_OR_YEAR.fullmatch):
        return "date"
    is_short = _compute_mean_word_count(cells) <= MAX_CATEGORY_WORDS
    has_category_lists = is_short and series.str.contains(CATEGORY_SEPARATOR, literal=True).any()
    has_category_header = cells.header_words[-1] in CATEGORY_WORDS
    return (
        "category"
        if has_category_header or has_category_lists or (is_short and has_few_distinct_values(cells))
        else "text"
    )


def is_timestamp_column(cells: NodeColumn) -> bool:
    return cells.series.dtype.is_temporal() or _is_mostly_matching(cells, TIMESTAMP.match)


def _is_mostly_numeric(cells: NodeColumn) -> bool:
    """Return whether `MIN_MATCH_FRACTION` or more of the sample are numbers, allowing units and digit groups."""
    sample = normalize_numbers(pl.Series(cells.drop_placeholders().sample.cells, dtype=pl.String))
    number_count = sum(bool(NUMBER.fullmatch(cell) or GROUPED_NUMBER.fullmatch(cell)) for cell in sample)
    return len(sample) > 0 and number_count >= MIN_MATCH_FRACTION * len(sample)


def _is_mostly_matching(cells: NodeColumn, predicate: Callable[[str], object]) -> bool:
    """Return whether at least `MIN_MATCH_FRACTION` of the sampled non-placeholder cells satisfy `predicate`."""
    sample = cells.drop_placeholders().sample.cells
    return bool(sample) and sum(map(bool, map(predicate, sample))) >= MIN_MATCH_FRACTION * len(sample)


def has_few_distinct_values(cells: NodeColumn) -> bool:
    return cells.series.n_unique() <= MAX_DISTINCT_FRACTION * cells.n_rows


def _compute_mean_word_count(cells: NodeColumn) -> float:
    return float(np.mean([len(cell.split()) for cell in cells.sample.cells]))
