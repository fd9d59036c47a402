"""Views of a graph with several relations: its distinct triples, and the pairs that have one of some relations.

A query's relation is an index into `Schema.relations`, or their count for "any predicted relation". A directed relation
is twice that index if the results are targets, and one more if they are sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from arcvec.errors import SettingError, format_option
from arcvec.graph.csr import Csr, concatenate_ranges, convert_lengths_to_offsets, count_true_before
from arcvec.graph.events import NO_RELATIONS, EdgeEvents, encode_triple_keys
from arcvec.graph.graph import Graph
from arcvec.graph.roles import format_names
from arcvec.graph.schema import Relation, Schema


def find_relation(schema: Schema, name: object, option_name: str = "relation") -> int:
    """Return the index of the relation `name`. Raise `SettingError`, which names `option_name`, if there is none."""
    names = [relation.name for relation in schema.relations]
    if str(name) not in names:
        raise SettingError(
            f"{format_option(option_name)}: no relation {str(name)!r}; expected one of {format_names(names)}"
        )
    return names.index(str(name))


def find_default_relation(schema: Schema) -> int:
    """Return the relation of a query that names none: the only predicted one, or else "any predicted relation"."""
    predicted = schema.find_relations("predicted")
    return predicted[0] if len(predicted) == 1 else len(schema.relations)


def list_queried_relations(schema: Schema, relation: int) -> list[int]:
    """Return the relations whose edges answer a query for `relation`."""
    return schema.find_relations("predicted") if relation == len(schema.relations) else [relation]


def list_excluded_relations(schema: Schema, relation: int) -> list[int]:
    """Return the relations whose pairs a query for `relation` leaves out."""
    return list_queried_relations(schema, relation) + schema.find_relations("negative")


def find_result_types(schema: Schema, relation: int, is_in: bool, query_type: int | None = None) -> tuple[int, ...]:
    """Return the node types of the results of `relation`, for query nodes of `query_type` or of any type.

    With `is_in`, the query nodes are targets and the results are sources.
    """
    pairs = (
        pair for index in list_queried_relations(schema, relation) for pair in schema.relations[index].endpoint_types
    )
    return tuple(sorted({pair[not is_in] for pair in pairs if query_type in (None, pair[is_in])}))


def get_event_relations(graph: Graph) -> np.ndarray:
    """Return the int16 relation of each event of `graph.to_events()`."""
    if graph.occurrences is None:
        return np.zeros(graph.n_edges, np.int16)
    relations = graph.occurrences.relations
    return relations if len(relations) else np.zeros(graph.occurrences.offsets[-1], np.int16)


def list_pair_relations(graph: Graph, source: int, target: int) -> list[int]:
    """Return the sorted relations of the edge from the row `source` to the row `target`, or none if it is absent."""
    (edge,), (exists,) = graph.outgoing.find_entries(np.array([source]), np.array([target]))
    occurrences = graph.occurrences
    if not exists or occurrences is None or not len(occurrences.relations):
        return [0] if exists else []
    return np.unique(occurrences.relations[slice(*occurrences.offsets[edge : edge + 2])]).tolist()


def extract_triples(graph: Graph) -> EdgeEvents:
    """Return one event for each distinct (source, target, relation), sorted in that order.

    It has the total weight and the latest time of the triple's events, if the graph has weights and times.
    """
    events = graph.to_events()._replace(relations=get_event_relations(graph))
    if graph.history is None or not graph.n_edges:
        return events
    edges = np.repeat(np.arange(graph.n_edges), graph.history.count_events())
    keys = encode_triple_keys(edges, get_event_relations(graph))
    order = np.argsort(keys, kind="stable")
    ends = np.flatnonzero(np.diff(keys[order], append=-1))
    triples = events.take(order[ends])
    if events.weights is None:
        return triples
    return triples._replace(weights=np.add.reduceat(events.weights[order], np.append(0, ends[:-1] + 1)))


def count_edges_by_relation(graph: Graph) -> np.ndarray:
    """Return the number of distinct pairs that have each relation."""
    relations = extract_triples(graph).relations
    assert relations is not None
    return np.bincount(relations, minlength=len(graph.schema.relations))


def count_result_degrees(graph: Graph, directed_relation: int) -> np.ndarray:
    """Return each node's number of edges as a result of `directed_relation`."""
    triples, (relation, is_in) = extract_triples(graph), divmod(directed_relation, 2)
    triples = triples.take(np.isin(triples.relations, list_queried_relations(graph.schema, relation)))  # type: ignore[arg-type]
    return np.bincount(triples.sources if is_in else triples.targets, minlength=graph.n_nodes)


@dataclass(frozen=True, eq=False)
class RelationPairs:
    """The matrix of the pairs that have one of `relations`, by source or, with `is_in`, by target.

    Its rows are computed on request, in time that grows with their degrees and not with the graph.
    """

    graph: Graph
    relations: Sequence[int]
    is_in: bool = False

    @property
    def n_rows(self) -> int:
        return self.graph.n_nodes

    def take(self, rows: np.ndarray) -> Csr:
        """Return the sorted pairs of `rows`, without values."""
        outgoing, occurrences = self.graph.outgoing, self.graph.occurrences
        pairs = Csr(*(self.graph.incoming if self.is_in else outgoing)[:2]).take(rows)
        if occurrences is None or not len(occurrences.relations):
            return pairs if 0 in self.relations else Csr.create_empty(len(rows))
        if self.is_in:
            edges, _ = outgoing.find_entries(pairs.columns, np.repeat(rows, pairs.get_row_lengths()))
        else:
            edges = concatenate_ranges(outgoing.offsets[rows], pairs.get_row_lengths())
        counts = occurrences.offsets[edges + 1] - occurrences.offsets[edges]
        is_selected = np.zeros(len(self.graph.schema.relations), bool)
        is_selected[list(self.relations)] = True
        mask = is_selected[occurrences.relations[concatenate_ranges(occurrences.offsets[edges], counts)]]
        return pairs.filter_entries(np.diff(count_true_before(convert_lengths_to_offsets(counts), mask)) > 0)


def project_predicted(graph: Graph) -> Graph:
    """Return the graph of the predicted relations' events, merged into one relation. The result is cached.

    It keeps all nodes and the same `domain`. A graph with one relation is returned as it is.
    """
    schema = graph.schema
    if len(schema.relations) == 1:
        return graph
    if "project_predicted" not in graph.derived:
        kept = graph.filter_events(np.isin(get_event_relations(graph), schema.find_relations("predicted")))
        endpoint_types = sorted({pair for relation in schema.relations for pair in relation.endpoint_types})
        merged = Relation(endpoint_types=tuple(endpoint_types), is_directed=schema.is_directed)
        history = None if graph.history is None else kept.occurrences
        graph.derived["project_predicted"] = Graph(
            graph.nodes,
            kept.outgoing,
            history and history._replace(relations=NO_RELATIONS),
            schema=structs.replace(schema, relations=(merged,)),
        )
    return graph.derived["project_predicted"]
