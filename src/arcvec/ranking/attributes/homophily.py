"""A significance test of whether node attributes correlate with the edges.

PathMix runs it before training on attribute features, because the MLP would fit noise in uncorrelated attributes.
"""

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.utils.random import create_keyed_rng

# Sample size of the test.
MAX_SAMPLED_EDGES = 20_000
# Significance threshold, in standard errors.
MIN_Z_SCORE = 4


def has_attribute_homophily(graph: Graph) -> bool:
    """Return whether adjacent nodes, or nodes with a common neighbor, are more similar than in a random pairing."""
    rng, terms = create_keyed_rng(0, "relevance"), get_attribute_index(graph.nodes).terms
    edges = rng.choice(graph.n_edges, min(graph.n_edges, MAX_SAMPLED_EDGES), replace=False)
    sources = np.searchsorted(graph.outgoing.offsets, edges, side="right") - 1
    targets = graph.outgoing.columns[edges]
    other_targets = _sample_one_per_row(graph.outgoing, sources, rng)
    other_sources = _sample_one_per_row(graph.incoming, targets, rng)
    pairings = (sources, targets), (targets, other_targets), (sources, other_sources)
    return any(_is_significantly_similar(terms, left, right, rng) for left, right in pairings)


def _sample_one_per_row(adjacency: Csr, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a uniformly random column from each of `rows`, none of which may be empty."""
    return adjacency.columns[rng.integers(adjacency.offsets[rows], adjacency.offsets[rows + 1])]


def _is_significantly_similar(terms: Csr, left: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> bool:
    """Return whether the distinct pairs (left[i], right[i]) have higher cosines than with `right` shuffled."""
    left, right = np.unique(np.sort([left, right], axis=0)[:, left != right], axis=1)
    shuffled_right = rng.permutation(right)
    return has_positive_mean(
        (_compute_cosines(terms, left, right) - _compute_cosines(terms, left, shuffled_right))[left != shuffled_right]
    )


def has_positive_mean(differences: np.ndarray) -> bool:
    """Return whether the mean of `differences` exceeds `MIN_Z_SCORE` standard errors."""
    if len(differences) <= 1:
        return False
    return bool(differences.mean() > MIN_Z_SCORE * differences.std() / np.sqrt(len(differences)))


def _compute_cosines(terms: Csr, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the cosine of the rows `left[i]` and `right[i]` of `terms`, whose rows have unit norm."""
    left_terms, right_terms = terms.take(left), terms.take(right)
    _, left_indices, right_indices = np.intersect1d(
        left_terms.to_pair_keys(), right_terms.to_pair_keys(), True, return_indices=True
    )
    return np.bincount(
        left_terms.get_entry_rows()[left_indices],
        left_terms.values[left_indices] * right_terms.values[right_indices],
        len(left),
    )
