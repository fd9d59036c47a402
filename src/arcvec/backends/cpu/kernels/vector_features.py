"""The kernels of `EmbeddingExtractor`, which compute the ranker's features from the trained embeddings.

`mask` is a float32 vector that is 1 in the trained columns and 0 in the others.
"""

from typing import Any, NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth, SimdVector
from arcvec.graph.csr import Csr

MAX_IN_NEIGHBORS = 48  # Bounds the evenly spaced sample of a target's in-neighbors whose vectors are averaged.
IN_NEIGHBOR_NORM = np.float32(15)  # Uses nearly the full range of int16 quantization, which is ±16.
MIN_NORM = np.float32(1e-12)  # Avoids division by 0.
PREFETCH_DISTANCE = 6  # In pairs.


class TargetFeatureCache(NamedTuple):
    """The target embeddings, and statistics of each target that are computed on first use.

    `in_neighbor_means` is indexed by `cache_indices[row]`, and the other arrays by row. `in_neighbor_means` and
    `norms` are filled lazily.
    """

    vectors: np.ndarray
    cache_indices: np.ndarray
    in_neighbor_means: np.ndarray  # The int16 mean source vector of the in-neighbors, scaled to IN_NEIGHBOR_NORM.
    norms: np.ndarray


@jit_helper
def _compute_norm(vector: SimdVector) -> Any:
    return max(np.sqrt(simd.dot(vector, vector)), MIN_NORM)


@jit_kernel
def fill_target_cache(
    rows: np.ndarray,
    incoming: Csr,
    source: np.ndarray,
    cache: TargetFeatureCache,
    mask: np.ndarray,
    out: np.ndarray,
    width: RowWidth,
) -> None:
    """Fill `cache.in_neighbor_means` for `rows`, and write the norms of their masked target embeddings to `out`."""
    trained_mask = simd.load_row(mask, 0, width)
    for index, row in enumerate(rows):
        start, total = incoming.offsets[row], simd.zeros(width)
        degree = incoming.offsets[row + 1] - start
        n_sampled = min(degree, MAX_IN_NEIGHBORS)
        for i in range(n_sampled):
            total = total + simd.load_row(source, incoming.columns[start + i * degree // n_sampled], width)
        total = total * trained_mask
        simd.store_row(
            cache.in_neighbor_means, cache.cache_indices[row], total * (IN_NEIGHBOR_NORM / _compute_norm(total))
        )
        out[index] = _compute_norm(simd.load_row(cache.vectors, row, width) * trained_mask)


@jit_kernel
def write_embedding_features(
    pairs: Csr,
    outgoing: Csr,
    source_vectors: np.ndarray,
    log_partitions: np.ndarray,
    cache: TargetFeatureCache,
    mask: np.ndarray,
    columns: tuple[int, int],
    out: np.ndarray,
    width: RowWidth,
) -> None:
    """Write the six features of `EmbeddingExtractor.names` for each pair to `out`, starting at column `columns[0]`.

    They are, in order:
    0. the dot product of the source and target vectors;
    1. the cosine of the target vector and the sum of the target vectors of the source's out-neighbors;
    2. the cosine of the source vector and the mean source vector of the target's in-neighbors;
    3. the cosine of the source and target vectors;
    4. the dot product minus the source's log partition;
    5. feature 4 if no walk reached the target, otherwise 0. Column `columns[1]` of `out` is nonzero if a walk did.
    """
    trained_mask, last_pair, first_column = simd.load_row(mask, 0, width), len(pairs.columns) - 1, columns[0]
    for source in range(len(source_vectors)):
        vector, out_neighbor_sum = simd.load_row(source_vectors, source, width) * trained_mask, simd.zeros(width)
        for entry in range(outgoing.offsets[source], outgoing.offsets[source + 1]):
            out_neighbor_sum = out_neighbor_sum + simd.load_row(cache.vectors, outgoing.columns[as_index(entry)], width)
        out_neighbor_sum = out_neighbor_sum * trained_mask
        source_scale = np.float32(1) / _compute_norm(vector)
        out_neighbor_scale = np.float32(1) / _compute_norm(out_neighbor_sum)
        in_neighbor_scale = source_scale / IN_NEIGHBOR_NORM
        for pair in range(pairs.offsets[source], pairs.offsets[source + 1]):
            prefetch_node = pairs.columns[as_index(min(pair + PREFETCH_DISTANCE, last_pair))]
            node = np.uint32(pairs.columns[as_index(pair)])
            simd.prefetch_row(cache.vectors, prefetch_node, width)
            simd.prefetch_row(cache.in_neighbor_means, cache.cache_indices[np.uint32(prefetch_node)], width)
            target, row = simd.load_row(cache.vectors, node, width), out[as_index(pair)]
            product, target_scale = simd.dot(vector, target), np.float32(1) / cache.norms[node]
            row[first_column] = product
            row[first_column + 1] = simd.dot(out_neighbor_sum, target) * out_neighbor_scale * target_scale
            row[first_column + 2] = (
                simd.dot(vector, simd.load_row(cache.in_neighbor_means, cache.cache_indices[node], width))
                * in_neighbor_scale
            )
            row[first_column + 3] = product * source_scale * target_scale
            row[first_column + 4] = product - log_partitions[source]
            row[first_column + 5] = 0 if row[columns[1]] else product - log_partitions[source]
