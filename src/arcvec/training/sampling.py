"""The random sampling of listwise training: initial embeddings, batch assignment and negative samples.

Each random generator is keyed by the seed and by the position in the run, such as the epoch and the batch index.
"""

import numpy as np

from arcvec.backends.constants import BLOCK_SIZE, MASKED_LOG_WEIGHT, SampledBatch, pad_to_lanes
from arcvec.utils.random import create_keyed_rng

INITIAL_STD = 0.03  # The standard deviation of the initial embedding values.
POPULARITY_EXPONENT = 0.6  # A node's sampling probability is proportional to its list weight raised to this power.
WEIGHT_PRIOR = 0.05  # The fraction of the mean weight added to every node, so that unlisted nodes are sampled too.


def sample_initial_rows(seed: int, rows: slice, dim: int) -> np.ndarray:
    """Return uniform random float32 embeddings for `rows`, padded from `dim` to a multiple of `LANES` columns.

    The padding columns are zero and get no gradient, so they stay zero.
    """
    rng = create_keyed_rng(seed, "start", rows.start)
    vectors = rng.random((rows.stop - rows.start, pad_to_lanes(dim)), np.float32)
    vectors -= 0.5
    vectors *= INITIAL_STD * 12**0.5
    vectors[:, dim:] = 0
    return vectors


def select_batch_sources(seed: int, sources: np.ndarray, epoch: int, batch_index: int, n_batches: int) -> np.ndarray:
    """Return the sources of batch `batch_index` in `epoch`.

    Each group of `n_batches` consecutive sources contributes one source to each batch. The sources keep their order,
    which improves cache locality.
    """
    group_starts = np.arange(0, len(sources), n_batches)
    indices = (
        group_starts
        + (create_keyed_rng(seed, "order", epoch).integers(n_batches, size=len(group_starts)) + batch_index) % n_batches
    )
    return sources[indices[indices < len(sources)]]


class NegativeSampler:
    """Samples the nodes that estimate the tail of each softmax denominator, the sum over the nodes not on the list.

    Nodes with more weight in the lists also contribute more to the tails, so they are sampled more often and get
    lower importance weights. If `n_samples` is None or at least the number of nodes, all nodes are used.
    Only the sorted `target_rows` are sampled, or all rows if that is None.
    """

    def __init__(
        self, list_weights: np.ndarray, n_samples: int | None, seed: int, target_rows: np.ndarray | None = None
    ) -> None:
        self._rows = target_rows
        if self._rows is not None:
            list_weights = list_weights[self._rows]
        self._n_candidates, self._seed = len(list_weights), seed
        self._n_samples = self._n_candidates if n_samples is None else min(n_samples, self._n_candidates)
        expected_counts = (list_weights + WEIGHT_PRIOR * list_weights.mean()) ** POPULARITY_EXPONENT
        expected_counts *= self._n_samples / expected_counts.sum()
        self._cumulative_weights = np.cumsum(expected_counts)
        self._log_weights = -np.log(expected_counts).astype(np.float32)

    def sample_batch(self, sources: np.ndarray, epoch: int, batch_index: int) -> SampledBatch:
        """Return `sources` with one set of samples per block, padded with masked samples to a multiple of `LANES`."""
        samples = np.full(
            (-(-len(sources) // BLOCK_SIZE), pad_to_lanes(self._n_samples)), self._n_candidates - 1, np.int32
        )
        log_weights = np.full(samples.shape, MASKED_LOG_WEIGHT)
        if self._n_samples == self._n_candidates:
            samples[:, : self._n_candidates], log_weights[:, : self._n_candidates] = np.arange(self._n_candidates), 0
        else:
            # Stratified sampling: one sample per stratum has less variance than independent samples, and is sorted.
            points = create_keyed_rng(self._seed, "samples", epoch, batch_index).random((self._n_samples, len(samples)))
            points += np.arange(self._n_samples)[:, None]
            sample_indices = _search_sorted_by_row(points, self._cumulative_weights)
            sample_indices = np.minimum(sample_indices, self._n_candidates - 1).T
            samples[:, : self._n_samples] = sample_indices
            log_weights[:, : self._n_samples] = self._log_weights[sample_indices]
        return SampledBatch(sources, samples if self._rows is None else self._rows[samples], log_weights)


def _search_sorted_by_row(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return `np.searchsorted(bounds, points)`, searching each row's points in ascending order for cache locality."""
    order, indices = np.argsort(points), np.empty(points.shape, np.intp)
    np.put_along_axis(indices, order, np.searchsorted(bounds, np.take_along_axis(points, order, 1)), 1)
    return indices
