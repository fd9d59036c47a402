"""Node features for classifiers (`Embedding.features`): the embeddings, normalized and smoothed over the graph."""

from typing import Any

import numpy as np

from arcvec.backends import open_backend
from arcvec.graph.csr import NO_VALUES
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import SIDES
from arcvec.model.model import Model
from arcvec.utils.chunking import split_range
from arcvec.utils.memory import check_memory

SMOOTHING_ITERATIONS = 12  # Rounds of averaging over neighbors.
SELF_WEIGHT = 0.08  # Weight of a node's initial features in each round. Its neighbors' mean gets the remainder.
TARGET_STD = 3.5  # RMS distance of the rows from their mean. It suits classifiers with default regularization.
MIN_UNIT_STD = 0.1  # Lower bound on that distance for unit rows, which limits the scale factor.
ZERO_NORM_TOLERANCE = 1e-6  # Vectors below this fraction of the largest norm have no direction and are set to zero.
COLUMNS_PER_CHUNK = 32  # Feature columns that one task smooths.
BYTES_PER_EDGE = 40  # Peak memory while the neighbor mean matrix is built.


def get_raw_features(model: Model, rows: np.ndarray | slice) -> np.ndarray:
    """Return the concatenated source and target vectors of `rows` or, with two id spaces, each node's only vector."""
    if not model.graph.bipartite:
        return np.hstack([model.get_vectors(side, rows) for side in SIDES])
    return np.where(model.graph.domain.target_mask[rows, None], model.target[rows], model.source[rows])


def compute_smoothed_features(model: Model) -> np.ndarray:
    """Return the features of all nodes, in the shape of `get_raw_features`. All nonzero rows have the same norm."""
    graph, dim = model.graph, model.source.shape[1]
    n_vectors = 1 if graph.bipartite else 2
    required_bytes = (n_vectors + 1) * model.source.nbytes + BYTES_PER_EDGE * graph.n_edges
    check_memory(required_bytes, "smoothing the features", "use a machine with more memory")
    features = get_raw_features(model, slice(None))
    for vectors, degrees in zip(np.split(features, n_vectors, axis=1), _get_side_degrees(graph), strict=True):
        _scale_to_unit_length(vectors[:, model.trained_columns])
        if model.trained_columns.stop < dim:
            vectors[:, -1] = _compute_degree_column(degrees, dim)
    _smooth_features(features, graph)
    _scale_to_unit_length(features)
    features *= TARGET_STD / max(_compute_unit_std(features), MIN_UNIT_STD)
    return features


def _get_side_degrees(graph: Graph) -> list[np.ndarray]:
    """Return one degree array per vector in the features: the number of edges that the vector was trained on."""
    out_degrees, in_degrees = graph.outgoing.get_row_lengths(), graph.incoming.get_row_lengths()
    return [out_degrees + in_degrees] if graph.bipartite else [out_degrees, in_degrees]


def _compute_degree_column(degrees: np.ndarray, dim: int) -> np.ndarray:
    """Return a small degree feature to replace the offset column, which would dominate the other columns."""
    return np.log1p(degrees) / dim


def _scale_to_unit_length(matrix: np.ndarray) -> None:
    """Normalize the rows of `matrix` in place. Rows of negligible norm become zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))
    matrix /= np.where(norms > ZERO_NORM_TOLERANCE * norms.max(), norms, np.inf)[:, None]


def _compute_unit_std(features: np.ndarray) -> float:
    """Return the RMS distance of the nonzero rows, which must have norm 1, from their mean."""
    mean = features.sum(axis=0, dtype=np.float64) / max(1, np.count_nonzero(features.any(axis=1)))
    return float(np.sqrt(max(0.0, 1 - np.square(mean).sum())))


def _smooth_features(features: np.ndarray, graph: Graph) -> None:
    """Iterate x ← (1 − SELF_WEIGHT) · neighbor_mean(x) + SELF_WEIGHT · x₀ on `features`, in place."""
    step_matrix = _build_neighbor_mean_matrix(graph) * np.float32(1 - SELF_WEIGHT)

    def smooth_columns(columns: slice) -> None:
        smoothed = np.ascontiguousarray(features[:, columns])
        self_term = SELF_WEIGHT * smoothed
        for _ in range(SMOOTHING_ITERATIONS):
            smoothed = step_matrix @ smoothed
            smoothed += self_term
        features[:, columns] = smoothed

    with open_backend() as backend:
        for _ in backend.map_local(smooth_columns, split_range(features.shape[1], COLUMNS_PER_CHUNK), "Smoothing"):
            pass


def _build_neighbor_mean_matrix(graph: Graph) -> Any:
    """Return the SciPy matrix that averages over each node's out- and in-neighbors, ignoring edge weights."""
    adjacency = graph.outgoing._replace(values=NO_VALUES).to_scipy()
    symmetric = (adjacency + adjacency.T).tocsr()
    degrees = graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths()
    symmetric.data /= np.repeat(degrees, np.diff(symmetric.indptr))
    return symmetric
