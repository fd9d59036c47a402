"""The date at which each node appeared, and whether edges point backward in time, as citations do.

Queries use the dates to exclude candidates that are later than `before`, or later than the query node.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from arcvec.errors import InputError, format_option
from arcvec.graph.graph import Graph
from arcvec.graph.node_dates import get_comparable_dates, get_date_attribute

UNDATED = np.iinfo(np.int32).max  # the rank of a node with neither edges nor a date; it exceeds every limit
NO_DATE_LIMIT = UNDATED - 1  # the rank limit that admits every dated node
# Bounds two fractions of the edges: those later than their source's first edge, and those to a later source.
MAX_OUTLIER_FRACTION = 0.05
# Bounds the forward edges (those to a later source), relative to their expected count if time had no effect.
MAX_FORWARD_EDGE_RATIO = 0.2
MIN_EXPECTED_FORWARD_EDGES = 5  # with a lower expected count, the absence of forward edges is not evidence

Result = TypeVar("Result")


class DateRanks(NamedTuple):
    """Node dates as int32 ranks, so that kernels compare them exactly."""

    ranks: np.ndarray  # by row: the index of the node's date in `times`, or UNDATED
    times: np.ndarray  # distinct and ascending

    def find_rank_before(self, time: float) -> int:
        """Return the highest rank whose date is before `time`, or -1."""
        return int(np.searchsorted(self.times, time)) - 1


def _cache_per_graph(function: Callable[[Graph], Result]) -> Callable[[Graph], Result]:
    """Memoize `function` in `Graph.derived`."""

    @wraps(function)
    def get_cached_result(graph: Graph) -> Result:
        if function.__name__ not in graph.derived:
            graph.derived[function.__name__] = function(graph)
        return graph.derived[function.__name__]

    return get_cached_result


@_cache_per_graph
def has_one_time_per_source(graph: Graph) -> bool:
    """Return whether each source creates all its edges at one time, as a paper or a basket does, up to outliers."""
    if (history := graph.history) is None:
        return False
    if graph.schema.links_run_back:
        return True
    last_times = history.times[history.offsets[1:] - 1]
    outlier_count = np.count_nonzero(last_times > compute_first_out_times(graph)[graph.outgoing.get_entry_rows()])
    return bool(outlier_count <= MAX_OUTLIER_FRACTION * graph.n_edges)


@_cache_per_graph
def has_backward_time_edges(graph: Graph) -> bool:
    """Return whether the graph is one-sided, has one time per source, and has almost no edge to a later source."""
    return graph.schema.links_run_back or (has_one_time_per_source(graph) and has_only_backward_links(graph))


def declare_time_order(graph: Graph) -> Graph:
    """Return `graph` with `schema.links_run_back` set if its edges point backward in time."""
    if graph.schema.links_run_back or not has_backward_time_edges(graph):
        return graph
    return graph.with_schema(structs.replace(graph.schema, links_run_back=True))


def has_only_backward_links(graph: Graph) -> bool:
    """Return whether the timed graph is one-sided, and almost no link points to a later source."""
    if graph.is_two_sided:
        return False
    sources, targets = graph.outgoing.get_entry_rows(), graph.outgoing.columns
    ranks, times = _rank_times(compute_first_out_times(graph))
    is_between_sources = ranks[targets] != UNDATED
    source_ranks, target_ranks = ranks[sources[is_between_sources]], ranks[targets[is_between_sources]]
    # Compare with the expected count under independence. If baskets are numbered in order and the items reuse the ids
    # of the first baskets, the edges also point backward, but so would random edges.
    later_target_counts = len(target_ranks) - np.cumsum(np.bincount(target_ranks, minlength=len(times)))
    expected_forward_count = later_target_counts[source_ranks].sum() / max(1, len(target_ranks))
    max_forward_count = min(MAX_OUTLIER_FRACTION * len(target_ranks), MAX_FORWARD_EDGE_RATIO * expected_forward_count)
    return bool(
        expected_forward_count >= MIN_EXPECTED_FORWARD_EDGES
        and np.count_nonzero(target_ranks > source_ranks) <= max_forward_count
    )


@_cache_per_graph
def compute_node_dates(graph: Graph) -> DateRanks:
    """Return each node's date attribute or, if that is missing, the time of its first edge in either direction.

    If edges point backward in time, the first out-edge takes precedence over the first in-edge.
    """
    date_attribute = get_date_attribute(graph.nodes)
    if date_attribute is not None and (graph.history is None or get_comparable_dates(graph) is None):
        return _rank_times(date_attribute)
    if graph.history is None:
        raise InputError(
            f"{format_option('before')} needs times, and neither this graph's edges nor its nodes carry any"
        )
    first_out, first_in = compute_first_out_times(graph), _compute_first_in_times(graph)
    if has_backward_time_edges(graph):
        return _rank_times(_coalesce_times(date_attribute, first_out, first_in))
    return _rank_times(_coalesce_times(date_attribute, np.minimum(first_out, first_in)))


@_cache_per_graph
def compute_source_dates(graph: Graph) -> DateRanks:
    """Return the time at which each node created its out-edges, in a graph whose edges point backward in time.

    A node without out-edges gets its date attribute, or else the time of its first in-edge.
    """
    return _rank_times(
        _coalesce_times(compute_first_out_times(graph), get_comparable_dates(graph), _compute_first_in_times(graph))
    )


@_cache_per_graph
def compute_reversed_date_ranks(graph: Graph) -> np.ndarray:
    """Return the ranks of `compute_source_dates` in reverse order, so that an upper limit excludes earlier nodes."""
    ranks, times = compute_source_dates(graph)
    return np.where(ranks == UNDATED, UNDATED, len(times) - 1 - ranks).astype(np.int32)


def _coalesce_times(*candidates: np.ndarray | None) -> np.ndarray:
    """Return each row's first finite time among the `candidates` that are not None."""
    times, *others = (candidate for candidate in candidates if candidate is not None)
    for other in others:
        times = np.where(np.isfinite(times), times, other)
    return times


def compute_first_out_times(graph: Graph) -> np.ndarray:
    return _compute_first_times(graph, graph.outgoing.get_entry_rows())


def _compute_first_in_times(graph: Graph) -> np.ndarray:
    return _compute_first_times(graph, graph.outgoing.columns)


def _compute_first_times(graph: Graph, endpoints: np.ndarray) -> np.ndarray:
    """Return each row's earliest edge time, or infinity. `endpoints` assigns each edge to a row."""
    assert graph.history is not None
    first_times = np.full(graph.n_nodes, np.inf)
    np.minimum.at(first_times, endpoints, graph.history.get_first_times())
    return first_times


def _rank_times(node_times: np.ndarray) -> DateRanks:
    is_dated = np.isfinite(node_times)
    ranks = np.full(len(node_times), UNDATED, np.int32)
    times, ranks[is_dated] = np.unique(node_times[is_dated], return_inverse=True)
    return DateRanks(ranks, times)
