"""Splits of a graph into a training graph and held-out edges, which PathMix and the ranker learn to predict."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.graph.holdout import find_reverse_edges, sample_uniform_per_edge, select_newest_edges
from arcvec.graph.timeline import has_one_time_per_source
from arcvec.proximity.base import REORDER_NODE_THRESHOLD
from arcvec.ranking.attributes.terms import has_attributes

# Fraction of the edges that one fold holds out.
HELD_OUT_FRACTION = 0.1
# A small graph needs several disjoint folds to provide enough sources.
MAX_FOLDS = 8
# Sources over all random folds.
MAX_SOURCES = 7000
# Cutoff times, each as the fraction of the edges that come after it. The early cutoffs are used only while the
# previous ones have provided fewer than `SOURCES_PER_CUTOFF` sources in total.
LATE_CUTOFFS, EARLY_CUTOFFS = (0.02, 0.04, 0.065, 0.095, 0.13, 0.18), (0.28, 0.36, 0.44, 0.52, 0.6)
# Maximum sources per temporal fold.
SOURCES_PER_CUTOFF = 1400
# Each cutoff copies the graph, so a larger graph uses every other cutoff, with twice as many sources.
MAX_EDGES_FOR_ALL_CUTOFFS = 2_000_000
# For graphs in which each source creates all its edges at one timestamp: the fraction of the edges that count as
# newest, the fraction of their edges that the sources of these keep in the training graph, and the number of folds.
NEWEST_FRACTION, REVEALED_FRACTION, NEWEST_FOLD_COUNT = 0.15, 0.8, 3
# Limits of the ranker's holdout: its fraction of all edges, and its number of sources.
MAX_HOLDOUT_FRACTION, HOLDOUT_SOURCES = 0.02, 4000
# Source limit above `REORDER_NODE_THRESHOLD` nodes. It is lower because the examples are in memory together with both
# embedding matrices, when memory use is at its peak.
LARGE_HOLDOUT_SOURCES = 1500


class Fold(NamedTuple):
    """A training graph, and the held-out edges to predict from it."""

    graph: Graph  # the training graph, from which all features are computed
    held_out: Csr  # one row per node
    sources: np.ndarray  # nodes with a held-out out-edge, in random order
    candidates: np.ndarray | None = None  # sorted rows that replace retrieval, for all sources

    @property
    def endpoints(self) -> np.ndarray:
        """The sorted rows of the nodes that are the source or the target of a held-out edge."""
        return np.union1d(self.held_out.get_entry_rows(), self.held_out.columns)


def iter_random_folds(graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield up to `MAX_FOLDS` folds with disjoint random held-out edges, stopping near `MAX_SOURCES` sources."""
    edge_folds = (sample_uniform_per_edge(graph, rng) / HELD_OUT_FRACTION).astype(np.int8)
    remaining_sources = MAX_SOURCES
    for index in range(MAX_FOLDS):
        fold = _hold_out_edges(graph, edge_folds == index, remaining_sources, rng)
        yield fold
        remaining_sources -= len(fold.sources)
        if remaining_sources < MAX_SOURCES // 4:
            return


def iter_temporal_folds(graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield folds whose training graph has the events before a cutoff time, and that hold out the next new edges.

    If each source creates all its edges at one timestamp, the newest sources hold out some of their edges instead.
    """
    if has_one_time_per_source(graph):
        for _ in range(NEWEST_FOLD_COUNT):
            yield _hold_out_edges(graph, _select_newest_edges(graph, rng), SOURCES_PER_CUTOFF, rng)
        return
    assert graph.history is not None
    times = graph.history.get_first_times()
    sorted_times, n_sources, previous_cutoff = np.sort(times), 0, np.inf
    stride = 1 if len(times) <= MAX_EDGES_FOR_ALL_CUTOFFS else 2
    for later_fraction in (LATE_CUTOFFS + EARLY_CUTOFFS)[::stride]:
        cutoff = sorted_times[int((1 - later_fraction) * len(times))]
        if later_fraction in EARLY_CUTOFFS and n_sources >= SOURCES_PER_CUTOFF:
            return
        if sorted_times[0] < cutoff < previous_cutoff:
            training_graph, previous_cutoff = graph.filter_events(graph.history.times < cutoff), cutoff
            horizon = sorted_times[min(len(times) - 1, int(training_graph.n_edges / (1 - HELD_OUT_FRACTION)))]
            is_next = (times >= cutoff) & (times <= horizon)
            fold = _build_fold(training_graph, graph.outgoing.filter_entries(is_next), stride * SOURCES_PER_CUTOFF, rng)
            n_sources += len(fold.sources)
            yield fold


def sample_holdout(graph: Graph, is_temporal: bool, rng: np.random.Generator) -> Fold | None:
    """Select a few edges to train the embeddings without, so that the ranker can learn how reliable they are.

    Return None if the task is to predict future edges, since embeddings trained without the newest edges would be
    stale.
    """
    if is_temporal and not has_one_time_per_source(graph):
        return None
    is_held_out = (
        _select_newest_edges(graph, rng) if is_temporal else sample_uniform_per_edge(graph, rng) < HELD_OUT_FRACTION
    )
    held_out_counts = graph.outgoing.filter_entries(is_held_out).get_row_lengths()
    max_sources = HOLDOUT_SOURCES if graph.n_nodes <= REORDER_NODE_THRESHOLD else LARGE_HOLDOUT_SOURCES
    sources = rng.permutation(np.flatnonzero(held_out_counts))[:max_sources]
    is_symmetric = graph.symmetric
    sources = sources[np.cumsum(held_out_counts[sources]) * (1 + is_symmetric) <= MAX_HOLDOUT_FRACTION * graph.n_edges]
    is_selected = np.zeros(graph.n_nodes, bool)
    is_selected[sources] = True
    is_held_out &= np.repeat(is_selected, graph.outgoing.get_row_lengths())
    if is_symmetric:
        is_held_out |= is_held_out[find_reverse_edges(graph)]
    # An edge is not held out if that would isolate an endpoint, which would then be trained as a node without edges.
    is_held_out[is_held_out] = ~_would_isolate(graph, graph.outgoing.filter_entries(is_held_out))
    fold = _hold_out_edges(graph, is_held_out, graph.n_nodes, rng)
    return fold._replace(sources=fold.sources[is_selected[fold.sources]])


def _would_isolate(graph: Graph, held_out: Csr) -> np.ndarray:
    """Return, for each edge of `held_out`, whether one of its endpoints has only held-out edges."""
    held_out_degrees = held_out.get_row_lengths() + np.bincount(held_out.columns, minlength=graph.n_nodes)
    becomes_isolated = held_out_degrees == graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths()
    return becomes_isolated[held_out.get_entry_rows()] | becomes_isolated[held_out.columns]


def _select_newest_edges(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    return select_newest_edges(graph, NEWEST_FRACTION, rng, REVEALED_FRACTION)


def _hold_out_edges(graph: Graph, is_held_out: np.ndarray, max_sources: int, rng: np.random.Generator) -> Fold:
    return _build_fold(graph.filter_edges(~is_held_out), graph.outgoing.filter_entries(is_held_out), max_sources, rng)


def _build_fold(training_graph: Graph, held_out: Csr, max_sources: int, rng: np.random.Generator) -> Fold:
    """Build a fold with at most `max_sources` sources.

    Nothing can be learned from an edge with an endpoint that is isolated in `training_graph`, so such edges are
    skipped. An isolated target is kept if the nodes have attributes, which can retrieve it.
    """
    if not has_attributes(training_graph.nodes):
        held_out = held_out.filter_entries(~training_graph.is_isolated(held_out.columns))
    sources = np.flatnonzero(held_out.get_row_lengths()).astype(np.int32)
    return Fold(training_graph, held_out, rng.permutation(sources[~training_graph.is_isolated(sources)])[:max_sources])
