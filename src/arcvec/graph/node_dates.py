"""Node date attributes: their conversion to the unit of the edge times, and the imputation of edge times from them."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from arcvec.errors import InputError
from arcvec.graph.attributes import format_attribute_key, select_attributes
from arcvec.graph.events import History, impute_times, mask_placeholders
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes
from arcvec.graph.schema import Schema
from arcvec.graph.time_units import (
    EPOCH_YEAR,
    FIRST_YEAR,
    PLACEHOLDER_YEAR,
    Times,
    TimeUnit,
    align_times,
    convert_times,
    describe_times,
    find_placeholders,
    have_same_magnitude,
    parse_times,
)
from arcvec.utils.progress import log

MIN_DATED_FRACTION = 0.5  # of the edges, that need a dated source; below it, most times would be imputed


def get_date_attribute(nodes: Nodes) -> np.ndarray | None:
    """Return each row's date or NaN, or None if there is no date column. Each side has at most one such column."""
    columns = list(select_attributes(nodes.attributes, "date").values())
    return np.fmin.reduce(columns) if columns else None


def align_node_dates(nodes: Nodes, graph: Graph, schema: Schema, unit: TimeUnit | None = None) -> tuple[Nodes, Schema]:
    """Convert the date columns of `nodes`, which are datetime64 or numbers, to float64 in `schema.date_unit`.

    The first column with a unit sets `date_unit` if the graph has neither that nor node dates. Returns the converted
    nodes and the resulting schema. `unit` is that of the columns, if it is known.
    """
    attributes = dict(nodes.attributes)
    model_dates = get_date_attribute(graph.nodes)
    is_first = model_dates is None and schema.date_unit is None
    event_times = np.empty(0) if graph.history is None else graph.history.times
    reference = Times(event_times if model_dates is None else model_dates, schema.date_unit)
    for name, column in select_attributes(nodes.attributes, "date").items():
        dates = _parse_node_dates(name, column, reference) if unit is None else Times(column, unit)
        if is_first and not have_same_magnitude(dates.values, event_times):
            time_unit = dates.unit if graph.history is None else schema.time_unit
            schema, reference = structs.replace(schema, time_unit=time_unit, date_unit=dates.unit), dates
        if (values := align_times(dates, reference)) is None:
            raise InputError(
                f"the column {name!r} holds {describe_times(dates)}, but the graph has {describe_times(reference)}: "
                "convert it, or take it as a number"
            )
        attributes[format_attribute_key("date", name)] = values
    return replace(nodes, attributes=attributes), schema


def _parse_node_dates(name: str, column: np.ndarray, reference: Times) -> Times:
    """Parse one date column, with NaN for each placeholder."""
    values, unit = parse_times(column)
    present = values[np.isfinite(values)]
    # Unlike in event times, small numbers here are never a counter, so they are years even if they are ancient or few.
    is_small = unit is None and len(present) and np.abs(present).max() <= PLACEHOLDER_YEAR
    if is_small and (reference.unit is not None or np.median(present) >= FIRST_YEAR):
        unit = "year"
    known_range = None
    if unit is not None and reference.unit is not None and np.isfinite(reference.values).any():
        known_range = np.array([np.nanmin(reference.values), np.nanmax(reference.values)])
        known_range = convert_times(known_range, reference.unit, unit)
    mask = find_placeholders(Times(values, unit), known_range)
    mask &= (values != EPOCH_YEAR) | (unit != "year")  # old films and papers really date from 1970
    if mask.any():
        log.warning("cells of %r with a placeholder date such as 0 or 9999, taken as missing: %d", name, mask.sum())
    return Times(np.where(mask, np.nan, values), unit)


def get_comparable_dates(graph: Graph) -> np.ndarray | None:
    """Return the nodes' own dates if they can be compared with the event times, and otherwise None."""
    return get_date_attribute(graph.nodes) if graph.schema.date_unit == graph.schema.time_unit else None


def impute_placeholder_times(graph: Graph) -> Graph:
    """Return `graph` with each placeholder time, such as 0, replaced as `impute_times` describes."""
    if graph.history is None:
        return graph
    times = mask_placeholders(Times(graph.history.times, graph.schema.time_unit))
    if not np.isnan(times).any():
        return graph
    events = impute_times(graph.to_events()._replace(times=times), graph.n_nodes)
    return Graph.from_events(graph.nodes, events, schema=graph.schema).copy_provenance(graph)


def infer_edge_times(graph: Graph) -> Graph:
    """Return `graph` with its source's date as the time of each edge, if it has no times and enough dated sources.

    On a symmetric graph, an edge gets the later date of its endpoints.
    """
    dates = get_date_attribute(graph.nodes)
    if dates is None or graph.history is not None or not graph.n_edges:
        return graph
    sources, targets = graph.outgoing.get_entry_rows(), graph.outgoing.columns
    dated_fraction = np.isfinite(dates[sources]).mean()
    if dated_fraction < MIN_DATED_FRACTION:
        if dated_fraction:
            log.info(
                "the edges get no times, since only %.0f%% of them have a source with a date", 100 * dated_fraction
            )
        return graph
    dates = _impute_dates(dates, sources, targets)
    times = np.maximum(dates[sources], dates[targets]) if graph.symmetric else dates[sources]
    if graph.occurrences is not None:
        events = graph.to_events()._replace(times=np.repeat(times, graph.occurrences.count_events()))
        return Graph.from_events(graph.nodes, events, schema=graph.schema)
    history = History(np.arange(graph.n_edges + 1), times, graph.outgoing.values)
    return Graph(graph.nodes, graph.outgoing, history, graph.incoming, graph.schema)


def _impute_dates(dates: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Replace each NaN with the earliest plausible date: the latest among the node's targets, or else the minimum."""
    earliest = np.full(len(dates), np.nanmin(dates))
    is_undated = np.isnan(dates[sources])
    np.fmax.at(earliest, sources[is_undated], dates[targets[is_undated]])
    return np.where(np.isnan(dates), earliest, dates)
