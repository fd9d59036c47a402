"""Selection of held-out edges, for fitting and evaluation. Each result has one element per entry of `graph.outgoing`.

On a symmetric graph both directions of an edge are held out together, since either one would leak the other.
"""

import numpy as np

from arcvec.graph.csr import encode_pair_keys
from arcvec.graph.graph import Graph


def find_reverse_edges(graph: Graph) -> np.ndarray:
    """Return the entry index of each edge's reverse. `graph` must be symmetric."""
    return np.argsort(encode_pair_keys(graph.outgoing.columns, graph.outgoing.get_entry_rows()))


def sample_uniform_per_edge(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Return a uniform float32 in [0, 1) for each edge. On a symmetric graph, both directions get the same one."""
    samples = rng.random(graph.n_edges, np.float32)
    if graph.symmetric:
        return np.where(
            graph.outgoing.get_entry_rows() < graph.outgoing.columns, samples, samples[find_reverse_edges(graph)]
        )
    return samples


def select_newest_edges(graph: Graph, fraction: float, rng: np.random.Generator, reveal: float = 0) -> np.ndarray:
    """Return a mask of the edges from a cutoff time on, as close to `fraction` of all edges as tied times allow.

    Nothing can be predicted for a source without an older edge, such as a new paper. Such a source keeps the fraction
    `reveal` of its edges in the training graph, oldest first, with ties broken at random.
    """
    times = graph.times
    assert times is not None
    reverse = find_reverse_edges(graph) if graph.symmetric else slice(None)
    times = np.minimum(times, times[reverse])
    cutoff_time = np.quantile(times, 1 - fraction, method="higher")
    candidate_masks = [mask for mask in (times >= cutoff_time, times > cutoff_time) if mask.any()]
    is_held_out = min(candidate_masks, key=lambda mask: abs(mask.mean() - fraction))
    if not reveal:
        return is_held_out
    degrees, sources = graph.outgoing.get_row_lengths(), graph.outgoing.get_entry_rows()
    is_unseen_source = np.bincount(sources, is_held_out, graph.n_nodes) == degrees
    quotas = np.maximum(1, np.round(reveal * degrees)) * is_unseen_source
    is_held_out &= ~select_edges_per_source(graph, quotas, rng, times)
    return is_held_out & is_held_out[reverse]


def select_edges_per_source(
    graph: Graph, quotas: np.ndarray, rng: np.random.Generator, priorities: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of `quotas[u]` edges of each source u: the lowest in `priorities`, with ties broken at random."""
    sources = graph.outgoing.get_entry_rows()
    edges = np.flatnonzero(quotas[sources] > 0)
    keys = [] if priorities is None else [priorities[edges]]
    edges = edges[np.lexsort((rng.random(len(edges)), *keys, sources[edges]))]
    edge_sources = sources[edges]
    ranks = np.arange(len(edges)) - np.searchsorted(edge_sources, edge_sources)
    is_selected = np.zeros(graph.n_edges, bool)
    is_selected[edges[ranks < quotas[edge_sources]]] = True
    return is_selected
