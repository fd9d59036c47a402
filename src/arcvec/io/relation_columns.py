"""Parse the columns that classify an edge: its relation, its rating and the node types of its endpoints."""

import unicodedata
from typing import Any

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.graph.categories import Categories, encode_categories
from arcvec.graph.id_indexing import is_missing, is_polars_series
from arcvec.io.table import SQL_NULL, LocationError, Table
from arcvec.utils.progress import log

MISSING_RATINGS = "", SQL_NULL, "NA", "N/A", "NULL", "null", "NaN", "nan", "None"


def parse_category_column(table: Table, index: int, role: str) -> Categories:
    """Encode column `index`, whose `role` is "relation", "source_type" or "target_type". No cell may be missing."""
    kind = "relation" if role == "relation" else "node type"
    advice = f"{format_option('relation' if role == 'relation' else 'source_type', False)} ignores {kind}s"
    try:
        categories = encode_categories(table.columns[index], kind)
    except InputError as error:
        label = repr(table.names[index]) if table.names else index + 1
        raise InputError(f"in the column {label}, {error}; {advice}") from error
    is_null = np.array([name == SQL_NULL for name in categories.names] + [True])[categories.codes]
    if is_null.any():
        problem = f"the {role.replace('_', ' ')} is empty or missing; {advice}"
        raise LocationError(table.format_location(int(is_null.argmax())), problem)
    names_by_form: dict[str, str] = {}
    for name in categories.names:
        if (other := names_by_form.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            log.warning("%a and %a are two %ss; if they are one, write it in one way", other, name, kind)
            break
    return categories


def parse_rating_column(table: Table, index: int, style: str | None) -> tuple[np.ndarray, str | None]:
    """Return column `index` as float64, with NaN for a missing rating, and its style as `io.cells` defines it."""
    cells = table.columns[index]
    if is_polars_series(cells) and str(cells.dtype) == "String":
        from arcvec.io.cells import parse_numbers

        is_absent = cells.is_in(MISSING_RATINGS).fill_null(True)
        ratings, style = parse_numbers(table, cells.set(is_absent, "0"), style)
        is_null = is_absent.to_numpy()
    elif hasattr(cells, "dtype") and np.asarray(cells).dtype.kind in "biuf":
        ratings = np.asarray(cells)
        if ratings.dtype == np.float32 and (ratings % 0.5 > 0).any():
            ratings = ratings.astype(str)  # so that the float32 3.3 is not below the threshold 3.3
        ratings = ratings.astype(np.float64)
        is_null = np.isnan(ratings)
    else:
        is_null = np.array([is_missing(cell) or (isinstance(cell, str) and cell in MISSING_RATINGS) for cell in cells])
        ratings = np.array(list(map(_convert_number, cells)))
    if len(invalid_rows := np.flatnonzero(~np.isfinite(ratings) & ~is_null)):
        row = int(invalid_rows[0])
        name = table.names[index] if table.names else index + 1
        raise LocationError(
            table.format_location(row),
            f"the rating is {str(cells[row])[:40]!r}, expected a number; {format_option('relation', name)} reads the "
            f"column as relations, and {format_option('rating', False)} ignores it",
        )
    return np.where(is_null, np.nan, ratings), style


def _convert_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan
