"""Metrics of how well the scores reconstruct the training graph (the ELTRA paper, section 4.3.2)."""

from collections.abc import Sequence

import numpy as np

from arcvec.errors import InputError
from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Metrics, estimate_mean, sample_rows
from arcvec.evaluation.negatives import find_valid_endpoints
from arcvec.evaluation.relation_scorers import adapt_scorer
from arcvec.evaluation.scorers import Scorer, iter_score_blocks, sample_tie_order, select_top_columns
from arcvec.graph.csr import Csr


def reconstruction(scorer: Scorer, *, sample: int | None = DEFAULT_SAMPLE_SIZE, seed: int = 0) -> Metrics:
    """Compute the mean fraction of a node's out-neighbors among its top d targets, where d is its out-degree.

    Parameters
    ----------
    scorer : an Embedding, or a ProximityScorer
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> reconstruction(arcvec.HOPE(4).fit([("a", "b"), ("b", "c")]).embedding_)["reconstruction"].value
    1.0
    """
    scorer = adapt_scorer(scorer)
    edges = scorer.graph.outgoing
    if not len(edges.columns):
        raise InputError("the graph has no edges to reconstruct")
    degrees, tie_order = edges.get_row_lengths(), sample_tie_order(edges.n_rows, seed)
    sources = sample_rows(np.flatnonzero(degrees), sample, seed)
    top_k = Csr.stack(
        select_top_columns(scores, degrees[block], tie_order) for block, scores in iter_score_blocks(scorer, sources)
    )
    hit_counts = np.bincount(
        top_k.get_entry_rows(), edges.contains(sources[top_k.get_entry_rows()], top_k.columns), len(sources)
    )
    return {"reconstruction": estimate_mean(hit_counts / degrees[sources])}


def degree_distributions(
    scorer: Scorer, *, sample: int | None = DEFAULT_SAMPLE_SIZE, seed: int = 0
) -> dict[str, np.ndarray]:
    """Count the sampled nodes of each degree, in the graph and in its reconstruction from the scores.

    Selecting the top d targets of a source with out-degree d would reproduce the out-degrees trivially. So the
    reconstruction consists of the highest-scoring pairs overall, as many as the sampled sources have edges.
    In-degrees count only the edges from the sampled sources.

    Parameters
    ----------
    scorer : an Embedding, or a ProximityScorer
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> counts = degree_distributions(arcvec.HOPE(4).fit([("a", "b"), ("b", "c")]).embedding_)
    >>> counts["out"].tolist(), counts["rebuilt_out"].tolist()
    ([1, 2], [1, 2])
    """
    scorer = adapt_scorer(scorer)
    graph = scorer.graph
    sources, targets = find_valid_endpoints(graph)
    sources = sample_rows(sources, sample, seed)
    true_edges = graph.outgoing.take(sources)
    predicted_sources, predicted_targets = find_top_pairs(scorer, sources, max(1, len(true_edges.columns)), seed)
    degrees = {
        "out": true_edges.get_row_lengths(),
        "in": np.bincount(true_edges.columns, minlength=graph.n_nodes)[targets],
        "rebuilt_out": np.bincount(predicted_sources, minlength=graph.n_nodes)[sources],
        "rebuilt_in": np.bincount(predicted_targets, minlength=graph.n_nodes)[targets],
    }
    return {name: np.bincount(node_degrees) for name, node_degrees in degrees.items()}


def find_top_pairs(
    scorer: Scorer, sources: np.ndarray, count: int, seed: int, excluded_edges: Sequence[Csr] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and the targets of the `count` highest-scoring pairs from `sources`, in rank order.

    Ties are broken at random. Pairs in `excluded_edges` are skipped.
    """
    rng, threshold = np.random.default_rng(seed), np.finfo(np.float32).min
    top_scores, tie_breakers, pairs = np.empty(0, np.float32), np.empty(0), np.empty((0, 2), np.int64)
    for block, scores in iter_score_blocks(scorer, sources, excluded_edges):
        if scores.size > count:
            threshold = max(threshold, np.partition(scores.ravel(), -count)[-count])
        block_indices, targets = np.divmod(np.flatnonzero(scores >= threshold), scores.shape[1])
        top_scores = np.concatenate([top_scores, scores[block_indices, targets]])
        tie_breakers = np.concatenate([tie_breakers, rng.random(len(targets))])
        pairs = np.concatenate([pairs, np.column_stack([block[block_indices], targets])])
        kept = np.lexsort((tie_breakers, -top_scores))[:count]
        top_scores, tie_breakers, pairs = top_scores[kept], tie_breakers[kept], pairs[kept]
        if len(top_scores) == count:
            threshold = top_scores[-1]
    return pairs[:, 0], pairs[:, 1]
