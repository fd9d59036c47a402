"""The first stage of a query: resolving the user's ids to rows of the graph.

The resulting `Query` is the input of `pipeline.QueryPipeline.run`.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from arcvec.errors import format_option
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_integer, as_text
from arcvec.graph.nodes import Side, TypeSelector
from arcvec.graph.rankings import Direction, Rankings, Sides
from arcvec.graph.relations import find_default_relation
from arcvec.inference.options import QueryOptions
from arcvec.inference.relation_queries import find_query_types, find_typed_rows, resolve_node_types, resolve_relations
from arcvec.model.model import Model
from arcvec.utils.progress import log

if TYPE_CHECKING:
    from arcvec.ranking.features.attributes import TextQuery

NameMatching = Literal["never", "whole", "part"]  # Which match with a node's name may replace an id.
WarningCallback = Callable[[str], None]
LINK_SIDES: dict[Direction, Sides] = {"out": ("source", "target"), "in": ("target", "source")}


class UnseenNode(NamedTuple):
    """A query node that is not in the graph, and is described by the sorted rows of its links and by its text."""

    links: np.ndarray
    text_query: "TextQuery | None"

    @property
    def has_signal(self) -> bool:
        """Whether it has a link or an attribute neighbor."""
        return len(self.links) > 0 or (self.text_query is not None and len(self.text_query.neighbors.columns) > 0)


@dataclass(frozen=True, eq=False)
class Query:
    """The query nodes (`rows`), and the number and kind of results that they request.

    Row `graph.n_nodes + i` represents `unknown_ids[i]`, a requested id that is not in the graph.
    """

    graph: Graph
    rows: np.ndarray
    k: int  # At most `graph.n_nodes`.
    direction: Direction | None  # None requests similar nodes instead of links.
    sides: Sides  # The side of the query nodes, and the side of their results.
    unknown_ids: np.ndarray | None = None
    unseen_node: UnseenNode | None = None  # If specified, it is the only query node.
    warnings: tuple[str, ...] = ()  # About the input that was skipped while the query was resolved.
    relations: np.ndarray | None = None  # For a query of links: each query node's relation; see `graph/relations.py`.
    has_named_relations: bool = False  # Whether the user specified them.
    result_types: tuple[int, ...] | None = None  # The node types of all results, if they are narrower than their side.
    node_types: np.ndarray | None = None  # Each query node's type, if that of a node outside the graph is known.

    def get_node_types(self) -> np.ndarray:
        """Return each query node's type, or -1 for a node that is not in the graph and has no specified type."""
        if self.node_types is not None:
            return self.node_types
        types = self.graph.nodes.types.take(self.rows, mode="clip").astype(np.int32)
        return np.where(self.rows < self.graph.n_nodes, types, -1)

    @property
    def node_type(self) -> int | None:
        """The type of all query nodes, if it is known. The pipeline splits a query that has several named types."""
        return next((index for index in self.take(slice(1)).get_node_types().tolist() if index >= 0), None)

    @property
    def directed_relation(self) -> int:
        """The directed relation of all query nodes. The pipeline splits a query that has several."""
        assert self.relations is not None
        relation = int(self.relations[0]) if len(self.relations) else find_default_relation(self.graph.schema)
        return 2 * relation + (self.direction == "in")

    @property
    def result_selector(self) -> TypeSelector | None:
        """The id spaces in which to look up ids of results."""
        return self.result_types or self.result_side

    @property
    def query_side(self) -> Side | None:
        """The side of the query nodes, or None for either side."""
        return self.sides[0]

    @property
    def result_side(self) -> Side | None:
        """The side of the results, or None for either side."""
        return self.sides[1]

    @property
    def side_rows(self) -> np.ndarray | None:
        """The sorted rows of the results' types or side, or None if any row can be a result."""
        if self.result_types is not None and len(self.result_types) < len(self.graph.schema.node_types):
            return self.graph.domain.get_type_rows(self.result_types)
        side = self.result_side
        return self.graph.domain.get_rows(side) if side and self.graph.is_two_sided else None

    def take(self, indices: np.ndarray | slice) -> "Query":
        """Return the query of the query nodes at `indices`."""
        relations, node_types = (
            None if column is None else column[indices] for column in (self.relations, self.node_types)
        )
        return replace(self, rows=self.rows[indices], relations=relations, node_types=node_types)

    def to_rankings(self, results: Csr) -> Rankings:
        relations = self.relations if self.has_named_relations else None
        return Rankings(self.graph, self.rows, results, self.direction, self.sides, self.unknown_ids, relations)


def resolve_query(model: Model, ids: Any, options: QueryOptions, direction: Direction | None, sides: Sides) -> Query:
    """Return the query for `ids`, or for every node on `sides[0]` if `ids` is None.

    An unknown id raises an error if `options.unknown` is "error", and is added to `unknown_ids` otherwise.
    """
    graph, nodes, side, unknown_ids = model.graph, model.graph.nodes, sides[0], None
    node_type: Any = list(options.node_type) if isinstance(options.node_type, Iterator) else options.node_type
    if ids is None:
        rows = _list_query_rows(graph, options, side, direction)
        relations = direction and resolve_relations(graph.schema, options.relation, len(rows))
    else:
        ids = nodes.as_id_sequence(ids)
        relations = direction and resolve_relations(graph.schema, options.relation, len(ids))
        find_rows = nodes.get_rows if options.unknown == "error" else nodes.find_by_id_or_name
        rows = find_typed_rows(graph, ids, side, relations, node_type, find_rows)
        if len(missing := np.flatnonzero(rows < 0)):
            unknown_ids, indices = np.unique(
                _convert_unknown_ids([ids[index] for index in missing], graph, side), return_inverse=True
            )
            rows[missing] = graph.n_nodes + indices
    k = min(int(options.k), graph.n_nodes)
    query = Query(graph, rows, k, direction, sides, unknown_ids, relations=relations)
    has_typed_unknown_ids = node_type is not None and unknown_ids is not None
    node_types = resolve_node_types(nodes, node_type, len(rows)) if has_typed_unknown_ids else None
    return replace(query, has_named_relations=options.relation is not None, node_types=node_types)


def _list_query_rows(graph: Graph, options: QueryOptions, side: Side | None, direction: Direction | None) -> np.ndarray:
    """Return the rows of a query for all nodes: those of `options.node_type`, or those that its relation allows."""
    if options.node_type is not None:
        return graph.domain.get_type_rows(graph.nodes.find_type(options.node_type))
    if side is None:
        return np.arange(graph.n_nodes, dtype=np.int32)
    if direction is None or not graph.schema.is_heterogeneous:
        return graph.domain.get_rows(side)
    relation = int(resolve_relations(graph.schema, options.relation, 1)[0])
    return graph.domain.get_type_rows(find_query_types(graph.schema, relation, side))


def find_known_rows(
    graph: Graph,
    ids: Any,
    side: TypeSelector | None,
    option_name: str,
    name_matching: NameMatching = "whole",
    warn: WarningCallback = log.warning,
) -> np.ndarray:
    """Return the sorted, distinct rows of `ids`, which are ids, names, or the path of a file that lists them.

    Unknown ids are skipped, and counted in a message to `warn` that names `option_name`.
    """
    if isinstance(ids, os.PathLike):
        from arcvec.io.nodes.references import read_id_list

        ids = read_id_list(ids)
    ids = graph.nodes.as_id_sequence(ids)
    rows = (
        graph.nodes.find_rows(ids, side)
        if name_matching == "never"
        else graph.nodes.find_by_id_or_name(ids, side, name_matching == "part")
    )
    if len(unknown := np.flatnonzero(rows < 0)):
        example = as_text(ids[unknown[0]])
        warn(f"{format_option(option_name)}: skipped {format_count(len(unknown), 'unknown id')}, such as {example!r}")
    return np.unique(rows[rows >= 0])


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1,200 pairs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _convert_unknown_ids(ids: list[Any], graph: Graph, side: Side | None) -> np.ndarray:
    """Return `ids` as int64 if they and the graph's ids on `side` are all integers, and as strings otherwise."""
    texts = [as_text(node) for node in ids]
    numbers = [as_integer(text) for text in texts]
    is_text = graph.nodes.get_ids(np.empty(0, int), side).dtype == object or None in numbers
    return np.array(texts, object) if is_text else np.array(numbers, np.int64)
