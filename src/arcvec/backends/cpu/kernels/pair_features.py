"""Kernels for the feature extractors in `ranking/features`: pair features and the node statistics behind them.

Row i of `pairs` lists the targets of source i. Each `write_` function fills consecutive columns of the float32
matrix `out`, starting at `first_column`; `out` has one row per entry of `pairs`.
"""

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.graph.csr import Csr
from arcvec.utils.memory import allocate_aligned

SINGLE_VECTOR_WIDTH = (0,)
MIN_MIXTURE = np.float32(1e-30)  # Added to avoid log(0) and division by 0.
MIN_LOG_MIXTURE = np.float32(-16)  # Lower bound of the clamped log mixture feature.
PREFETCH_DISTANCE = 8  # In CSR entries.


@jit_kernel
def write_walk_features(
    walk_scores: np.ndarray, mix_weights: np.ndarray, fraction_weights: np.ndarray, out: np.ndarray, first_column: int
) -> None:
    """Write LANES features per channel from `walk_scores`, the output of `walk_metapaths`.

    The first three are the log of the mixture (the scores weighted by `mix_weights`), that log clamped to at least
    MIN_LOG_MIXTURE, and whether the mixture is positive. Each other column is the square root of its metapath's
    fraction of the scores weighted by `fraction_weights`.
    """
    n_channels, stride = len(mix_weights), out.shape[1]
    for pair in range(len(walk_scores)):
        for channel in range(n_channels):
            scores = simd.load_row(walk_scores, pair * n_channels + channel, SINGLE_VECTOR_WIDTH)
            column = first_column + channel * LANES
            mixture = simd.dot(scores, simd.load_row(mix_weights, channel, SINGLE_VECTOR_WIDTH))
            weighted = scores * simd.load_row(fraction_weights, channel, SINGLE_VECTOR_WIDTH)
            sqrt_fractions = simd.sqrt(weighted * (np.float32(1) / (simd.reduce_sum(weighted) + MIN_MIXTURE)))
            simd.store(out, pair * stride + column, sqrt_fractions)
            log_mixture = simd.get_first_lane(simd.log(simd.zeros(SINGLE_VECTOR_WIDTH) + (mixture + MIN_MIXTURE)))
            out[pair, as_index(column)] = log_mixture
            out[pair, as_index(column + 1)] = max(log_mixture, MIN_LOG_MIXTURE)
            out[pair, as_index(column + 2)] = mixture > 0


@jit_kernel
def write_node_features(
    pairs: Csr, target_features: np.ndarray, source_features: np.ndarray, out: np.ndarray, first_column: int
) -> None:
    """Write the target's row of `target_features`, then the source's row of `source_features`, of the same width."""
    width, last_pair = target_features.shape[1], len(pairs.columns) - 1
    for source in range(len(pairs.offsets) - 1):
        for pair in range(pairs.offsets[source], pairs.offsets[source + 1]):
            simd.prefetch(
                target_features, np.int64(pairs.columns[as_index(min(pair + 2 * PREFETCH_DISTANCE, last_pair))]) * width
            )
            target = np.uint32(pairs.columns[as_index(pair)])
            for column in range(width):
                out[as_index(pair), as_index(first_column + column)] = target_features[target, column]
                out[as_index(pair), as_index(first_column + width + column)] = source_features[source, column]


@jit_kernel
def _write_probe_products(
    pairs: Csr, probes: np.ndarray, embeddings: np.ndarray, out: np.ndarray, first_column: int, width: RowWidth
) -> None:
    n_probes, last_pair = probes.shape[1], len(pairs.columns) - 1
    for source in range(len(pairs.offsets) - 1):
        for pair in range(pairs.offsets[source], pairs.offsets[source + 1]):
            simd.prefetch_row(embeddings, pairs.columns[as_index(min(pair + PREFETCH_DISTANCE, last_pair))], width)
            vector = simd.load_row(embeddings, pairs.columns[as_index(pair)], width)
            for probe in range(n_probes):
                product = simd.dot(vector, simd.load_row(probes, source * n_probes + probe, width))
                out[as_index(pair), as_index(first_column + probe)] = product


def write_probe_products(
    pairs: Csr, probes: np.ndarray, embeddings: np.ndarray, out: np.ndarray, first_column: int
) -> None:
    """Write the dot product of the target's row of `embeddings` with each vector in `probes[source]`.

    `probes` has shape (n_sources, n_probes, width).
    """
    _write_probe_products(
        pairs, np.ascontiguousarray(probes), embeddings, out, first_column, simd.encode_width(embeddings.shape[1])
    )


@jit_kernel
def _sum_embedding_rows(lists: Csr, embeddings: np.ndarray, out: np.ndarray, width: RowWidth) -> None:
    last_entry = len(lists.columns) - 1
    for row in range(len(out)):
        total = simd.zeros(width)
        for entry in range(lists.offsets[row], lists.offsets[row + 1]):
            simd.prefetch_row(embeddings, lists.columns[as_index(min(entry + PREFETCH_DISTANCE, last_entry))], width)
            value = lists.values[as_index(entry)] if len(lists.values) else np.float32(1)
            total = total + simd.load_row(embeddings, lists.columns[as_index(entry)], width) * value
        simd.store_row(out, row, total)


def sum_embedding_rows(lists: Csr, embeddings: np.ndarray) -> np.ndarray:
    """Return the matrix product lists · embeddings. If `lists` has no values, each entry is 1."""
    out = allocate_aligned(lists.n_rows, embeddings.shape[1])
    _sum_embedding_rows(lists, embeddings, out, simd.encode_width(embeddings.shape[1]))
    return out


@jit_kernel
def relax_trophic_levels(outgoing: Csr, incoming: Csr, trophic_levels: np.ndarray) -> None:
    """Run one Gauss-Seidel sweep on h = `trophic_levels` to minimize Σ (h[u] − h[v] − 1)² over the edges u → v."""
    for node in range(len(trophic_levels)):
        total, degree = np.float32(0), 0
        for adjacency, difference in (outgoing, np.float32(1)), (incoming, np.float32(-1)):
            start, end = adjacency.offsets[node], adjacency.offsets[node + 1]
            for edge in range(start, end):
                total += trophic_levels[np.uint32(adjacency.columns[as_index(edge)])]
            total, degree = total + difference * np.float32(end - start), degree + end - start
        trophic_levels[node] = total / np.float32(max(degree, 1))


@jit_kernel
def count_mutual_edges(outgoing: Csr, incoming: Csr, out: np.ndarray) -> None:
    """Set `out[node]` to the number of its out-neighbors that are also in-neighbors. Rows must be sorted."""
    for node in range(len(out)):
        out_edge, in_edge, count = outgoing.offsets[node], incoming.offsets[node], 0
        while out_edge < outgoing.offsets[node + 1] and in_edge < incoming.offsets[node + 1]:
            target, source = outgoing.columns[as_index(out_edge)], incoming.columns[as_index(in_edge)]
            out_edge, in_edge, count = (
                out_edge + (target <= source),
                in_edge + (source <= target),
                count + (target == source),
            )
        out[node] = count
