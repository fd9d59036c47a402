"""A significance test of whether recent activity predicts a graph's future edges.

The ranker's fitting uses it to decide whether event times matter, and the CLI prints its summary.
"""

from typing import NamedTuple

import numpy as np

from arcvec.graph.graph import Graph

FUTURE_FRACTION = 0.2  # of the edges, by first time: the newest, which count as future edges
RECENT_FRACTION = 0.1  # of the events before the future edges: the newest, which count as recent
MIN_Z_SCORE = 4.0  # for significance, in standard deviations from the expectation under shuffled times
WEAK_LIFT, STRONG_LIFT = 1.1, 2.0  # the thresholds between the wordings of the summary
MAX_LIFT = 1000.0  # caps the lift, which is unbounded if the future targets have only recent events


class Trend(NamedTuple):
    """The effect size and the outcome of the test."""

    lift: float  # a target's future edges per recent event, divided by those per older event
    is_significant: bool  # whether the z-score of the targets or of the sources reaches MIN_Z_SCORE

    def format_summary(self) -> str:
        if not self.is_significant:
            return "does not matter: the times foretell nothing"
        if self.lift < WEAK_LIFT:
            return "matters little: being active lately hardly draws more links"
        degree = "matters" if self.lift < STRONG_LIFT else "matters a lot"
        return f"{degree}: a recent link draws {self.lift:.1f} times the new links of an old one"


def compute_trend(graph: Graph) -> Trend:
    """Test whether the endpoints of future edges have a different fraction of recent events than other nodes.

    Under the null hypothesis of shuffled times, every past event is recent with the same probability.
    """
    assert graph.history is not None
    first_times, (sources, targets, _, times, _) = graph.history.get_first_times(), graph.to_events()
    assert times is not None
    cutoff_time = np.quantile(first_times, 1 - FUTURE_FRACTION, method="higher")
    earliest = first_times.min()
    for _ in range(2):  # keep at least two distinct times before the cutoff, if possible
        earliest = later_times.min() if len(later_times := first_times[first_times > earliest]) else earliest
    cutoff_time = max(cutoff_time, earliest)
    is_past, is_future = times < cutoff_time, first_times >= cutoff_time
    if not is_past.any():
        return Trend(1.0, False)
    past = times[is_past]
    is_recent = (past >= np.quantile(past, 1 - RECENT_FRACTION, method="higher")) & (past > past.min())
    recent_probability = is_recent.mean()
    if not recent_probability:  # with a single timestamp before the cutoff, no event is recent
        return Trend(1.0, False)
    n_nodes, past_endpoints = graph.n_nodes, np.concatenate([sources[is_past], targets[is_past]])
    counts = np.bincount(past_endpoints, minlength=n_nodes)
    is_known = counts > 0
    recent_fractions = np.bincount(past_endpoints, np.tile(is_recent, 2), n_nodes)[is_known] / counts[is_known]
    lifts, z_scores = [], []
    for endpoints in graph.outgoing.columns, graph.outgoing.get_entry_rows():
        weights = np.bincount(endpoints[is_future], minlength=n_nodes)[is_known].astype(float)
        variance = recent_probability * (1 - recent_probability) * (weights**2 / counts[is_known]).sum()
        fraction = weights @ recent_fractions / weights.sum() if weights.any() else recent_probability
        lifts.append(fraction / recent_probability / max((1 - fraction) / (1 - recent_probability), 1e-9))
        z_scores.append(abs(fraction - recent_probability) * weights.sum() / np.sqrt(max(variance, 1e-9)))
    return Trend(min(float(lifts[0]), MAX_LIFT), bool(max(z_scores) >= MIN_Z_SCORE))
