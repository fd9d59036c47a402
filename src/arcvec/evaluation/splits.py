"""Train/test splits, the first step of an evaluation: hold out edges at random, by time or by node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arcvec.errors import InputError, SettingError, check_in_range, check_integer, format_option
from arcvec.evaluation.holdout_units import EdgeUnits, create_units
from arcvec.evaluation.metrics import sample_rows
from arcvec.evaluation.negatives import convert_pairs_to_csr, find_valid_endpoints, has_links, sample_non_edges
from arcvec.evaluation.predicted import get_predicted_graph, is_training_edge
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.holdout import (
    select_edges_per_source,
    select_newest_edges,
)
from arcvec.graph.relations import find_default_relation
from arcvec.graph.timeline import has_one_time_per_source
from arcvec.io.reader import read_graph
from arcvec.utils.progress import log
from arcvec.utils.random import create_keyed_rng

SplitKind = Literal["random", "time", "node"]

DEFAULT_TEST_FRACTIONS = {"random": 0.1, "time": 0.1, "node": 0.2}
DEFAULT_REVEAL_FRACTION = 0.8  # Fraction of a new source's edges, such as a paper's citations, kept for training.
MIN_TEST_EDGES = 10  # A split with fewer test edges is rejected.
ROUNDING_EPSILON = 1e-9  # Added before rounding down, so that a product such as 0.2 · 15 never falls below 3.


@dataclass(frozen=True)
class Split:
    """A training graph and the pairs to test on. Create one with `split` or `Split.of`.

    Parameters
    ----------
    train : Graph
    test, negatives : (m, 2) arrays of rows of `train`
        The held-out edges, and pairs that are not edges. `train.ids[test]` gives their ids.
    unpredictable : int
        The number of held-out edges that are not tested because an endpoint has no training edge.
    by : "random", "time", "node" or None
        How the held-out edges were selected, or None if that is unknown.
    relations : array, optional
        In a graph with several relations or pairs of node types: each test edge's index into `train.relations`.
        By default, a test edge may have any predicted relation.

    Examples
    --------
    >>> train = Graph.from_edges(["ann", "bob", "cy"], ["bob", "cy", "dee"])
    >>> data_split = Split.of(train, np.array([[0, 2]]))
    >>> train.ids[data_split.test].tolist(), data_split.negatives.shape
    ([['ann', 'cy']], (1, 2))
    """

    train: Graph
    test: np.ndarray
    negatives: np.ndarray
    unpredictable: int = 0
    by: SplitKind | None = None
    relations: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        train: Graph,
        test: np.ndarray,
        negatives: np.ndarray | None = None,
        seed: int = 0,
        *,
        relations: np.ndarray | None = None,
    ) -> "Split":
        """Create a split from test edges that were held out elsewhere. If `negatives` is None, they are sampled."""
        is_link = test[:, 0] != test[:, 1]
        if train.schema.is_heterogeneous:
            relations = cls(train, test, test, relations=relations).get_relations()
            triples = np.unique(np.column_stack([test, relations])[is_link], axis=0)
            test, relations = triples[:, :2].astype(np.int32), triples[:, 2].astype(np.int16)
        else:
            test, relations = np.unique(test[is_link], axis=0), None
        if leaked_count := np.count_nonzero(is_training_edge(train, test, relations)):
            raise InputError(
                f"{leaked_count:,} of the {len(test):,} test edges are in the training graph: train without them"
            )
        if not len(test):
            raise InputError("there are no test edges: expected at least one pair of two different nodes")
        if negatives is None:
            new_pairs = test if relations is None else np.unique(test[~train.outgoing.contains(*test.T)], axis=0)
            edges = train.outgoing, convert_pairs_to_csr(new_pairs, train.n_nodes)
            negatives = _sample_negatives(train, edges, None, len(test), create_keyed_rng(seed, "negatives"))
        return cls(train, test, negatives, relations=relations)

    def get_relations(self) -> np.ndarray:
        # Returns each test edge's query relation, as `graph.relations` defines it.
        if self.relations is not None:
            return self.relations
        return np.full(len(self.test), find_default_relation(self.train.schema), np.int16)

    def get_triples(self) -> EdgeEvents:
        return EdgeEvents(self.test[:, 0], self.test[:, 1], relations=self.get_relations())

    def find_negative_edges(self) -> np.ndarray:
        # Returns a mask of the test edges that have a negative relation.
        return np.isin(self.get_relations(), self.train.schema.find_relations("negative"))

    def find_predicted_edges(self) -> np.ndarray:
        # Returns a mask of the test edges that can be hits: those of a predicted relation, unless also of a negative.
        keys = encode_pair_keys(*self.test.T)
        is_context = np.isin(self.get_relations(), self.train.schema.find_relations("context"))
        return ~is_context & ~np.isin(keys, keys[self.find_negative_edges()])

    def project_predicted(self) -> "Split":
        # Returns the split of the predicted relations, merged. Its test pairs have none of them in training.
        if not self.train.schema.is_heterogeneous:
            return self
        train, test = get_predicted_graph(self.train), np.unique(self.test[self.find_predicted_edges()], axis=0)
        is_valid = train.domain.source_mask[self.negatives[:, 0]] & train.domain.target_mask[self.negatives[:, 1]]
        negatives = self.negatives[is_valid]
        return Split(train, test[~train.outgoing.contains(*test.T)], negatives, self.unpredictable, self.by)


def _sample_negatives(
    train: Graph, edges: Sequence[Csr], node_mask: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` pairs that are not in `edges`. A graph with relations that has too few such pairs gets none."""
    if not train.schema.is_heterogeneous:
        return sample_non_edges(edges, find_valid_endpoints(train, node_mask), count, rng)
    predicted = get_predicted_graph(train)
    sources, targets = predicted.domain.source_mask, predicted.domain.target_mask
    edges = [matrix.filter_entries(sources[matrix.get_entry_rows()] & targets[matrix.columns]) for matrix in edges]
    try:
        return sample_non_edges(edges, find_valid_endpoints(predicted, node_mask), count, rng)
    except InputError:  # The ranking metrics still apply where every pair has some relation.
        return np.empty((0, 2), np.int32)


def split(
    graph: Any,
    by: SplitKind | None = None,
    share: float | None = None,
    *,
    seed: int = 0,
    reveal: float | None = None,
    nodes: int = 1000,
) -> Split:
    """Hold out a fraction of the edges for testing. On a symmetric graph, both directions are held out together.

    With several relations, the held-out edges are triples of the predicted and the negative ones. The other relations
    of their pairs stay in the training graph.

    Parameters
    ----------
    graph : anything that `read_graph` takes
    by : "random", "time" or "node"
        By default "time" where the edges' times allow it, and otherwise "random".
        "random" keeps a spanning forest in the training graph, so that components stay connected.
        "time" trains on the graph as it was before the newest edges appeared.
        "node" holds out a fraction of the edges of each sampled source, as the HOPE paper does.
    share : float, optional
        The fraction of edges to hold out. By default 0.1, or 0.2 if `by` is "node".
    seed : int
    reveal : float, optional
        For a split by time: the fraction of its edges that a source with no older edge keeps for training. By default
        0.8 if each source's edges share one timestamp, as a paper's citations do, and otherwise 0.
    nodes : int
        For a split by node: the number of sources to sample.

    Examples
    --------
    >>> from arcvec.evaluation import communities
    >>> graph = communities(200, 2000)
    >>> data_split = split(graph)
    >>> data_split.by, len(data_split.test) == graph.n_edges // 10
    ('random', True)
    """
    if by is not None and by not in DEFAULT_TEST_FRACTIONS:
        raise SettingError(f"{format_option('by')} must be one of {', '.join(DEFAULT_TEST_FRACTIONS)}, not {by!r}")
    share = DEFAULT_TEST_FRACTIONS[by or "random"] if share is None else share
    check_in_range("share", share, 0, 1)
    check_in_range("reveal", reveal or 0, 0, 1, closed=True)
    check_integer("nodes", nodes)
    graph, rng = read_graph(graph), create_keyed_rng(seed, "split")
    units = create_units(graph)
    if len(units) * share < MIN_TEST_EDGES:
        raise InputError(
            f"the graph is too small to split: {format_option('share', share)} of {len(units):,} edges "
            f"gives fewer than {MIN_TEST_EDGES} test edges"
        )
    if by == "time" and graph.history is None:
        raise InputError(f"the edges have no times to split by: specify the time column with {format_option('time')}")
    if by == "node":
        return _build_split(units, _sample_holdout_per_node(units, share, nodes, rng), "node", rng)
    if by == "random" or graph.history is None:
        return _split_randomly(units, share, rng)
    if not np.ptp(graph.history.times[units.get_first_events()]):
        log.warning("all edges appeared at the same time, so the split is random")
        return _split_randomly(units, share, rng)
    try:
        return _split_by_time(units, share, reveal, rng)
    except InputError as error:
        if by == "time":
            raise
        log.warning("the split is random because splitting by time failed: %s", error)
        return _split_randomly(units, share, create_keyed_rng(seed, "split"))


def _build_split(
    units: EdgeUnits, is_held_out: np.ndarray, by: SplitKind, rng: np.random.Generator, train: Graph | None = None
) -> Split:
    """Build a split from a mask over `units`. `train` defaults to their graph without the held-out ones.

    Held-out edges with an endpoint that is isolated in `train` are counted but not tested.
    """
    train = train or units.remove_units(is_held_out)
    is_known, held_out = has_links(train), units.take_units(is_held_out)
    held_out = held_out.take(is_known[held_out.sources] & is_known[held_out.targets])
    test = np.column_stack(held_out[:2])
    if len(test) < MIN_TEST_EDGES:
        problem = (
            f"the split is too small: {len(test)} held-out edges join nodes that have training edges, "
            f"expected at least {MIN_TEST_EDGES}"
        )
        advice = f"; if a source's edges appear together, pass {format_option('reveal', DEFAULT_REVEAL_FRACTION)}"
        raise InputError(problem + advice if by == "time" else problem)
    negatives = _sample_negatives(train, [units.graph.outgoing], is_known, len(test), rng)
    return Split(train, test, negatives, int(is_held_out.sum()) - len(test), by, held_out.relations)


def _split_randomly(units: EdgeUnits, fraction: float, rng: np.random.Generator) -> Split:
    """Hold out random edges outside a random spanning forest, so that every component stays connected."""
    is_removable, is_primary = units.find_removable_units(rng), units.find_primary_units()
    removable_edges = np.flatnonzero(is_removable & is_primary)
    count = int(np.count_nonzero(is_primary) * fraction)
    if len(removable_edges) < count:
        raise InputError(
            f"the graph is too sparse to split: {len(removable_edges):,} edges can be removed "
            f"without disconnecting it, expected at least {count:,}"
        )
    is_held_out = np.zeros(len(units), bool)
    is_held_out[rng.choice(removable_edges, count, replace=False)] = True
    return _build_split(units, is_held_out | is_held_out[units.twins], "random", rng)


def _split_by_time(units: EdgeUnits, fraction: float, reveal: float | None, rng: np.random.Generator) -> Split:
    """Hold out the newest edges. No other event at or after the cutoff time is trained on either, unless revealed."""
    graph, first_events = units.graph, units.get_first_events()
    assert graph.history is not None
    times = graph.history.times
    if reveal is None:
        reveal = DEFAULT_REVEAL_FRACTION if has_one_time_per_source(graph) else 0
    cutoff_time = times[first_events[select_newest_edges(units.unit_graph, fraction, rng)]].min()
    is_held_out = select_newest_edges(units.unit_graph, fraction, rng, reveal)
    is_held_out &= is_held_out[units.twins]
    is_training_event = times < cutoff_time
    is_training_event[first_events[~is_held_out]] = True  # A revealed edge keeps its first event only.
    return _build_split(units, is_held_out, "time", rng, graph.filter_events(is_training_event))


def _sample_holdout_per_node(
    units: EdgeUnits, fraction: float, source_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask that selects `fraction` of the out-edges, but never all, of up to `source_count` sources."""
    graph = units.unit_graph
    degrees = graph.outgoing.get_row_lengths()
    quotas = np.minimum(np.floor(fraction * degrees + ROUNDING_EPSILON), degrees - 1)
    sampled = sample_rows(np.flatnonzero(quotas > 0), source_count, int(rng.integers(2**31)))
    quotas *= np.isin(np.arange(graph.n_nodes), sampled)
    is_selected = select_edges_per_source(graph, quotas, rng)
    return is_selected | is_selected[units.twins]
