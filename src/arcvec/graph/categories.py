"""Dictionary encoding of an input column with few distinct values, such as relations or node types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.id_indexing import CONTAINER_TYPES, is_missing, is_polars_series
from arcvec.graph.ids import as_text
from arcvec.utils.forks import is_polars_inherited

MAX_COUNTS = {"relation": 10_000, "node type": 255}  # by kind; their indices are int16 and uint8


@dataclass(frozen=True, eq=False)
class Categories:
    """Sorted distinct `names`, and for each cell an int16 index into them, or -1 if the cell is missing or empty."""

    names: tuple[str, ...]
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def from_codes(cls, values: Sequence[Any], codes: np.ndarray, kind: str) -> "Categories":
        """Encode the column `values[codes]`. `values` may be unsorted and repeat, and `kind` is a key of MAX_COUNTS."""
        texts = ["" if is_missing(value) else as_text(value) for value in values]
        names = sorted(set(texts) - {""})
        check_category_count(len(names), kind)
        indices = {name: index for index, name in enumerate(names)}
        return cls(tuple(names), np.array([indices.get(text, -1) for text in texts], np.int16)[codes])

    @classmethod
    def concatenate(cls, columns: Sequence["Categories"], kind: str) -> "Categories":
        """Concatenate `columns`, which must have no missing cell, under the union of their names."""
        starts = np.cumsum([0, *(len(column.names) for column in columns)])
        codes = [column.codes + np.int32(start) for column, start in zip(columns, starts, strict=False)]
        return cls.from_codes([name for column in columns for name in column.names], np.concatenate(codes), kind)


def check_category_count(count: int, kind: str) -> None:
    if count > MAX_COUNTS[kind]:
        raise InputError(f"there are {count:,} distinct {kind}s, and the limit is {MAX_COUNTS[kind]:,}")


def encode_categories(column: Any, kind: str) -> Categories:
    """Encode a list, an array or a series of names or numbers. A `Categories` is returned as it is."""
    if isinstance(column, Categories):
        return column
    if is_polars_series(column) and not (is_polars_inherited() or column.dtype.is_nested() or column.dtype.is_object()):
        if not column.dtype.is_numeric():
            return _encode_text_series(column, kind)
        column = column.to_numpy()
    cells = column.to_list() if is_polars_series(column) else column
    cells = np.asarray(cells) if hasattr(cells, "__array__") else cells
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "biuf":
        values, codes = np.unique(cells, return_inverse=True)
        check_category_count(len(values), kind)
        return Categories.from_codes(values.tolist(), codes, kind)
    if isinstance(cells, str) or any(issubclass(cell_type, CONTAINER_TYPES) for cell_type in set(map(type, cells))):
        raise InputError(f"expected one {kind} for each edge, as text or an integer")
    indices = {value: index for index, value in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter((indices.get(cell, -1) for cell in cells), np.int32, len(cells))  # NaN may not equal its key
    return Categories.from_codes([*indices, None], codes, kind)


def _encode_text_series(column: Any, kind: str) -> Categories:
    import polars as pl

    texts = column.cast(pl.String).fill_null("")
    values = texts.unique()
    check_category_count(int((values != "").sum()), kind)
    return Categories.from_codes(values.to_list(), texts.cast(pl.Enum(values)).to_physical().to_numpy(), kind)


def encode_required_categories(column: Any, kind: str) -> Categories:
    """Encode like `encode_categories`, and raise `InputError` for a missing cell."""
    categories = encode_categories(column, kind)
    if len(missing := np.flatnonzero(categories.codes < 0)):
        raise InputError(f"edge {missing[0] + 1:,} has a missing {kind}")
    return categories
