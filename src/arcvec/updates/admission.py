"""Filtering of an update's input before it is applied, so that retries and late events do not undo earlier updates.

The model's graph and the new edges must have the same relations and node types, as `unify_schemas` returns them.
"""

import numpy as np

from arcvec.errors import format_option
from arcvec.graph.delta import align_event_times
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes
from arcvec.inference.query import format_count
from arcvec.model.model import Model
from arcvec.utils.progress import log


def is_retry(model: Model, new: Graph, digest: int, is_file: bool) -> bool:
    """Return whether the model has already been given exactly these edges, as a file or with their times.

    `digest` is that of `new` as it was read. Edges without times that have all been removed since are not a retry:
    they undo the removal.
    """
    is_timed = new.history is not None and model.graph.history is not None
    if not (is_file or is_timed) or digest not in model.update_log.digests:
        return False
    if is_timed:
        return True
    return bool(np.isnan(_get_removal_times(model, new.to_events(), find_model_rows(model, new.nodes))).any())


def drop_existing_edges(model: Model, new: Graph) -> Graph:
    """Return `new` without the edges that the model has under the same relation."""
    exists = _find_existing_events(model, new.to_events(), find_model_rows(model, new.nodes))
    return new.filter_edges(~exists) if new.occurrences is None else new.filter_events(~exists)


def _find_existing_events(model: Model, events: EdgeEvents, model_rows: np.ndarray) -> np.ndarray:
    events = events.remap_rows(model_rows)
    exists = (events.sources >= 0) & (events.targets >= 0)
    exists[exists] = model.graph.contains_triples(events.take(exists))
    return exists


def drop_stale_input(model: Model, new: Graph) -> Graph | None:
    """Return `new` without the events that predate a removal, and without the nodes that stay erased.

    An event without a time counts as current. Returns None if no node is left.
    """
    if model.blocked is None and not len(model.update_log.tombstones):
        return new
    events, model_rows = new.to_events(), find_model_rows(model, new.nodes)
    erasure_times = np.full(new.n_nodes, np.nan)
    unknown_rows = np.flatnonzero(model_rows < 0)
    erasure_times[unknown_rows] = model.update_log.get_erasure_times(new.nodes, unknown_rows)

    is_late = np.zeros(len(events.sources), bool)
    if (times := align_event_times(model.graph, new)) is not None:
        thresholds = np.fmax(erasure_times[events.sources], erasure_times[events.targets])
        thresholds = np.fmax(thresholds, _get_removal_times(model, events, model_rows))
        is_late = ~np.isnan(thresholds) & ~(times > thresholds)
    events = events.take(~is_late)
    is_kept = np.isnan(erasure_times)
    is_kept[events.sources] = is_kept[events.targets] = True
    if is_kept.all() and not is_late.any():
        return new

    counts = {"event": int(is_late.sum()), "erased node": int((~is_kept).sum())}
    skipped = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    log.warning("skipped %s from before a removal; %s adds them", skipped, format_option("restore_removed", True))
    if not is_kept.any():
        return None
    events = events.remap_rows((np.cumsum(is_kept) - 1).astype(np.int32))
    return Graph.from_events(new.nodes.take(np.flatnonzero(is_kept)), events, schema=new.schema)


def find_model_rows(model: Model, nodes: Nodes) -> np.ndarray:
    """Return the model's int32 row for each of `nodes`, or -1."""
    model_rows = np.empty(len(nodes), np.int32)
    for id_space in nodes.get_id_spaces():
        rows = nodes.get_side_rows((id_space,))
        model_rows[rows] = model.graph.nodes.get_id_map((id_space,)).find_rows(nodes.get_ids(rows, (id_space,)))
    return model_rows


def _get_removal_times(model: Model, events: EdgeEvents, model_rows: np.ndarray) -> np.ndarray:
    """Return when each event's (pair, relation) was removed, or NaN."""
    times = np.full(len(events.sources), np.nan)
    if model.blocked is not None:
        events = events.remap_rows(model_rows)
        is_known = (events.sources >= 0) & (events.targets >= 0)
        times[is_known] = model.blocked.find_removal_times(model.graph, events.take(is_known))
    return times
