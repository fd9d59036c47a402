"""Write a graph's edges and node tables so that `read_graph` restores them unchanged."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from arcvec.graph.attributes import has_value
from arcvec.graph.events import MIN_WEIGHT, EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes, Side
from arcvec.graph.rankings import to_frame
from arcvec.graph.relations import get_event_relations
from arcvec.io.writers.tables import open_parquet_output, write_table
from arcvec.utils.chunking import split_range
from arcvec.utils.files import PathLike

ROWS_PER_CHUNK = 1 << 20
ENDPOINT_HEADER, BIPARTITE_HEADER = ("source", "target"), ("user", "item")


def write_edges(graph: Graph, path: PathLike) -> None:
    """Write one row per event, and one per isolated node and per relation without edges."""
    write_events(graph, _append_placeholder_rows(graph, graph.to_events()), path)


def write_events(graph: Graph, events: EdgeEvents, path: PathLike, with_relations: bool = True) -> None:
    """Write `events`, whose endpoints are rows of `graph`, with the columns of its relations and node types."""
    columns = {"weight": events.weights, "time": events.times}
    if graph.schema.has_named_relations and with_relations:
        codes = np.zeros(len(events.sources), np.int16) if events.relations is None else events.relations
        columns["relation"] = np.array(graph.relations, object)[codes]
    if graph.nodes.has_named_types:
        columns["source_type"], columns["target_type"] = map(graph.nodes.get_type_names, events[:2])
    value_columns = {name: values for name, values in columns.items() if values is not None}
    _write_edge_table(
        graph.nodes.get_ids(slice(None), None) if graph.nodes.has_named_types else graph.ids,
        events.sources,
        events.targets,
        path,
        BIPARTITE_HEADER if graph.bipartite else ENDPOINT_HEADER,
        value_columns,
    )


def _append_placeholder_rows(graph: Graph, events: EdgeEvents) -> EdgeEvents:
    """Append rows that add an isolated node or an unused relation but no edge: self-loops, or else of weight 0."""
    nodes = graph.nodes
    id_spaces, first_rows = np.unique(nodes.id_spaces, return_index=True)
    first_row_by_space = dict(zip(id_spaces.tolist(), first_rows.tolist(), strict=True))
    # One template row (source, target, relation) for each relation and pair of id spaces that the schema declares.
    templates = [
        (first_row_by_space[source], first_row_by_space[target], index)
        for index, relation in enumerate(graph.schema.relations)
        for source, target in (relation.endpoint_types if nodes.has_separate_ids else [(0, 0)])
        if source in first_row_by_space and target in first_row_by_space
    ]
    template_rows = np.array(templates, np.int32).T
    batches = []
    if graph.schema.is_heterogeneous:
        relations = get_event_relations(graph)
        keys = [_encode_edge_types(nodes, *columns) for columns in (template_rows, (*events[:2], relations))]
        batches.append(template_rows[:, np.flatnonzero(~np.isin(keys[0], keys[1]))])
    isolated_rows = np.flatnonzero(graph.is_isolated(np.arange(graph.n_nodes)))
    for id_space, first_row in first_row_by_space.items():
        rows = isolated_rows[nodes.id_spaces[isolated_rows] == id_space]
        for template in [template for template in templates if first_row in template[:2]][:1]:
            endpoints = [rows if row == first_row else np.full(len(rows), row) for row in template[:2]]
            batches.append(np.array([*endpoints, np.full(len(rows), template[2])], np.int32))
    sources, targets, relations = np.hstack(batches)
    if (sources != targets).any() and events.weights is None:
        # The weights of a timed edge's events are summed, so repeats get a weight too small to change the sum.
        is_repeat = (np.diff(events.sources, prepend=-1) == 0) & (np.diff(events.targets, prepend=-1) == 0)
        events = events._replace(weights=np.where(is_repeat & (events.times is not None), MIN_WEIGHT, 1))
    weights, times = (None if column is None else np.zeros(len(sources), column.dtype) for column in events[2:4])
    return (
        EdgeEvents.concatenate([events, EdgeEvents(sources, targets, weights, times, relations.astype(np.int16))])
        if len(sources)
        else events
    )


def _encode_edge_types(nodes: Nodes, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Return one integer for each (relation, source id space, target id space)."""
    return (relations.astype(np.int32) << 8 | nodes.id_spaces[sources]) << 8 | nodes.id_spaces[targets]


def write_pairs(ids: np.ndarray, sources: np.ndarray, targets: np.ndarray, path: PathLike) -> None:
    """Write the pairs (ids[sources[i]], ids[targets[i]]) as an edge table."""
    _write_edge_table(ids, sources, targets, path, ENDPOINT_HEADER, {})


def _write_edge_table(
    ids: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    path: PathLike,
    names: tuple[str, str],
    value_columns: dict[str, np.ndarray],
) -> None:
    """Write the edges in chunks. Plain integer pairs get no header, which most tools expect; all others need one."""
    has_header = ids.dtype == object or bool(value_columns) or names != ENDPOINT_HEADER
    source_name, target_name = names
    while ids.dtype == object and source_name in ids:  # the reader would skip a row that equals the header
        source_name += "_"

    def iter_frames() -> Iterator[pl.DataFrame]:
        for chunk in split_range(max(1, len(sources)), ROWS_PER_CHUNK):
            endpoints = {
                source_name: _restore_id_dtype(ids[sources[chunk]]),
                target_name: _restore_id_dtype(ids[targets[chunk]]),
            }
            yield to_frame(endpoints | {name: values[chunk] for name, values in value_columns.items()})

    write_table(iter_frames(), path, escape_formulas=False, header=has_header)


def _restore_id_dtype(ids: np.ndarray) -> np.ndarray:
    """Convert integer `ids` to int64. They are stored as objects if the other side of the graph has string ids."""
    return ids.astype(np.int64, copy=False) if len(ids) and not isinstance(ids[0], str) else ids


def find_sides_with_data(nodes: Nodes) -> list[Side]:
    """Return the sides whose nodes have names or attributes. A graph that is not bipartite has only "source"."""
    sides: list[Side] = ["source", "target"] if nodes.has_separate_ids and not nodes.has_named_types else ["source"]
    return [side for side in sides if _build_node_columns(nodes, side).keys() - {"id", "node_type"}]


def write_nodes(nodes: Nodes, side: Side, path: PathLike) -> None:
    """Write the node table of `side` as Parquet. Each attribute's column name includes its kind."""
    with open_parquet_output(path) as file:
        to_frame(_build_node_columns(nodes, side)).write_parquet(file)


def _build_node_columns(nodes: Nodes, side: Side) -> dict[str, np.ndarray]:
    """Return the ids of `side`, or of all named node types, and each name or attribute column that has a value."""
    if nodes.has_named_types:
        rows = np.arange(len(nodes))
        keys = {"id": nodes.get_ids(rows, None), "node_type": nodes.get_type_names(rows)}
    else:
        rows = nodes.get_side_rows(side)
        keys = {"id": nodes.get_ids(rows, side)}
    node_data = {} if nodes.names is None else {"name": nodes.names}
    for key, values in nodes.attributes.items():
        is_bipartite = nodes.has_separate_ids and not nodes.has_named_types
        node_data[key.replace(f":{side}.", ":", 1) if is_bipartite else key] = values
    columns = {key: values[rows] for key, values in node_data.items()}
    return keys | {key: values for key, values in columns.items() if has_value(values).any()}
