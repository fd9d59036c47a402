"""Selection of the rows that an incremental update of a listwise model trains."""

from typing import NamedTuple

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.delta import GraphDelta
from arcvec.model.model import Model

# An old node's ranked list is rebuilt if more than this fraction of its in-edges has changed.
RERANK_CHANGE_FRACTION = 0.5
# A target's interpolation weight reaches 1 when this fraction of its in-edges has changed.
FULL_WEIGHT_FRACTION = 0.5
# Targets with a lower interpolation weight are skipped, since the change does not justify their context sources' cost.
MIN_INTERPOLATION_WEIGHT = 0.02
# The numbers of context sources sampled from each target's in-neighbors, from each of those nodes' in-neighbors, and
# (at least) from all nodes.
IN_NEIGHBOR_SAMPLES, SECOND_HOP_SAMPLES, MIN_RANDOM_SOURCES = 8, 1, 1000


class IncrementalRows(NamedTuple):
    """The int32 rows that an incremental update trains.

    An old target is trained on only a sample of the lists that contain it. Its vector is therefore interpolated
    toward the retrained one, in proportion to the fraction of its in-edges that changed.
    """

    sources: np.ndarray  # sources that are retrained on rebuilt lists
    new_targets: np.ndarray
    changed_targets: np.ndarray  # old targets that gained or lost in-edges
    interpolation_weights: np.ndarray  # float32, by changed target: 0 keeps the old vector, 1 takes the retrained one
    context_sources: np.ndarray  # the sources on whose lists the changed targets are trained


def select_incremental_rows(
    model: Model, delta: GraphDelta, with_repeats: bool, rng: np.random.Generator
) -> IncrementalRows:
    """Select the rows that `delta` affects. With `with_repeats`, a new event of an existing edge counts as a change."""
    graph, target_mask = model.graph, model.graph.domain.target_mask
    out_changes, in_changes = delta.count_changes(with_repeats)
    for changes in out_changes, in_changes:
        changes[delta.attribute_changed_rows] += 1  # changed attributes count as one edge in each direction
    in_change_fractions = in_changes / np.maximum(graph.incoming.get_row_lengths(), 1)
    if graph.is_two_sided:
        has_list = graph.outgoing.get_row_lengths() > 0
        is_retrained_source = (out_changes > 0) & has_list
    else:
        has_list = ~graph.is_isolated(np.arange(graph.n_nodes))
        is_retrained_source = (out_changes > 0) | delta.is_new | (in_change_fractions > RERANK_CHANGE_FRACTION)

    weights = np.minimum(in_change_fractions / FULL_WEIGHT_FRACTION, 1).astype(np.float32)
    is_old_target = target_mask & ~delta.is_new
    targets = _convert_mask_to_rows(is_old_target & (weights >= MIN_INTERPOLATION_WEIGHT))
    is_context_source = out_changes > 0
    is_context_source[targets] = True
    in_neighbors = _sample_row_entries(graph.incoming.take(targets), IN_NEIGHBOR_SAMPLES, rng)
    is_context_source[in_neighbors] = True
    is_context_source[_sample_row_entries(graph.incoming.take(in_neighbors), SECOND_HOP_SAMPLES, rng)] = True
    is_context_source[rng.integers(graph.n_nodes, size=max(MIN_RANDOM_SOURCES, len(targets)))] = True
    return IncrementalRows(
        _convert_mask_to_rows(is_retrained_source),
        _convert_mask_to_rows(target_mask & delta.is_new),
        targets,
        weights[targets],
        _convert_mask_to_rows(is_context_source & has_list),
    )


def _sample_row_entries(matrix: Csr, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the distinct columns of a random sample of about `sample_count` entries from each row of `matrix`."""
    lengths = np.repeat(matrix.get_row_lengths(), matrix.get_row_lengths())
    return np.unique(matrix.columns[rng.random(len(lengths)) * lengths < sample_count])


def _convert_mask_to_rows(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype(np.int32)
