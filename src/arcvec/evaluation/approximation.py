"""The HOPE paper's approximation error: how closely the embeddings' dot products reproduce a proximity matrix."""

import numpy as np

from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Figure, Metrics, estimate_mean, sample_rows
from arcvec.evaluation.negatives import find_valid_endpoints
from arcvec.evaluation.scorers import SCORES_PER_CHUNK, ProximityScorer, Scorer
from arcvec.proximity.base import Proximity
from arcvec.utils.chunking import split_range

EPSILON = 1e-300  # Lower bound on ‖S‖², which prevents division by zero.


def approximation_error(
    scorer: Scorer, measure: Proximity, *, sample: int | None = DEFAULT_SAMPLE_SIZE, seed: int = 0
) -> Metrics:
    """Estimate RMSE = ‖S − source·targetᵀ‖ / n and NRMSE = ‖S − source·targetᵀ‖ / ‖S‖ from a sample of the rows.

    On a two-sided graph, S has a row for each source and a column for each target.

    Parameters
    ----------
    scorer : Embedding
    measure : Proximity
        The proximity that defines the matrix S.
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> embedding = arcvec.HOPE(4).fit([("a", "b"), ("b", "c")]).embedding_
    >>> round(approximation_error(embedding, embedding.proximity)["nrmse"].value, 3)
    0.0
    """
    graph = scorer.graph
    exact_scorer = ProximityScorer(measure, graph, seed)
    all_sources, targets = find_valid_endpoints(graph)
    sources = sample_rows(all_sources, sample, seed)
    columns = slice(None) if not graph.is_two_sided else targets
    squared_errors, squared_norms = np.empty(len(sources)), np.empty(len(sources))  # One sum of squares per row.
    for chunk in split_range(len(sources), max(1, SCORES_PER_CHUNK // graph.n_nodes)):
        expected, actual = (row_scorer.score_all(sources[chunk])[:, columns] for row_scorer in (exact_scorer, scorer))
        squared_norms[chunk] = np.square(expected, dtype=float).sum(axis=1)
        squared_errors[chunk] = np.square(expected - actual, dtype=float).sum(axis=1)
    mean_squared_error = estimate_mean(squared_errors)
    ratio = squared_errors.sum() / max(squared_norms.sum(), EPSILON)
    rmse, nrmse = (mean_squared_error.value / len(targets)) ** 0.5, float(ratio**0.5)
    if len(sources) == len(all_sources) or not mean_squared_error.error or not squared_norms.any():
        return {"rmse": Figure(rmse), "nrmse": Figure(nrmse)}
    # Propagate the standard errors by the delta method, first through the ratio and then through the square roots.
    ratio_error = (estimate_mean(squared_errors - ratio * squared_norms).error or 0) / squared_norms.mean()
    return {
        "rmse": Figure(rmse, rmse * mean_squared_error.error / (2 * mean_squared_error.value)),
        "nrmse": Figure(nrmse, float(ratio_error / (2 * nrmse))),
    }
