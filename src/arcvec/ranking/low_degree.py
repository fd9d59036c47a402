"""Folds that train the MLP to order low-degree targets by their attributes.

The regular folds may hold out no edge to such a target, which leaves their order to extrapolation.
"""

from collections.abc import Iterator

import numpy as np

from arcvec.graph.graph import Graph
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.folds import MAX_FOLDS, Fold

# A target with at most this many in-edges is low-degree.
MAX_LOW_IN_DEGREE = 2
# Limits on the targets that one fold reduces to a low degree: their fraction of the eligible nodes, and their number.
TARGET_FRACTION, MAX_TARGETS = 0.1, 100
# Held-out edges to low-degree targets that make the additional folds unnecessary.
REQUIRED_EXAMPLES = 1000


def count_missing_examples(regular_folds: list[Fold]) -> int:
    """Return how many held-out edges to low-degree targets `regular_folds` lack, out of `REQUIRED_EXAMPLES`."""
    in_degrees = (
        fold.graph.incoming.get_row_lengths()[fold.held_out.take(fold.sources).columns] for fold in regular_folds
    )
    return max(
        0, REQUIRED_EXAMPLES - sum(int(np.count_nonzero(degrees <= MAX_LOW_IN_DEGREE)) for degrees in in_degrees)
    )


def create_low_degree_folds(graph: Graph, source_count: int, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield folds with up to `source_count` sources in total. Each reduces some targets to a low degree.

    Those targets are the fold's only candidates. The softmax is invariant to a common shift of their scores, so the
    folds do not bias the MLP in favor of low degrees.
    """
    has_neighbors = get_attribute_index(graph.nodes).has_neighbors
    is_eligible = has_neighbors & (graph.incoming.get_row_lengths() > MAX_LOW_IN_DEGREE)
    eligible = rng.permutation(np.flatnonzero(is_eligible).astype(np.int32))
    target_count = min(MAX_TARGETS, int(TARGET_FRACTION * len(eligible)))
    for index in range(MAX_FOLDS):
        if target_count < 2 or source_count <= 0:
            return
        targets = np.sort(eligible[index * target_count : (index + 1) * target_count])
        is_held_out, is_example = _select_held_out_edges(graph, targets, rng)
        if is_held_out.all():
            continue
        training_graph, held_out = graph.filter_edges(~is_held_out), graph.outgoing.filter_entries(is_example)
        sources = np.flatnonzero(held_out.get_row_lengths()).astype(np.int32)
        sources = rng.permutation(sources[~training_graph.is_isolated(sources)])[:source_count]
        source_count -= len(sources)
        yield Fold(training_graph, held_out, sources, targets)


def _select_held_out_edges(
    graph: Graph, targets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return two edge masks: the edges to remove from the training graph, and those of them that are examples.

    Each of `targets` loses all its out-edges, and keeps 0 to `MAX_LOW_IN_DEGREE` in-edges. The examples are the
    removed edges whose source is not in `targets`.
    """
    edges, is_selected = graph.outgoing, np.zeros(graph.n_nodes, bool)
    is_selected[targets] = True
    is_from_selected = np.repeat(is_selected, edges.get_row_lengths())
    is_example = is_selected[edges.columns] & ~is_from_selected
    in_edges = rng.permutation(np.flatnonzero(is_example))
    edge_targets = edges.columns[in_edges]
    for target, kept_count in zip(targets, rng.integers(MAX_LOW_IN_DEGREE + 1, size=len(targets)), strict=True):
        is_example[in_edges[edge_targets == target][:kept_count]] = False
    return is_example | is_from_selected, is_example
