"""Shrinking the target embeddings of low-degree nodes towards those of their attribute neighbors.

A target that is on few lists gets almost only negative gradients. Its embedding then points away from all sources,
like that of every other unpopular target, whatever its attributes. The listwise methods apply this correction after
training.
"""

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.graph.csr import Csr
from arcvec.model.model import Model
from arcvec.proximity.base import build_transition_matrix
from arcvec.ranking.attributes.homophily import has_positive_mean
from arcvec.ranking.attributes.index import find_neighbors, get_attribute_index
from arcvec.utils.chunking import split_range
from arcvec.utils.random import create_keyed_rng

# A low-degree node exceeds neither this number of edges nor this fraction of the mean degree.
MAX_LOW_DEGREE, MAX_FRACTION_OF_MEAN_DEGREE = 4, 0.25
OWN_LIST_DEGREE = 2  # In a one-sided graph a node is on its own list, which counts as this many links.
COSINE_QUANTILE = 0.75  # The quantile that outliers of degree 0 or 1 are moved to. A higher degree divides it.
OUTLIER_QUANTILE = 0.1  # A node whose cosine is below this quantile of the reference cosines is an outlier.
MAX_COSINE = 0.999  # Bounds the magnitude of a requested cosine, so that 1 − cosine² is positive.
REFERENCE_SAMPLE_SIZE, CHUNK_ROWS = 1000, 1 << 10  # Nodes sampled for the quantiles, and nodes moved at a time.
EPSILON = 1e-12  # Lower bound on denominators.


def apply_attribute_prior(model: Model, rows: np.ndarray | None, backend: Backend) -> None:
    """Move the target embeddings of the low-degree nodes among `rows` (None: all rows) towards their priors, in place.

    A node's prior is the weighted mean embedding of its attribute neighbors among the reference nodes, which are those
    of higher degree. The reference nodes' cosines with their own priors set two thresholds: a node whose cosine is
    below their `OUTLIER_QUANTILE` moves until it reaches their `COSINE_QUANTILE`. If those cosines are no higher than
    with random priors, only nodes without links move.

    Explicit `rows` were trained in an update, on little more than their in-neighbors' lists. Their priors first count
    as one more link.
    """
    if not model.uses_attributes:
        return
    is_partial = rows is not None
    graph, attribute_index = model.graph, get_attribute_index(model.graph.nodes)
    degrees = graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths()
    is_eligible = attribute_index.has_neighbors
    is_eligible &= model.graph.domain.target_mask
    if not len(linked_degrees := degrees[is_eligible & (degrees > 0)]):
        return
    max_degree = MAX_FRACTION_OF_MEAN_DEGREE * linked_degrees.mean()
    if not model.graph.is_two_sided:
        max_degree -= OWN_LIST_DEGREE
    elif is_partial:
        max_degree = max(max_degree, 1)
    is_low_degree = degrees <= min(max_degree, MAX_LOW_DEGREE)
    is_reference, is_movable = is_eligible & ~is_low_degree, is_eligible & is_low_degree
    rows = np.flatnonzero(is_movable) if rows is None else rows[is_movable[rows]]
    if not len(rows):
        return

    embeddings = model.target[:, model.trained_columns]
    sample = create_keyed_rng(0, "attribute prior").permutation(np.flatnonzero(is_reference))[:REFERENCE_SAMPLE_SIZE]
    neighbors = find_neighbors(attribute_index, sample.astype(np.int32), is_reference, backend)
    sample, priors = _compute_priors(embeddings, sample, neighbors)
    cosines = _compute_cosines(embeddings[sample], priors)
    if not has_positive_mean(cosines - _compute_cosines(embeddings[sample], np.roll(priors, 1, axis=0))):
        rows = rows[degrees[rows] == 0]
    if not len(rows) or not len(sample):
        return

    outlier_cosine = np.quantile(cosines, OUTLIER_QUANTILE)
    min_cosines = np.quantile(cosines, COSINE_QUANTILE / np.maximum(np.arange(MAX_LOW_DEGREE + 1), 1))
    neighbors = find_neighbors(attribute_index, rows.astype(np.int32), is_reference, backend)
    for chunk in split_range(len(rows), CHUNK_ROWS):
        moved, priors = _compute_priors(embeddings, rows[chunk], neighbors.take(np.arange(chunk.start, chunk.stop)))
        if is_partial:
            weights = np.where(degrees[moved] > 0, 1 / (1 + degrees[moved]), 0)
            embeddings[moved] += weights[:, None] * (priors - embeddings[moved])
        is_outlier = _compute_cosines(embeddings[moved], priors) < outlier_cosine
        moved, priors = moved[is_outlier], priors[is_outlier]
        embeddings[moved] = interpolate_to_cosine(embeddings[moved], priors, min_cosines[degrees[moved]])


def interpolate_to_cosine(vectors: np.ndarray, priors: np.ndarray, min_cosines: np.ndarray) -> np.ndarray:
    """Return the first point from each vector to its prior whose cosine with the prior is at least `min_cosines`."""
    min_cosines = min_cosines.clip(-MAX_COSINE, MAX_COSINE)
    norms, cosines = np.linalg.norm(vectors, axis=1), _compute_cosines(vectors, priors)
    parallel, orthogonal = norms * cosines, norms * np.sqrt(np.maximum(1 - cosines**2, 0))
    deficits = np.maximum(orthogonal * min_cosines / np.sqrt(1 - min_cosines**2) - parallel, 0)
    weights = deficits / np.maximum(deficits + np.linalg.norm(priors, axis=1), EPSILON)
    return vectors + weights[:, None] * (priors - vectors)


def _compute_priors(embeddings: np.ndarray, rows: np.ndarray, neighbors: Csr) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rows` that have `neighbors`, and their neighbors' mean embedding, weighted by squared cosine."""
    has_neighbors = neighbors.get_row_lengths() > 0
    entries = Csr(neighbors.offsets, np.arange(len(neighbors.columns), dtype=np.int32), neighbors.values**2)
    priors = build_transition_matrix(entries, 1, len(entries.columns)) @ embeddings[neighbors.columns]
    return rows[has_neighbors], priors[has_neighbors]


def _compute_cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    return np.einsum("ij,ij->i", left, right) / np.maximum(norms, EPSILON)
