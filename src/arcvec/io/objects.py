"""Convert in-memory objects, such as data frames, arrays and other libraries' graphs, to a `Table` or to `Edges`.

An object of an unsupported type is rejected, and is never iterated.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_text, is_scalar_id
from arcvec.graph.ratings import drop_superseded_ratings
from arcvec.io.detection.column_checks import MAX_EDGE_COLUMNS, format_edge
from arcvec.io.detection.column_names import find_named_pairs
from arcvec.io.detection.columns import select_edge_columns
from arcvec.io.edge_columns import Edges, check_no_column_options, convert_attributed_edges, convert_table_to_edges
from arcvec.io.missing_ids import drop_missing_ids
from arcvec.io.relation_columns import parse_category_column, parse_rating_column
from arcvec.io.table import ColumnOptions, NoRowsError, Table
from arcvec.io.two_mode import MODE_ATTRIBUTE, apply_node_modes
from arcvec.utils.forks import is_polars_inherited

SUPPORTED_INPUTS = "a path, pairs of ids, a data frame, a SciPy sparse matrix, or a NetworkX, igraph or PyG graph"
TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def to_graph(data: Any) -> Graph:
    """Convert any object that `read_graph` takes, with the default options.

    >>> to_graph([("a", "b"), ("b", "c")])
    Graph(3 nodes, 2 edges)
    """
    if isinstance(data, Graph):
        return data
    if isinstance(data, str | os.PathLike):
        raise InputError(f"expected a graph, not a path: read it with arcvec.read_graph({str(data)!r})")
    options = ColumnOptions()
    return drop_superseded_ratings(convert_edge_object(data, options).to_graph(options))


def convert_edge_object(data: Any, options: ColumnOptions) -> Edges:
    """Return the edges of an in-memory object, with the columns that `options` or their names select."""
    edges = open_edge_object(data, options)
    if isinstance(edges, Edges):
        return edges
    columns = select_edge_columns(edges, options)
    return convert_table_to_edges(drop_missing_ids(edges, columns, options), columns, options.time_format)


def open_edge_object(data: Any, options: ColumnOptions) -> Edges | Table:
    """Call `open_object`, and append the levels of a pandas index as additional columns."""
    from arcvec.io import typed_objects  # it converts each group of edges with this module

    if typed_objects.is_typed_object(data):
        return typed_objects.convert_typed_object(data, options)
    if is_instance_by_name(data, "pandas", "MultiIndex"):
        data = data.to_frame(index=False, allow_duplicates=True)
    elif (
        is_instance_by_name(data, "pandas", "Series")
        and _get_index_levels(data)
        and all(map(is_scalar_id, data.head(1)))
    ):
        data = data.to_frame("weight" if data.name is None and data.index.nlevels > 1 else data.name)
    table = open_object(data, options)
    if isinstance(table, Table) and is_instance_by_name(data, "pandas", "DataFrame"):
        _append_index_levels(table, data)
    return table


def _get_index_levels(data: Any) -> dict[int, Any]:
    """Return the names of the index levels that hold data, by level. A single unnamed level only labels the rows."""
    return {level: name for level, name in enumerate(data.index.names) if name is not None or data.index.nlevels > 1}


def _append_index_levels(table: Table, frame: Any) -> None:
    """Append the index levels of `frame` to `table`. They come last, so that the other columns keep their numbers."""
    levels = {level: name for level, name in _get_index_levels(frame).items() if name not in (table.names or ())}
    if table.names or any(isinstance(name, str) for name in levels.values()):
        level_names = [f"level_{level}" if name is None else str(name) for level, name in levels.items()]
        table.names = [*map(str, frame.columns), *level_names]
    table.key_columns = range(table.n_columns, table.n_columns + len(levels))
    table.columns += [_convert_pandas_column(frame.index.get_level_values(level).to_series()) for level in levels]


def open_object(data: Any, options: ColumnOptions) -> Edges | Table:
    """Return `Edges` for a graph object, or a `Table` whose column roles are not yet selected for tabular data."""
    if is_instance_by_name(data, "networkx", "Graph"):
        return _from_networkx(data, options)
    if is_instance_by_name(data, "igraph", "Graph"):
        return _from_igraph(data, options)
    if is_instance_by_name(data, "torch_geometric.data", "Data"):
        return _from_pyg(data, options)
    if is_instance_by_name(data, "scipy.sparse", "sparray") or is_instance_by_name(data, "scipy.sparse", "spmatrix"):
        return _from_sparse(data, options)
    if is_instance_by_name(data, "torch", "Tensor"):
        return _convert_tensor(data)
    if isinstance(data, np.ndarray):
        return _convert_edge_array(np.asarray(data), options)
    if is_instance_by_name(data, "pandas", "DataFrame"):
        names = None if all(isinstance(name, int) for name in data.columns) else list(map(str, data.columns))
        return Table(names, [_convert_pandas_column(column) for _, column in data.items()])
    if is_instance_by_name(data, "pandas", "Series") or is_instance_by_name(data, "pandas", "Index"):
        return _convert_edge_rows(data.tolist(), options)
    if is_instance_by_name(data, "polars", "LazyFrame") or hasattr(type(data), "__arrow_c_stream__"):
        return _convert_arrow_stream(data)
    if isinstance(data, Mapping) and find_named_pairs(names := list(map(str, data))):
        return _convert_columns(names, list(data.values()))
    is_edge_view = type(data).__module__ == "networkx.classes.reportviews"
    if is_edge_view or (isinstance(data, Sequence | Set | Iterator) and not isinstance(data, bytes)):
        return _open_sequence(data, options)
    raise InputError(f"cannot build a graph from this {type(data).__name__}: expected {SUPPORTED_INPUTS}")


def is_instance_by_name(data: Any, module: str, name: str) -> bool:
    """Test `isinstance` without importing `module`: if it is not imported yet, `data` cannot be of its type."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def to_array(column: Any) -> np.ndarray:
    if is_instance_by_name(column, "torch", "Tensor"):
        return np.from_dlpack(column.detach().cpu().contiguous())
    return _convert_pandas_column(column) if is_instance_by_name(column, "pandas", "Series") else np.asarray(column)


def _convert_pandas_column(column: Any) -> np.ndarray:
    if column.dtype.kind == "M":
        return column.to_numpy("datetime64[us]")  # converted to UTC if it has a time zone
    return column.to_numpy(object, na_value=None) if column.hasnans else column.to_numpy()


@contextmanager
def ignore_time_zone_errors() -> Iterator[None]:
    """Stop Polars from panicking on a time zone such as +05:30. The zone is irrelevant: Arrow stores times in UTC."""
    is_set = TIME_ZONE_VARIABLE in os.environ
    os.environ.setdefault(TIME_ZONE_VARIABLE, "1")
    try:
        yield
    finally:
        if not is_set:
            os.environ.pop(TIME_ZONE_VARIABLE, None)


def convert_polars_frame(frame: Any, format: str = "table") -> Table:
    """Convert a Polars frame, with times in UTC. After a fork, where Polars is unusable, the columns become lists."""
    if is_polars_inherited():
        return Table(frame.columns, [column.to_list() for column in frame.get_columns()], format)
    import polars as pl

    in_utc = pl.selectors.datetime(time_zone="*").dt.epoch("us").cast(pl.Datetime("us"))
    return Table(frame.columns, frame.with_columns(in_utc).get_columns(), format)


def _convert_arrow_stream(data: Any) -> Table:
    if is_instance_by_name(data, "polars", "DataFrame"):
        return convert_polars_frame(data)
    if is_polars_inherited():
        raise InputError(f"Polars cannot read a {type(data).__name__} after a fork: pass a path, or a data frame")
    import polars as pl

    with ignore_time_zone_errors():
        return convert_polars_frame(data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data))


def _convert_columns(names: list[str] | None, columns: Sequence[Any]) -> Table:
    columns = [list(column) if isinstance(column, list | tuple | range) else to_array(column) for column in columns]
    if any(getattr(column, "ndim", 1) != 1 for column in columns) or len(set(map(len, columns))) > 1:
        raise InputError("expected one-dimensional columns of the same length")
    return Table(names, columns)


def _convert_tensor(tensor: Any) -> Table:
    """Convert a dense PyTorch tensor. One of shape (2, m) is an `edge_index`, except that (2, 2) is ambiguous."""
    if tensor.layout != sys.modules["torch"].strided:
        raise InputError("pass a sparse tensor's indices, or the matrix as SciPy sparse")
    array = to_array(tensor)
    if array.shape == (2, 2):
        raise _create_orientation_error(array)
    if array.ndim != 2 or len(array) != 2:
        return _convert_edge_array(array, ColumnOptions())
    return Table(None, list(array), is_positional=array.dtype.kind in "iu" and bool(array.min(initial=0) >= 0))


def _convert_edge_array(array: np.ndarray, options: ColumnOptions) -> Table:
    """Convert a structured array, or a 2-D array with one edge per row or per column."""
    if array.dtype.names and array.ndim == 1:
        return Table(list(array.dtype.names), [array[name] for name in array.dtype.names])
    if not array.size:
        raise NoRowsError("expected pairs of ids, and found none")
    if array.ndim != 2:
        raise InputError(f"an array of edges has the shape (m, 2) or (2, m), not {array.shape}")
    return Table(None, list(array if _is_column_oriented(array, options) else array.T))


def _is_column_oriented(rows: Any, options: ColumnOptions) -> bool:
    """Return whether `rows` is one row of sources and one row of targets.

    Two rows of 3 to `MAX_EDGE_COLUMNS` cells could also be two edges, and raise unless `options` resolves that.
    """
    if len(rows) != 2 or len(rows[0]) <= 2 or options.source is not None or isinstance(rows[0], tuple):
        return False
    if len(rows[0]) <= MAX_EDGE_COLUMNS and not _has_value_options(options):
        raise _create_orientation_error(rows)
    return len(rows[0]) > MAX_EDGE_COLUMNS


def _has_value_options(options: ColumnOptions) -> bool:
    """Return whether `options` imply that an edge has more than two cells."""
    has_selected_values = bool(options.get_selected_columns().keys() - {"source", "target"})
    return has_selected_values or options.weight is not None or options.time is not None


def _create_orientation_error(rows: Any) -> InputError:
    column_edge, row_edge = format_edge([rows[0][0], rows[1][0]]), format_edge(rows[0][:2])
    return InputError(
        f"two short rows can be read in two ways. "
        f"The first edge is {column_edge} if they are the sources and the targets: "
        f"pass {{'source': rows[0], 'target': rows[1]}}; or {row_edge} if each is an edge: pass a list of tuples"
    )


def _open_sequence(data: Any, options: ColumnOptions) -> Edges | Table:
    """Convert an iterable of NetworkX edge triples, of columns, or of edge rows."""
    items = list(data)
    if items and all(isinstance(item, tuple) and len(item) == 3 and isinstance(item[2], dict) for item in items):
        return convert_attributed_edges("NetworkX", items, options, ("weight",))
    if len(items) > 1 and all(hasattr(item, "to_numpy") for item in items[:2]) and len(items) <= MAX_EDGE_COLUMNS:
        return _convert_columns(None, items)  # pandas, Polars or Arrow columns
    is_pair_of_columns = isinstance(data, tuple) and len(items) == 2 and all(map(_is_column, items))
    if is_pair_of_columns and len(items[0]) == len(items[1]) == 2:
        raise _create_orientation_error([to_array(item) for item in items])
    if is_pair_of_columns and not _has_value_options(options):
        return _convert_columns(None, items)
    return _convert_edge_rows(items, options)


def _is_column(item: Any) -> bool:
    return isinstance(item, list | range) or getattr(item, "ndim", None) == 1


def _convert_edge_rows(rows: list[Any], options: ColumnOptions) -> Table:
    """Transpose `rows`, which are mappings or sequences of equal length, into a table."""
    if not rows:
        raise NoRowsError("expected pairs of ids, and found none")
    types = set(map(type, rows))
    if all(issubclass(row_type, Mapping) for row_type in types):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return Table(list(map(str, keys)), [[row.get(key) for row in rows] for key in keys])
    if not all(issubclass(row_type, Sequence) and not issubclass(row_type, str | bytes) for row_type in types):
        if not all(isinstance(row, tuple) or _is_column(row) for row in rows):
            raise InputError(f"expected pairs of ids, not {str(rows[0])[:40]!r}")
        rows = [row if isinstance(row, Sequence) else to_array(row) for row in rows]
    if len(set(map(len, rows))) > 1:
        raise InputError(f"expected pairs of ids, but the rows differ in length: {sorted(set(map(len, rows)))[:5]}")
    if _is_column_oriented(rows, options):
        return _convert_columns(None, rows)
    return Table(None, [[row[index] for row in rows] for index in range(len(rows[0]))])


def _from_sparse(matrix: Any, options: ColumnOptions) -> Edges:
    """Convert a SciPy adjacency matrix. A non-square matrix is bipartite: rows are sources, and columns are targets."""
    check_no_column_options(options)
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"an adjacency matrix must be real and 2-D, got dtype {matrix.dtype} and shape {matrix.shape}")
    entries = matrix.tocoo()
    if options.weight is False or entries.dtype == bool:
        edges = Edges("matrix", entries.row[entries.data != 0], entries.col[entries.data != 0])
    else:
        edges = Edges("matrix", entries.row, entries.col, entries.data)
    n_rows, n_columns = matrix.shape
    edges.nodes = np.arange(n_rows)
    edges.target_nodes = np.arange(n_columns) if n_rows != n_columns or options.bipartite else None
    return edges


def _from_networkx(graph: Any, options: ColumnOptions) -> Edges:
    ids = {node: as_text(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        raise InputError("two nodes of the NetworkX graph have the same string form, such as 7 and '7'; rename one")
    triples = [(ids[source], ids[target], attributes) for source, target, attributes in graph.edges(data=True)]
    edges = convert_attributed_edges("NetworkX", triples, options, ("weight",))
    edges.nodes, edges.undirected = list(ids.values()), not graph.is_directed()
    return apply_node_modes(edges, {ids[node]: mode for node, mode in graph.nodes(data=MODE_ATTRIBUTE)}, options)


def _from_igraph(graph: Any, options: ColumnOptions) -> Edges:
    """Convert an igraph graph. Ids are the `name` vertex attribute if it exists, and otherwise the vertex indices."""
    ids = graph.vs["name"] if "name" in graph.vs.attributes() else list(range(graph.vcount()))
    if None in ids or len(set(map(as_text, ids))) < len(ids):
        raise InputError("some vertices of the igraph graph share a name or have none; delete `name` to use numbers")
    triples = []
    for edge in graph.es:
        attributes = {name: value for name, value in edge.attributes().items() if value is not None}
        triples.append((ids[edge.source], ids[edge.target], attributes))
    edges = convert_attributed_edges("igraph", triples, options, ("weight",))
    edges.nodes, edges.undirected = ids, not graph.is_directed()
    modes = graph.vs["type"] if "type" in graph.vs.attributes() else []
    return apply_node_modes(edges, dict(zip(ids, modes, strict=False)), options)


def _from_pyg(data: Any, options: ColumnOptions) -> Edges:
    """Convert a PyTorch Geometric `Data`, whose row indices are all nodes."""
    if data.edge_index is None:
        raise InputError("this Data has no edge_index")
    edges = convert_pyg_edges(data, options)
    edges.nodes = np.arange(find_pyg_node_count(data, [edges.sources, edges.targets]))
    return edges


def find_pyg_node_count(store: Any, endpoints: list[np.ndarray]) -> int:
    """Return the node count that `store` declares, or else that `endpoints` imply. PyG would guess, with a warning."""
    if any(name in store for name in ("num_nodes", "x", "pos")):
        return int(store.num_nodes)
    return int(max(indices.max(initial=-1) for indices in endpoints)) + 1


def convert_pyg_edges(data: Any, options: ColumnOptions) -> Edges:
    """Convert a `Data` or an edge store. By default, weights are `edge_weight` and relations are `edge_type`."""
    check_no_column_options(options)

    def get_edge_attribute(role: str, name: Any) -> np.ndarray | None:
        if isinstance(name, bool | None):
            return None
        if name not in data or data[name].numel() != data.num_edges:
            raise InputError(f"{format_option(role, name)} must name an attribute with one number for each edge")
        return to_array(data[name]).ravel()

    use_default_weight = options.weight in (None, True) and "edge_weight" in data
    weights = get_edge_attribute("weight", "edge_weight" if use_default_weight else options.weight)
    sources, targets = to_array(data.edge_index)
    edges = Edges("PyG", sources, targets, weights, get_edge_attribute("time", options.time))
    relation = "edge_type" if options.relation in (None, True) and "edge_type" in data else options.relation
    if (relations := get_edge_attribute("relation", relation)) is not None:
        edges.columns["relation"] = str(relation)
        edges.relations = parse_category_column(Table([str(relation)], [relations]), 0, "relation")
    if (ratings := get_edge_attribute("rating", options.rating)) is not None:
        edges.columns["rating"] = str(options.rating)
        edges.ratings, _ = parse_rating_column(Table([str(options.rating)], [ratings]), 0, None)
    return edges
