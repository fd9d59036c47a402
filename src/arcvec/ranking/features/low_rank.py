"""Low-rank features: a pair's score under the leading singular vectors of the degree-scaled adjacency matrix.

They capture the global structure of a dense graph, of which budgeted walks visit only a part. Their cost is bounded:
the vectors cover only the targets of highest in-degree, and are computed from a sample of the sources.
"""

import numpy as np

from arcvec.backends.cpu.kernels.pair_features import sum_embedding_rows, write_probe_products
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.ranking.features.base import CandidatePairs, normalize_vectors
from arcvec.ranking.parameters import LowRankBasis
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.random import create_keyed_rng

# Number of singular vectors. The large rank is for bipartite graphs, where only one metapath (OIO) reaches new targets,
# and for graphs with a small, dense core.
DEFAULT_RANK, LARGE_RANK = 128, 256
# A core is small and dense if the number of covered targets is in this range, and their mean in-degree reaches this.
CORE_TARGET_RANGE, MIN_CORE_IN_DEGREE = range(1024, 4096), 25
# By feature name: the leading fraction of the singular vectors that it uses.
RANK_FRACTIONS = {
    "low rank, coarsest": 1 / 16,
    "low rank, coarse": 3 / 16,
    "low rank, middle": 1 / 2,
    "low rank, fine": 1,
}
# The maximum number of covered targets, and the in-degree that a target needs to be covered.
MAX_TARGETS, MIN_IN_DEGREE = 32_768, 6
# Above this number of edges to covered targets, the sources are subsampled to about this many edges.
MAX_EDGES = 1_000_000
# Each adjacency entry is multiplied by (source out-degree · target in-degree) to this power.
DEGREE_EXPONENT = -0.25
# Rounds of subspace iteration.
ITERATION_COUNT = 4
# A basis vector is zeroed unless its Gram eigenvalue exceeds RANK_TOLERANCE · the largest eigenvalue + EPSILON.
RANK_TOLERANCE, EPSILON = 1e-6, 1e-12


def compute_low_rank_basis(graph: Graph) -> LowRankBasis:
    """Compute the basis by subspace iteration. It need not converge, since the MLP is fitted to the result."""
    rng, in_degrees = create_keyed_rng(0, "low rank"), graph.incoming.get_row_lengths()
    target_count = min(MAX_TARGETS, max(1, int((in_degrees >= MIN_IN_DEGREE).sum())))
    targets = np.argsort(-in_degrees, kind="stable")[:target_count].astype(np.int32)
    target_indices, scales = _compute_indices_and_scales(graph, targets)
    # Filtering by a mask first takes one byte per edge,
    # whereas mapping all edges to int32 indices would take four.
    is_covered = (target_indices < target_count)[graph.outgoing.columns]
    links = _restrict_to_targets(graph.outgoing.filter_entries(is_covered), target_indices, scales)
    sources = np.flatnonzero(links.get_row_lengths() > 1)
    if len(links.columns) > MAX_EDGES:
        sources = sources[rng.random(len(sources)) < MAX_EDGES / len(links.columns)]
    links = links.take(sources)
    source_scales = (graph.outgoing.get_row_lengths()[sources] ** DEGREE_EXPONENT).astype(np.float32)
    links = links._replace(values=links.values * np.repeat(source_scales, links.get_row_lengths()))
    transposed = Csr.from_scipy(links.to_scipy(target_count).T)

    is_dense_core = target_count in CORE_TARGET_RANGE and in_degrees[targets].mean() >= MIN_CORE_IN_DEGREE
    rank = LARGE_RANK if is_dense_core or graph.is_two_sided else DEFAULT_RANK
    vectors = rng.random((target_count, rank), np.float32) - np.float32(0.5)
    for _ in range(ITERATION_COUNT):
        vectors = sum_embedding_rows(transposed, sum_embedding_rows(links, vectors))
        eigenvalues, rotation = _compute_principal_axes(vectors)
        is_significant = eigenvalues > RANK_TOLERANCE * eigenvalues[0] + EPSILON
        vectors = vectors @ (rotation / np.sqrt(np.where(is_significant, eigenvalues, np.inf)))
    return LowRankBasis(targets, vectors)


def _compute_principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of matrixᵀ · matrix in descending order, and the matching eigenvectors as columns."""
    eigenvalues, axes = np.linalg.eigh(matrix.T @ matrix)
    return eigenvalues[::-1], np.ascontiguousarray(axes[:, ::-1])


def _compute_indices_and_scales(graph: Graph, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's index in `targets` (`len(targets)` if it is absent), and each target's in-degree scale."""
    target_indices = np.full(graph.n_nodes, len(targets), np.int32)
    target_indices[targets] = np.arange(len(targets))
    scales = np.maximum(graph.incoming.get_row_lengths()[targets], 1) ** DEGREE_EXPONENT
    return target_indices, scales.astype(np.float32)


def _restrict_to_targets(links: Csr, target_indices: np.ndarray, scales: np.ndarray) -> Csr:
    """Keep the edges to covered targets, with the target's index as the column and its scale as the value."""
    links = Csr(links.offsets, target_indices[links.columns])
    links = links.filter_entries(links.columns < len(scales))
    return links._replace(values=scales[links.columns])


class LowRankExtractor:
    """The `FeatureExtractor` for the low-rank features.

    A feature is the dot product of the target's basis row with the normalized, degree-scaled sum of the rows of the
    source's out-neighbors, both truncated to the feature's rank.
    """

    names = tuple(RANK_FRACTIONS)

    def __init__(self, graph: Graph, basis: LowRankBasis) -> None:
        self._target_indices, self._scales = _compute_indices_and_scales(graph, basis.targets)
        # The last row stays zero, and represents every node that the basis does not cover.
        self._vectors = allocate_aligned(len(basis.targets) + 1, basis.vectors.shape[1])
        self._vectors[:-1] = basis.vectors
        rank = basis.vectors.shape[1]
        rank_masks = [np.arange(rank) < fraction * rank for fraction in RANK_FRACTIONS.values()]
        self._rank_masks = np.array(rank_masks).astype(np.float32)

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        links = _restrict_to_targets(pairs.sources.links, self._target_indices, self._scales)
        probes = sum_embedding_rows(links, self._vectors)[:, None] * self._rank_masks
        targets = pairs.targets._replace(columns=self._target_indices[pairs.targets.columns])
        write_probe_products(targets, normalize_vectors(probes), self._vectors, out, first_column)
