"""Initial embeddings for the nodes that an update adds to a listwise model, set before training."""

from typing import Any

import numpy as np

from arcvec.graph.delta import GraphDelta
from arcvec.graph.graph import Graph
from arcvec.model.model import Model
from arcvec.proximity.base import build_transition_matrix
from arcvec.ranking.attributes.index import find_cold_rows, get_attribute_index
from arcvec.training.sampling import sample_initial_rows
from arcvec.updates.alignment import subsample_rows

EPSILON = 1e-12  # lower bound on a squared norm that is used as a divisor


def initialize_new_rows(model: Model, delta: GraphDelta, width: int, seed: int) -> None:
    """Set each new node's vectors, in place, to the mean of its neighbors' plus noise in the first `width` columns.

    In a shared matrix the neighbors are on the other side, so the mean is over the nodes two steps away, and a source
    that has lost all its edges is set to zero.
    """
    graph, new_rows = model.graph, np.flatnonzero(delta.is_new)
    noise = sample_initial_rows(seed, slice(0, len(new_rows)), width)[:, :width]
    neighbor_means = _build_neighbor_mean_rows(graph, new_rows)
    if not graph.is_two_sided:
        for matrix in model.source, model.target:
            matrix[new_rows] = neighbor_means @ matrix
            matrix[new_rows, :width] += noise
    else:
        neighbor_rows, matrix = np.unique(neighbor_means.indices), model.source
        matrix[new_rows] = neighbor_means[:, neighbor_rows] @ (_build_neighbor_mean_rows(graph, neighbor_rows) @ matrix)
        matrix[new_rows, :width] += noise * ~graph.is_isolated(new_rows)[:, None]
        is_emptied_source = (delta.count_changes()[0] > 0) & (graph.outgoing.get_row_lengths() == 0)
        matrix[is_emptied_source & graph.domain.source_mask] = 0
    _initialize_cold_rows(model, delta.is_new)
    _calibrate_new_targets(model, delta.is_new)


def _initialize_cold_rows(model: Model, is_new: np.ndarray) -> None:
    """Add the weighted mean of its attribute neighbors' vectors to each new node without edges."""
    cold_rows = find_cold_rows(model.graph, model.uses_attributes)
    if len(cold_rows := cold_rows[is_new[cold_rows]]):
        neighbor_means = build_transition_matrix(
            get_attribute_index(model.graph.nodes).neighbors.take(cold_rows), 1, model.graph.n_nodes
        )
        for matrix in model.trained_matrices:
            matrix[cold_rows] += neighbor_means @ matrix


def _calibrate_new_targets(model: Model, is_new: np.ndarray) -> None:
    """Shift each new target so that the mean source scores it like the old targets of the same in-degree.

    A neighbor is often a hub, whose vector would otherwise rank the new node highly for every source.
    """
    graph, columns, in_degrees = model.graph, model.trained_columns, model.graph.incoming.get_row_lengths()
    target_mask = graph.domain.target_mask
    new_rows, old_rows = np.flatnonzero(target_mask & is_new), np.flatnonzero(target_mask & ~is_new)
    sources = np.flatnonzero((graph.outgoing.get_row_lengths() > 0) & ~is_new)
    if not (len(new_rows) and len(old_rows) and len(sources)):
        return
    centroid = model.source[subsample_rows(sources), columns].mean(axis=0)
    old_rows = subsample_rows(old_rows)
    degrees, groups = np.unique(in_degrees[old_rows], return_inverse=True)
    means = np.bincount(groups, np.einsum("ij,j->i", model.target[old_rows, columns], centroid)) / np.bincount(groups)
    new_scores = np.einsum("ij,j->i", model.target[new_rows, columns], centroid)
    excess = new_scores - np.interp(in_degrees[new_rows], degrees, means)
    model.target[new_rows, columns] -= np.outer(excess, centroid) / max(np.square(centroid).sum(), EPSILON)


def _build_neighbor_mean_rows(graph: Graph, rows: np.ndarray) -> Any:
    """Return the sparse (len(rows), n_nodes) matrix that averages over each row's out-neighbors and in-neighbors."""
    return build_transition_matrix(
        graph.outgoing.take(rows).concatenate_per_row(graph.incoming.take(rows)), 1, graph.n_nodes
    )
