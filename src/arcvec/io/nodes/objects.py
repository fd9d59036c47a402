"""Convert an in-memory node table (a data frame, mapping, array or sequence of rows) to a `Table`, for `reader.py`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.ids import IdMap, is_scalar_id
from arcvec.io.detection.column_names import ID_NAMES, is_id_name, normalize_column_name
from arcvec.io.objects import is_instance_by_name, open_object, to_array
from arcvec.io.table import ColumnOptions, Table

SUPPORTED_TABLES = "a path, a data frame, a mapping of columns, a mapping from ids, rows, or (ids, vectors)"


def open_node_object(data: Any, graph_ids: IdMap) -> Table:
    """Convert `data`, one of `SUPPORTED_TABLES`, to a table. A vector column may be a two-dimensional array.

    `graph_ids` distinguishes a mapping of columns from a mapping keyed by id, and validates a matrix without ids.
    """
    if is_instance_by_name(data, "pandas", "Series"):
        data = data.to_frame("name" if data.name is None else data.name)
    if is_instance_by_name(data, "pandas", "DataFrame"):
        return _convert_indexed_frame(data)
    if is_instance_by_name(data, "polars", "LazyFrame") or hasattr(type(data), "__arrow_c_stream__"):
        return _convert_node_frame(data)
    if isinstance(data, Mapping):
        return _convert_column_mapping(data) if _is_column_mapping(data, graph_ids) else _convert_id_mapping(data)
    if isinstance(data, tuple) and len(data) == 2 and getattr(data[1], "ndim", None) == 2:
        return _convert_column_mapping({"id": data[0], "vector": data[1]})
    if isinstance(data, np.ndarray) or is_instance_by_name(data, "torch", "Tensor"):
        return _convert_node_array(to_array(data), graph_ids)
    if isinstance(data, Sequence) and not isinstance(data, bytes):
        return _convert_node_rows(data)
    raise InputError(f"cannot make a node table of this {type(data).__name__}: expected {SUPPORTED_TABLES}")


def _convert_node_frame(frame: Any) -> Table:
    table = open_object(frame, ColumnOptions())
    assert isinstance(table, Table)
    return table


def _convert_indexed_frame(frame: Any) -> Table:
    """Convert a pandas frame, with its index levels as the first columns because they may hold the ids."""
    levels = [frame.index.get_level_values(level).to_series() for level in range(frame.index.nlevels)]
    columns = [*levels, *(column for _, column in frame.items())]
    names = [*(str(name or "") for name in frame.index.names), *map(str, frame.columns)]
    return Table(names, list(map(to_array, columns)))


def _is_column_mapping(data: Mapping[Any, Any], graph_ids: IdMap) -> bool:
    """Return whether `data` maps column names to columns, as opposed to node ids to values."""
    if not all(isinstance(key, str) for key in data):
        return False
    if any(is_scalar_id(value) or isinstance(value, Mapping) for value in data.values()):
        return False
    has_id_header = any(normalize_column_name(key) in ID_NAMES or is_id_name(key) for key in data)
    return has_id_header or bool((graph_ids.find_rows(list(data)) < 0).all())


def _convert_column_mapping(data: Mapping[str, Any]) -> Table:
    columns = [to_array(column) if hasattr(column, "__array__") else list(column) for column in data.values()]
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in zip(data, columns, strict=True))
        raise InputError(f"the columns must have the same length: {lengths}")
    return Table(list(data), columns)


def _convert_id_mapping(data: Mapping[Any, Any]) -> Table:
    """Convert a mapping from node ids to rows (as mappings), names, scalars or vectors."""
    values = list(data.values())
    if all(isinstance(value, Mapping) for value in values):
        return _convert_node_rows([{**row, "id": node} for node, row in data.items()])
    if any(isinstance(value, str) for value in values):
        return Table(["id", "name"], [list(data), values])
    return Table(["id", "value" if all(map(is_scalar_id, values)) else "vector"], [list(data), values])


def _convert_node_array(array: np.ndarray, graph_ids: IdMap) -> Table:
    """Convert an array. Row i of a numeric matrix is the vector of the node whose id is i."""
    if array.dtype.names:
        return _convert_column_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return _convert_node_rows(array.tolist())
    if graph_ids.is_text or graph_ids.values[0] < 0 or graph_ids.values[-1] >= len(array):
        raise InputError(f"the graph's ids are not indices of this array's {len(array):,} rows: pass (ids, vectors)")
    return Table(["id", "vector"], [np.arange(len(array)), array])


def _convert_node_rows(rows: Sequence[Any]) -> Table:
    """Convert rows that are all mappings, all ids, or all sequences of the same length."""
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return Table(list(map(str, keys)), [[row.get(key) for row in rows] for key in keys])
    if all(map(is_scalar_id, rows)):
        return Table(["id"], [list(rows)])
    if any(map(is_scalar_id, rows)) or len(set(map(len, rows))) > 1:
        raise InputError("the rows differ in length")
    return Table(None, [list(column) for column in zip(*rows, strict=True)])
