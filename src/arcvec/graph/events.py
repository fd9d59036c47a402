"""Edge events, with one element for each input row, and their conversion to a graph's distinct edges and `History`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.csr import (
    NO_VALUES,
    concatenate_ranges,
    convert_lengths_to_offsets,
    count_true_before,
    filter_in_place,
)
from arcvec.graph.time_units import Times, find_placeholders, parse_times
from arcvec.utils.progress import log

NO_RELATIONS, NO_TIMES = np.empty(0, np.int16), np.empty(0)
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30  # the weights and their sums must fit in float32
WEIGHT_RANGE_MESSAGE = f"a weight must be 0, or a number from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}"


class EdgeEvents(NamedTuple):
    """Parallel columns of edge occurrences. `sources` and `targets` are rows, and a pair may repeat."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    relations: np.ndarray | None = None  # int16 indices into `Schema.relations`; None if all are 0

    @classmethod
    def concatenate(cls, batches: Sequence["EdgeEvents"]) -> "EdgeEvents":
        """Concatenate `batches`, which must all have the same optional columns."""
        columns: list[Any] = [
            None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*batches, strict=True)
        ]
        return cls(*columns)

    def take(self, selection: np.ndarray) -> "EdgeEvents":
        """Return the events at `selection`, which is a mask or an array of indices."""
        columns: list[Any] = [None if column is None else column[selection] for column in self]
        return EdgeEvents(*columns)

    def reverse_edges(self) -> "EdgeEvents":
        return self._replace(sources=self.targets, targets=self.sources)

    def remap_rows(self, new_rows: np.ndarray) -> "EdgeEvents":
        return self._replace(sources=new_rows[self.sources], targets=new_rows[self.targets])


class History(NamedTuple):
    """Every occurrence of each edge, oldest first. Edge i has the events `offsets[i]:offsets[i + 1]`.

    Without times, an edge has one event for each of its relations.
    """

    offsets: np.ndarray
    times: np.ndarray  # empty in a graph with relations but without times
    weights: np.ndarray = NO_VALUES  # empty in a graph without weights
    relations: np.ndarray = NO_RELATIONS  # empty in a graph with one relation

    @property
    def is_timed(self) -> bool:
        return len(self.times) == self.offsets[-1]

    def count_events(self) -> np.ndarray:
        """Return the number of events of each edge."""
        return np.diff(self.offsets)

    def count_triples(self) -> int:
        """Return the number of distinct (edge, relation) pairs."""
        if not len(self.relations) or not self.is_timed:
            return len(self.relations) or len(self.offsets) - 1
        return 1 + int(np.count_nonzero(np.diff(np.sort(self.to_triple_keys(), kind="stable"))))

    def to_triple_keys(self) -> np.ndarray:
        """Return the key of each event's edge index and relation. The history must have relations."""
        return encode_triple_keys(np.repeat(np.arange(len(self.offsets) - 1), self.count_events()), self.relations)

    def get_first_times(self) -> np.ndarray:
        return self.times[self.offsets[:-1]]

    def compute_ages(self) -> np.ndarray:
        """Return each event's age as the float32 fraction of all events that are later, so that it has no unit."""
        _, time_indices, counts = np.unique(self.times, return_inverse=True, return_counts=True)
        return (1 - np.cumsum(counts) / len(time_indices)).astype(np.float32)[time_indices]

    def sum_per_edge(self, values: np.ndarray) -> np.ndarray:
        """Return the float64 sum of `values`, which has one element per event, for each edge."""
        return np.add.reduceat(values, self.offsets[:-1], dtype=np.float64) if len(values) else np.empty(0)

    def take(self, edges: np.ndarray) -> "History":
        counts = self.count_events()[edges]
        events = concatenate_ranges(self.offsets[edges], counts)
        return self._select(counts, events)

    def filter_events(self, mask: np.ndarray) -> tuple["History", np.ndarray]:
        """Return the history of the events where `mask` is true, and a mask of the edges that still have an event."""
        counts = np.diff(count_true_before(self.offsets, mask))
        return self._select(counts[counts > 0], mask), counts > 0

    def _select(self, counts: np.ndarray, selection: np.ndarray) -> "History":
        """Return the events at `selection`, of which each edge has `counts`."""
        columns = (column[selection] if len(column) else column for column in self[1:])
        return History(convert_lengths_to_offsets(counts), *columns)


def encode_triple_keys(edges: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Return one int64 for each edge index and int16 relation."""
    return edges.astype(np.int64, copy=False) << 16 | relations


def merge_duplicate_edges(
    keys: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None, relations: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, History | None]:
    """Return the sorted distinct pair `keys`, their summed weights (empty if all are 1), and their history.

    There is a history if the events have times or relations. This may overwrite `keys`.
    """
    if times is None and relations is not None:
        return _merge_untimed_relations(keys, weights, relations)
    if weights is not None:
        weights = weights.astype(np.float32)  # so that the float64 sums are exact and do not depend on the order
    if weights is None and times is None:
        keys.sort()
    else:
        order = np.argsort(keys) if times is None else _argsort_events(keys, times, relations, weights)
        keys = keys[order]
        weights, times, relations = (
            None if column is None else column[order] for column in (weights, times, relations)
        )
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    sums, history = NO_VALUES, None
    if weights is not None and len(keys):
        sums = np.add.reduceat(weights, np.flatnonzero(is_first), dtype=np.float64).astype(np.float32)
        sums = NO_VALUES if (sums == 1).all() else sums
    if times is not None:
        offsets = np.append(np.flatnonzero(is_first), len(keys))
        event_weights = weights if weights is not None and len(sums) else NO_VALUES
        history = History(offsets, times, event_weights, NO_RELATIONS if relations is None else relations)
    return filter_in_place(keys, is_first), sums, history


def _merge_untimed_relations(
    keys: np.ndarray, weights: np.ndarray | None, relations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, History]:
    """Implement `merge_duplicate_edges` for events without times, of which each pair and relation keeps one."""
    order = _argsort_events(keys, relations)
    keys, relations = keys[order], relations[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(relations, prepend=-1))
    keys, offsets = keys[starts], np.flatnonzero(np.diff(keys[starts], prepend=-1, append=-2))
    history = History(offsets, NO_TIMES, NO_VALUES, relations[starts])
    if weights is None or not len(keys):
        return keys[offsets[:-1]], NO_VALUES, history
    sums = np.add.reduceat(weights.astype(np.float32)[order], starts, dtype=np.float64).astype(np.float32)
    if (sums == 1).all():
        return keys[offsets[:-1]], NO_VALUES, history
    return keys[offsets[:-1]], history.sum_per_edge(sums).astype(np.float32), history._replace(weights=sums)


def _argsort_events(keys: np.ndarray, *tiebreakers: np.ndarray | None) -> np.ndarray:
    """Return the order by `keys` and then `tiebreakers`. Only repeated keys go through the slow multi-column sort."""
    order = np.argsort(keys)
    is_repeat = np.diff(keys[order]) == 0
    indices = np.flatnonzero(np.append(is_repeat, False) | np.append(False, is_repeat)) if len(keys) else order
    repeats = order[indices]
    columns = [column[repeats] for column in (*reversed(tiebreakers), keys) if column is not None]
    order[indices] = repeats[np.lexsort(columns)]
    return order


def is_invalid_weight(weights: np.ndarray) -> np.ndarray:
    return ~((weights == 0) | ((weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)))


def validate_weights(weights: Any) -> np.ndarray | None:
    """Return `weights` as float64, or None. Raise `InputError` unless each is 0 or from MIN_WEIGHT to MAX_WEIGHT."""
    if weights is None:
        return None
    try:
        weights = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"weights must be numbers: {error}") from error
    if len(invalid := np.flatnonzero(is_invalid_weight(weights))):
        raise InputError(f"edge {invalid[0] + 1:,} has the weight {weights[invalid[0]]:g}, but {WEIGHT_RANGE_MESSAGE}")
    return weights


def parse_event_times(times: Any) -> Times:
    """Parse a column of event times, none of which may be missing."""
    parsed = parse_times(times)
    if len(invalid := np.flatnonzero(~np.isfinite(parsed.values))):
        raise InputError(
            f"edge {invalid[0] + 1:,} has the time {parsed.values[invalid[0]]}, expected a finite number or a date"
        )
    return parsed


def mask_placeholders(times: Times, reference: np.ndarray | None = None) -> np.ndarray:
    """Return the values with NaN for each placeholder, as `find_placeholders` defines them."""
    mask = find_placeholders(times, reference)
    return np.where(mask, np.nan, times.values) if mask.any() else times.values


def impute_times(events: EdgeEvents, node_count: int) -> EdgeEvents:
    """Replace each NaN time with the earliest one that changes neither endpoint's first time."""
    sources, targets, times = events.sources, events.targets, events.times
    if times is None or not (is_missing := np.isnan(times)).any():
        return events
    log.warning("events with a placeholder time such as 0, 1970 or 9999, taken as unknown: %d", is_missing.sum())
    first_times = np.full(node_count, np.nan)
    np.fmin.at(first_times, sources, times)
    source_times = first_times[sources[is_missing]]
    np.fmin.at(first_times, targets, times)
    imputed = np.fmax(source_times, first_times[targets[is_missing]])
    times = times.copy()
    times[is_missing] = np.where(np.isnan(imputed), np.nanmin(times), imputed)
    return events._replace(times=times)
