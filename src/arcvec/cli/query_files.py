"""Resolve the query and pair files of `recommend`, `score` and `classify` against a model's graph.

An option such as `--relation` applies to every row, and takes precedence over the file's column.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from arcvec.errors import InputError, UnknownNodeError
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import SIDES, SharedIdError, Side
from arcvec.inference.options import QueryOptions
from arcvec.inference.query import LINK_SIDES
from arcvec.inference.relation_queries import find_endpoint_rows, resolve_relations
from arcvec.io.content import prefix_errors
from arcvec.io.nodes.query_tables import QueryTable, read_node_queries, read_pair_queries
from arcvec.io.options import ReadOptions
from arcvec.io.table import LocationError


class PairRows(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    relations: np.ndarray | None  # None if neither the options nor the file name any


def load_queries(path: Path, graph: Graph, options: QueryOptions) -> tuple[np.ndarray, QueryOptions]:
    """Return the ids in the file `path`, and `options` with their relations and node types."""
    side = LINK_SIDES[options.direction][0]
    assert side is not None
    queries, relation = read_node_queries(path, side), options.relation
    with prefix_errors(path):
        if relation is None and queries.relation_index is not None:
            if not graph.schema.has_named_relations:
                raise InputError("it has a relation column, but this model's edges have no relations")
            relation = queries.parse_relations(graph.relations)
        node_type = _select_node_types(queries, graph, side, options.node_type)
    return queries.ids[side], replace(options, relation=relation, node_type=node_type)


def load_pairs(path: Path, graph: Graph, options: ReadOptions, relation: str | None, types: dict[str, str]) -> PairRows:
    """Return the pairs in the file `path`, in its order. `types` may have the keys `source_type` and `target_type`.

    The relation column is ignored if `options.relation` is False, or if the graph has no relations.
    """
    pairs = read_pair_queries(path, options)
    with prefix_errors(path):
        names: str | np.ndarray | None = relation
        if relation is None and options.relation is not False and graph.schema.has_named_relations:
            names = pairs.parse_relations(graph.relations)
        relations = None if names is None else resolve_relations(graph.schema, names, pairs.table.n_rows)
        sources, targets = (_find_rows(pairs, graph, side, relations, types.get(f"{side}_type")) for side in SIDES)
    return PairRows(sources, targets, relations)


def _select_node_types(queries: QueryTable, graph: Graph, side: Side, node_type: Any) -> Any:
    if node_type is not None or not graph.nodes.has_named_types:
        return node_type
    return queries.parse_node_types(side, graph.node_types)


def _find_rows(
    pairs: QueryTable, graph: Graph, side: Side, relations: np.ndarray | None, node_type: str | None
) -> np.ndarray:
    """Return the rows of `pairs.ids[side]`. For an unknown id, raise an error with its location in the file."""
    ids, types = pairs.ids[side], _select_node_types(pairs, graph, side, node_type)
    try:
        rows = find_endpoint_rows(graph, ids, side, relations, types, graph.nodes.find_by_id_or_name)
    except SharedIdError as error:
        raise InputError(f"{error}, or add the column {side}_type") from error
    if (rows < 0).any():
        index = int(rows.argmin())
        try:  # Repeat this lookup with `get_rows`, whose error names the node type and suggests similar ids.
            row_relations = None if relations is None else relations[[index]]
            row_type = types[index] if isinstance(types, np.ndarray) else types
            get_rows = partial(graph.nodes.get_rows, allow_partial=False)
            find_endpoint_rows(graph, ids[[index]], side, row_relations, row_type, get_rows)
        except UnknownNodeError as error:
            raise LocationError(pairs.table.format_location(index), str(error)) from error
    return rows
