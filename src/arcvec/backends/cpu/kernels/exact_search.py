"""Exact top-k search by dot product for many queries, which implements `CpuBackend.search_top_k`.

Targets are scored by matrix products on cache-sized tiles, and each product is scanned immediately. Tiles are in
descending order of norm, so a query terminates once no remaining vector can exceed its k-th best score. A query
also skips every tile whose dates are all later than its maximum date.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.blas import NO_TRANSPOSE, TRANSPOSE, multiply_matrices
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.top_k import NO_KEY, decode_score, decode_top_k, encode_key, partition_top_k
from arcvec.backends.search_index import TILE_SIZE, SearchIndex, SearchTiles
from arcvec.graph.csr import Csr
from arcvec.utils.chunking import split_range
from arcvec.utils.memory import allocate_aligned

SCORES_PER_GROUP = 4 * LANES  # Scores that one comparison with the threshold can reject.


class ScanState(NamedTuple):
    """The search state of one task. All arrays except `active_queries` are indexed by query."""

    norms: np.ndarray
    max_dates: np.ndarray  # The latest date that a result may have.
    thresholds: np.ndarray  # The minimum score of a new candidate.
    keys: np.ndarray  # Shape (n_queries, 2k). A full row is reduced to its top k candidates.
    counts: np.ndarray  # The number of candidates in each row of `keys`.
    active_queries: np.ndarray  # Query indices; the unfinished ones come first, by descending `max_dates`.


class TopKScanner:
    """A search task: called with a slice of `rows`, it returns the top `k` targets of those `queries[rows]`.

    Row i of `excluded` (sorted) and `max_dates[i]` restrict the results of `rows[i]`.
    """

    def __init__(
        self, queries: np.ndarray, rows: np.ndarray, tiles: SearchTiles, excluded: Csr, k: int, max_dates: np.ndarray
    ) -> None:
        self._queries, self._rows, self._tiles = queries, rows, tiles
        self._excluded, self._k, self._max_dates = excluded, k, max_dates

    def __call__(self, chunk: slice) -> Csr:
        queries, max_dates = self._queries[self._rows[chunk]], self._max_dates[chunk]
        n_queries = len(queries)
        excluded = self._excluded._replace(offsets=self._excluded.offsets[chunk.start :])
        state = ScanState(
            norms=np.linalg.norm(queries, axis=1),
            max_dates=max_dates,
            thresholds=np.full(n_queries, -np.inf, np.float32),
            keys=np.full((n_queries, 2 * self._k), NO_KEY),
            counts=np.zeros(n_queries, np.int64),
            active_queries=np.argsort(-max_dates, kind="stable"),
        )
        _scan_tiles(queries[state.active_queries], self._tiles, excluded, state, allocate_aligned(n_queries, TILE_SIZE))
        return decode_top_k(state.keys, self._k)


@jit_helper
def _contains_sorted(sorted_values: np.ndarray, value: int) -> bool:
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[as_index(middle)] < value:
            low = middle + 1
        else:
            high = middle
    return low < len(sorted_values) and sorted_values[low] == value


@jit_helper
def _prune_queries(queries: np.ndarray, n_active: int, max_norm: float, state: ScanState) -> int:
    """Remove the queries that no vector with a norm up to `max_norm` can improve, and return the remaining count.

    The rows of `queries` and `state.active_queries` are compacted together and keep their order.
    """
    k, n_kept = state.keys.shape[1] // 2, 0
    for index in range(n_active):
        query = as_index(state.active_queries[index])
        upper_bound = state.norms[query] * max_norm
        if upper_bound < state.thresholds[query] or (state.norms[query] == 0 and state.counts[query] >= k):
            continue
        if n_kept < index:
            state.active_queries[n_kept] = query
            for column in range(queries.shape[1]):
                queries[as_index(n_kept), column] = queries[as_index(index), column]
        n_kept += 1
    return n_kept


@jit_kernel
def _scan_tiles(queries: np.ndarray, tiles: SearchTiles, excluded: Csr, state: ScanState, scores: np.ndarray) -> None:
    """Scan `tiles` so that each row of `state.keys` includes the top k of its query.

    The rows of `queries` are, and remain, in the order of `state.active_queries`. `scores` is a scratch buffer of
    shape (n_queries, TILE_SIZE).
    """
    _, max_dates, thresholds, keys, counts, active_queries = state
    n_active, k = len(queries), keys.shape[1] // 2
    for tile in range(len(tiles.max_norms)):
        n_active = _prune_queries(queries, n_active, tiles.max_norms[tile], state)
        if n_active == 0:
            return
        n_eligible = n_active
        while n_eligible and max_dates[active_queries[n_eligible - 1]] < tiles.min_dates[tile]:
            n_eligible -= 1
        if n_eligible == 0:
            continue
        tile_start = tile * TILE_SIZE
        multiply_matrices(
            queries[:n_eligible],
            NO_TRANSPOSE,
            tiles.vectors[tile_start : tile_start + TILE_SIZE],
            TRANSPOSE,
            scores[:n_eligible],
            0.0,
        )
        for index in range(n_eligible):
            query = as_index(active_queries[index])
            for group in range(0, TILE_SIZE, SCORES_PER_GROUP):
                offset = index * TILE_SIZE + group
                low_maxima = simd.maximum(simd.load(scores, offset), simd.load(scores, offset + LANES))
                high_maxima = simd.maximum(simd.load(scores, offset + 2 * LANES), simd.load(scores, offset + 3 * LANES))
                if simd.reduce_max(simd.maximum(low_maxima, high_maxima)) < thresholds[query]:
                    continue
                for i in range(group, group + SCORES_PER_GROUP):
                    score = scores[index, as_index(i)]
                    if score < thresholds[query] or tiles.dates[as_index(tile_start + i)] > max_dates[query]:
                        continue
                    target = tiles.rows[as_index(tile_start + i)]
                    start, end = excluded.offsets[query], excluded.offsets[query + as_index(1)]
                    if _contains_sorted(excluded.columns[start:end], target):
                        continue
                    keys[query, counts[query]] = encode_key(score, target)
                    counts[query] += 1
                    if counts[query] == 2 * k:
                        thresholds[query] = decode_score(partition_top_k(keys[query], 2 * k, k))
                        counts[query] = k


QUERIES_PER_TASK = 512
RESULTS_PER_TASK = 1 << 22  # Bounds the memory of a task.
SCORES_PER_TASK = 1 << 29  # Bounds the run time of a task.


def create_search_tasks(
    queries: np.ndarray, rows: np.ndarray, search_index: SearchIndex, excluded: Csr, k: int, max_dates: np.ndarray
) -> tuple[TopKScanner, list[slice]]:
    """Return the search task and the slices of `rows` to call it with."""
    chunk_size = max(1, min(QUERIES_PER_TASK, RESULTS_PER_TASK // k, SCORES_PER_TASK // len(search_index)))
    return TopKScanner(queries, rows, search_index.get_tiles(), excluded, k, max_dates), split_range(
        len(rows), chunk_size
    )
