"""Reject or drop the rows of an edge table that lack a source id or a target id, after its columns are selected."""

import re
from typing import Any

import numpy as np

from arcvec.errors import format_option
from arcvec.graph.id_indexing import is_missing, is_polars_series
from arcvec.io.detection.columns import EdgeColumns
from arcvec.io.table import SQL_NULL, ColumnOptions, LocationError, NoRowsError, Table
from arcvec.utils.forks import is_polars_inherited

SKIP_CAUSE = "rows with a missing id"
NULL_MARKERS = "", SQL_NULL
NUMERIC_NULL_MARKERS = "NULL", "null", "NaN", "nan"  # valid ids, unless all other ids in the column are integers
INTEGER_TEXT = r"^-?\d+(?:\.0+)?$"


class AllIdsMissingError(NoRowsError):
    """Every row was skipped, as in a Hive table's partition for a null id."""

    def __init__(self, row_count: int) -> None:
        super().__init__(row_count)
        self.row_count = row_count

    def __str__(self) -> str:
        return f"every row has a missing id ({self.row_count:,} skipped)"


def drop_missing_ids(table: Table, columns: EdgeColumns, options: ColumnOptions) -> Table:
    """Return `table` without the rows that lack an id. Such a row is an error unless `options.skip_missing_ids`."""
    endpoints = {"source id": columns.source, "target id": columns.target}
    masks = {role: _find_missing_ids(table.columns[index]) for role, index in endpoints.items()}
    is_dropped = np.logical_or(*masks.values())
    if not is_dropped.any():
        return table
    dropped_count = int(np.count_nonzero(is_dropped))
    if not options.skip_missing_ids:
        row = int(is_dropped.argmax())
        role = next(role for role, mask in masks.items() if mask[row])
        problem = table.describe_missing_cell(endpoints[role], role, masks[role])
        advice = (
            f"{format_option('skip_missing_ids', True)} skips the {SKIP_CAUSE} ({dropped_count:,} of {table.n_rows:,})"
        )
        raise LocationError(table.format_location(row), f"{problem}; {advice}")
    if dropped_count == table.n_rows:
        raise AllIdsMissingError(dropped_count)
    filtered = table.filter_rows(~is_dropped)
    filtered.skipped = table.skipped | {SKIP_CAUSE: dropped_count}
    return filtered


def _find_missing_ids(column: Any) -> np.ndarray:
    """Return a mask of the cells that are null, NaN or a null marker."""
    if is_polars_series(column) and not is_polars_inherited():
        return _find_missing_in_series(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return np.isnan(column) if column.dtype.kind == "f" else np.zeros(len(column), bool)
    types = set(map(type, column))
    if types <= {int, str} and {*NULL_MARKERS, *NUMERIC_NULL_MARKERS}.isdisjoint(column):
        return np.zeros(len(column), bool)
    texts = {cell for cell in column if isinstance(cell, str)}
    markers = set(NULL_MARKERS)
    if not texts.isdisjoint(NUMERIC_NULL_MARKERS):
        ids = texts.difference(NULL_MARKERS, NUMERIC_NULL_MARKERS)
        if (ids or int in types) and all(re.match(INTEGER_TEXT, text) for text in ids):
            markers.update(NUMERIC_NULL_MARKERS)
    return np.array([cell in markers if isinstance(cell, str) else is_missing(cell) for cell in column], bool)


def _find_missing_in_series(column: Any) -> np.ndarray:
    """Implement `_find_missing_ids` for a Polars series."""
    if column.dtype.is_float():
        return column.fill_nan(None).is_null().to_numpy()
    if not str(column.dtype).startswith(("String", "Categorical", "Enum")):
        return column.is_null().to_numpy() if column.has_nulls() else np.zeros(len(column), bool)
    column = column.cast(str)
    mask = column.is_in(NULL_MARKERS + NUMERIC_NULL_MARKERS).fill_null(True)
    if mask.any():
        ids = column.filter(~mask)
        if ids.is_empty() or not ids.str.contains(INTEGER_TEXT).all():
            mask = column.is_in(NULL_MARKERS).fill_null(True)
    return mask.to_numpy()
