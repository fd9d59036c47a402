"""The HOPE slides' measurement of asymmetric transitivity. It depends only on the graph, not on an embedding."""

from typing import Any

import numpy as np

from arcvec.evaluation.metrics import Figure, Metrics, estimate_mean
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.io.reader import read_graph
from arcvec.utils.random import create_keyed_rng


def transitivity(graph: Any, *, sample: int = 200_000, seed: int = 0) -> Metrics:
    """Estimate how often a uniformly sampled path u → v → w with u ≠ w has the edge u → w or w → u, and the ratio.

    Parameters
    ----------
    graph : anything that `read_graph` takes
    sample : int
        The number of paths to sample.
    seed : int

    Examples
    --------
    >>> transitivity([("a", "b"), ("b", "c"), ("a", "c")])["transitive_forward"].value
    1.0
    """
    graph, rng = get_predicted_graph(read_graph(graph)), create_keyed_rng(seed, "transitivity")
    adjacencies = graph.incoming, graph.outgoing
    path_counts = np.prod([adjacency.get_row_lengths() for adjacency in adjacencies], axis=0, dtype=float)
    if not path_counts.any():
        return {}
    middle_nodes = rng.choice(graph.n_nodes, sample, p=path_counts / path_counts.sum())
    first_nodes, last_nodes = (
        adjacency.columns[rng.integers(adjacency.offsets[middle_nodes], adjacency.offsets[middle_nodes + 1])]
        for adjacency in adjacencies
    )
    is_distinct = first_nodes != last_nodes
    if not is_distinct.any():
        return {}
    backward, forward = (
        estimate_mean(adjacency.contains(first_nodes[is_distinct], last_nodes[is_distinct]))
        for adjacency in adjacencies
    )
    metrics = {"transitive_forward": forward, "transitive_backward": backward}
    if backward.value:
        metrics["transitive_ratio"] = Figure(forward.value / backward.value)
    return metrics
