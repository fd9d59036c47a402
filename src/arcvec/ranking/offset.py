"""The offset: the last column of the default method's embeddings, which makes scores comparable across sources.

The softmax loss is invariant to a shift of a source's scores, so training leaves that shift undetermined. The offset
column sets it: it is 1 for every target, and for a source with the log partition log Z it is

    LOG_DEGREE_WEIGHT · log(out_degree + DEGREE_PRIOR) + LOG_PARTITION_WEIGHT · log Z
"""

import numpy as np

from arcvec.graph.events import History
from arcvec.graph.graph import Graph
from arcvec.graph.timeline import has_one_time_per_source

LOG_DEGREE_WEIGHT, DEGREE_PRIOR, LOG_PARTITION_WEIGHT = 1.5, 0.6, -0.65
# Floor on log Z. If a source's list contains every node, no score remains to estimate log Z from.
MIN_LOG_PARTITION = -10
# Half-life of an edge's weight in the effective degree, as a fraction of all edges.
HALF_LIFE = 0.05


def compute_effective_degrees(graph: Graph, uses_time: bool) -> np.ndarray:
    """Return each node's out-degree.

    If `uses_time` is set and sources add edges over time, each edge is weighted by its recency, with a mean weight
    of 1, so that the degree reflects the source's recent rate.
    """
    if not uses_time or graph.history is None or has_one_time_per_source(graph):
        return graph.outgoing.get_row_lengths()
    ages = History(np.arange(graph.n_edges + 1), graph.history.get_first_times()).compute_ages()
    weights = np.exp2(ages / -HALF_LIFE)
    return np.bincount(graph.outgoing.get_entry_rows(), weights / weights.mean(), graph.n_nodes)


def compute_source_offsets(log_partitions: np.ndarray, out_degrees: np.ndarray) -> np.ndarray:
    """Return each source's offset. It grows with the out-degree, since more active sources create more edges."""
    return _compute_degree_term(out_degrees) + LOG_PARTITION_WEIGHT * np.maximum(log_partitions, MIN_LOG_PARTITION)


def recover_log_partitions(offsets: np.ndarray, out_degrees: np.ndarray) -> np.ndarray:
    """Return the float32 log partitions from which `compute_source_offsets` gives `offsets` at `out_degrees`."""
    return ((offsets - _compute_degree_term(out_degrees)) / LOG_PARTITION_WEIGHT).astype(np.float32)


def _compute_degree_term(out_degrees: np.ndarray) -> np.ndarray:
    return LOG_DEGREE_WEIGHT * np.log(out_degrees + DEGREE_PRIOR)
