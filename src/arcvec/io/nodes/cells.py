"""Convert the cells of a node table's columns to the attribute arrays that `graph/attributes.py` describes.

Each `extract_*` function returns one entry per table row, with a missing value where the cell is empty.
"""

import datetime as dt
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from arcvec.errors import InputError
from arcvec.graph.attributes import CATEGORY_SEPARATOR, scatter_rows
from arcvec.graph.id_indexing import is_missing, is_polars_series
from arcvec.graph.ids import as_text, is_scalar_id
from arcvec.io.cells import parse_formatted_times, parse_numbers, parse_times
from arcvec.io.detection.column_names import split_words
from arcvec.io.edge_columns import parse_time_column
from arcvec.io.table import ColumnSample, LocationError, Table
from arcvec.utils.progress import log

NULL_STRINGS = "", "\\N"  # missing in every column; database dumps write the second
NAN_STRINGS = "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?"  # missing, except in text columns
COMPONENT = r"(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf(?:inity)?)|na|null|none)"
VECTOR_TEXT = rf"(?i)^[\[{{]\s*(?:{COMPONENT}[,;\s]*)+[\]}}]$"  # as printed by Python, NumPy and SQL
BARE_VECTOR_TEXT = rf"(?i)^\(?{COMPONENT}(?:[,;|\s]+{COMPONENT}){{2,}}\)?$"
VECTOR_ITEM = r"[^\s,;|\[\]{}()]+"
UNIT_SYMBOL = r"\s*\p{Sc}\s*|\s*%$"
SCALAR_TYPES = str, bytes, int, float, Decimal, dt.date, dt.time, dt.timedelta, dict
MIN_MATCH_FRACTION = 0.75  # of a column's cells that must match for it to count as numbers, dates or vectors
LIST_TEXT = r"""^\[(?:(?:'[^']*'|"[^"]*")[,\s]*)*\]$"""
LIST_ITEM_SEPARATOR = r"""['"][,\s]+['"]"""
MINUS_SIGN = "\u2212"
SAMPLED_CELLS = 100  # the number of leading cells that are tested for list or vector syntax


@dataclass
class NodeColumn(Table):
    """The non-empty cells of one column of `parent_table`, as a single-column table.

    `rows` holds each cell's row index in `parent_table`, which error messages and `scatter_to_rows` use.
    """

    parent_table: Table = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)
    original: pl.Series = field(kw_only=True)  # all cells of the column, before whitespace is stripped

    @classmethod
    def from_table(cls, parent_table: Table, index: int) -> "NodeColumn":
        original = _convert_to_series(parent_table.columns[index])
        series = _normalize_series(original)
        name = parent_table.names[index].strip() if parent_table.names else f"column {index + 1}"
        rows = series.is_not_null().arg_true().to_numpy()
        return cls(
            [name],
            [series.drop_nulls()],
            separator=parent_table.separator,
            parent_table=parent_table,
            rows=rows,
            original=original,
        )

    @property
    def name(self) -> str:
        return (self.names or [""])[0]

    @property
    def series(self) -> pl.Series:
        return self.columns[0]

    @property
    def sample(self) -> ColumnSample:
        """A cached sample of evenly spaced cells."""
        return self.sample_column(0)

    @property
    def header_words(self) -> list[str]:
        """The words of the header, without the `_seq` of a RecBole type suffix such as `:token_seq`."""
        return split_words(self.name.removesuffix("_seq") if ":" in self.name else self.name)

    def get_original_text(self) -> pl.Series:
        """Return the cells of a text column with their surrounding whitespace."""
        return self.series if self.original.dtype.is_nested() else self.original.cast(pl.String).gather(self.rows)

    def format_location(self, row: int) -> str:
        return f"{self.parent_table.format_location(int(self.rows[row]))}, under {self.name!r}"

    def drop_placeholders(self) -> "NodeColumn":
        """Return the column without `NAN_STRINGS` such as "NA", which are missing values among numbers and dates."""
        if self.series.dtype != pl.String:
            return self
        return self.select_cells(~self.series.str.to_lowercase().is_in(NAN_STRINGS).to_numpy())

    def truncate_at_row(self, row: int) -> "NodeColumn":
        """Return the cells that precede `row` of the parent table."""
        return self.select_cells(self.rows < row)

    def select_cells(self, mask: np.ndarray) -> "NodeColumn":
        return replace(self, columns=[self.series.filter(mask)], rows=self.rows[mask], _samples={})

    def scatter_to_rows(self, values: np.ndarray) -> np.ndarray:
        """Expand `values`, one per cell, to one per row of the parent table. The other rows are missing."""
        return scatter_rows(values, self.rows, self.parent_table.n_rows)


def _convert_to_series(column: Any) -> pl.Series:
    """Convert any sequence to a Polars series. A mix of strings and other values becomes strings."""
    if is_polars_series(column):
        return column
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufM":
        return pl.Series(column.astype("datetime64[us]") if column.dtype.kind == "M" else column)
    cells: list[Any] = [None if is_missing(cell) else cell for cell in column]
    cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]  # NumPy and PyTorch values
    cells = list(map(_to_polars_value, cells))
    if len({isinstance(cell, str) for cell in cells if cell is not None}) > 1:
        cells = [None if cell is None else as_text(cell) for cell in cells]
    try:
        return pl.Series(cells, strict=False)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"a column mixes values of incompatible types, such as {str(cells[0])[:40]!r}") from error


def _to_polars_value(cell: Any) -> Any:
    """Convert a pandas period to its start, and other scalars without a Polars type, such as intervals, to text."""
    if cell is None or isinstance(cell, SCALAR_TYPES):
        return cell
    if not is_scalar_id(cell):
        return list(cell)
    return cell.to_timestamp() if hasattr(cell, "to_timestamp") else as_text(cell)


def _normalize_series(series: pl.Series) -> pl.Series:
    """Return `series` with null for empty cells, text as stripped String, and lists of strings joined into one."""
    if isinstance(series.dtype, pl.Array):
        series = series.arr.to_list() if len(series.dtype.shape) == 1 else series
    if isinstance(series.dtype, pl.List):
        if series.dtype.inner in (pl.String, pl.Categorical, pl.Enum):
            return _normalize_series(series.cast(pl.List(pl.String)).list.join(CATEGORY_SEPARATOR))
        return _mask_series(series.list.len() > 0, series)
    if series.dtype.is_float():
        return series.fill_nan(None)
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
        return series
    texts = series.cast(pl.String).str.replace_all("\0", " ", literal=True).str.strip_chars()
    if _matches_sampled_cells(texts, LIST_TEXT):
        texts = (
            texts.str.strip_chars("[]").str.replace_all(LIST_ITEM_SEPARATOR, CATEGORY_SEPARATOR).str.strip_chars("'\"")
        )
    return _mask_series(~texts.is_in(NULL_STRINGS), texts)


def _mask_series(condition: pl.Series, series: pl.Series) -> pl.Series:
    """Return `series` with null where `condition` is false."""
    return pl.select(pl.when(condition).then(series)).to_series()


def _matches_sampled_cells(texts: pl.Series, pattern: str) -> bool:
    """Return whether there are non-empty cells, and the first `SAMPLED_CELLS` of them all match `pattern`."""
    sample = texts.filter(~texts.is_in((*NULL_STRINGS, "[]"))).head(SAMPLED_CELLS)
    return len(sample) > 0 and sample.str.contains(pattern).all()


def is_vector_column(cells: NodeColumn) -> bool:
    """Return whether the cells are numeric lists, or text that spells vectors.

    Text without brackets needs decimal fractions and a common length, which excludes phone numbers and lists of codes.
    """
    series = cells.drop_placeholders().series
    if isinstance(series.dtype, pl.List):
        return series.dtype.inner.is_numeric() or series.dtype.inner == pl.Boolean
    if series.dtype != pl.String or not len(sample := series.filter(series != "[]").head(SAMPLED_CELLS)):
        return False
    min_count = MIN_MATCH_FRACTION * len(sample)
    if sample.str.contains(VECTOR_TEXT).sum() >= min_count:
        return True
    unbracketed = sample.filter(sample.str.contains(BARE_VECTOR_TEXT))
    if (
        len(unbracketed) < min_count
        or unbracketed.str.count_matches(VECTOR_ITEM).unique_counts().sort()[-1] < min_count
    ):
        return False
    has_fractions = unbracketed.str.count_matches(r"\d\.\d").gt(1).any()  # 1,234,567.5 is one number
    return has_fractions or cells.name.endswith(":float_seq")


def extract_texts(cells: NodeColumn) -> np.ndarray:
    """Return an object array of strings."""
    series = cells.series
    texts = series.to_list() if series.dtype == pl.String else list(map(as_text, series.to_list()))
    return cells.scatter_to_rows(np.array(texts, object))


def normalize_numbers(series: pl.Series) -> pl.Series:
    """Return text without currency and percent signs, and with `-3` for the accounting notations `(3)` and `3-`."""
    texts = series.cast(pl.String).str.normalize("NFKC").str.replace(MINUS_SIGN, "-").str.replace_all(UNIT_SYMBOL, "")
    return texts.str.replace(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", "-$1$2")


def extract_numbers(cells: NodeColumn) -> np.ndarray:
    """Return a float64 array. A cell that is not a finite number becomes NaN, with a warning."""
    cells = cells.drop_placeholders()
    series = cells.series
    if series.dtype.is_numeric():
        numbers = series.cast(pl.Float64).to_numpy()
    else:
        texts = normalize_numbers(series)
        numbers, _ = parse_numbers(cells, texts, None)
    if len(invalid_indices := np.flatnonzero(~np.isfinite(numbers))):
        location, cell = cells.format_location(int(invalid_indices[0])), series[int(invalid_indices[0])]
        log.warning(
            "%s: %r is not a finite number, so it counts as missing; cells like it: %d",
            location,
            cell,
            len(invalid_indices),
        )
    return cells.scatter_to_rows(np.where(np.isfinite(numbers), numbers, np.nan))


def extract_dates(cells: NodeColumn, time_format: str | None) -> np.ndarray:
    """Return float64 numbers or datetime64 dates.

    `time_format` is the format of the edge times, and applies only if it matches the first cell.
    """
    cells = cells.drop_placeholders()
    series = cells.series
    if series.dtype.is_numeric() or not len(series):
        return extract_numbers(cells)
    if series.dtype in (pl.Date, pl.Datetime):
        return cells.scatter_to_rows(series.dt.epoch("us").to_numpy().astype("datetime64[us]"))
    texts = series.cast(pl.String)
    cells = _drop_non_dates(replace(cells, columns=[texts]))
    if cells.n_rows and time_format is not None and _matches_time_format(cells, time_format):
        return cells.scatter_to_rows(parse_time_column(cells, 0, time_format))
    if cells.series.cast(pl.Float64, strict=False).count() >= MIN_MATCH_FRACTION * cells.n_rows:
        return extract_numbers(cells)
    return cells.scatter_to_rows(parse_times(cells, 0, None, f"{cells.name}=skip among the node columns")[0])


def _drop_non_dates(cells: NodeColumn) -> NodeColumn:
    """Drop the cells without a digit, such as "tba", with a warning."""
    has_digit = cells.series.str.contains(r"\d").to_numpy()
    if len(invalid_indices := np.flatnonzero(~has_digit)):
        location, cell = cells.format_location(int(invalid_indices[0])), cells.series[int(invalid_indices[0])]
        log.warning(
            "%s: %r is not a date, so it counts as missing; cells like it: %d", location, cell, len(invalid_indices)
        )
    return cells.select_cells(has_digit)


def _matches_time_format(cells: NodeColumn, time_format: str) -> bool:
    return bool(np.isfinite(parse_formatted_times([cells.series[0]], time_format))[0])


def extract_vectors(cells: NodeColumn) -> np.ndarray:
    """Return a float32 array of shape (row count, vector length), with NaN rows for missing vectors.

    Raise `LocationError` if the lengths differ, or a vector is neither entirely finite nor entirely NaN.
    """
    cells = cells.drop_placeholders()
    if not cells.n_rows:
        return cells.scatter_to_rows(np.empty((0, 1), np.float32))
    lists = cells.series
    if not isinstance(lists.dtype, pl.List):
        lists = lists.cast(pl.String).str.extract_all(VECTOR_ITEM)
    lengths = lists.list.len().to_numpy()
    is_nonempty = lengths > 0
    width = int(lengths[is_nonempty.argmax()])
    if len(invalid_indices := np.flatnonzero(is_nonempty & (lengths != width))):
        raise LocationError(
            cells.format_location(invalid_indices[0]),
            f"the vector has {lengths[invalid_indices[0]]} numbers, expected {width} as in the first",
        )
    numbers = lists.filter(is_nonempty).explode().cast(pl.Float32, strict=False).to_numpy().reshape(-1, width)
    vectors = scatter_rows(numbers, np.flatnonzero(is_nonempty), len(lists))
    is_valid = np.isfinite(vectors).all(axis=1) | np.isnan(vectors).all(axis=1)
    if not is_valid.all():
        raise LocationError(
            cells.format_location(int(is_valid.argmin())), "the vector has a component that is not a finite number"
        )
    return cells.scatter_to_rows(vectors)
