"""Read the files of `recommend --queries`, `score` and `classify`: ids, with optional relations and node types."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.graph.categories import encode_categories
from arcvec.graph.nodes import SIDES, Side
from arcvec.graph.roles import format_names
from arcvec.io.content import prefix_errors
from arcvec.io.detection.column_names import (
    NODE_TYPE_NAMES,
    RELATION_NAMES,
    SOURCE_TYPE_NAMES,
    TARGET_TYPE_NAMES,
    find_names,
    normalize_column_name,
)
from arcvec.io.detection.file_format import open_file
from arcvec.io.input_schema import InputSchema
from arcvec.io.nodes.references import read_pair_table, to_id_array
from arcvec.io.options import ReadOptions
from arcvec.io.table import LocationError, NoRowsError, Table
from arcvec.utils.escaping import unescape_formula
from arcvec.utils.files import PathLike

TYPE_NAMES_BY_SIDE = {"source": SOURCE_TYPE_NAMES, "target": TARGET_TYPE_NAMES}


@dataclass(frozen=True, eq=False)
class QueryTable:
    """The id columns of a file by side, and the indices in `table` of its relation and node type columns."""

    table: Table
    ids: dict[Side, np.ndarray]
    relation_index: int | None = None
    type_indices: dict[Side, int | None] = field(default_factory=dict)

    def parse_relations(self, known_names: Sequence[str]) -> np.ndarray | None:
        """Return each row's relation name, or None without such a column. It must be one of `known_names`."""
        return self._parse_names(self.relation_index, "relation", known_names)

    def parse_node_types(self, side: Side, known_names: Sequence[str]) -> np.ndarray | None:
        """Return the node type names of `ids[side]`, like `parse_relations`."""
        return self._parse_names(self.type_indices.get(side), "node type", known_names)

    def _parse_names(self, index: int | None, kind: str, known_names: Sequence[str]) -> np.ndarray | None:
        if index is None:
            return None
        column, known = encode_categories(self.table.columns[index], kind), set(known_names)
        # The code -1 of a missing cell selects the last name, which is empty.
        names = [name if name in known else unescape_formula(name) for name in (*column.names, "")]
        is_invalid = np.array([name not in known for name in names])[column.codes]
        if is_invalid.any():
            row = int(is_invalid.argmax())
            problem = f"the {kind} is empty or missing"
            if name := names[column.codes[row]]:
                problem = f"the model has no {kind} {name!r}; expected one of {format_names(known_names)}"
            raise LocationError(self.table.format_location(row), problem)
        return np.array(names, object)[column.codes]


def read_pair_queries(path: PathLike, options: ReadOptions) -> QueryTable:
    """Read a file of pairs, whose columns are detected like those of an edge file."""
    with prefix_errors(path):
        table, sources, targets, relation_index = read_pair_table(path, options)
    type_indices = {side: _find_column(table, TYPE_NAMES_BY_SIDE[side]) for side in SIDES}
    return QueryTable(table, {"source": sources, "target": targets}, relation_index, type_indices)


def read_node_queries(path: PathLike, side: Side) -> QueryTable:
    """Read a table whose header names the id column `side`. A file without rows gives no ids."""
    from arcvec.io.formats.table_files import parse_table  # Polars loads slowly

    options = ReadOptions(header=True)
    try:
        with prefix_errors(path):
            format, content, _ = open_file(path, options)
            table = parse_table(format, content, options, InputSchema())
            ids = to_id_array(table.get_required_column(_find_id_column(table, side), f"{side} id"))
    except NoRowsError:
        return QueryTable(Table(None, []), {side: np.empty(0, object)})
    relation_index = _find_column(table, RELATION_NAMES)
    type_index = _find_column(table, [*TYPE_NAMES_BY_SIDE[side], *NODE_TYPE_NAMES], relation_index)
    return QueryTable(table, {side: ids}, relation_index, {side: type_index})


def _find_id_column(table: Table, side: Side) -> int:
    names = list(map(normalize_column_name, table.names or ()))
    if side in names:
        return names.index(side)
    problem = f"expected a header with the column {side!r}, got {format_names(table.names or ()) or 'none'}"
    other_side, direction = ("target", "in") if side == "source" else ("source", "out")
    if other_side in names:
        problem += f"; {format_option('direction', direction)} queries the column {other_side!r}"
    raise InputError(problem)


def _find_column(table: Table, default_names: Sequence[str], excluded_index: int | None = None) -> int | None:
    return next((index for index in find_names(table.names or (), default_names) if index != excluded_index), None)
