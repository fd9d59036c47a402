"""The options that are passed to the readers, and the result that describes how an input was interpreted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from arcvec.errors import SettingError, check_integer, format_option
from arcvec.graph.graph import Graph
from arcvec.io.table import ColumnOptions

# Takes the first rows, the cells of the comment above them, and the column count.
# Returns the number of title rows, and the column names or None.
HeaderFinder = Callable[[list[list[str]], list[str], int], tuple[int, list[str] | None]]


@dataclass(frozen=True)
class ReadOptions(ColumnOptions):
    """`ColumnOptions` plus the options for parsing files. `read_graph` documents the public fields."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip: int | None = None
    header_finder: HeaderFinder | None = None  # replaces header detection for a table that is not an edge list

    def __post_init__(self) -> None:
        if self.delimiter is not None and (not self.delimiter or set(self.delimiter) & set('"\n\r')):
            raise SettingError(
                f"{format_option('delimiter')} cannot be empty, a quote or a newline: {self.delimiter!r}"
            )
        if self.skip is not None:
            check_integer("skip", self.skip, minimum=0)
        threshold = self.rating_threshold
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise SettingError(f"{format_option('rating_threshold')} must be a finite number, not {threshold!r}")

    @property
    def selected_names(self) -> list[str]:
        """The columns that are selected by name instead of by number."""
        selectors = self.get_selected_columns().values()
        return [selector for selector in selectors if isinstance(selector, str) and not selector.isdecimal()]


@dataclass
class ReadResult:
    """A graph, and metadata about how its input was read."""

    graph: Graph
    format: str
    first_edge: tuple[Any, Any] | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the label of the column or attribute, by role
    ignored_columns: list[str] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)  # row counts, by cause
    input_schema: dict[str, Any] = field(default_factory=dict)  # an `InputSchema` as JSON values, for `read_new_edges`
    node_column_roles: dict[str, dict[str, str]] = field(default_factory=dict)  # each column's role, by node table
    unused_values: list[str] = field(default_factory=list)  # see `Edges.unused_values`

    def count_skipped_rows(self) -> dict[str, int]:
        """Return the nonzero counts, by cause, of the rows dropped during parsing and during graph construction."""
        dropped = self.graph.dropped_counts
        counts = {
            "self-loops": dropped.self_loops,
            "zero weights": dropped.zero_weights,
            "repeated edges": dropped.duplicates,
        }
        return {cause: count for cause, count in (self.skipped | counts).items() if count}
