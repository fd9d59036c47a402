"""The units that a split holds out: the edges of a graph with one relation, and otherwise its triples."""

from functools import cached_property

import numpy as np

from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.events import EdgeEvents, History, encode_triple_keys
from arcvec.graph.graph import Graph
from arcvec.graph.holdout import find_reverse_edges, sample_uniform_per_edge
from arcvec.graph.nodes import Nodes


class EdgeUnits:
    """One unit for each entry of `graph.outgoing`. Every mask has one element per unit."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.unit_graph = graph  # Its edge i has the source and the first time of unit i, for `graph.holdout`.

    def __len__(self) -> int:
        return self.unit_graph.n_edges

    @cached_property
    def twins(self) -> np.ndarray | slice:
        """The index of the reverse unit that would leak each unit, or else the unit's own index."""
        return find_reverse_edges(self.graph) if self.graph.symmetric else slice(None)

    def find_primary_units(self) -> np.ndarray:
        """Return a mask that selects one of each two twins, and every unit without a twin."""
        return np.ones(len(self), bool) if isinstance(self.twins, slice) else np.arange(len(self)) <= self.twins

    def find_removable_units(self, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of the units outside a random spanning forest."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        edges = self.graph.outgoing
        forest = minimum_spanning_tree(edges._replace(values=1 + sample_uniform_per_edge(self.graph, rng)).to_scipy())
        return ~Csr.from_scipy(forest + forest.T).contains(edges.get_entry_rows(), edges.columns)

    def get_first_events(self) -> np.ndarray:
        """Return the index in `graph.history` of each unit's oldest event."""
        assert self.graph.history is not None
        return self.graph.history.offsets[:-1]

    def take_units(self, mask: np.ndarray) -> EdgeEvents:
        return EdgeEvents(self.graph.outgoing.get_entry_rows()[mask], self.graph.outgoing.columns[mask])

    def remove_units(self, mask: np.ndarray) -> Graph:
        return self.graph.filter_edges(~mask)


class TripleUnits(EdgeUnits):
    """One unit for each distinct triple of a predicted or a negative relation. Context relations are not tested."""

    def __init__(self, graph: Graph) -> None:
        assert graph.occurrences is not None
        self.graph, events = graph, graph.to_events()
        event_keys = graph.occurrences.to_triple_keys()
        self._is_context_event = np.isin(graph.occurrences.relations, graph.schema.find_relations("context"))
        indices = np.flatnonzero(~self._is_context_event)
        self._keys, first_indices, self._event_units = np.unique(
            event_keys[indices], return_index=True, return_inverse=True
        )
        self._first_events = indices[first_indices]
        self._units = units = events.take(self._first_events)
        self.twins = self._find_twins()
        # Each unit gets a target of its own, so that the relations of one pair are separate edges.
        node_count = graph.n_nodes + len(self._keys)
        edges = Csr.from_keys(encode_pair_keys(units.sources, np.arange(graph.n_nodes, node_count)), node_count)
        history = None
        if units.times is not None:
            history = History(np.arange(len(self._keys) + 1), np.minimum(units.times, units.times[self.twins]))
        self.unit_graph = Graph(Nodes(np.arange(node_count)), edges, history)

    def _find_twins(self) -> np.ndarray:
        """Return `twins`. A relation has twins if it has the reverse of each of its edges."""
        reverse = self._units.reverse_edges()
        assert reverse.relations is not None
        is_directed = np.isin(reverse.relations, reverse.relations[~self.graph.contains_triples(reverse)])
        edges, _ = self.graph.outgoing.find_entries(reverse.sources, reverse.targets)
        reverse_units = np.searchsorted(self._keys, encode_triple_keys(edges, reverse.relations))
        return np.where(is_directed, np.arange(len(self._keys)), reverse_units)

    def find_removable_units(self, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of the units outside a random spanning forest, which prefers edges of context relations."""
        from scipy.sparse.csgraph import minimum_spanning_tree

        edges, occurrences = self.graph.outgoing, self.graph.occurrences
        assert occurrences is not None
        unit_costs = 2 + rng.random(len(self), np.float32)
        event_costs = np.ones(len(self._is_context_event), np.float32)
        event_costs[~self._is_context_event] = unit_costs[self._event_units]
        edge_costs = np.minimum.reduceat(event_costs, occurrences.offsets[:-1])
        forest = Csr.from_scipy(minimum_spanning_tree(edges._replace(values=edge_costs).to_scipy()))
        is_cheapest = unit_costs == edge_costs[edges.find_entries(*self._units[:2])[0]]
        is_in_forest = is_cheapest & forest.contains(*self._units[:2])
        return ~(is_in_forest | is_in_forest[self.twins])

    def get_first_events(self) -> np.ndarray:
        return self._first_events

    def take_units(self, mask: np.ndarray) -> EdgeEvents:
        return self._units.take(mask)

    def remove_units(self, mask: np.ndarray) -> Graph:
        is_kept = self._is_context_event.copy()
        is_kept[~self._is_context_event] = ~mask[self._event_units]
        return self.graph.filter_events(is_kept)


def create_units(graph: Graph) -> EdgeUnits:
    return TripleUnits(graph) if len(graph.schema.relations) > 1 else EdgeUnits(graph)
