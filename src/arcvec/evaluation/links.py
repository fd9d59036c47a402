"""Link prediction metrics on a split's held-out edges: pair metrics such as AUC, and ranking metrics such as MAP."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arcvec.errors import InputError, check_integer
from arcvec.evaluation.external_vectors import SingleVectorEmbedding
from arcvec.evaluation.metrics import (
    DEFAULT_SAMPLE_SIZE,
    Metrics,
    compute_auc_and_hits,
    estimate_mean,
    group_by_relation,
    prefix_metrics,
    sample_rows,
)
from arcvec.evaluation.negatives import convert_pairs_to_csr, find_valid_endpoints, is_non_edge
from arcvec.evaluation.predicted import is_training_edge
from arcvec.evaluation.recommendation import RankedHits, rank_held_out_edges, strip_ranker
from arcvec.evaluation.relation_metrics import FilteredRanks, compute_classification_metrics, rank_held_out_triples
from arcvec.evaluation.relation_scorers import TripleScorer, adapt_scorer
from arcvec.evaluation.scorers import Scorer
from arcvec.evaluation.splits import Split
from arcvec.graph.csr import Csr
from arcvec.utils.random import create_keyed_rng

MAX_K = 10_000  # Maximum number of results per source.
MAX_PAIRS = 500_000  # Maximum number of held-out edges, and of non-edges, that a pair metric scores.
NEGATIVES_PER_EDGE = 10  # Number of targets that source_auc samples as negatives for each held-out edge.


def link_prediction(
    scorer: Scorer, split: Split, k: int = 10, *, sample: int | None = DEFAULT_SAMPLE_SIZE, seed: int = 0
) -> Metrics:
    """Compute all link prediction metrics of docs/evaluation.md on the held-out edges of `split`.

    A model's rankings come from its `recommend`. If that uses a ranker, the result also has the ranking metrics of
    the dot product alone, with the prefix `vectors_`. A metric of one relation is named `metric/relation`.

    Parameters
    ----------
    scorer : an Embedding, or a ProximityScorer
        It must have been trained on `split.train`.
    split : Split
    k : int
        The number of results per source.
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> from arcvec.evaluation import communities, split
    >>> data_split = split(communities(200, 2000))
    >>> link_prediction(arcvec.ArcVec(16).fit(data_split.train).embedding_, data_split)["auc"].value > 0.7
    True
    """
    check_integer("k", k, maximum=MAX_K)
    scorer = adapt_scorer(scorer)
    if not isinstance(scorer, TripleScorer):
        split = split.project_predicted()
    graph = scorer.relational_graph if isinstance(scorer, TripleScorer) else scorer.graph
    if not np.array_equal(graph.ids, split.train.ids) or is_training_edge(graph, split.test, split.relations).any():
        raise InputError("scorer was not trained on split.train: its graph has different ids or contains test edges")
    if isinstance(scorer, TripleScorer):
        if graph.relations != split.train.relations:
            raise InputError("scorer was not trained on split.train: its graph has different relations")
        split = replace(split, train=graph)  # The roles are the model's.
    metrics = compute_pair_metrics(scorer, split, seed) | evaluate_rankings(scorer, split, k, sample, seed).metrics
    if not metrics:
        raise InputError("no test edge has a relation that the model predicts, or a negative one")
    if (vector_scorer := strip_ranker(scorer)) is not None:
        vector_metrics = evaluate_rankings(vector_scorer, split, k, sample, seed).metrics
        metrics |= prefix_metrics("vectors_", group_by_relation(vector_metrics)[0])
    return metrics


class RankingResult(NamedTuple):
    """The metrics of a scorer's rankings, and the ranks that they summarize, as far as the test set has such edges."""

    metrics: Metrics
    ranked_hits: RankedHits | None
    filtered_ranks: FilteredRanks | None = None


def evaluate_rankings(scorer: Scorer, split: Split, k: int, sample: int | None, seed: int) -> RankingResult:
    """Return the top-k metrics and, for a `TripleScorer`, the metrics of relations and of negative edges."""
    if not isinstance(scorer, TripleScorer):
        return RankingResult(*compute_ranking_metrics(scorer, split, k, sample, seed))
    filtered_ranks = rank_held_out_triples(scorer, split, sample, seed)
    metrics = {} if filtered_ranks is None else filtered_ranks.compute_metrics(split)
    metrics |= compute_classification_metrics(scorer, split, sample, seed)
    if len(negative_edges := np.unique(split.test[split.find_negative_edges()], axis=0)):
        held_out = convert_pairs_to_csr(negative_edges, split.train.n_nodes)
        recalls = rank_held_out_edges(scorer, held_out, k, False, sample, seed).compute_recall_at(k)
        metrics[f"negative_recall@{k}"] = estimate_mean(recalls)
    if not len((predicted := split.project_predicted()).test):
        return RankingResult(metrics, None, filtered_ranks)
    top_k_metrics, ranked_hits = compute_ranking_metrics(scorer, predicted, k, sample, seed)
    return RankingResult(metrics | top_k_metrics, ranked_hits, filtered_ranks)


def compute_ranking_metrics(
    scorer: Scorer, split: Split, k: int, sample: int | None, seed: int
) -> tuple[Metrics, RankedHits]:
    """Return the ranking metrics on `split.test`, and the rankings of all held-out edges that they are based on.

    The `new_` metrics of a one-sided graph without relations exclude targets that already link to the source.
    """
    graph = split.train
    ranked = rank_held_out_edges(scorer, convert_pairs_to_csr(split.test, graph.n_nodes), k, False, sample, seed)
    metrics = ranked.compute_metrics(k)
    one_way_edges = split.test[~graph.incoming.contains(*split.test.T)]
    if graph.is_two_sided:
        metrics |= ranked.compute_item_metrics()
    elif len(one_way_edges) and not isinstance(scorer, TripleScorer):
        new_ranked = rank_held_out_edges(
            scorer, convert_pairs_to_csr(one_way_edges, graph.n_nodes), k, True, sample, seed
        )
        metrics |= prefix_metrics("new_", new_ranked.compute_metrics(k))
    return metrics | ranked.compute_hope_metrics() | ranked.compute_diversity_metrics(graph, k), ranked


def compute_pair_metrics(scorer: Scorer, split: Split, seed: int) -> Metrics:
    """Return the metrics that compare the scores of held-out edges with those of non-edges and of reversed edges."""
    split = split.project_predicted()
    if not (len(split.test) and len(split.negatives)):
        return {}
    graph = split.train
    test, negatives = (_sample_pairs(pairs, seed) for pairs in (split.test, split.negatives))
    positive_scores = scorer.score_rows(*test.T)
    metrics = compute_auc_and_hits(positive_scores, scorer.score_rows(*negatives.T))
    if isinstance(scorer, SingleVectorEmbedding):
        classifier_scores = scorer.score_with_classifier(np.vstack([test, negatives]), len(test), seed)
        classifier_metrics = compute_auc_and_hits(classifier_scores[: len(test)], classifier_scores[len(test) :])
        metrics["classifier_auc"] = classifier_metrics["auc"]
    edges = graph.outgoing, convert_pairs_to_csr(split.test, graph.n_nodes)
    sampled_indices = sample_rows(np.arange(len(test)), MAX_PAIRS // NEGATIVES_PER_EDGE, seed)
    metrics |= _compute_source_auc(scorer, test[sampled_indices, 0], positive_scores[sampled_indices], edges, seed)
    is_one_way = is_non_edge(edges, test[:, 1], test[:, 0])
    if not graph.is_two_sided and is_one_way.any():
        sources, targets = test[is_one_way].T
        metrics["direction"] = estimate_mean(
            _compare_scores(positive_scores[is_one_way], scorer.score_rows(targets, sources))
        )
    return metrics


def _sample_pairs(pairs: np.ndarray, seed: int) -> np.ndarray:
    return pairs[sample_rows(np.arange(len(pairs)), MAX_PAIRS, seed)]


def _compute_source_auc(
    scorer: Scorer, sources: np.ndarray, positive_scores: np.ndarray, edges: tuple[Csr, ...], seed: int
) -> Metrics:
    """Estimate how often a held-out edge scores higher than a random non-edge of the same source."""
    targets, sources = find_valid_endpoints(scorer.graph)[1], np.repeat(sources, NEGATIVES_PER_EDGE)
    negative_targets = targets[
        create_keyed_rng(seed, "rivals").integers(len(targets), size=len(sources), dtype=np.int32)
    ]
    is_valid = is_non_edge(edges, sources, negative_targets).reshape(-1, NEGATIVES_PER_EDGE)
    counts = is_valid.sum(axis=1)
    if not counts.any():
        return {}
    negative_scores = scorer.score_rows(sources, negative_targets).reshape(-1, NEGATIVES_PER_EDGE)
    wins = (_compare_scores(positive_scores[:, None], negative_scores) * is_valid).sum(axis=1)
    return {"source_auc": estimate_mean(wins[counts > 0] / counts[counts > 0])}


def _compare_scores(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return 1 where `scores` is higher than `other_scores`, 0.5 where they tie, and 0 elsewhere."""
    return (scores > other_scores) + 0.5 * (scores == other_scores)
