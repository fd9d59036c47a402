"""Split the node tables of a graph with named node types into one table for each type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arcvec.errors import InputError
from arcvec.graph.attributes import ATTRIBUTE_KINDS
from arcvec.graph.categories import encode_categories
from arcvec.graph.id_indexing import is_polars_series
from arcvec.graph.nodes import Nodes
from arcvec.graph.roles import format_names
from arcvec.io.detection.column_names import NODE_TYPE_NAMES, find_names
from arcvec.io.table import LocationError, NoRowsError, Table


def is_type_mapping(data: Any, nodes: Nodes) -> bool:
    """Return whether `data` maps node types to tables, as opposed to column names or ids to values."""
    if not isinstance(data, Mapping) or not any(key in nodes.layout.names for key in data):
        return False
    return not find_names(list(map(str, data)), NODE_TYPE_NAMES) or all(key in nodes.layout.names for key in data)


def split_by_type(table: Table, type_names: tuple[str, ...]) -> dict[int, Table]:
    """Return the rows of each node type, by its index. The type column keeps its number, but is empty and unnamed."""
    if not table.n_rows:
        raise NoRowsError("it holds no rows")
    indices = find_names(table.names or (), NODE_TYPE_NAMES)
    if not indices and len(type_names) == 1:
        return {0: table}
    if not indices:
        raise InputError(f"the graph has the node types {format_names(type_names)}, so add a column named node_type")
    types = encode_categories(table.columns[indices[0]], "node type")
    if (types.codes < 0).any():
        raise LocationError(table.format_location(int(types.codes.argmin())), "the node type is empty or missing")
    tables = {}
    for code, name in enumerate(types.names):
        if name not in type_names:
            problem = f"no edge has the node type {name!r}; expected one of {format_names(type_names)}"
            raise LocationError(table.format_location(int((types.codes == code).argmax())), problem)
        rows = table.filter_rows(types.codes == code)
        names = [_strip_type_prefix(header, name) for header in rows.names or ()]
        columns = list(rows.columns)
        names[indices[0]], columns[indices[0]] = "", _clear_column(columns[indices[0]])
        tables[type_names.index(name)] = replace(rows, names=names, columns=columns)
    return tables


def _clear_column(column: Any) -> Any:
    return column.clear(len(column)) if is_polars_series(column) else [None] * len(column)


def _strip_type_prefix(header: str, type_name: str) -> str:
    """Return `text:title` for `text:item.title`, which `split` writes, if `type_name` is "item"."""
    kind, _, name = header.partition(":")
    return f"{kind}:{name.removeprefix(type_name + '.')}" if kind in ATTRIBUTE_KINDS and name else header
