"""`Table`, the format-independent form of tabular input, with the column samples and options used to assign roles."""

import re
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, Self

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.id_indexing import is_missing, is_polars_series
from arcvec.graph.ids import as_text
from arcvec.graph.roles import RelationNames
from arcvec.graph.schema import Schema

TYPE_ROLES = "source_type", "target_type"
RELATIONAL_ROLES = "relation", "rating", *TYPE_ROLES
OPTIONAL_ROLES = "weight", "time", *RELATIONAL_ROLES  # each is a field of `ColumnOptions` that selects a column
SAMPLED_CELLS = 4000  # the maximum number of cells in a `ColumnSample` of a table
SQL_NULL = "\\N"  # in the text dumps of MySQL, PostgreSQL and Hive
NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\.\d+)([eE][-+]?\d+)?")
FRACTION = re.compile(r"-?\d*\.\d*[1-9]")
TIMESTAMP = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}\b|\d\d?:\d\d(:\d\d)?$")


class NoRowsError(InputError):
    """The input is valid but contains no data rows."""


class LocationError(InputError):
    """An input error whose message starts with a location, such as "line 7"."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True)
class ColumnOptions:
    """The options for converting a table's columns to edges. `read_graph` documents the fields."""

    source: str | int | None = None
    target: str | int | None = None
    weight: str | int | bool | None = None
    time: str | int | bool | None = None
    undirected: bool = False
    bipartite: bool | None = None
    time_format: str | None = None
    _: KW_ONLY
    skip_missing_ids: bool = False
    relation: str | int | bool | None = None
    rating: str | int | bool | None = None
    source_type: str | int | bool | None = None
    target_type: str | int | bool | None = None
    rating_threshold: float | None = None
    predict: RelationNames = None
    negative: RelationNames = None
    model_schema: Schema | None = None  # in an update; it supplies the rating threshold and the relations' names

    def get_selected_columns(self) -> dict[str, str | int]:
        """Return the name or number of each column that is selected explicitly, by role."""
        selectors = {role: getattr(self, role) for role in ("source", "target", *OPTIONAL_ROLES)}
        return {role: selector for role, selector in selectors.items() if not isinstance(selector, bool | None)}


@dataclass
class ColumnSample:
    """Evenly spaced cells of a column, as strings, for inferring its type. A missing cell is the empty string."""

    cells: list[str]

    @cached_property
    def distinct_values(self) -> set[str]:
        return set(self.cells) - {""}

    @cached_property
    def is_numeric(self) -> bool:
        return bool(self.distinct_values) and all(map(NUMBER.fullmatch, self.distinct_values))

    @cached_property
    def is_temporal(self) -> bool:
        return bool(self.distinct_values) and all(map(TIMESTAMP.match, self.distinct_values))

    @property
    def is_text(self) -> bool:
        return bool(self.distinct_values) and not self.is_numeric and not self.is_temporal

    @property
    def numbers(self) -> np.ndarray:
        return np.array([cell.replace(",", ".") or "nan" for cell in self.cells], float)

    @property
    def is_dates_or_fractions(self) -> bool:
        return self.is_temporal or all(map(FRACTION.fullmatch, self.cells))

    @cached_property
    def may_be_ids(self) -> bool:
        """False if the column has missing cells, or holds dates, fractions or row numbers."""
        if "" in self.cells or self.is_dates_or_fractions:
            return False
        if not self.is_numeric or self.cells[0] not in ("0", "1"):
            return True
        differences = {current - previous for previous, current in pairwise(self.numbers)}
        return len(differences) > 1 or min(differences, default=0) <= 0

    def compute_jaccard(self, other: "ColumnSample") -> float:
        """Return the Jaccard similarity of the two samples' distinct values."""
        shared_count = len(self.distinct_values & other.distinct_values)
        return shared_count / max(1, len(self.distinct_values | other.distinct_values))


@dataclass
class Table:
    """Columns of equal length: Polars series if they come from a file, and otherwise any sequences."""

    names: list[str] | None
    columns: list[Any]
    format: str = "table"
    separator: str | None = None  # set only for delimited text
    skipped: dict[str, int] = field(default_factory=dict)  # row counts, by cause
    row_indices: np.ndarray | None = None  # each row's index in the input, if some rows were dropped
    key_columns: range = range(0)  # appended from a pandas index or from the directory names of a Hive partition
    is_positional: bool = False  # the ids are row indices, so every smaller index is a node too
    _samples: dict[int, ColumnSample] = field(default_factory=dict, repr=False)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def n_rows(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def format_location(self, row: int) -> str:
        return f"row {self.get_input_row(row) + 1:,}"

    def get_input_row(self, row: int) -> int:
        return row if self.row_indices is None else int(self.row_indices[row])

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return the rows where `mask` is true. Error messages still give their locations in the input."""
        row_indices = np.flatnonzero(mask) if self.row_indices is None else self.row_indices[mask]
        columns = [_filter_column(column, mask) for column in self.columns]
        return replace(self, columns=columns, row_indices=row_indices, _samples={})

    def describe_missing_cell(self, index: int, role: str, mask: np.ndarray) -> str:
        """Return the error message for the first cell of column `index` where `mask` is true."""
        cell = self.columns[index][int(mask.argmax())]
        return f"the {role} is empty or missing" + (f" (the null marker {cell})" if _format_cell(cell) else "")

    def get_required_column(self, index: int, role: str) -> Any:
        """Return a column that must have no empty cell. Text tables override this to check it and report the line."""
        return self.columns[index]

    def sample_column(self, index: int) -> ColumnSample:
        """Return a cached sample of column `index`."""
        if index not in self._samples:
            cells = self.columns[index][:: 1 + self.n_rows // SAMPLED_CELLS]
            cells = cells.to_list() if is_polars_series(cells) else cells
            is_int_or_str = set(map(type, cells)) <= {int, str}
            self._samples[index] = ColumnSample(list(map(str if is_int_or_str else _format_cell, cells)))
        return self._samples[index]

    def get_first_edge(self, source: int, target: int) -> tuple[str, str]:
        """Return the first row's cells in columns `source` and `target`, as strings."""
        return _format_cell(self.columns[source][0]), _format_cell(self.columns[target][0])


def _filter_column(column: Any, mask: np.ndarray) -> Any:
    if is_polars_series(column):
        return column.filter(mask)
    return column[mask] if isinstance(column, np.ndarray) else list(compress(column, mask))


def _format_cell(cell: Any) -> str:
    if is_missing(cell):
        return ""
    return repr(cell) if isinstance(cell, bytes) else as_text(cell)
