"""The view of a graph with relations on which the metrics and the heuristics of plain graphs operate."""

import numpy as np
from msgspec import structs

from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.relations import project_predicted


def get_predicted_graph(graph: Graph) -> Graph:
    """Return `project_predicted(graph)`, with a domain of only the node types that a predicted relation links."""
    schema, projected = graph.schema, project_predicted(graph)
    if projected is graph or not graph.nodes.has_named_types:
        return projected
    if "get_predicted_graph" not in graph.derived:
        pairs = {
            pair for index in schema.find_relations("predicted") for pair in schema.relations[index].endpoint_types
        }
        merged = structs.replace(projected.schema.relations[0], endpoint_types=tuple(sorted(pairs)))
        graph.derived["get_predicted_graph"] = Graph(
            graph.nodes, projected.outgoing, projected.occurrences, schema=structs.replace(schema, relations=(merged,))
        )
    return graph.derived["get_predicted_graph"]


def is_training_edge(graph: Graph, pairs: np.ndarray, relations: np.ndarray | None) -> np.ndarray:
    """Return a mask of the (m, 2) `pairs` that have the query relation `relations[i]` in `graph`. None matches any."""
    sources, targets = pairs.T
    if relations is None:
        return graph.outgoing.contains(sources, targets)
    mask = graph.contains_triples(EdgeEvents(sources, targets, relations=relations))
    if (is_any_predicted := relations == len(graph.schema.relations)).any():
        mask[is_any_predicted] = project_predicted(graph).outgoing.contains(*pairs[is_any_predicted].T)
    return mask
