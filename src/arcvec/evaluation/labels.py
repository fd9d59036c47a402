"""Metrics against node labels: classification and similarity search (the ELTRA paper, sections 4.2.2 and 4.3.4)."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import InputError, check_in_range, check_integer
from arcvec.evaluation.external_vectors import CLASSIFIER_ITERATIONS
from arcvec.evaluation.leaks import check_label_leakage
from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Figure, Metrics, estimate_mean, sample_rows
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.evaluation.relation_scorers import adapt_scorer
from arcvec.evaluation.scorers import Scorer, iter_score_blocks, sample_tie_order, select_top_columns
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Side
from arcvec.io.detection.columns import select_label_columns
from arcvec.utils.progress import log, report_progress

SEARCH_DEPTHS = 10, 20, 30  # The numbers of results per query over which similarity search is averaged.
MAX_LABELS = 1000  # Maximum number of distinct labels.
MAX_CLASSIFIED_NODES = 200_000  # Classification samples this many labeled nodes if there are more.
Labels = Mapping[Any, Any] | tuple[Any, Any]  # A mapping from id to label, an id and a label column, or a data frame.


def resolve_labels(graph: Graph, labels: Labels, side: Side | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and the class index of each labeled node, and the name of each class.

    Ids that are not in `graph` are dropped with a warning.
    """
    if hasattr(labels, "columns"):
        frame: Any = labels
        labels = select_label_columns(list(map(str, frame.columns)), [frame[name] for name in frame.columns])
    nodes, names = (list(labels), list(labels.values())) if isinstance(labels, Mapping) else labels
    rows = graph.nodes.find_rows(nodes, side)
    is_known = rows >= 0
    if not is_known.all():
        log.warning("%d of the %d labels are for ids that the graph does not have", (~is_known).sum(), len(rows))
    names, classes = np.unique(np.array(list(map(str, names)), object)[is_known], return_inverse=True)
    if not 2 <= len(names) <= MAX_LABELS:
        raise InputError(f"the graph's nodes have {len(names):,} different labels; 2 to {MAX_LABELS:,} are needed")
    return rows[is_known], classes, names


def classification(
    embedding: Embedding,
    labels: Labels,
    *,
    side: Side | None = None,
    share: float = 0.05,
    repeats: int = 5,
    seed: int = 0,
) -> Metrics:
    """Compute the micro- and macro-F1 of logistic regression on `embedding.features()`.

    Parameters
    ----------
    embedding : Embedding
    labels : a mapping from ids to labels, two columns, or a frame of them
    side : "source" or "target", optional
        The side of the labeled ids, if there are two id spaces.
    share : float
        The fraction of the labeled nodes to test on.
    repeats : int
        The number of random train/test splits to average over.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> edges = [(u, v) for u in range(40) for v in range(40) if u % 2 == v % 2]
    >>> classification(arcvec.HOPE(4).fit(edges).embedding_, {u: u % 2 for u in range(40)})["micro_f1"].value
    1.0
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.model_selection import ShuffleSplit

    check_in_range("share", share, 0, 1)
    check_integer("repeats", repeats)
    rows, classes, names = resolve_labels(embedding.graph, labels, side)
    check_label_leakage(embedding, rows, classes, names)
    sampled_indices = sample_rows(np.arange(len(rows)), MAX_CLASSIFIED_NODES, seed)
    features, classes = embedding.get_row_features(rows[sampled_indices]), classes[sampled_indices]
    micro, macro = np.empty(repeats), np.empty(repeats)
    for repeat, (train, test) in enumerate(ShuffleSplit(repeats, test_size=share, random_state=seed).split(features)):
        report_progress("Classifying", repeat, repeats)
        if len(set(classes[train])) < 2:
            raise InputError(
                f"too few labeled nodes to train a classifier: the {len(train):,} training nodes have 1 label, "
                "expected at least 2"
            )
        with warnings.catch_warnings(
            action="ignore"
        ):  # Ignore non-convergence: the protocol fixes the iteration count.
            classifier = LogisticRegression(max_iter=CLASSIFIER_ITERATIONS).fit(features[train], classes[train])
        predicted = classifier.predict(features[test])
        micro[repeat] = f1_score(classes[test], predicted, average="micro")
        macro[repeat] = f1_score(classes[test], predicted, average="macro")
    report_progress("Classifying", repeats, repeats)
    return {"micro_f1": estimate_mean(micro), "macro_f1": estimate_mean(macro)}


def similarity_search(
    scorer: Scorer,
    labels: Labels,
    *,
    sample: int | None = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    positive_only: bool = False,
) -> Metrics:
    """Compute MAP and F-score for the top 10, 20 and 30 results of labeled nodes. Nodes with that label are relevant.

    AP is normalized by the number of relevant nodes. Both metrics are averaged over the depths and the queries of each
    label, and then over the labels.

    Parameters
    ----------
    scorer : an Embedding, or a ProximityScorer
    labels : a mapping from ids to labels, two columns, or a frame of them
    sample : int or None
        The number of labeled nodes to sample as queries, or None for all.
    seed : int
    positive_only : bool
        Retrieve only nodes with a positive score, which suits proximities.

    Examples
    --------
    >>> import arcvec
    >>> edges = [(u, v) for u in range(10) for v in range(10) if u % 2 == v % 2]
    >>> similarity_search(arcvec.HOPE(2).fit(edges).embedding_, {u: u % 2 for u in range(10)})["search_map"].value
    1.0
    """
    if get_predicted_graph(scorer.graph).is_two_sided:
        raise InputError("similarity search needs a one-sided graph: a two-sided graph has no scores within a side")
    rows, classes, names = resolve_labels(scorer.graph, labels)
    if isinstance(scorer, Embedding):
        check_label_leakage(scorer, rows, classes, names)
    members = Csr.from_keys(np.unique(encode_pair_keys(classes, rows)), classes.max() + 1)  # One row per label.
    query_indices = sample_rows(np.arange(len(members.columns)), sample, seed)
    query_indices = query_indices[members.get_row_lengths()[members.get_entry_rows()[query_indices]] > 1]
    if not len(query_indices):
        raise InputError("similarity search needs two nodes with the same label, but every sampled label has one node")
    queries, query_classes = members.columns[query_indices], members.get_entry_rows()[query_indices]

    depths = np.array(SEARCH_DEPTHS)
    top_k = _retrieve_top_k(adapt_scorer(scorer), queries, depths.max(), seed, positive_only)
    hits = np.zeros((len(queries), depths.max()))
    hits[top_k.get_entry_rows(), top_k.get_indices_in_row()] = members.contains(
        query_classes[top_k.get_entry_rows()], top_k.columns
    )
    hit_counts, relevant_counts = hits.cumsum(axis=1), members.get_row_lengths()[query_classes, None] - 1
    precision = hit_counts / np.arange(1, depths.max() + 1)
    average_precision = (hits * precision).cumsum(axis=1)[:, depths - 1] / relevant_counts
    f_score = 2 * hit_counts[:, depths - 1] / (depths + relevant_counts)
    return {
        "search_map": _compute_macro_average(average_precision, query_classes),
        "search_f": _compute_macro_average(f_score, query_classes),
    }


def _retrieve_top_k(scorer: Scorer, queries: np.ndarray, depth: int, seed: int, positive_only: bool) -> Csr:
    tie_order, chunks = sample_tie_order(scorer.graph.n_nodes, seed), []
    for _, scores in iter_score_blocks(scorer, queries):
        if positive_only:
            scores[scores <= 0] = -np.inf
        chunks.append(select_top_columns(scores, depth, tie_order))
    return Csr.stack(chunks)


def _compute_macro_average(values: np.ndarray, classes: np.ndarray) -> Figure:
    """Average `values`, of shape (n_queries, n_depths), within each class and then over the classes."""
    sums, counts = np.bincount(classes, values.mean(axis=1)), np.bincount(classes)
    return estimate_mean(sums[counts > 0] / counts[counts > 0])
