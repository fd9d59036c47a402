"""Exact top-k search on the embeddings, without the ranker.

It serves `Embedding.recommend` with `by="vectors"` (dot products) and `Embedding.most_similar` (cosines).
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from threading import RLock
from typing import Any, TypeVar

import numpy as np

from arcvec.backends import ComputeConfig
from arcvec.backends.padding import pad_columns
from arcvec.backends.search_index import SearchIndex, remap_columns_to_indices
from arcvec.graph.csr import Csr
from arcvec.inference.filters import Filters
from arcvec.inference.query import Query
from arcvec.model.model import Model
from arcvec.ranking.relational.vectors import multiply_complex
from arcvec.utils.chunking import split_range

# Up to this many query nodes are searched with NumPy, because loading Numba and building a `SearchIndex` would take
# longer than the search.
MAX_NUMPY_QUERIES = 8
PAIRS_PER_CHUNK = 1 << 12  # Pairs whose vectors `score_rows` gathers at a time.
ROWS_PER_CHUNK = 1 << 10  # Embedding rows that `has_vector` copies at a time.
# If the allowed rows fill at least this fraction of their range, scoring the whole range is faster than gathering
# them into a copy.
MAX_GATHER_FRACTION = 1 / 8
MIN_NORM = 1e-30  # Lower bound on norms, which prevents division by zero.

CachedValue = TypeVar("CachedValue")


class VectorSearch:
    """Exact search on one model. Norms, unit vectors and search indexes are computed on first use and cached."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cache: dict[Hashable, Any] = {}
        self._lock = RLock()

    def get_matrices(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """Return the embedding matrices of the query nodes and of the candidates, in that order."""
        model = self._model
        if query.direction is None:
            unit_vectors = self._get_or_compute("units", self._compute_unit_vectors)
            return unit_vectors, unit_vectors
        return (model.target, model.source) if query.direction == "in" else (model.source, model.target)

    def apply_relation(self, query: Query, node_vectors: np.ndarray) -> np.ndarray:
        """Return the vectors whose dot products with the candidates are the scores of the query's relation."""
        if self._model.relational is None or query.direction is None:
            return node_vectors
        vectors = self._model.relational_vectors.apply_relation(pad_columns(node_vectors), query.directed_relation)
        return np.ascontiguousarray(vectors[:, : node_vectors.shape[1]])

    def has_vector(self, query: Query, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` whose query vector is nonzero."""
        if query.direction is None:
            return self._get_norms()[rows] > MIN_NORM
        query_matrix = self.get_matrices(query)[0]
        chunks = split_range(max(1, len(rows)), ROWS_PER_CHUNK)
        return np.concatenate([query_matrix[rows[chunk]].any(axis=1) for chunk in chunks])

    def search(self, query: Query, filters: Filters, rows: np.ndarray, compute_config: ComputeConfig) -> Iterator[Csr]:
        """Yield the top-k results in chunks, with one row for each of the query nodes `rows`."""
        is_small_batch = (
            len(rows) <= MAX_NUMPY_QUERIES and compute_config.device == "cpu" and compute_config.cluster is None
        )
        if is_small_batch and compute_config.n_jobs is None:
            yield from (self._search_row(query, filters, row) for row in rows)
            return
        with compute_config.open_backend() as backend:
            if is_small_batch:
                yield from backend.map_distributed(partial(self._search_row, query, filters), list(rows), "Searching")
                return
            query_matrix, search_index = self.get_matrices(query)[0], self._get_search_index(query, filters)
            k = min(query.k, len(search_index))
            indices = rows
            if self._model.relational is not None:
                query_matrix, indices = (
                    self.apply_relation(query, query_matrix[rows]),
                    np.arange(len(rows), dtype=np.int32),
                )
            yield from backend.search_top_k(
                query_matrix, indices, search_index, filters.get_excluded(rows), k, filters.get_date_limits(rows)
            )

    def search_unseen_node(self, query: Query, filters: Filters, vector: np.ndarray) -> Csr:
        """Return the top-k results of `query.unseen_node`, whose vector is `vector`, as a one-row matrix."""
        if not vector.any():  # HOPE gives a zero vector if no path continues from the node's links.
            return Csr.create_empty(1)
        candidate_matrix, vector = self.get_matrices(query)[1], self.apply_relation(query, vector[None])[0]
        return search_with_scorer(filters, query.rows[0], query.k, lambda rows: candidate_matrix[rows] @ vector)

    def score_rows(self, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray | None) -> np.ndarray:
        """Return the dot product of each pair of rows (`sources[i]`, `targets[i]`), under any `relations[i]`."""
        scores, model = np.empty(len(sources), np.float32), self._model
        for chunk in split_range(len(sources), PAIRS_PER_CHUNK):
            vectors = model.get_vectors("source", sources[chunk]), model.get_vectors("target", targets[chunk])
            if model.relational is not None and relations is not None:
                relation_vectors = model.relational.relation_vectors[2 * relations[chunk]]
                vectors = multiply_complex(pad_columns(vectors[0]), relation_vectors), pad_columns(vectors[1])
            np.einsum("ij,ij->i", *vectors, out=scores[chunk])
        return scores

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        """Return the dot products of the rows `sources` with all targets, of shape (len(sources), n_nodes)."""
        model = self._model
        scores = model.get_vectors("source", sources) @ model.target.T
        if model.has_shared_matrix:
            scores[:, model.graph.domain.source_rows] = 0
        return scores

    def _get_search_index(self, query: Query, filters: Filters) -> SearchIndex:
        """Return the index of the allowed rows. It is cached unless the user has specified `candidates`."""
        candidate_matrix = self.get_matrices(query)[1]
        create_index = partial(SearchIndex, candidate_matrix, filters.allowed_rows, filters.dates)
        return create_index() if filters.cache_key is None else self._get_or_compute(filters.cache_key, create_index)

    def _search_row(self, query: Query, filters: Filters, row: int) -> Csr:
        return search_with_scorer(filters, row, query.k, partial(self._compute_scores, query, row))

    def _compute_scores(self, query: Query, row: int, candidate_rows: np.ndarray | slice) -> np.ndarray:
        """Return the scores of `candidate_rows` for the query node `row`.

        A link query uses the dot product. A similarity query uses the cosine of the nodes' concatenated source and
        target vectors, without any offset column.
        """
        if query.direction is not None:
            query_matrix, candidate_matrix = self.get_matrices(query)
            return candidate_matrix[candidate_rows] @ self.apply_relation(query, query_matrix[row, None])[0]
        norms = self._get_norms()
        return (
            sum(matrix[candidate_rows] @ (matrix[row] / norms[row]) for matrix in self._model.trained_matrices)
            / norms[candidate_rows]
        )

    def _get_norms(self) -> np.ndarray:
        return self._get_or_compute("norms", self._compute_norms)

    def _compute_norms(self) -> np.ndarray:
        """Return the norm of each node's concatenated vectors, without any offset column, and at least `MIN_NORM`."""
        squared_norms = sum(np.einsum("ij,ij->i", matrix, matrix) for matrix in self._model.trained_matrices)
        return np.maximum(np.sqrt(squared_norms), np.float32(MIN_NORM))

    def _compute_unit_vectors(self) -> np.ndarray:
        unit_vectors = np.hstack(self._model.trained_matrices)
        unit_vectors /= self._get_norms()[:, None]
        return unit_vectors

    def _get_or_compute(self, key: Hashable, compute_value: Callable[[], CachedValue]) -> CachedValue:
        if key not in self._cache:
            with self._lock:
                if key not in self._cache:
                    self._cache[key] = compute_value()
        return self._cache[key]


def search_with_scorer(
    filters: Filters, row: int, k: int, compute_scores: Callable[[np.ndarray | slice], np.ndarray]
) -> Csr:
    """Return the top-k results of the query node `row`. `compute_scores` maps candidate rows to their scores."""
    allowed = filters.allowed_rows
    if allowed is None:
        return _select_top_k_allowed(filters, row, k, compute_scores(slice(None)))
    row_range = slice(allowed[0], allowed[-1] + 1)
    if len(allowed) < MAX_GATHER_FRACTION * (row_range.stop - row_range.start):
        return _select_top_k_allowed(filters, row, k, compute_scores(allowed))
    return _select_top_k_allowed(filters, row, k, compute_scores(row_range)[allowed - row_range.start])


def _select_top_k_allowed(filters: Filters, row: int, k: int, scores: np.ndarray) -> Csr:
    """Return a one-row matrix of the top-k candidates that pass the exclusions and date limit of the query node `row`.

    `scores` has one entry per allowed row, and is modified in place. Ties are broken by row.
    """
    allowed, query_rows = filters.allowed_rows, np.array([row])
    excluded = filters.get_excluded(query_rows)
    scores[(excluded if allowed is None else remap_columns_to_indices(excluded, allowed)).columns] = -np.inf
    if filters.dates is not None:
        dates = filters.dates if allowed is None else filters.dates[allowed]
        scores[dates > filters.get_date_limits(query_rows)] = -np.inf
    k = min(k, len(scores))
    contenders = np.flatnonzero((scores >= np.partition(scores, -k)[-k]) & (scores > -np.inf))
    top_indices = contenders[np.argsort(-scores[contenders], kind="stable")[:k]]
    columns = top_indices if allowed is None else allowed[top_indices]
    return Csr(np.array([0, len(top_indices)]), columns.astype(np.int32), scores[top_indices])
