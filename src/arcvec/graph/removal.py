"""Removal of edges and nodes from a graph, which an update applies after its additions."""

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.csr import Csr
from arcvec.graph.declaration import declare_node_types
from arcvec.graph.delta import NO_PAIRS, GraphDelta
from arcvec.graph.events import EdgeEvents, encode_triple_keys
from arcvec.graph.merging import remap_graph


def apply_removals(delta: GraphDelta, pairs: EdgeEvents, rows: np.ndarray) -> GraphDelta:
    """Return `delta` with the edges among `pairs` removed, and the nodes at `rows` removed with all their edges.

    `pairs` and `rows` use the rows of `delta.graph`. If `pairs` have relations, a pair keeps its other relations.
    """
    graph = delta.graph
    if not len(pairs.sources) and not len(rows):
        return delta
    is_node_kept = np.ones(graph.n_nodes, bool)
    is_node_kept[rows] = False
    if pairs.relations is None or len(graph.relations) == 1:
        is_kept = _compute_keep_mask(graph.outgoing, pairs, is_node_kept)
        remaining = graph.filter_edges(is_kept)
        remaining.incoming = graph.incoming.filter_entries(
            _compute_keep_mask(graph.incoming, pairs.reverse_edges(), is_node_kept)
        )
    else:
        is_kept = _compute_keep_mask(graph.outgoing, NO_PAIRS, is_node_kept)
        history = graph.occurrences
        assert history is not None
        edges, is_edge = graph.outgoing.find_entries(pairs.sources, pairs.targets)
        is_removed = np.isin(history.to_triple_keys(), encode_triple_keys(edges[is_edge], pairs.relations[is_edge]))
        remaining = graph.filter_events(np.repeat(is_kept, history.count_events()) & ~is_removed)
        is_kept &= history.sum_per_edge(is_removed) == 0
    if not remaining.n_edges:
        raise InputError("the removals would leave no edge")

    new_rows = np.where(is_node_kept, np.cumsum(is_node_kept) - 1, -1).astype(np.int32)
    removed_edges = graph.outgoing.filter_entries(~is_kept)
    changed = EdgeEvents.concatenate(
        [delta.changed_edges, EdgeEvents(removed_edges.get_entry_rows(), removed_edges.columns)]
    )
    return GraphDelta(
        declare_node_types(remap_graph(remaining, graph.nodes.take(np.flatnonzero(is_node_kept)), new_rows)),
        new_rows[delta.old_to_new_rows],
        delta.is_new[is_node_kept],
        changed.remap_rows(new_rows),
        delta.repeated_edges.remap_rows(new_rows),
        pairs.remap_rows(new_rows),
    )


def _compute_keep_mask(edges: Csr, pairs: EdgeEvents, is_node_kept: np.ndarray) -> np.ndarray:
    """Return a mask of the entries of `edges` that are not in `pairs` and whose endpoints are both kept."""
    is_kept = np.repeat(is_node_kept, edges.get_row_lengths()) & is_node_kept[edges.columns]
    indices, is_edge = edges.find_entries(pairs.sources, pairs.targets)
    is_kept[indices[is_edge]] = False
    return is_kept
