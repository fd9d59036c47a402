"""Node features, edge weights and candidates that are derived from event timestamps.

An event is one occurrence of an edge. Its age is the fraction of all events that came after it, so ages and
half-lives are in [0, 1] and do not depend on the time unit. A node's activity is the decayed count of its events.
"""

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.ranking.features.nodes import NodeFeatures

# Half-lives of the activity features.
HALF_LIVES = 0.002, 0.01, 0.05, 0.25
# Half-lives of the edge weights in the "recent" and "latest" walk channels.
EDGE_HALF_LIVES = 0.2, 0.03
# Added to activities and ages before the logarithm, to keep it finite.
MIN_ACTIVITY = 0.01
MIN_AGE = 2e-4
# The number of most active nodes, which are candidates of every source, and how many of `HALF_LIVES` rank them.
ACTIVE_NODE_COUNT, SHORT_HALF_LIFE_COUNT = 50, 3
# Maximum decay, in half-lives. It avoids subnormal numbers.
MAX_DECAY_EXPONENT = 100
FEATURE_NAMES = [
    *(f"{direction}-activity {half_life}" for direction in ("in", "out") for half_life in HALF_LIVES),
    "last in age",
    "last out age",
    "first age",
]


class RecencyStatistics:
    """Time-decayed event counts of a graph that has a `history`."""

    def __init__(self, graph: Graph) -> None:
        assert graph.history is not None
        self._graph, self._history = graph, graph.history
        self._ages = graph.history.compute_ages()
        self._endpoints = graph.outgoing.columns, graph.outgoing.get_entry_rows()
        decayed = [self.compute_decayed_counts(half_life) for half_life in HALF_LIVES]
        # Shape (2, len(HALF_LIVES), n_nodes): in-activity, then out-activity.
        self._activity = np.array(
            [[np.bincount(endpoints, counts, graph.n_nodes) for counts in decayed] for endpoints in self._endpoints]
        )

    def compute_decayed_counts(self, half_life: float) -> np.ndarray:
        """Return, per edge, the sum of 2^(−age / `half_life`) over its events."""
        return self._history.sum_per_edge(np.exp2(np.maximum(self._ages / np.float32(-half_life), -MAX_DECAY_EXPONENT)))

    def compute_channel_weights(self) -> list[np.ndarray]:
        """Return, per temporal channel, a factor on each edge's weight that favors recent and repeated edges."""
        return [np.sqrt(self.compute_decayed_counts(half_life)) for half_life in EDGE_HALF_LIVES]

    def compute_node_features(self) -> NodeFeatures:
        """Return the logs of each node's activities, and of the ages of its last in-, last out- and first event."""
        n_nodes, offsets = self._graph.n_nodes, self._history.offsets
        last_ages, first_ages = np.ones((2, n_nodes), np.float32), np.zeros(n_nodes, np.float32)
        for direction, endpoints in enumerate(self._endpoints):
            np.minimum.at(last_ages[direction], endpoints, self._ages[offsets[1:] - 1])
            np.maximum.at(first_ages, endpoints, self._ages[offsets[:-1]])
        return NodeFeatures(
            FEATURE_NAMES,
            _compute_log_features([*self._activity[0], *self._activity[1]], [*last_ages, first_ages]),
            _compute_unseen_recency,
        )

    def find_most_active_nodes(self) -> np.ndarray:
        """Return the rows of up to `ACTIVE_NODE_COUNT` nodes, in order of descending recent in-activity."""
        counts = self._activity[0, :SHORT_HALF_LIFE_COUNT]
        scores = (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0)
        top_rows = np.argsort(-scores, kind="stable")[:ACTIVE_NODE_COUNT]
        return top_rows[scores[top_rows] > 0].astype(np.int32)


def _compute_log_features(activity: list[np.ndarray], ages: list[np.ndarray]) -> np.ndarray:
    columns = [values + MIN_ACTIVITY for values in activity] + [values + MIN_AGE for values in ages]
    return np.log(np.column_stack(columns), dtype=np.float32)


def _compute_unseen_recency(links: Csr) -> np.ndarray:
    """Return the features of unseen nodes, whose out-edges `links` have age 0 and which have no in-edges."""
    n_links, zero = links.get_row_lengths(), np.zeros(links.n_rows)
    return _compute_log_features([zero] * len(HALF_LIVES) + [n_links] * len(HALF_LIVES), [zero + 1, zero, zero])
