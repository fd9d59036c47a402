"""Addition of an update's edges and nodes to a graph, and the `GraphDelta` that tells the updater what changed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import structs

from arcvec.errors import InputError, format_option
from arcvec.graph.declaration import declare_node_types
from arcvec.graph.events import EdgeEvents, impute_times, mask_placeholders
from arcvec.graph.graph import Graph
from arcvec.graph.merging import extract_events, merge_events, remap_graph
from arcvec.graph.node_dates import align_node_dates, get_comparable_dates
from arcvec.graph.node_union import merge_nodes
from arcvec.graph.ratings import drop_superseded_ratings
from arcvec.graph.relations import get_event_relations
from arcvec.graph.schema_union import unify_schemas
from arcvec.graph.time_units import Times, align_times, describe_times
from arcvec.graph.timeline import (
    compute_first_out_times,
    has_backward_time_edges,
    has_one_time_per_source,
    has_only_backward_links,
)
from arcvec.utils.progress import log

NO_PAIRS = EdgeEvents(np.empty(0, np.int32), np.empty(0, np.int32))


@dataclass(frozen=True, eq=False)
class GraphDelta:
    """The graph after an update, and its differences from the previous graph.

    All rows are those of the new `graph`. A removed node has the row -1.
    """

    graph: Graph
    old_to_new_rows: np.ndarray  # the new row of each node of the previous graph
    is_new: np.ndarray  # by row: whether the node is new or has gained its first edge
    changed_edges: EdgeEvents = NO_PAIRS  # edges that were added or removed, or whose weight or relations changed
    repeated_edges: EdgeEvents = NO_PAIRS  # existing edges that only gained an event time
    removed_pairs: EdgeEvents = NO_PAIRS  # the requested removals, edges or not, with their relations if named
    # The rows of old nodes whose attributes have changed, in a model that uses them.
    attribute_changed_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    def count_changes(self, with_repeats: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's number of changed out-edges and in-edges. `with_repeats` also counts `repeated_edges`."""
        pairs = (
            EdgeEvents.concatenate([self.changed_edges, self.repeated_edges]) if with_repeats else self.changed_edges
        )
        out_changes, in_changes = (
            np.bincount(endpoints[endpoints >= 0], minlength=self.graph.n_nodes) for endpoints in pairs[:2]
        )
        return out_changes, in_changes


def apply_additions(old: Graph, new: Graph | None) -> GraphDelta:
    """Merge the nodes and edges of `new`, if any, into `old`, and return the resulting delta."""
    if new is None:
        return GraphDelta(old, np.arange(old.n_nodes, dtype=np.int32), np.zeros(old.n_nodes, bool))
    old, new = unify_schemas(old, new)
    new_nodes, schema = align_node_dates(new.nodes, old, old.schema, new.schema.date_unit)
    nodes, old_rows, new_rows = merge_nodes(old.nodes, new_nodes)
    remapped = remap_graph(old, nodes, old_rows)
    remapped.schema = structs.replace(schema, links_run_back=has_backward_time_edges(old))
    events = _conform_events(remapped, new, new_rows)
    graph = declare_node_types(drop_superseded_ratings(merge_events(remapped, events)))
    if graph.schema.links_run_back and not has_only_backward_links(graph):
        log.warning("many links now point to later sources, so later nodes are no longer excluded from recommendations")
        graph.schema = structs.replace(graph.schema, links_run_back=False)

    all_rows = np.arange(len(nodes))
    is_new = np.ones(len(nodes), bool)
    is_new[old_rows] = False
    is_new |= remapped.is_isolated(all_rows) & ~graph.is_isolated(all_rows)
    pairs = EdgeEvents(events.sources, events.targets)
    is_change = ~remapped.contains_triples(events) | (events.weights is not None)
    changes = np.flatnonzero(is_change)  # an edge's events are adjacent, and only the first counts
    is_change[changes[1:]] = (np.diff(pairs.sources[changes]) != 0) | (np.diff(pairs.targets[changes]) != 0)
    repeated = NO_PAIRS if graph.history is None else pairs.take(~is_change)
    return GraphDelta(graph, old_rows, is_new, pairs.take(is_change), repeated)


def align_event_times(old: Graph, new: Graph) -> np.ndarray | None:
    """Return the times of `new.to_events()` in the unit of `old`, with NaN for placeholders. None if one is untimed."""
    if old.history is None or new.history is None or not new.n_edges:
        return None
    times, reference = Times(new.history.times, new.schema.time_unit), Times(old.history.times, old.schema.time_unit)
    if (values := align_times(times, reference)) is None:
        raise InputError(
            f"the new edges' times are {describe_times(times)}, but the model's are {describe_times(reference)}: "
            f"convert them to that unit, or pass {format_option('time_format')} or {format_option('time', False)}"
        )
    return mask_placeholders(reference._replace(values=values), reference.values)


def _conform_events(graph: Graph, new: Graph, new_rows: np.ndarray) -> EdgeEvents:
    """Return the events of `new` under the schema of `graph`, and on its rows."""
    events = extract_events(new, weighted=graph.weighted or new.weighted)
    events = events._replace(times=align_event_times(graph, new)).remap_rows(new_rows)
    if len(graph.relations) > 1:
        events = events._replace(relations=get_event_relations(new))
    if graph.history is None and new.history is not None and new.n_edges:
        log.warning("the model has no times, so those of the new edges are ignored")
    elif graph.history is not None and events.times is None:
        events = events._replace(times=_compute_default_times(graph)[events.sources])
    elif events.times is not None and np.isnan(events.times).any():
        all_events = EdgeEvents.concatenate([graph.to_events()._replace(weights=None), events._replace(weights=None)])
        times: Any = impute_times(all_events, graph.n_nodes).times
        events = events._replace(times=times[-len(events.sources) :])
    is_undirected = np.array([not relation.is_directed for relation in graph.schema.relations])
    if is_undirected.any():
        is_one_way = is_undirected[get_event_relations(new)] & ~new.contains_triples(new.to_events().reverse_edges())
        if is_one_way.any():
            log.info("the model's graph is undirected, so the new edges run both ways")
            events = EdgeEvents.concatenate([events, events.take(is_one_way).reverse_edges()])
    return events


def find_latest_time(graph: Graph) -> float:
    """Return the latest event time of a timed graph. Placeholders, which older models may hold, do not count."""
    assert graph.history is not None
    return float(np.nanmax(mask_placeholders(Times(graph.history.times, graph.schema.time_unit)), initial=-np.inf))


def _compute_default_times(graph: Graph) -> np.ndarray:
    """Return, by source row, the time for an event without one: the source's date if that applies, or the latest."""
    assert graph.history is not None
    times = np.full(graph.n_nodes, find_latest_time(graph) if graph.n_edges else 0.0)
    if (dates := get_comparable_dates(graph)) is not None and has_one_time_per_source(graph):
        times = np.where(np.isnan(dates), times, dates)
    if has_backward_time_edges(graph):
        first_times = compute_first_out_times(graph)
        times = np.where(np.isfinite(first_times), first_times, times)
    return times
