"""The relations and node types of a query: resolving their names, and the ids that they disambiguate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_text, is_scalar_id
from arcvec.graph.nodes import Nodes, SharedIdError, Side, TypeSelector
from arcvec.graph.relations import find_default_relation, find_relation, find_result_types
from arcvec.graph.schema import Schema
from arcvec.utils.chunking import group_indices


def resolve_relations(schema: Schema, relation: Any, count: int) -> np.ndarray:
    """Return `count` query relations, from one name, from one name for each, or from None for the default.

    Raise `SettingError` for an unknown or a negative relation.
    """
    if relation is None:
        return np.full(count, find_default_relation(schema), np.int32)
    if not schema.has_named_relations:
        raise SettingError(f"{format_option('relation')} does not apply, since this model's edges have no relations")

    def find_index(name: str) -> int:
        index = find_relation(schema, name)
        if schema.relations[index].role == "negative":
            raise SettingError(f"the relation {name!r} is negative, so it is never recommended; classify predicts it")
        return index

    return _map_names(relation, count, "relation", find_index)


def _map_names(names: Any, count: int, option_name: str, find_index: Callable[[str], int]) -> np.ndarray:
    """Return `count` indices for one name or for `count` names, calling `find_index` once per distinct name."""
    if is_scalar_id(names):
        return np.full(count, find_index(as_text(names)), np.int32)
    texts = [as_text(name) for name in names]
    if len(texts) != count:
        raise InputError(f"{format_option(option_name)} has {len(texts):,} values, expected one or {count:,}")
    indices = {text: find_index(text) for text in dict.fromkeys(texts)}
    return np.array([indices[text] for text in texts], np.int32)


def resolve_node_types(nodes: Nodes, node_type: Any, count: int, option_name: str = "node_type") -> np.ndarray:
    """Return `count` node types, from one name or from one name for each. Errors call `node_type` `option_name`."""
    return _map_names(node_type, count, option_name, lambda name: nodes.find_type(name, option_name)[0])


def find_query_types(schema: Schema, relation: int, side: Side) -> tuple[int, ...]:
    """Return the node types that can be on `side` of the query relation `relation`."""
    return find_result_types(schema, relation, is_in=side == "source")


def find_typed_rows(
    graph: Graph,
    ids: Any,
    side: Side | None,
    relations: np.ndarray | None,
    node_type: Any,
    find_rows: Callable[[Any, TypeSelector | None], np.ndarray],
    option_name: str = "node_type",
) -> np.ndarray:
    """Look up the sequence `ids` with `find_rows`, each in its node type, or else in those that its relation allows.

    `node_type` is None, one name, or one name for each id. Errors call it `option_name`.
    """
    nodes = graph.nodes
    if node_type is not None:
        keys = resolve_node_types(nodes, node_type, len(ids), option_name)
        selectors = {key: (key,) for key in np.unique(keys).tolist()}
    elif nodes.has_named_types and relations is not None and side is not None:
        keys = relations
        selectors = {key: find_query_types(graph.schema, key, side) for key in np.unique(keys).tolist()}
    else:
        return find_rows(ids, side)
    rows = np.empty(len(ids), np.int32)
    for indices in group_indices(keys):
        group_ids = ids[indices] if isinstance(ids, np.ndarray) else [ids[index] for index in indices]
        rows[indices] = find_rows(group_ids, selectors[int(keys[indices[0]])] or side)
    return rows


def find_endpoint_rows(
    graph: Graph, ids: Any, side: Side, relations: np.ndarray | None, node_type: Any, find_rows: Any
) -> np.ndarray:
    """Call `find_typed_rows` for one side of pairs, whose `node_type` parameter is `source_type` or `target_type`."""
    try:
        return find_typed_rows(graph, ids, side, relations, node_type, find_rows, f"{side}_type")
    except SharedIdError as error:
        raise SharedIdError(error.args[0], error.args[1], f"{side}_type") from None


@contextmanager
def reword_shared_id_errors(option_name: str) -> Iterator[None]:
    """Reword a `SharedIdError` for a result id in `option_name`, to which `node_type` does not apply."""
    try:
        yield
    except SharedIdError as error:
        advice = f"pass a {format_option('relation')} that links to only one"
        raise InputError(f"{format_option(option_name)}: {error.problem}: {advice}") from error


def resolve_pairs(
    graph: Graph, sources: Any, targets: Any, relation: Any = None, source_type: Any = None, target_type: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source rows, target rows and query relations of pairs. A single id is paired with every other.

    `relation` and the types are each None, one name, or one name for each pair.
    """
    nodes = graph.nodes
    if not nodes.has_named_types and source_type is None and target_type is None:
        source_rows, target_rows = nodes.get_pair_rows(sources, targets)
        return source_rows, target_rows, resolve_relations(graph.schema, relation, len(source_rows))
    source_ids, target_ids = nodes.as_id_sequence(sources), nodes.as_id_sequence(targets)
    if nodes.is_single_id(sources):
        source_ids = source_ids * len(target_ids)
    elif nodes.is_single_id(targets):
        target_ids = target_ids * len(source_ids)
    if len(source_ids) != len(target_ids):
        raise InputError(f"there are {len(source_ids):,} sources but {len(target_ids):,} targets")
    relations = resolve_relations(graph.schema, relation, len(source_ids))
    named_relations = None if relation is None else relations
    source_rows = find_endpoint_rows(graph, source_ids, "source", named_relations, source_type, nodes.get_rows)
    target_rows = find_endpoint_rows(graph, target_ids, "target", named_relations, target_type, nodes.get_rows)
    return source_rows, target_rows, relations
