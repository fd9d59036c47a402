"""Ranking metrics for link prediction: rank the top targets of each source, and find its held-out edges among them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from logging import LogRecord
from typing import NamedTuple

import numpy as np
from msgspec import structs

from arcvec.embedding import Embedding
from arcvec.evaluation.heuristics import Heuristic
from arcvec.evaluation.metrics import Figure, Metrics, estimate_mean, sample_rows
from arcvec.evaluation.negatives import find_valid_endpoints, has_links
from arcvec.evaluation.relation_scorers import ModelScorer, TripleScorer
from arcvec.evaluation.scorers import (
    Scorer,
    get_excluded_edges,
    iter_score_blocks,
    sample_tie_order,
    select_top_columns,
)
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.utils.progress import log

MIN_DEPTH = 100  # Minimum number of results to rank per source, whatever k is.
HOPE_DEPTHS = 10, 50, 100  # The cutoffs k of hope_map@k.
ITEM_DEPTH = 20  # The cutoff k at which papers on user-item recommendation report recall and NDCG.
HUB_FRACTION = 0.01  # Fraction of the linked targets, by descending in-degree, that count as hubs.


class RankedHits(NamedTuple):
    """The top results of each sampled source, and which of them are held-out edges.

    Every field has one row per source. The precision and recall methods return one value or row per source, and the
    `*_metrics` methods aggregate over the sources.
    """

    sources: np.ndarray
    top_k: Csr
    hits: np.ndarray  # Boolean, shape (n_sources, depth): whether the result at each rank is a held-out edge.
    n_held_out: np.ndarray

    def compute_precision(self) -> np.ndarray:
        """Return precision@k for every k from 1 to the depth, with shape (n_sources, depth)."""
        return self.hits.cumsum(axis=1) / np.arange(1, self.hits.shape[1] + 1)

    def compute_recall(self) -> np.ndarray:
        """Return recall@k for every k from 1 to the depth, with shape (n_sources, depth)."""
        return self.hits.cumsum(axis=1) / self.n_held_out[:, None]

    def compute_average_precision(self, k: int) -> np.ndarray:
        """Return each source's AP@k, normalized by min(k, number of its held-out edges)."""
        return self._sum_precisions(k) / np.minimum(k, self.n_held_out)

    def compute_recall_at(self, k: int) -> np.ndarray:
        return self.hits[:, :k].sum(axis=1) / self.n_held_out

    def compute_metrics(self, k: int) -> Metrics:
        """Return MAP, recall and hit rate at `k`, and the MRR over the full depth, in which no hit counts as 0."""
        first_ranks = self.hits.argmax(axis=1) + 1
        return {
            f"map@{k}": estimate_mean(self.compute_average_precision(k)),
            f"recall@{k}": estimate_mean(self.compute_recall_at(k)),
            f"hit_rate@{k}": estimate_mean(self.hits[:, :k].sum(axis=1) > 0),
            "mrr": estimate_mean(self.hits.any(axis=1) / first_ranks),
        }

    def compute_item_metrics(self) -> Metrics:
        """Return recall and NDCG at `ITEM_DEPTH`, the standard metrics for two-sided graphs."""
        discounts = 1 / np.log2(np.arange(ITEM_DEPTH) + 2)
        ideal_dcg = discounts.cumsum()[np.minimum(self.n_held_out, ITEM_DEPTH) - 1]
        ndcg = estimate_mean(self.hits[:, :ITEM_DEPTH] @ discounts / ideal_dcg)
        return {f"recall@{ITEM_DEPTH}": estimate_mean(self.compute_recall_at(ITEM_DEPTH)), f"ndcg@{ITEM_DEPTH}": ndcg}

    def compute_hope_metrics(self) -> Metrics:
        """Return the HOPE paper's MAP, whose AP is normalized by the number of hits, not of held-out edges."""
        hit_counts = {k: np.maximum(1, self.hits[:, :k].sum(axis=1)) for k in HOPE_DEPTHS}
        return {f"hope_map@{k}": estimate_mean(self._sum_precisions(k) / hit_counts[k]) for k in HOPE_DEPTHS}

    def compute_diversity_metrics(self, graph: Graph, k: int) -> Metrics:
        """Return the fraction of linked targets that are in any top `k`, and the fraction of results that are hubs."""
        recommended = self.top_k.columns[self.top_k.get_indices_in_row() < k]
        targets = find_valid_endpoints(graph, has_links(graph))[1]
        by_degree = targets[np.argsort(-graph.incoming.get_row_lengths()[targets], kind="stable")]
        hubs = by_degree[: int(np.ceil(HUB_FRACTION * len(targets)))]
        return {
            f"coverage@{k}": Figure(float(np.isin(targets, recommended).mean())),
            f"hub_share@{k}": Figure(np.count_nonzero(np.isin(recommended, hubs)) / max(1, len(recommended))),
        }

    def _sum_precisions(self, k: int) -> np.ndarray:
        """Return the numerator of each source's AP@k: the sum of precision@i over the ranks i ≤ `k` that are hits."""
        hits = self.hits[:, :k]
        return (hits * hits.cumsum(axis=1) / np.arange(1, k + 1)).sum(axis=1)


def rank_held_out_edges(
    scorer: Scorer, held_out: Csr, k: int, new_only: bool, sample: int | None, seed: int
) -> RankedHits:
    """Rank max(`k`, `MIN_DEPTH`) targets for up to `sample` sources with edges in `held_out`, and mark the hits."""
    sources = sample_rows(np.flatnonzero(held_out.get_row_lengths()), sample, seed)
    depth = max(k, MIN_DEPTH)
    top_k = _recommend_top_k(scorer, sources, depth, new_only, seed)
    hits = np.zeros((len(sources), depth), bool)
    hits[top_k.get_entry_rows(), top_k.get_indices_in_row()] = held_out.contains(
        sources[top_k.get_entry_rows()], top_k.columns
    )
    return RankedHits(sources, top_k, hits, held_out.get_row_lengths()[sources])


def strip_ranker(scorer: Scorer) -> Scorer | None:
    """Return a scorer that ranks by dot product only, or None unless `scorer` is a model with a ranker."""
    if isinstance(scorer, ModelScorer) and scorer.embedding.has_ranker:
        return ModelScorer(scorer.embedding, by="vectors")
    if not isinstance(scorer, Embedding) or not scorer.has_ranker:
        return None
    return Embedding(replace(scorer.model, metadata=structs.replace(scorer.metadata, ranker=None)))


def _recommend_top_k(scorer: Scorer, sources: np.ndarray, depth: int, new_only: bool, seed: int) -> Csr:
    """Return the top `depth` targets of each source in rank order, using the scorer's own retrieval if it has one."""
    graph = scorer.graph
    if isinstance(scorer, Embedding):
        with _suppress_thread_logs():  # A source without results counts as a miss and needs no warning.
            return scorer.recommend(graph.nodes.get_ids(sources, "source"), depth, new_only=new_only).best
    if isinstance(scorer, TripleScorer):
        return scorer.get_top_k(sources, depth, seed)
    if isinstance(scorer, Heuristic):
        return scorer.get_top_k(sources, depth, new_only, seed)
    tie_order = sample_tie_order(graph.n_nodes, seed)
    blocks = iter_score_blocks(scorer, sources, get_excluded_edges(graph, new_only))
    return Csr.stack(select_top_columns(scores, depth, tie_order) for _, scores in blocks)


@contextmanager
def _suppress_thread_logs() -> Iterator[None]:
    """Drop the log records of the calling thread while the context is active. Other threads still log."""
    thread_id = threading.get_ident()

    def is_from_other_thread(record: LogRecord) -> bool:
        return record.thread != thread_id

    log.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        log.removeFilter(is_from_other_thread)
