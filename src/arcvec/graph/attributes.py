"""The storage format of node attributes: arrays indexed by row, under keys such as "text:abstract".

- text, category: `str` objects without NUL. A missing value is "".
- number, date: float64. A missing value is NaN.
- vector: float32, two-dimensional. A missing value is a row of NaN.

Dates are in `Schema.date_unit`. Names are not an attribute: they are in `Nodes.names`, with "" for a missing one.
With separate id spaces, a column describes one node type, has a prefix such as "target.", and is missing elsewhere.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

AttributeKind = Literal["text", "category", "number", "date", "vector"]
ATTRIBUTE_KINDS: tuple[AttributeKind, ...] = "text", "category", "number", "date", "vector"
CATEGORY_SEPARATOR = "|"  # separates the categories of a node that has several
Attributes = Mapping[str, np.ndarray]


def format_attribute_key(kind: AttributeKind, column: str) -> str:
    return f"{kind}:{column}"


def select_attributes(attributes: Attributes, kind: AttributeKind) -> dict[str, np.ndarray]:
    """Return the attribute arrays of one `kind`, keyed by column name."""
    prefix = format_attribute_key(kind, "")
    return {key.removeprefix(prefix): values for key, values in attributes.items() if key.startswith(prefix)}


def has_value(values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which `values`, an attribute array or the names, is not missing."""
    if values.dtype == object:
        return values != ""
    return ~np.isnan(values if values.ndim == 1 else values[:, 0])


def create_missing_array(template: np.ndarray, n_rows: int) -> np.ndarray:
    """Return `n_rows` missing values, with the dtype and the trailing dimensions of `template`."""
    return np.full(
        (n_rows, *template.shape[1:]), {"O": "", "M": "NaT"}.get(template.dtype.kind, np.nan), template.dtype
    )


def scatter_rows(values: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Return an array of `n_rows` rows, with `values` at `rows` and missing values elsewhere."""
    result = create_missing_array(values, n_rows)
    result[rows] = values
    return result
