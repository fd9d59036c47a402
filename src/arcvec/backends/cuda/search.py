"""Exact top-k search for `CudaBackend`, without materializing the full score matrix.

The targets are divided into groups of `GROUP` rows. One kernel stores only each group's maximum score for each query.
The k best targets are in the k best groups, so a second kernel scores only those groups in full.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from arcvec.backends.cuda import launch_config
from arcvec.backends.cuda.device import allocate_empty, to_device, to_host
from arcvec.backends.cuda.launch_config import GROUP, QUERY_TILE
from arcvec.backends.search_index import PADDING_DATE
from arcvec.graph.csr import Csr, convert_lengths_to_offsets

EXTRA_GROUPS = 2  # Groups selected beyond k, because the two kernels round differently and near ties may swap.
FLOATS_PER_CHUNK = 1 << 28  # The maximum number of scores stored for one chunk of queries.
MAX_QUERIES_PER_CHUNK = 1 << 14


@triton.jit
def _compute_group_maxima(
    queries: tl.tensor,
    max_dates: tl.tensor,
    embeddings: tl.tensor,
    dates: tl.tensor,
    group_maxima: tl.tensor,
    n_queries: tl.tensor,
    n_targets: tl.tensor,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    COLUMNS: tl.constexpr,
    QUERY_TILE: tl.constexpr,
) -> None:
    """Write to `group_maxima[query, group]` the highest score among the targets within the query's date limit."""
    query_tiles = tl.cdiv(n_queries, QUERY_TILE)  # Adjacent programs share a group, which stays in the cache.
    group = tl.program_id(0) // query_tiles
    query_indices = (tl.program_id(0) % query_tiles * QUERY_TILE + tl.arange(0, QUERY_TILE)).to(tl.int64)
    targets = group.to(tl.int64) * GROUP + tl.arange(0, GROUP)
    scores = tl.zeros((QUERY_TILE, GROUP), tl.float32)
    for column_start in range(0, WIDTH, COLUMNS):
        columns = column_start + tl.arange(0, COLUMNS)
        left = tl.load(
            queries + query_indices[:, None] * WIDTH + columns[None, :],
            (query_indices < n_queries)[:, None] & (columns < WIDTH)[None, :],
            0.0,
        )
        right = tl.load(
            embeddings + targets[None, :] * WIDTH + columns[:, None],
            (targets < n_targets)[None, :] & (columns < WIDTH)[:, None],
            0.0,
        )
        scores = tl.dot(left, right, scores, input_precision="tf32x3")  # Tensor cores at float32 accuracy.
    is_allowed = (
        tl.load(dates + targets)[None, :] <= tl.load(max_dates + query_indices, query_indices < n_queries, 0)[:, None]
    )
    maxima = tl.max(tl.where(is_allowed, scores, float("-inf")), 1)
    tl.store(group_maxima + query_indices * tl.cdiv(n_targets, GROUP) + group, maxima, query_indices < n_queries)


@triton.jit
def _compute_group_scores(
    queries: tl.tensor,
    max_dates: tl.tensor,
    embeddings: tl.tensor,
    dates: tl.tensor,
    query_indices: tl.tensor,
    groups: tl.tensor,
    scores: tl.tensor,
    n_targets: tl.tensor,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write a group's GROUP scores with one program per (query, group) pair. Targets past the date limit get -inf."""
    pair = tl.program_id(0).to(tl.int64)
    targets = tl.load(groups + pair) * GROUP + tl.arange(0, GROUP)
    total = tl.zeros((GROUP, COLUMNS), tl.float32)
    for column_start in range(0, WIDTH, COLUMNS):
        columns = column_start + tl.arange(0, COLUMNS)
        query = tl.load(queries + tl.load(query_indices + pair) * WIDTH + columns, columns < WIDTH, 0.0)
        mask = (targets < n_targets)[:, None] & (columns < WIDTH)[None, :]
        total += tl.load(embeddings + targets[:, None] * WIDTH + columns[None, :], mask, 0.0) * query[None, :]
    is_allowed = tl.load(dates + targets) <= tl.load(max_dates + tl.load(query_indices + pair))
    sums = tl.where(is_allowed, tl.sum(total, 1), float("-inf"))
    tl.store(scores + pair * GROUP + tl.arange(0, GROUP), sums)


class CudaSearcher:
    """Holds the target embeddings and their dates on the GPU, and searches one chunk of queries at a time."""

    def __init__(self, embeddings: np.ndarray, dates: np.ndarray, k: int) -> None:
        self._embeddings, self._k = to_device(embeddings), k
        self._dates = to_device(np.pad(dates, (0, -len(dates) % GROUP), constant_values=PADDING_DATE))
        self._n_groups = triton.cdiv(len(embeddings), GROUP)
        self._n_selected_groups = min(k + EXTRA_GROUPS, self._n_groups)
        floats_per_query = self._n_groups + self._n_selected_groups * GROUP
        self.queries_per_chunk = max(1, min(MAX_QUERIES_PER_CHUNK, FLOATS_PER_CHUNK // floats_per_query))

    def search_top_k(self, host_queries: np.ndarray, host_max_dates: np.ndarray, excluded: Csr) -> Csr:
        """Return each query's `k` best targets and scores, best first, omitting those in its row of `excluded`."""
        queries, max_dates, n_queries = to_device(host_queries), to_device(host_max_dates), len(host_queries)
        # Each (query, target) pair is encoded as one integer key. `key // GROUP` encodes the (query, group) pair.
        excluded_keys = to_device(
            excluded.get_entry_rows().astype(np.int64) * (self._n_groups * GROUP) + excluded.columns
        )
        group_maxima = allocate_empty(n_queries, self._n_groups)
        kernel_config = launch_config.get_group_maxima_config(queries.shape[1])
        _compute_group_maxima[(triton.cdiv(n_queries, QUERY_TILE) * self._n_groups,)](
            queries,
            max_dates,
            self._embeddings,
            self._dates,
            group_maxima,
            n_queries,
            len(self._embeddings),
            **kernel_config,
        )
        # A group's maximum may belong to an excluded target, so recompute it for the groups that contain one.
        for pairs in torch.unique_consecutive(excluded_keys // GROUP).split(FLOATS_PER_CHUNK // GROUP):
            group_maxima.view(-1)[pairs] = self._score_groups(queries, max_dates, pairs, excluded_keys).amax(dim=1)

        groups = group_maxima.topk(self._n_selected_groups, sorted=False).indices.sort().values
        pairs = groups + self._n_groups * torch.arange(n_queries, device=groups.device)[:, None]
        candidates = self._score_groups(queries, max_dates, pairs.view(-1), excluded_keys).view(n_queries, -1)
        scores, indices = candidates.sort(descending=True, stable=True)
        indices = indices[:, : self._k]
        targets = to_host(groups.gather(1, indices // GROUP) * GROUP + indices % GROUP)
        scores = to_host(scores[:, : self._k])
        is_valid = scores > -np.inf
        return Csr(
            convert_lengths_to_offsets(is_valid.sum(axis=1)), targets[is_valid].astype(np.int32), scores[is_valid]
        )

    def _score_groups(self, queries: Any, max_dates: Any, pairs: Any, excluded_keys: Any) -> Any:
        """Return scores of shape (len(pairs), GROUP) for the sorted (query, group) keys. Excluded targets get -inf."""
        scores = allocate_empty(len(pairs), GROUP)
        if len(pairs):
            query_indices, groups = pairs // self._n_groups, pairs % self._n_groups
            _compute_group_scores[(len(pairs),)](
                queries,
                max_dates,
                self._embeddings,
                self._dates,
                query_indices,
                groups,
                scores,
                len(self._embeddings),
                **launch_config.get_group_scores_config(queries.shape[1]),
            )
            rows = torch.searchsorted(pairs, excluded_keys // GROUP).clamp_(max=len(pairs) - 1)
            is_scored = pairs[rows] == excluded_keys // GROUP
            scores[rows[is_scored], excluded_keys[is_scored] % GROUP] = -torch.inf
        return scores
