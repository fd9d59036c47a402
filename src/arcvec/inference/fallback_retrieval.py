"""Extra candidates for the two-stage search, for query nodes that the walks or the filters leave with fewer than k.

The candidates are retrieved by dot product. An exact search for every query node would take quadratic time in total,
so the search starts in a pool of the nodes with the highest in-degree, and enlarges the pool only where necessary.
"""

import numpy as np

from arcvec.backends.search_index import SearchIndex
from arcvec.graph.csr import Csr

# The number of nodes in the first pool, and the factor by which each retry enlarges it.
INITIAL_POOL_SIZE, POOL_GROWTH_FACTOR = 4096, 8


class FallbackRetriever:
    """Dot-product search in growing pools of targets. `allowed_rows` are the sorted candidates, or None for all."""

    def __init__(
        self, target: np.ndarray, in_degrees: np.ndarray, allowed_rows: np.ndarray | None, dates: np.ndarray | None
    ) -> None:
        self._target, self._in_degrees, self._allowed, self._dates = target, in_degrees, allowed_rows, dates
        self._index_by_size: dict[int, SearchIndex] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle without the cached indexes."""
        return FallbackRetriever, (self._target, self._in_degrees, self._allowed, self._dates)

    def get_top_k(
        self, vectors: np.ndarray, excluded: Csr, date_limits: np.ndarray, k: int, pool_size: int = INITIAL_POOL_SIZE
    ) -> Csr:
        """Return the top `k` targets for each of `vectors`, from the first pool that yields `k` or holds all rows.

        `excluded` has one row, and `date_limits` one entry, per vector.
        """
        from arcvec.backends.cpu.kernels.exact_search import TopKScanner

        pool, query_rows = self._get_search_index(pool_size), np.arange(len(vectors), dtype=np.int32)
        results = TopKScanner(vectors, query_rows, pool.get_tiles(), excluded, min(k, len(pool)), date_limits)(
            slice(0, len(query_rows))
        )
        incomplete = np.flatnonzero(results.get_row_lengths() < k)
        if len(pool) < pool_size or not len(incomplete):
            return results
        return results.with_rows(
            incomplete,
            self.get_top_k(
                vectors[incomplete],
                excluded.take(incomplete),
                date_limits[incomplete],
                k,
                POOL_GROWTH_FACTOR * pool_size,
            ),
        )

    def _get_search_index(self, pool_size: int) -> SearchIndex:
        """Return the cached index of the `pool_size` allowed rows with the highest in-degree."""
        if pool_size not in self._index_by_size:
            rows = np.arange(len(self._target), dtype=np.int32) if self._allowed is None else self._allowed
            # The keys are distinct, so ties are broken by row.
            sort_keys = -self._in_degrees[rows] * len(self._target) + rows
            pool_rows = (
                rows if len(rows) <= pool_size else np.sort(rows[np.argpartition(sort_keys, pool_size)[:pool_size]])
            )
            self._index_by_size[pool_size] = SearchIndex(self._target, pool_rows, self._dates)
        return self._index_by_size[pool_size]
