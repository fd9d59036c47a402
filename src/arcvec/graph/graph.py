"""The `Graph` class, which the readers build and every method, query and evaluation takes as input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from msgspec import structs

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.categories import Categories, encode_required_categories
from arcvec.graph.csr import Csr, encode_pair_keys, filter_in_place
from arcvec.graph.declaration import declare_node_types, declare_relations
from arcvec.graph.domain import Domain
from arcvec.graph.events import (
    EdgeEvents,
    History,
    encode_triple_keys,
    merge_duplicate_edges,
    parse_event_times,
    validate_weights,
)
from arcvec.graph.id_indexing import index_ids
from arcvec.graph.ids import as_read_only
from arcvec.graph.node_types import declare_endpoint_types, generate_relations, index_typed_ids
from arcvec.graph.nodes import Nodes, TypeLayout
from arcvec.graph.roles import RelationNames, assign_roles, check_predicted_relation
from arcvec.graph.schema import ONE_NODE_TYPE, TWO_NODE_TYPES, UNNAMED_RELATION, Schema
from arcvec.graph.time_units import Times, convert_bound


@dataclass(frozen=True)
class DroppedRowCounts:
    """The numbers of input rows that did not create an edge, by cause."""

    self_loops: int = 0
    zero_weights: int = 0
    duplicates: int = 0


class Graph:
    """Distinct directed edges without self-loops, between integer or text ids.

    Create one with `arcvec.read_graph` or `Graph.from_edges`. It is immutable: its arrays are read-only, or copies.

    Parameters
    ----------
    nodes : Nodes
        The ids, types, names and attributes, by row.
    outgoing : Csr
        Each row's targets, in ascending order, with their weights.
    history : History, optional
        The time of every occurrence of each edge of `outgoing`.
    incoming : Csr, optional
        The transpose of `outgoing`, if it is already computed.
    schema : Schema, optional
        The node types, the relations and the time units. By default, those of a plain or a two-sided edge list.

    Examples
    --------
    >>> graph = Graph.from_edges(["ann", "ann", "bob"], ["bob", "cy", "cy"])
    >>> graph
    Graph(3 nodes, 3 edges)
    >>> graph.ids.tolist()
    ['ann', 'bob', 'cy']
    """

    def __init__(
        self,
        nodes: Nodes,
        outgoing: Csr,
        history: History | None = None,
        incoming: Csr | None = None,
        schema: Schema | None = None,
    ) -> None:
        self.outgoing = outgoing
        self.occurrences = history  # each edge's events, if they have times or relations
        self.history = history if history is not None and history.is_timed else None  # the same, only with times
        self.schema = schema or Schema().with_node_types(TWO_NODE_TYPES if nodes.has_separate_ids else ONE_NODE_TYPE)
        self.nodes = nodes.with_layout(TypeLayout.from_schema(self.schema))
        self.derived: dict[str, Any] = {}  # results that other modules compute once per graph, by function name
        self.dropped_counts = DroppedRowCounts()
        self.input_schema: dict[str, Any] | None = None  # how the input was parsed; a model saves this for its updates
        if incoming is not None:
            self.incoming = incoming

    @classmethod
    def from_edges(
        cls,
        sources: Any,
        targets: Any,
        weights: Any = None,
        times: Any = None,
        *,
        relations: Any = None,
        source_types: Any = None,
        target_types: Any = None,
        nodes: Any = None,
        undirected: Any = False,
        bipartite: bool = False,
        target_nodes: Any = None,
    ) -> "Graph":
        """Build a graph from columns of equal length.

        Parameters
        ----------
        sources, targets : sequences of ids
            A self-loop creates no edge, but its node is kept. Repeated edges count once.
        weights : sequence of numbers, optional
            The weights of a repeated edge are summed. A weight of 0 creates no edge.
        times : sequence of numbers or dates, optional
            The time of every occurrence of an edge is kept.
        relations : sequence of names, optional
            The relation of each edge. A pair may have several. All are predicted, except one named "negative".
        source_types, target_types : sequences of names, optional
            The node type of each endpoint. Each type has its own ids. Without `relations`, each pair of types is a
            relation, such as "user_to_item".
        nodes : sequence of ids, optional
            Additional ids, which may have no edge. With `bipartite`, they are sources. With node types, a mapping
            from each type to ids.
        undirected : bool, or one for each edge
            An undirected edge is added in both directions.
        bipartite : bool
            Sources and targets have separate id spaces, as users and items do.
        target_nodes : sequence of ids, optional
            Additional target ids, with `bipartite`.

        Examples
        --------
        >>> Graph.from_edges([1, 1, 2], [1, 2, 2], bipartite=True)
        Graph(4 nodes, 3 edges)
        """
        columns = _drop_none(sources, targets, weights, times, relations, source_types, target_types)
        if len(set(map(len, columns))) > 1:
            lengths = ", ".join(str(len(column)) for column in columns)
            raise InputError(f"sources, targets and the other columns must have the same length, got {lengths}")
        has_relation_column = relations is not None
        has_types = source_types is not None or target_types is not None
        if has_types and (bipartite or target_nodes is not None):
            raise SettingError("each node type has its own ids, so bipartite and target_nodes do not apply")
        if bipartite and np.any(undirected):
            raise SettingError(
                f"the edges of a two-sided graph are directed, so {format_option('undirected')} does not apply"
            )
        if has_types:
            all_nodes, source_rows, target_rows = index_typed_ids(sources, targets, source_types, target_types, nodes)
            relations = generate_relations(source_types, target_types) if relations is None else relations
        elif bipartite:
            source_ids, (source_rows, *_) = index_ids(_drop_none(sources, nodes))
            target_ids, (target_rows, *_) = index_ids(_drop_none(targets, target_nodes))
            all_nodes = Nodes.from_id_spaces([source_ids.values, target_ids.values])
            target_rows = target_rows + np.int32(len(source_ids))
        else:
            id_map, (source_rows, target_rows, *_) = index_ids(_drop_none(sources, targets, nodes, target_nodes))
            all_nodes = Nodes(id_map.values)
        times, unit = (None, None) if times is None else parse_event_times(times)
        if relations is None or not len(relations):
            relations = Categories((UNNAMED_RELATION,), np.broadcast_to(np.int16(0), len(sources)))
        else:
            relations = encode_required_categories(relations, "relation")
        schema = Schema(relations=declare_relations(relations, undirected), time_unit=unit, date_unit=unit)
        schema = structs.replace(schema, has_relation_column=has_relation_column)
        if has_types:
            schema = declare_endpoint_types(schema, all_nodes, source_rows, target_rows, relations.codes, undirected)
        else:
            schema = schema.with_node_types(TWO_NODE_TYPES if bipartite else ONE_NODE_TYPE)
        codes = relations.codes if len(relations.names) > 1 else None
        events = EdgeEvents(source_rows, target_rows, validate_weights(weights), times, codes)
        return declare_node_types(cls.from_events(all_nodes, events, undirected, schema))

    @classmethod
    def from_events(
        cls, nodes: Nodes, events: EdgeEvents, undirected: Any = False, schema: Schema | None = None
    ) -> "Graph":
        # Unlike in `from_edges`, the endpoints are rows of `nodes`, and no column is validated.
        weights, is_kept = events.weights, events.sources != events.targets
        self_loops = len(is_kept) - np.count_nonzero(is_kept)
        if weights is not None:
            is_kept &= weights > 0
        zero_weights = len(is_kept) - self_loops - np.count_nonzero(is_kept)
        if np.any(undirected):
            events = EdgeEvents.concatenate([events.take(is_kept), events.take(is_kept & undirected).reverse_edges()])
            is_kept = np.ones(len(events.sources), bool)
        keys = filter_in_place(encode_pair_keys(events.sources, events.targets), is_kept)
        columns = (None if column is None else column[is_kept] for column in events[2:])
        distinct_keys, weight_sums, history = merge_duplicate_edges(keys, *columns)
        graph = cls(nodes, Csr.from_keys(distinct_keys, len(nodes), weight_sums), history, schema=schema)
        distinct_count = len(distinct_keys) if history is None else history.count_triples()
        graph.dropped_counts = DroppedRowCounts(int(self_loops), int(zero_weights), len(keys) - distinct_count)
        return graph

    @property
    def ids(self) -> np.ndarray:
        """The id of each row. They are grouped by id space: in the order of `node_types`, or sources first."""
        return as_read_only(self.nodes.ids)

    @property
    def n_nodes(self) -> int:
        return len(self.nodes)

    @property
    def n_edges(self) -> int:
        return len(self.outgoing.columns)

    @property
    def weighted(self) -> bool:
        return len(self.outgoing.values) > 0

    @property
    def bipartite(self) -> bool:
        """Whether sources and targets have separate id spaces. It is false if the input names the node types."""
        return self.nodes.has_separate_ids and not self.nodes.has_named_types

    @property
    def node_types(self) -> tuple[str, ...]:
        """The names of the node types. If the input has none, they are "source" and "target", or only "node"."""
        return self.schema.node_types

    @property
    def relations(self) -> tuple[str, ...]:
        """The names of the relations. A plain edge list has one, "link"."""
        return tuple(relation.name for relation in self.schema.relations)

    @property
    def times(self) -> np.ndarray | None:
        """The time of the first occurrence of each edge of `edges()`, or None if the edges have no times."""
        return None if self.history is None else self.history.get_first_times()

    @cached_property
    def digest(self) -> int:
        """A signed 64-bit hash of the ids, edges, weights, times and relations, whatever the order of the rows."""
        ids = self.nodes.ids
        hasher = xxhash.xxh3_64(
            "\0".join(map(str, ids)).encode(errors="replace") if ids.dtype == object else ids.tobytes()
        )
        for array in *self.outgoing, *(self.occurrences or ()):
            hasher.update(np.ascontiguousarray(array).data)
        if self.schema.has_named_relations:
            hasher.update(repr(self.relations).encode())
        if self.nodes.has_named_types:
            hasher.update(repr(self.node_types).encode() + self.nodes.types.tobytes())
        return int.from_bytes(hasher.digest(), signed=True)

    @cached_property
    def incoming(self) -> Csr:
        return self.outgoing.transpose()

    @cached_property
    def mutual(self) -> np.ndarray:
        """For each edge of `outgoing`, whether the reverse edge exists."""
        keys, reverse = self.outgoing.to_pair_keys(), self.incoming.to_pair_keys()
        return as_read_only(reverse[np.minimum(np.searchsorted(reverse, keys), len(keys) - 1)] == keys)

    @property
    def symmetric(self) -> bool:
        outgoing, incoming = self.outgoing, self.incoming
        return np.array_equal(outgoing.offsets, incoming.offsets) and np.array_equal(outgoing.columns, incoming.columns)

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.schema, self.nodes.types)

    @property
    def is_two_sided(self) -> bool:
        """Whether sources and targets are different node types: with two id spaces, or if no node is on both sides."""
        return self.domain.is_two_sided

    def is_isolated(self, rows: np.ndarray) -> np.ndarray:
        outgoing, incoming = self.outgoing.offsets, self.incoming.offsets
        return (outgoing[rows] == outgoing[rows + 1]) & (incoming[rows] == incoming[rows + 1])

    def contains_triples(self, events: EdgeEvents) -> np.ndarray:
        """Return a mask of the `events` whose pair is an edge that has their relation, if they have relations."""
        edges, exists = self.outgoing.find_entries(events.sources, events.targets)
        if events.relations is not None and self.occurrences is not None and len(self.relations) > 1:
            distinct_edges, indices = np.unique(edges[exists], return_inverse=True)
            keys = self.occurrences.take(distinct_edges).to_triple_keys()
            exists[exists] = np.isin(encode_triple_keys(indices, events.relations[exists]), keys)
        return exists

    def edges(self) -> np.ndarray:
        """Return the sorted (n_edges, 2) array of source and target ids."""
        return np.column_stack([self.ids[self.outgoing.get_entry_rows()], self.ids[self.outgoing.columns]])

    def adjacency(self) -> Any:
        """Return a new SciPy CSR array of the weights, or of ones. Its rows and columns are in the order of `ids`."""
        return self.outgoing.to_scipy().copy()

    def to_events(self) -> EdgeEvents:
        """Return the columns from which `from_events` rebuilds this graph, with every occurrence of a timed edge."""
        edges, history = self.outgoing, self.occurrences
        if history is None:
            return EdgeEvents(
                edges.get_entry_rows(),
                as_read_only(edges.columns),
                as_read_only(edges.values) if self.weighted else None,
            )
        sources, targets = (
            np.repeat(endpoints, history.count_events()) for endpoints in (edges.get_entry_rows(), edges.columns)
        )
        weights = as_read_only(history.weights) if self.weighted else None
        relations = as_read_only(history.relations) if len(self.schema.relations) > 1 else None
        times = as_read_only(history.times) if history.is_timed else None
        return EdgeEvents(sources, targets, weights, times, relations)

    def to_sequences(self) -> tuple[np.ndarray, EdgeEvents]:
        """Return int64 offsets by source row, and the events in the order of their source and then their time.

        Source u has the events `offsets[u]:offsets[u + 1]`. Those with equal times are in the order of their targets.
        """
        events = self.to_events()
        offsets = self.outgoing.offsets if self.occurrences is None else self.occurrences.offsets[self.outgoing.offsets]
        return offsets, events if events.times is None else events.take(np.lexsort((events.times, events.sources)))

    def permute_nodes(self, order: np.ndarray) -> "Graph":
        """Return the graph whose row i is row `order[i]` of this one."""
        incoming, history = self.outgoing.permute_and_transpose(order), self.occurrences
        if history is not None and self.n_edges:
            edge_indices = self.outgoing._replace(values=np.arange(self.n_edges))
            history = history.take(edge_indices.permute_and_transpose(order).transpose().values)
        return Graph(self.nodes.take(order), incoming.transpose(), history, incoming, self.schema)

    def reversed(self) -> "Graph":
        """Return the graph with every edge reversed."""
        nodes, schema = self.nodes, self.schema
        if nodes.has_named_types:
            relations = (
                structs.replace(relation, endpoint_types=tuple(sorted((b, a) for a, b in relation.endpoint_types)))
                for relation in schema.relations
            )
            schema = structs.replace(schema, relations=tuple(relations))
        elif schema.is_two_sided:
            nodes = replace(nodes, types=1 - nodes.types)
        if self.occurrences is None:
            return Graph(nodes, self.incoming, incoming=self.outgoing, schema=schema)
        return Graph.from_events(nodes, self.to_events().reverse_edges(), schema=schema)

    def filter_edges(self, mask: np.ndarray) -> "Graph":
        """Return a graph with the same nodes, and only the edges of `outgoing` where `mask` is true."""
        occurrences = self.occurrences
        return self.filter_events(mask if occurrences is None else np.repeat(mask, occurrences.count_events()))

    def filter_events(self, mask: np.ndarray) -> "Graph":
        """Return a graph with the same nodes, and only the events of `to_events()` where `mask` is true."""
        if self.occurrences is None:
            return Graph(self.nodes, self.outgoing.filter_entries(mask), schema=self.schema)
        history, is_edge_kept = self.occurrences.filter_events(mask)
        edges = self.outgoing.filter_entries(is_edge_kept)
        if self.weighted:
            edges = edges._replace(values=history.sum_per_edge(history.weights).astype(np.float32))
        return Graph(self.nodes, edges, history, schema=self.schema)

    def before(self, time: Any) -> "Graph":
        """Return the graph of the events before `time`, which is a number or a date. All nodes are kept."""
        if self.history is None:
            raise InputError(f"before({time!r}) needs times, but this graph's edges have none")
        times = self.history.times
        return self.filter_events(times < convert_bound(time, Times(times, self.schema.time_unit)))

    def with_roles(self, *, predict: RelationNames = None, negative: RelationNames = None) -> "Graph":
        """Return the same edges with other roles for their relations.

        Parameters
        ----------
        predict : name or list of names, optional
            The relations to recommend. The others, unless negative, are only evidence.
        negative : name or list of names, optional
            The relations that count against a pair, such as dislikes. Their pairs are never recommended.

        Examples
        --------
        >>> graph = Graph.from_edges([1, 1, 2], [2, 3, 3], relations=["view", "buy", "view"])
        >>> graph.with_roles(predict="buy").relations
        ('buy', 'view')
        """
        schema = assign_roles(self.schema, predict, negative)
        check_predicted_relation(schema)
        return self.with_schema(schema)

    def with_schema(self, schema: Schema, nodes: Nodes | None = None) -> "Graph":
        """Return the same edges under `schema`, and with `nodes` in place of the present ones if specified."""
        incoming = self.__dict__.get("incoming")  # only if it is already computed
        nodes = self.nodes if nodes is None else nodes
        return Graph(nodes, self.outgoing, self.occurrences, incoming, schema).copy_provenance(self)

    def copy_provenance(self, original: "Graph") -> "Graph":
        """Copy the dropped row counts, the input schema and the digest of `original` in place, and return `self`."""
        self.dropped_counts, self.input_schema = original.dropped_counts, original.input_schema
        self.digest = original.digest
        return self

    def __repr__(self) -> str:
        return f"Graph({self.n_nodes:,} nodes, {self.n_edges:,} {'weighted ' * self.weighted}edges)"


def _drop_none(*columns: Any) -> list[Any]:
    return [column for column in columns if column is not None]
