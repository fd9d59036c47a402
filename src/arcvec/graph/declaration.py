"""Declaration of a new graph's relations, and of its node types if it has one id space.

This runs where a graph is read or updated. Derived graphs, such as folds, inherit the declared types.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from arcvec.graph.categories import Categories
from arcvec.graph.schema import NEGATIVE_RELATION, ONE_NODE_TYPE, TWO_NODE_TYPES, Relation

if TYPE_CHECKING:
    from arcvec.graph.graph import Graph

PROBED_EDGE_COUNT = 1000  # One-sided graphs nearly always show a node on both sides among this many edges.


def declare_relations(relations: Categories, undirected: Any) -> tuple[Relation, ...]:
    """Return the relations with their default roles. One is undirected if `undirected` holds for all of its edges."""
    is_directed = np.full(len(relations.names), not np.any(undirected))
    if np.any(undirected) and not np.all(undirected):
        is_directed[relations.codes[np.logical_not(undirected)]] = True
    return tuple(
        Relation(name, is_directed=bool(flag), role="negative" if name == NEGATIVE_RELATION else "predicted")
        for name, flag in zip(relations.names, is_directed, strict=True)
    )


def declare_node_types(graph: "Graph") -> "Graph":
    """Return `graph` with two node types if no node has both out-edges and in-edges, and otherwise with one.

    A node without edges then has the source type. Types with separate id spaces are never changed.
    """
    if graph.nodes.has_separate_ids:
        return graph
    offsets, targets = graph.outgoing.offsets, graph.outgoing.columns
    probed = targets[:: 1 + len(targets) // PROBED_EDGE_COUNT]
    if not len(targets) or (offsets[probed] < offsets[probed + 1]).any():
        return merge_node_types(graph)
    types = np.zeros(graph.n_nodes, np.uint8)
    types[targets] = 1
    if types[graph.outgoing.get_row_lengths() > 0].any():
        return merge_node_types(graph)
    if graph.schema.is_two_sided and np.array_equal(types, graph.nodes.types):
        return graph
    return graph.with_schema(graph.schema.with_node_types(TWO_NODE_TYPES), replace(graph.nodes, types=types))


def merge_node_types(graph: "Graph") -> "Graph":
    """Return `graph` with a single node type, unless its types have separate id spaces."""
    if len(graph.schema.node_types) == 1 or graph.nodes.has_separate_ids:
        return graph
    nodes = replace(graph.nodes, types=np.zeros(graph.n_nodes, np.uint8))
    return graph.with_schema(graph.schema.with_node_types(ONE_NODE_TYPE), nodes)
