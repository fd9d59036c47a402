"""The block list: the removed (pair, relation) triples, which queries exclude and late events do not restore."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arcvec.graph.csr import Csr, concatenate_ranges, encode_pair_keys
from arcvec.graph.delta import GraphDelta
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.relations import RelationPairs

ALL_RELATIONS = -1  # The relation of a pair that was removed without one. It includes relations that are added later.


@dataclass(frozen=True, eq=False)
class BlockList:
    """One entry for each removed (source, target, relation), sorted in that order.

    An entry with `ALL_RELATIONS` does not apply to the relations that its pair has in the graph: they were added again.
    """

    pairs: Csr  # A row repeats a column for each of the pair's entries.
    relations: np.ndarray  # int16 per entry: an index into `Schema.relations`, or `ALL_RELATIONS`
    times: np.ndarray  # float64 per entry: the time of the last removal

    @classmethod
    def from_events(cls, removals: EdgeEvents, n_nodes: int) -> "BlockList":
        """Return the list of `removals`, which must have times and relations. A repeated triple keeps its last time."""
        assert removals.times is not None
        assert removals.relations is not None
        keys = encode_pair_keys(removals.sources, removals.targets)
        order = np.lexsort((removals.times, removals.relations, keys))
        order = order[np.append((np.diff(keys[order]) != 0) | (np.diff(removals.relations[order]) != 0), True)]
        return cls(Csr.from_keys(keys[order], n_nodes), removals.relations[order], removals.times[order])

    def to_events(self) -> EdgeEvents:
        return EdgeEvents(self.pairs.get_entry_rows(), self.pairs.columns, None, self.times, self.relations)

    @cached_property
    def by_target(self) -> "BlockList":
        """The list with sources and targets swapped."""
        return BlockList.from_events(self.to_events().reverse_edges(), self.pairs.n_rows)

    def count_removed_edges(self, graph: Graph) -> int:
        """Return the number of entries, without those with `ALL_RELATIONS` whose pair is an edge of `graph` again."""
        is_edge = graph.outgoing.contains(self.pairs.get_entry_rows(), self.pairs.columns)
        return int(np.count_nonzero(~is_edge | (self.relations != ALL_RELATIONS)))

    def find_removal_times(self, graph: Graph, events: EdgeEvents) -> np.ndarray:
        """Return when the triple of each of `events` was last removed, or NaN if it is not blocked in `graph`."""
        starts, _ = self.pairs.find_entries(events.sources, events.targets)
        ends, _ = self.pairs.find_entries(events.sources, events.targets + 1)
        entries, indices = concatenate_ranges(starts, ends - starts), np.repeat(np.arange(len(starts)), ends - starts)
        candidates, relations = events.take(indices), self.relations[entries]
        is_match = relations == (0 if candidates.relations is None else candidates.relations)
        is_match |= (relations == ALL_RELATIONS) & ~graph.contains_triples(candidates)
        times = np.full(len(starts), np.nan)
        np.fmax.at(times, indices[is_match], self.times[entries[is_match]])
        return times


@dataclass(frozen=True, eq=False)
class BlockedPairs:
    """The matrix of the pairs that are blocked in a query for `relations`, by source or, with `is_in`, by target.

    Its rows are computed on request, as those of `RelationPairs` are.
    """

    block_list: BlockList
    graph: Graph
    relations: Sequence[int]
    is_in: bool = False

    @property
    def n_rows(self) -> int:
        return self.graph.n_nodes

    def take(self, rows: np.ndarray) -> Csr:
        """Return the sorted blocked pairs of `rows`. A column repeats if several entries block it."""
        block_list = self.block_list.by_target if self.is_in else self.block_list
        pairs = block_list.pairs.take(rows)
        relations = block_list.relations[concatenate_ranges(block_list.pairs.offsets[rows], pairs.get_row_lengths())]
        is_blocked = relations == ALL_RELATIONS
        if is_blocked.any() and len(self.graph.schema.relations) > 1:
            existing = RelationPairs(self.graph, self.relations, self.is_in).take(rows)
            is_blocked &= ~existing.contains(pairs.get_entry_rows(), pairs.columns)
        return pairs.filter_entries(is_blocked | np.isin(relations, self.relations))


def update_block_list(block_list: BlockList | None, delta: GraphDelta, time: float) -> BlockList | None:
    """Return the triples that were removed and not added again, or None if there are none.

    `block_list` is that before `delta`, whose own removals happen at `time`. `delta.graph` must have all relations.
    """
    graph, removals = delta.graph, delta.removed_pairs
    removals = removals._replace(times=np.full(len(removals.sources), time))
    if removals.relations is None:
        removals = removals._replace(relations=np.full(len(removals.sources), ALL_RELATIONS, np.int16))
    if block_list is not None:
        removals = EdgeEvents.concatenate([removals, block_list.to_events().remap_rows(delta.old_to_new_rows)])
    removals = removals.take((removals.sources >= 0) & (removals.targets >= 0))
    # With several relations, no triple matches `ALL_RELATIONS`, so that entry still blocks the pair's other relations.
    removals = removals.take(~graph.contains_triples(removals))
    return BlockList.from_events(removals, graph.n_nodes) if len(removals.sources) else None
