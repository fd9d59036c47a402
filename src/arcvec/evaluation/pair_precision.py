"""The HOPE paper's precision@k, which ranks the pairs of all sampled sources in a single list."""

from collections.abc import Sequence

from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Figure, Metrics, sample_rows
from arcvec.evaluation.negatives import convert_pairs_to_csr, find_valid_endpoints
from arcvec.evaluation.reconstruction import find_top_pairs
from arcvec.evaluation.relation_scorers import adapt_scorer
from arcvec.evaluation.scorers import Scorer
from arcvec.evaluation.splits import Split


def pair_precision(
    scorer: Scorer,
    split: Split | None = None,
    ks: Sequence[int] = (10, 100, 1000, 10_000),
    *,
    sample: int | None = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
) -> Metrics:
    """Compute the fraction of edges among the k highest-scoring ordered pairs from a sample of sources.

    Parameters
    ----------
    scorer : an Embedding, or a ProximityScorer
    split : Split, optional
        If given, its held-out edges are the hits and training edges are not ranked. Otherwise training edges are hits.
    ks : sequence of int
        The cutoffs k. A cutoff above the number of ranked pairs is omitted from the result.
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> pair_precision(arcvec.HOPE(4).fit([("a", "b"), ("b", "c")]).embedding_, ks=[2])
    {'reconstruction_precision@2': Figure(value=1.0, error=None)}
    """
    scorer = adapt_scorer(scorer)
    graph = scorer.graph
    if split is None:
        task, expected_edges, excluded_edges = "reconstruction", graph.outgoing, []
    else:
        expected_edges = convert_pairs_to_csr(split.project_predicted().test, graph.n_nodes)
        task, excluded_edges = "link", [graph.outgoing]
    sources = sample_rows(find_valid_endpoints(graph)[0], sample, seed)
    is_hit = expected_edges.contains(*find_top_pairs(scorer, sources, max(ks), seed, excluded_edges))
    return {f"{task}_precision@{k}": Figure(float(is_hit[:k].mean())) for k in ks if k <= len(is_hit)}
