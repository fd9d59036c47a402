"""The metrics that only a graph with relations has: filtered ranks, sign AUC and relation accuracy."""

from typing import NamedTuple

import numpy as np

from arcvec.evaluation.metrics import (
    RELATION_SEPARATOR,
    Figure,
    Metrics,
    compute_auc_and_hits,
    estimate_mean,
    sample_rows,
)
from arcvec.evaluation.relation_scorers import TripleScorer
from arcvec.evaluation.scorers import SCORES_PER_CHUNK
from arcvec.evaluation.splits import Split
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.events import EdgeEvents
from arcvec.graph.rankings import Direction
from arcvec.utils.chunking import group_indices, split_range

MIN_FILTERED_DEPTH = 100  # The minimum number of results that a query has left after its other answers are removed.
MAX_QUERY_DEPTH = 12_800  # The limit of results per query, including its other answers.
MAX_RELATION_SAMPLE = 100  # The sample is extended to at most this many triples of each rare relation.
HITS_DEPTHS = 1, 10


class FilteredRanks(NamedTuple):
    """The filtered ranks of some held-out triples of the predicted relations."""

    ranks: np.ndarray  # Of shape (n_triples, 2): of the target and of the source. Infinite if it is not returned.
    relations: np.ndarray
    is_sampled: np.ndarray  # The uniform sample. The other triples only count for their own relation.

    def compute_reciprocal_ranks(self) -> np.ndarray:
        """Return the mean over both directions for each triple of the uniform sample."""
        return (1 / self.ranks[self.is_sampled]).mean(axis=1)

    def compute_metrics(self, split: Split) -> Metrics:
        """Return the metrics of the uniform sample, and those of each relation under the name `metric/relation`."""
        metrics, names = _summarize_ranks(self.ranks[self.is_sampled]), split.train.relations
        test_counts = np.bincount(split.get_relations())
        for indices in group_indices(self.relations):
            if (relation := self.relations[indices[0]]) < len(names):
                own = {"test_edges": Figure(int(test_counts[relation]))} | _summarize_ranks(self.ranks[indices])
                metrics |= {name + RELATION_SEPARATOR + names[relation]: metric for name, metric in own.items()}
        return metrics


def _summarize_ranks(ranks: np.ndarray) -> Metrics:
    hits = {f"filtered_hits@{k}": estimate_mean((ranks <= k).mean(axis=1)) for k in HITS_DEPTHS}
    return {"filtered_mrr": estimate_mean((1 / ranks).mean(axis=1))} | hits


def rank_held_out_triples(
    scorer: TripleScorer, split: Split, sample: int | None, seed: int, other_answers: Split | None = None
) -> FilteredRanks | None:
    """Rank both endpoints of up to `sample` predicted triples of `split`, or return None if it has none.

    The other test triples, and those of `other_answers`, are removed from the results before ranks are counted.
    """
    triples = split.get_triples().take(split.find_predicted_edges())
    relations = triples.relations
    assert relations is not None
    if not len(relations):
        return None
    order = np.random.default_rng(seed).permutation(len(relations))
    is_sampled = np.zeros(len(relations), bool)
    is_sampled[order[:sample]] = True
    is_ranked, groups = is_sampled.copy(), group_indices(relations[order])
    for indices in groups:
        is_ranked[order[indices[: min(MAX_RELATION_SAMPLE, 1 + (sample or 0) // len(groups))]]] = True
    answers = EdgeEvents.concatenate([triples, other_answers.get_triples()]) if other_answers else triples
    ranked = triples.take(is_ranked)
    ranks = (
        _compute_filtered_ranks(scorer, ranked, answers, "out", seed),
        _compute_filtered_ranks(scorer, ranked.reverse_edges(), answers.reverse_edges(), "in", seed),
    )
    return FilteredRanks(np.column_stack(ranks), relations[is_ranked], is_sampled[is_ranked])


def _compute_filtered_ranks(
    scorer: TripleScorer, triples: EdgeEvents, answers: EdgeEvents, direction: Direction, seed: int
) -> np.ndarray:
    """Return the rank of each of `triples`, a subset of `answers`. The sources of both are the query nodes."""
    assert triples.relations is not None
    assert answers.relations is not None
    query_keys, query_indices = np.unique(encode_pair_keys(triples.relations, triples.sources), return_inverse=True)
    answer_keys = encode_pair_keys(answers.relations, answers.sources)
    is_queried = np.isin(answer_keys, query_keys)
    answer_queries = np.searchsorted(query_keys, answer_keys[is_queried])
    expected = Csr.from_keys(np.unique(encode_pair_keys(answer_queries, answers.targets[is_queried])), len(query_keys))
    # Depths are rounded up to a few values, since the queries of one call share a depth.
    depths = MIN_FILTERED_DEPTH * 2 ** np.ceil(np.log2(1 + expected.get_row_lengths() / MIN_FILTERED_DEPTH))
    ranks = np.full(len(expected.columns), np.inf)
    for group in group_indices(depths):
        depth = min(int(depths[group[0]]), MAX_QUERY_DEPTH)
        for chunk in split_range(len(group), SCORES_PER_CHUNK // depth):
            queries = group[chunk]
            rows, relations = query_keys[queries].astype(np.int32), (query_keys[queries] >> 32).astype(np.int32)
            results = scorer.rank_queries(rows, relations, direction, depth, seed)
            entries, is_answer = expected.find_entries(queries[results.get_entry_rows()], results.columns)
            preceding_answers = results.filter_entries(is_answer).get_indices_in_row()
            ranks[entries[is_answer]] = 1 + results.get_indices_in_row()[is_answer] - preceding_answers
    return ranks[expected.find_entries(query_indices, triples.targets)[0]]


def compute_classification_metrics(scorer: TripleScorer, split: Split, sample: int | None, seed: int) -> Metrics:
    """Return `sign_auc` and `relation_accuracy` on up to `sample` held-out triples, as far as they are defined."""
    schema, relations = split.train.schema, split.get_relations()
    relation_count = len(schema.relations)
    indices = sample_rows(np.flatnonzero(relations < relation_count), sample, seed)
    if relation_count == 1 or not len(indices):
        return {}
    predicted, negative = schema.find_relations("predicted"), schema.find_relations("negative")
    sign_scores, accuracies = [], []
    for chunk in split_range(len(indices), SCORES_PER_CHUNK // relation_count):
        sources, targets = split.test[indices[chunk]].T
        if (probabilities := scorer.classify_rows(sources, targets)) is None:
            sign_scores.append(scorer.score_rows(sources, targets))
            continue
        masses = (probabilities[:, columns].sum(axis=1, dtype=np.float64) for columns in (predicted, negative))
        sign_scores.append(np.arctan2(*masses))  # It is monotone in their ratio, and defined where they are 0.
        accuracies.append(_compute_accuracies(probabilities, split, indices[chunk]))
    metrics = {"relation_accuracy": estimate_mean(np.concatenate(accuracies))} if accuracies else {}
    positive_scores, negative_scores = (
        np.concatenate(sign_scores)[np.isin(relations[indices], columns)] for columns in (predicted, negative)
    )
    if len(positive_scores) and len(negative_scores):
        metrics["sign_auc"] = compute_auc_and_hits(positive_scores, negative_scores)["auc"]
    return metrics


def _compute_accuracies(probabilities: np.ndarray, split: Split, indices: np.ndarray) -> np.ndarray:
    """Return the chance that each test triple at `indices` has the top probability, if ties are broken at random.

    The other relations that its pair has, in the training graph or in the test set, do not compete.
    """
    relations = split.get_relations()
    pair_keys = encode_pair_keys(*split.test.T)
    own_probabilities = probabilities[np.arange(len(indices)), relations[indices]]
    rows, rivals = np.nonzero(probabilities >= own_probabilities[:, None])
    sources, targets = split.test[indices[rows]].T
    is_true = split.train.contains_triples(EdgeEvents(sources, targets, relations=rivals))
    pair_indices = np.unique(pair_keys, return_inverse=True)[1]
    is_true |= np.isin(encode_pair_keys(pair_indices[indices[rows]], rivals), encode_pair_keys(pair_indices, relations))
    rows, rivals = rows[~is_true], rivals[~is_true]
    is_beaten = np.bincount(rows, probabilities[rows, rivals] > own_probabilities[rows], len(indices)) > 0
    return ~is_beaten / (1 + np.bincount(rows, minlength=len(indices)))
