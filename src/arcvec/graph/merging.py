"""Insertion of an update's edges into a large graph, without sorting the existing edges again."""

import numpy as np

from arcvec.graph.csr import NO_VALUES, Csr, convert_lengths_to_offsets
from arcvec.graph.events import NO_RELATIONS, EdgeEvents, History
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes


def remap_graph(graph: Graph, nodes: Nodes, new_rows: np.ndarray) -> Graph:
    """Return the edges of `graph` on `nodes`, where the old row i becomes `new_rows[i]`.

    A node without edges may have the new row -1, which drops it.
    """
    if (np.diff(new_rows[new_rows >= 0]) < 0).any():  # the order changed, as when integer ids become text
        return Graph.from_events(nodes, graph.to_events().remap_rows(new_rows), schema=graph.schema)
    outgoing, incoming = (_remap_csr(edges, new_rows, len(nodes)) for edges in (graph.outgoing, graph.incoming))
    return Graph(nodes, outgoing, graph.occurrences, incoming, graph.schema)


def merge_events(graph: Graph, events: EdgeEvents) -> Graph:
    """Return `graph` with `events` added.

    `events` must use the rows of `graph`, have times and relations exactly if `graph` does, and have weights if `graph`
    does. With the existing events of the same edges they form a small graph, the patch, which is then inserted.
    """
    if graph.history is None and events.relations is not None:
        # No patch applies: if its triples all weigh 1 it has no weights, though a pair's weight is their sum.
        existing_events = extract_events(graph, weighted=events.weights is not None)
        return Graph.from_events(graph.nodes, EdgeEvents.concatenate([existing_events, events]), schema=graph.schema)
    indices, exists = graph.outgoing.find_entries(events.sources, events.targets)
    is_repeated = np.zeros(graph.n_edges, bool)
    is_repeated[indices[exists]] = True
    existing_events = extract_events(graph.filter_edges(is_repeated), weighted=events.weights is not None)
    patch = Graph.from_events(graph.nodes, EdgeEvents.concatenate([existing_events, events]))
    outgoing, is_patched = _apply_patch(graph.outgoing, patch.outgoing)
    incoming, _ = _apply_patch(graph.incoming, patch.incoming)
    if graph.history is None or patch.history is None:
        return Graph(graph.nodes, outgoing, None, incoming, graph.schema)

    counts = _interleave_arrays(graph.history.count_events()[~is_repeated], patch.history.count_events(), is_patched)
    is_kept, is_from_patch = np.repeat(~is_repeated, graph.history.count_events()), np.repeat(is_patched, counts)
    times = _interleave_arrays(graph.history.times[is_kept], patch.history.times, is_from_patch)
    weights = NO_VALUES
    if len(outgoing.values):
        weights = _interleave_arrays(
            _compute_event_weights(graph)[is_kept], _compute_event_weights(patch), is_from_patch
        )
    relations = NO_RELATIONS
    if len(patch.history.relations) or len(graph.history.relations):
        relations = _interleave_arrays(graph.history.relations[is_kept], patch.history.relations, is_from_patch)
    history = History(convert_lengths_to_offsets(counts), times, weights, relations)
    return Graph(graph.nodes, outgoing, history, incoming, graph.schema)


def extract_events(graph: Graph, weighted: bool) -> EdgeEvents:
    """Return the events of `graph`. With `weighted`, they have weights even if `graph` has none."""
    return graph.to_events()._replace(weights=_compute_event_weights(graph)) if weighted else graph.to_events()


def _compute_event_weights(graph: Graph) -> np.ndarray:
    """Return the weight of each event. In an unweighted graph, the events of a timed edge have a total weight of 1."""
    history = graph.occurrences
    if history is None:
        return graph.outgoing.get_weights()
    if graph.weighted:
        return history.weights
    counts = history.count_events()
    return np.repeat(1 / counts if history.is_timed else np.ones(len(counts)), counts).astype(np.float32)


def _remap_csr(edges: Csr, new_rows: np.ndarray, n_rows: int) -> Csr:
    is_kept = new_rows >= 0
    lengths = np.zeros(n_rows, np.int64)
    lengths[new_rows[is_kept]] = edges.get_row_lengths()[is_kept]
    return Csr(convert_lengths_to_offsets(lengths), new_rows[edges.columns], edges.values)


def _apply_patch(edges: Csr, patch: Csr) -> tuple[Csr, np.ndarray]:
    """Return the union of both matrices' entries, and a mask of those from `patch`, whose values take precedence."""
    indices, exists = edges.find_entries(patch.get_entry_rows(), patch.columns)
    inserted = patch.filter_entries(~exists)
    columns = np.insert(edges.columns, indices[~exists], inserted.columns)
    is_patched = np.zeros(len(columns), bool)
    is_patched[indices + convert_lengths_to_offsets(~exists)[:-1]] = True
    values = NO_VALUES
    if len(edges.values) or len(patch.values):
        values = _interleave_arrays(np.delete(edges.get_weights(), indices[exists]), patch.get_weights(), is_patched)
    return Csr(edges.offsets + inserted.offsets, columns, values), is_patched


def _interleave_arrays(first: np.ndarray, second: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """Return an array with the elements of `second` where `is_second` is true, and those of `first` elsewhere."""
    merged = np.empty(len(is_second), first.dtype)
    merged[~is_second], merged[is_second] = first, second
    return merged
