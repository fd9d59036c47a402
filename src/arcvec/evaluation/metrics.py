"""The result type of all evaluations, a value with its standard error, and the sampling helpers that they share."""

from typing import Any, NamedTuple

import numpy as np

DEFAULT_SAMPLE_SIZE = 3000  # Number of sources that an evaluation samples.
HITS_DEPTH = 100  # The rank among the non-edges that a held-out edge must reach to count in hits@100.
RELATION_SEPARATOR = "/"  # A metric of one relation is named `metric/relation`.
FIXED_POINT_RANGE = 1e-3, 1e4  # Nonzero magnitudes outside this range are formatted with 3 significant digits.


class Figure(NamedTuple):
    """The value of one metric, with its standard error if that is known."""

    value: float
    error: float | None = None  # Standard error, from the standard deviation over the scored nodes or pairs.

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        low, high = FIXED_POINT_RANGE
        format_spec = ".4f" if low <= abs(self.value) < high or not self.value else ".3g"
        return f"{self.value:{format_spec}}" + ("" if self.error is None else f" ± {self.error:{format_spec}}")


Metrics = dict[str, Figure]


def prefix_metrics(prefix: str, metrics: Metrics) -> Metrics:
    return {prefix + name: metric for name, metric in metrics.items()}


def group_by_relation(metrics: Metrics) -> tuple[Metrics, dict[str, Metrics]]:
    """Return the overall metrics, and the metrics of each relation by its name, most tested relation first."""
    overall: Metrics = {}
    by_relation: dict[str, Metrics] = {}
    for key, metric in metrics.items():
        name, separator, relation = key.partition(RELATION_SEPARATOR)
        (by_relation.setdefault(relation, {}) if separator else overall)[name] = metric
    return overall, dict(sorted(by_relation.items(), key=lambda item: -item[1]["test_edges"].value))


def serialize_metrics(metrics: Metrics) -> dict[str, Any]:
    """Return the values by name for JSON output, with the keys "standard_errors" and, if there are any, "relations"."""
    overall, by_relation = group_by_relation(metrics)
    errors = {name: metric.error for name, metric in overall.items() if metric.error is not None}
    relations = {name: serialize_metrics(own) for name, own in by_relation.items()}
    values = {name: metric.value for name, metric in overall.items()}
    return {**values, "standard_errors": errors, **({"relations": relations} if relations else {})}


def estimate_mean(values: np.ndarray) -> Figure:
    """Return the mean of `values` and its standard error, which is None for fewer than two values."""
    error = float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return Figure(float(np.mean(values)), error)


def sample_rows(rows: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Sample up to `count` of `rows` without replacement, or all if `count` is None. Return them sorted, as int32."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:count]).astype(np.int32)


def _compute_rank_bounds(scores: np.ndarray, other_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each score, the number of `other_scores` that are lower, and the number that are lower or equal."""
    sorted_scores = np.sort(other_scores)
    return np.searchsorted(sorted_scores, scores, "left"), np.searchsorted(sorted_scores, scores, "right")


def compute_auc_and_hits(positive_scores: np.ndarray, negative_scores: np.ndarray) -> Metrics:
    """Return AUC with DeLong's standard error, and the fraction of positives above the 100th highest negative."""
    n_below, n_not_above = _compute_rank_bounds(positive_scores, negative_scores)
    negative_rank_sums = np.add(*_compute_rank_bounds(negative_scores, positive_scores))
    auc = estimate_mean((n_below + n_not_above) / (2 * len(negative_scores)))
    negative_estimate = estimate_mean(negative_rank_sums / (2 * len(positive_scores)))
    metrics = {"auc": Figure(auc.value, float(np.hypot(auc.error or 0, negative_estimate.error or 0)))}
    if len(negative_scores) >= HITS_DEPTH:
        # A held-out edge is equally likely to take each rank among the non-edges that it ties with.
        hit_probabilities = (HITS_DEPTH - (len(negative_scores) - n_not_above)) / (n_not_above - n_below + 1)
        metrics[f"hits@{HITS_DEPTH}"] = estimate_mean(hit_probabilities.clip(0, 1))
    return metrics
