"""Folds of a graph with relations: a training graph, the triples that it lacks, and the queries that they answer."""

from typing import NamedTuple

import numpy as np

from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.events import EdgeEvents, encode_triple_keys
from arcvec.graph.graph import Graph
from arcvec.graph.relations import find_default_relation, get_event_relations
from arcvec.ranking.relational.parameters import WalkConfig
from arcvec.ranking.relational.steps import RelationalGraph
from arcvec.utils.random import create_keyed_rng

MAX_FOLD_COUNT = 10  # Random folds are disjoint parts of the triples, each at most one in this many.
# Temporal fold i keeps all but the newest (i + 1) · CUTOFF_STEP of the events, and holds out the next WINDOW of them.
CUTOFF_STEP, WINDOW = 0.05, 0.1
# The weight of a query, for a relation that is not predicted and for "any predicted relation". Others weigh 1.
CONTEXT_WEIGHT, ANY_WEIGHT = 0.03, 0.15


class FoldQueries(NamedTuple):
    """Distinct pairs of a directed relation and a node, sorted in that order."""

    relations: np.ndarray
    rows: np.ndarray
    held_out: Csr  # by query: its sorted held-out results
    weights: np.ndarray  # by query: how much of the training effort it deserves

    def find_range(self, directed_relation: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.relations, [directed_relation, directed_relation + 1]))


class RelationalFold(NamedTuple):
    training: RelationalGraph
    held_out: EdgeEvents  # distinct triples, whose endpoints have training edges unless attributes are used
    queries: FoldQueries


def create_fold(graph: Graph, config: WalkConfig, part_count: int, seed: int, index: int) -> RelationalFold:
    """Return fold `index`: by time if `config.uses_time`, and otherwise one of `part_count` random parts."""
    events = graph.to_events()._replace(relations=get_event_relations(graph))
    if config.uses_time:
        assert events.times is not None
        kept_fraction = 1 - (index + 1) * CUTOFF_STEP
        start, end = np.quantile(events.times, [kept_fraction, min(1, kept_fraction + WINDOW)], method="higher")
        is_kept = (events.times < start) | (events.times == events.times.min())
        is_held_out = ~is_kept & (events.times <= end)
    else:
        is_held_out = _assign_parts(graph, events, part_count, seed) == index
        is_kept = ~is_held_out
    training = RelationalGraph(graph.filter_events(is_kept), config)
    has_signal = np.diff(training.steps.offsets) > 0
    held_out = EdgeEvents(events.sources, events.targets, relations=events.relations)
    held_out = held_out.take(is_held_out & has_signal[events.sources] & has_signal[events.targets])
    assert held_out.relations is not None
    edges, _ = graph.outgoing.find_entries(held_out.sources, held_out.targets)
    held_out = held_out.take(np.unique(encode_triple_keys(edges, held_out.relations), return_index=True)[1])
    if config.uses_time:  # A repeat of a training triple is no new link.
        held_out = held_out.take(~training.graph.contains_triples(held_out))
    return RelationalFold(training, held_out, _build_queries(graph, held_out))


def _assign_parts(graph: Graph, events: EdgeEvents, part_count: int, seed: int) -> np.ndarray:
    """Return a random part for each event, which is the same for all events of a triple and of its undirected twin."""
    assert events.relations is not None
    is_directed = np.array([relation.is_directed for relation in graph.schema.relations])[events.relations]
    is_swapped = ~is_directed & (events.sources > events.targets)
    hashes = encode_pair_keys(*np.where(is_swapped, events[1::-1], events[:2])).view(np.uint64)
    salts = create_keyed_rng(seed, "relational folds").integers(2**64, size=len(graph.relations), dtype=np.uint64)
    hashes ^= salts[events.relations]
    for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:  # The multipliers of SplitMix64.
        hashes = (hashes ^ hashes >> 31) * np.uint64(multiplier)
    return (hashes >> 32) % part_count


def _build_queries(graph: Graph, held_out: EdgeEvents) -> FoldQueries:
    """Return the queries, in both directions, for every relation that is not negative."""
    schema, relations = graph.schema, held_out.relations
    assert relations is not None
    role_weights = {"predicted": 1, "context": CONTEXT_WEIGHT, "negative": 0}
    weights = np.array([*(role_weights[relation.role] for relation in schema.relations), ANY_WEIGHT])
    triples = held_out.take(weights[relations] > 0)
    if find_default_relation(schema) == len(schema.relations):
        predicted = held_out.take(np.isin(relations, schema.find_relations("predicted")))
        any_relation = np.full(len(predicted.sources), len(schema.relations), np.int16)
        triples = EdgeEvents.concatenate([triples, predicted._replace(relations=any_relation)])
    assert triples.relations is not None
    directed = np.concatenate([2 * triples.relations, 2 * triples.relations + 1])
    keys, indices = np.unique(encode_pair_keys(directed, np.concatenate(triples[:2])), return_inverse=True)
    results = Csr.from_keys(np.unique(encode_pair_keys(indices, np.concatenate(triples[1::-1]))), len(keys))
    return FoldQueries(keys >> 32, keys.astype(np.int32), results, weights[keys >> 33])
