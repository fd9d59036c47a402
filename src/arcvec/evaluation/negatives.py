"""Negative sampling for splits and link metrics: pairs of node rows that are not edges."""

from collections.abc import Sequence

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.graph import Graph

MIN_NON_EDGE_FRACTION = 0.05  # Minimum fraction of all pairs. Below it, rejection sampling needs too many draws.
EXTRA_SAMPLES = 100  # Pairs to draw per round in addition to the expected number needed.


def convert_pairs_to_csr(pairs: np.ndarray, n_nodes: int) -> Csr:
    """Return the adjacency matrix of an (m, 2) array of source and target rows."""
    return Csr.from_keys(np.sort(encode_pair_keys(pairs[:, 0], pairs[:, 1])), n_nodes)


def find_valid_endpoints(graph: Graph, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that can be an edge's source and those that can be its target.

    The two differ only in a two-sided graph. The boolean array `mask`, indexed by row, restricts both.
    """
    rows = np.arange(graph.n_nodes, dtype=np.int32)
    rows = rows if mask is None else rows[mask]
    return rows[graph.domain.source_mask[rows]], rows[graph.domain.target_mask[rows]]


def has_links(graph: Graph) -> np.ndarray:
    """Return a boolean mask of the nodes that have an incoming or outgoing edge."""
    return ~graph.is_isolated(np.arange(graph.n_nodes))


def is_non_edge(edges: Sequence[Csr], sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs that join two different nodes and are in none of the matrices in `edges`."""
    is_edge = np.any([matrix.contains(sources, targets) for matrix in edges], axis=0)
    return (sources != targets) & ~is_edge


def sample_non_edges(
    edges: Sequence[Csr], endpoints: tuple[np.ndarray, np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` non-edges uniformly, with replacement, as a (count, 2) array of rows.

    `endpoints` holds the candidate sources and the candidate targets.
    """
    sources, targets = endpoints
    n_pairs = len(sources) * len(targets) - len(np.intersect1d(sources, targets))
    n_non_edges = n_pairs - sum(len(matrix.columns) for matrix in edges)
    if n_non_edges < max(count, MIN_NON_EDGE_FRACTION * n_pairs):
        raise InputError(
            f"the graph is too dense to split: {n_non_edges:,} of its {n_pairs:,} pairs are not edges, "
            f"expected at least {count:,} and at least {MIN_NON_EDGE_FRACTION:.0%}"
        )
    non_edges = np.empty((0, 2), np.int32)
    while len(non_edges) < count:
        n_draws = int((count - len(non_edges)) * n_pairs / n_non_edges) + EXTRA_SAMPLES
        indices = rng.integers([len(sources), len(targets)], size=(n_draws, 2))
        pairs = np.column_stack([sources[indices[:, 0]], targets[indices[:, 1]]])
        non_edges = np.concatenate([non_edges, pairs[is_non_edge(edges, *pairs.T)]])
    return non_edges[:count]
