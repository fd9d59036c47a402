"""Matching of an update's relations and node types with a model's, by name.

New ones are appended, so the indices of existing ones never change.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from arcvec.errors import InputError, format_option
from arcvec.graph.categories import Categories, check_category_count
from arcvec.graph.csr import Csr
from arcvec.graph.events import NO_TIMES, History
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes
from arcvec.graph.relations import get_event_relations
from arcvec.graph.roles import format_names
from arcvec.graph.schema import Relation, Schema
from arcvec.utils.progress import log


def unify_schemas(old: Graph, new: Graph) -> tuple[Graph, Graph]:
    """Return both graphs under the union of their relations and node types. `old` keeps its rows."""
    check_id_spaces(old, new)
    if not old.schema.has_named_relations and not new.schema.has_named_relations:
        return old, new
    new = _name_relations(old, new)
    if old.nodes.has_named_types and not new.nodes.has_named_types:
        new = _infer_node_types(old.schema, new)
    schema = _merge_schemas(old, new)
    return _convert_graph(old, schema), _convert_graph(new, schema)


def check_id_spaces(old: Graph, new: Graph) -> None:
    """Raise `InputError` unless the id spaces of `new` can be matched with those of `old`."""
    if old.nodes.has_named_types and not new.nodes.has_separate_ids:
        raise _create_missing_types_error("the model has node types")
    if new.nodes.has_named_types and not old.nodes.has_named_types:
        raise InputError(
            f"the model has no node types, so read the new edges with {format_option('source_type', False)}"
        )
    if new.nodes.has_separate_ids != old.nodes.has_separate_ids:
        id_spaces = "two id spaces" if old.bipartite else "one id space"
        raise InputError(
            f"the model has {id_spaces}, so read the new edges with {format_option('bipartite', old.bipartite)}"
        )


def _create_missing_types_error(cause: str) -> InputError:
    return InputError(f"{cause}, so the new edges need the columns source_type and target_type")


def _name_relations(old: Graph, new: Graph) -> Graph:
    """Return `new` without relations if `old` has none, and with the predicted one if only `new` has none."""
    if not new.schema.has_generated_names:
        if old.schema.has_named_relations:
            return new
        log.warning("the model has no relations, so those of the new edges are ignored")
        return _rename_relations(new, [old.relations[0]] * len(new.relations))
    # With node types, names such as "user_to_item" match a model that has them too.
    if new.nodes.has_named_types and (old.schema.has_generated_names or set(new.relations) <= set(old.relations)):
        return new
    predicted = [old.relations[index] for index in old.schema.find_relations("predicted")]
    if len(predicted) > 1 and new.n_edges:
        if old.schema.has_generated_names:
            raise _create_missing_types_error("the model has several node types")
        raise InputError(
            f"the model predicts several relations ({format_names(predicted)}), so the new edges need a column "
            "named relation"
        )
    return _rename_relations(new, predicted[:1] * len(new.relations))


def _rename_relations(graph: Graph, names: list[str]) -> Graph:
    """Return `graph` with `names[i]` for its relation i. Names may repeat, as `_convert_graph` merges them."""
    relations = (structs.replace(item, name=name) for item, name in zip(graph.schema.relations, names, strict=True))
    return graph.with_schema(structs.replace(graph.schema, relations=tuple(relations), rating_threshold=None))


def _infer_node_types(schema: Schema, new: Graph) -> Graph:
    """Return the bipartite graph `new` with the only pair of node types that each of its relations has in `schema`."""
    if not new.n_edges:
        return Graph(Nodes.from_id_spaces([new.ids[:0]]), Csr.create_empty(0), schema=schema)
    pairs_by_name = {relation.name: relation.endpoint_types for relation in schema.relations}
    for name in new.relations:
        if len(pairs_by_name.get(name, ())) != 1:
            raise _create_missing_types_error(f"the relation {name!r} does not determine the node types")
    events, codes = new.to_events(), get_event_relations(new)
    source_types, target_types = (
        Categories.from_codes(
            [schema.node_types[pairs_by_name[name][0][i]] for name in new.relations], codes, "node type"
        )
        for i in range(2)
    )
    graph = Graph.from_edges(
        new.nodes.get_ids(events.sources, "source"),
        new.nodes.get_ids(events.targets, "target"),
        events.weights,
        events.times,
        relations=Categories.from_codes(new.relations, codes, "relation"),
        source_types=source_types,
        target_types=target_types,
    )
    graph.schema = structs.replace(new.schema, node_types=graph.node_types, relations=graph.schema.relations)
    return graph


def _merge_schemas(old: Graph, new: Graph) -> Schema:
    """Return the schema of `old` with the node types, relations and type pairs that only `new` has."""
    schema = old.schema
    thresholds = [graph.schema.rating_threshold for graph in (old, new) if graph.schema.rating_threshold is not None]
    if len(set(thresholds)) > 1:
        raise InputError(
            f"the new edges have the rating threshold {thresholds[1]:g}, but the model has {thresholds[0]:g}: "
            f"read them with {format_option('rating_threshold', thresholds[0])}"
        )
    has_types = old.nodes.has_named_types
    node_types = tuple(dict.fromkeys(old.node_types + new.node_types)) if has_types else old.node_types
    check_category_count(len(node_types), "node type")
    relations = {relation.name: relation for relation in schema.relations}
    for relation in new.schema.relations:
        role = schema.new_relation_role if relation.role == "predicted" else relation.role
        merged = relations.get(relation.name) or Relation(
            relation.name, (), relation.is_directed and schema.is_directed, role
        )
        pairs = schema.relations[0].endpoint_types
        if has_types:
            indices = [node_types.index(name) for name in new.node_types]
            pairs = tuple((indices[source], indices[target]) for source, target in relation.endpoint_types)
        if has_types and not merged.is_directed:
            pairs += tuple((target, source) for source, target in pairs)
        relations[relation.name] = structs.replace(
            merged, endpoint_types=tuple(sorted({*merged.endpoint_types, *pairs}))
        )
    check_category_count(len(relations), "relation")
    threshold = thresholds[0] if thresholds else None
    return structs.replace(
        schema, node_types=node_types, relations=tuple(relations.values()), rating_threshold=threshold
    )


def _convert_graph(graph: Graph, union: Schema) -> Graph:
    """Return `graph` with the relations, node types and rating threshold of `union`, which includes its own."""
    schema = structs.replace(
        graph.schema, node_types=union.node_types, relations=union.relations, rating_threshold=union.rating_threshold
    )
    if not graph.nodes.has_separate_ids:  # each graph has inferred its own types
        schema = schema.with_node_types(graph.node_types)
    if schema == graph.schema:
        return graph
    relation_indices = {relation.name: index for index, relation in enumerate(schema.relations)}
    relation_map = np.array([relation_indices[name] for name in graph.relations], np.int16)
    type_map = np.array([schema.node_types.index(name) for name in graph.node_types], np.uint8)
    if all(np.array_equal(indices, np.arange(len(indices))) for indices in (relation_map, type_map)):
        history = graph.occurrences
        if len(graph.relations) == 1 and len(schema.relations) > 1:
            history = history or History(np.arange(graph.n_edges + 1), NO_TIMES, graph.outgoing.values)
            history = history._replace(relations=np.zeros(history.offsets[-1], np.int16))
        return Graph(graph.nodes, graph.outgoing, history, graph.incoming, schema)
    relations = relation_map[get_event_relations(graph)] if len(schema.relations) > 1 else None
    events = graph.to_events()._replace(relations=relations)
    return Graph.from_events(replace(graph.nodes, types=type_map[graph.nodes.types]), events, schema=schema)
