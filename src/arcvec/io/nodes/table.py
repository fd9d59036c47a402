"""Convert a parsed node table to `Nodes`: ids, names and attribute arrays.

`reader.py` calls this for each table. `ids.py` finds the id column, `columns.py` infers the other columns' roles,
and `cells.py` converts the values.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from arcvec.errors import InputError, format_option
from arcvec.graph.attributes import ATTRIBUTE_KINDS, format_attribute_key, has_value
from arcvec.graph.id_indexing import index_ids
from arcvec.graph.ids import IdMap, as_text
from arcvec.graph.nodes import Nodes
from arcvec.graph.time_units import parse_times
from arcvec.io.detection.columns import INDEX_NAMES
from arcvec.io.nodes.cells import NodeColumn, extract_dates, extract_numbers, extract_texts, extract_vectors
from arcvec.io.nodes.columns import find_name_column, infer_column_kind, is_timestamp_column, resolve_column_roles
from arcvec.io.nodes.ids import find_id_column, resolve_ids
from arcvec.io.nodes.keys import JoinKeys
from arcvec.io.table import LocationError, NoRowsError, Table
from arcvec.utils.progress import log

NUMBERED_NAME = re.compile(r"(.*?)[ _.]?\d+")
MIN_ROWS_WITH_FOOTER = 4  # in a shorter table, the last row is never treated as a footer
MIN_VECTOR_COLUMNS = 8  # this many numeric columns with names such as x0, x1, ... are joined into one vector


@dataclass(frozen=True)
class NodeTableSpec:
    """The context for reading one node table: the graph that it describes, and the user's options."""

    graph_ids: IdMap
    selected_roles: Mapping[str, str | None] = field(default_factory=dict)  # specified by the user, by column name
    # The kinds of the graph's existing attributes, by column name.
    known_kinds: Mapping[str, str] = field(default_factory=dict)
    time_format: str | None = None
    known_columns_only: bool = False  # drop attributes outside `known_kinds`, unless there are `selected_roles`
    keys: JoinKeys = field(default_factory=lambda: JoinKeys("source"))
    is_update: bool = False


def convert_table_to_nodes(table: Table, spec: NodeTableSpec) -> tuple[Nodes, dict[str, str]]:
    """Return the nodes sorted by id, and the role of each column by name."""
    if not table.n_rows:
        raise NoRowsError("it holds no rows")
    columns = [NodeColumn.from_table(table, index) for index in range(table.n_columns)]
    roles = resolve_column_roles(table, spec.selected_roles)
    id_index = next((index for index, role in roles.items() if role == "id"), None)
    if id_index is None:
        id_index = find_id_column(columns, spec.graph_ids, spec.known_kinds, spec.keys, spec.is_update)
    roles[id_index] = "id"
    if _has_footer_row(columns[id_index], spec.graph_ids):
        log.warning("%s is skipped as a footer", columns[id_index].format_location(columns[id_index].n_rows - 1))
        columns = [cells.truncate_at_row(int(columns[id_index].rows[-1])) for cells in columns]
    _apply_declared_kinds(columns, roles)
    _check_unique_names([cells.name for cells, role in zip(columns, roles.values(), strict=True) if role != "skip"])
    resolved_roles = _infer_missing_roles(columns, roles, spec.known_kinds, has_header=table.names is not None)

    names, attributes, column_roles = None, {}, {}
    for cells, role in zip(columns, resolved_roles, strict=True):
        kind = "number" if role == "time" else role
        if cells.name or cells.n_rows:
            column_roles[cells.name or "row labels"] = kind
        if role == "name":
            names = extract_texts(cells)
        elif kind in ATTRIBUTE_KINDS:
            values = _extract_column_values(cells, role, spec.time_format)
            if has_value(values).any():
                attributes[format_attribute_key(kind, cells.name)] = values
    _join_numbered_columns(attributes, column_roles)
    if spec.known_columns_only and not spec.selected_roles:
        attributes = _filter_known_attributes(attributes, spec.known_kinds)

    ids, order = _extract_sorted_ids(columns, id_index, spec.graph_ids)
    attributes = {key: values[order] for key, values in attributes.items()}
    return Nodes(ids, names=None if names is None else names[order], attributes=attributes), column_roles


def _has_footer_row(ids: NodeColumn, graph_ids: IdMap) -> bool:
    """Return whether only the last id is non-numeric, such as "Total", which would turn all integer ids into text."""
    if graph_ids.is_text or ids.series.dtype != pl.String or ids.n_rows < MIN_ROWS_WITH_FOOTER:
        return False
    is_non_numeric = ids.series.cast(pl.Float64, strict=False).is_null()
    return bool(is_non_numeric[-1]) and is_non_numeric.sum() == 1


def _apply_declared_kinds(columns: list[NodeColumn], roles: dict[int, str | None]) -> None:
    """Apply headers such as `category:year`, which `split` writes: set the role and strip the prefix, in place."""
    for index, cells in enumerate(columns):
        kind, _, name = cells.name.partition(":")
        if kind in ATTRIBUTE_KINDS and name:
            roles[index] = roles[index] or kind
            cells.names = [name]


def _check_unique_names(names: list[str]) -> None:
    if duplicates := [name for index, name in enumerate(names) if name not in INDEX_NAMES and name in names[:index]]:
        raise InputError(f"two columns are called {duplicates[0]!r}: rename one")


def _infer_missing_roles(
    columns: list[NodeColumn],
    specified_roles: Mapping[int, str | None],
    known_kinds: Mapping[str, str],
    has_header: bool,
) -> list[str]:
    """Return each column's role. Where `specified_roles` has None, use `known_kinds`, or else infer the role.

    A column is inferred as the "date" only if there is none yet. Further date columns get the role "time".
    """
    roles = dict(specified_roles)
    for index, cells in enumerate(columns):
        if roles[index] not in ("id", "skip") and not cells.n_rows:
            roles[index] = "skip (empty)"
        elif roles[index] is None and cells.name in INDEX_NAMES:
            roles[index] = "skip"
        elif roles[index] is None:
            roles[index] = known_kinds.get(cells.name)
        if roles[index] == "number" and is_timestamp_column(cells):
            roles[index] = "time"
    unresolved_columns = {index: columns[index] for index, role in roles.items() if role is None}
    if "name" not in roles.values() and (name_index := find_name_column(unresolved_columns, has_header)) is not None:
        roles[name_index] = "name"
    for index, cells in unresolved_columns.items():
        kind = roles[index] or infer_column_kind(cells, has_header)
        roles[index] = "time" if kind == "date" and "date" in roles.values() else kind
    return [str(role) for role in roles.values()]


def _extract_column_values(cells: NodeColumn, role: str, time_format: str | None) -> np.ndarray:
    """Return the attribute array for `role`. A "time" column becomes numbers, with dates as seconds since 1970."""
    if role in ("date", "time"):
        dates = extract_dates(cells, time_format)
        return dates if role == "date" or dates.dtype.kind == "f" else parse_times(dates).values
    return {"number": extract_numbers, "vector": extract_vectors}.get(role, extract_texts)(cells)


def _join_numbered_columns(attributes: dict[str, np.ndarray], column_roles: dict[str, str]) -> None:
    """Replace numeric columns such as x0, x1, ... with one float32 vector attribute, in place in both arguments."""
    names_by_stem = defaultdict(list)
    for name, role in column_roles.items():
        if role == "number" and f"number:{name}" in attributes and (match := NUMBERED_NAME.fullmatch(name)):
            names_by_stem[match[1]].append(name)
    for stem, names in names_by_stem.items():
        # Names such as "column 3" are generated for a table without a header, and do not imply a vector.
        if len(names) < MIN_VECTOR_COLUMNS or stem == "column":
            continue
        vectors = np.column_stack([attributes.pop(f"number:{name}") for name in names]).astype(np.float32)
        vectors[~np.isfinite(vectors).all(axis=1)] = np.nan
        attributes[f"vector:{stem or 'vector'}"] = vectors
        for name in names:
            del column_roles[name]
        column_roles[f"{names[0]} to {names[-1]}"] = "vector"


def _filter_known_attributes(
    attributes: dict[str, np.ndarray], known_kinds: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Drop the attributes outside `known_kinds`, with a warning.

    An update must not implicitly add a column that was excluded from the model, such as the labels.
    """
    known_keys = {f"{kind}:{name}" for name, kind in known_kinds.items()}
    if skipped_names := [repr(key.partition(":")[2]) for key in attributes if key not in known_keys]:
        log.warning(
            "skipped %s, which the model lacks; %s adds columns",
            ", ".join(skipped_names),
            format_option("node_columns"),
        )
    return {key: values for key, values in attributes.items() if key in known_keys}


def _extract_sorted_ids(columns: list[NodeColumn], index: int, graph_ids: IdMap) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted ids of column `index`, and the table row of each.

    Rows without an id are skipped with a warning. A duplicate id raises `LocationError`.
    """
    cells = columns[index]
    lacks_id = np.zeros(cells.parent_table.n_rows, bool)
    for column in columns:
        lacks_id[column.rows] |= column.name not in INDEX_NAMES
    lacks_id[cells.rows] = False
    if lacks_id.any():
        first_location = cells.parent_table.format_location(int(lacks_id.argmax()))
        log.warning(
            "rows of the node table without an id, which are skipped: %d, from %s", lacks_id.sum(), first_location
        )
    if not cells.n_rows:
        raise NoRowsError("it holds no rows")
    resolved_ids = resolve_ids(cells, graph_ids)
    id_map, (id_indices,) = index_ids([resolved_ids])
    first_rows = np.unique(id_indices, return_index=True)[1]
    if len(id_map) < len(id_indices):
        duplicate_index = int(np.flatnonzero(first_rows[id_indices] != np.arange(len(id_indices)))[0])
        first_location = cells.parent_table.format_location(int(cells.rows[first_rows[id_indices[duplicate_index]]]))
        message = (
            f"the id {as_text(resolved_ids[duplicate_index])!r} is also on {first_location}: give each node one row"
        )
        raise LocationError(cells.format_location(duplicate_index), message)
    return id_map.values, cells.rows[first_rows]
