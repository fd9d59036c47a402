"""Indexing of edges whose input names the node type of each endpoint, and declaration of the types in the schema."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import structs

from arcvec.errors import InputError
from arcvec.graph.categories import Categories, encode_required_categories
from arcvec.graph.id_indexing import index_ids
from arcvec.graph.nodes import Nodes, TypeLayout
from arcvec.graph.schema import Schema, format_relation_name


def index_typed_ids(
    sources: Any, targets: Any, source_types: Any, target_types: Any, extra_ids: Mapping[str, Any] | None
) -> tuple[Nodes, np.ndarray, np.ndarray]:
    """Return nodes with one id space for each type, sorted by its name, and the int32 source and target rows.

    `extra_ids` holds further ids by type name.
    """
    if source_types is None or target_types is None or not isinstance(extra_ids, Mapping | None):
        raise InputError("node types need both source_types and target_types, and nodes must then map types to ids")
    extra_ids = extra_ids or {}
    type_columns = [encode_required_categories(column, "node type") for column in (source_types, target_types)]
    type_columns += [Categories((str(name),), np.zeros(len(ids), np.int16)) for name, ids in extra_ids.items()]
    types = Categories.concatenate(type_columns, "node type")
    id_map, id_indices = index_ids([sources, targets, *extra_ids.values()])
    keys, key_indices = np.unique(types.codes * np.int64(len(id_map)) + np.concatenate(id_indices), return_inverse=True)
    bounds = np.searchsorted(keys, np.arange(len(types.names) + 1) * len(id_map))
    ids_by_type, rows = [], np.arange(len(keys), dtype=np.int32)
    for start, stop in pairwise(bounds):
        ids = id_map.values[keys[start:stop] % len(id_map)]
        if not len(ids):
            ids = np.empty(0, np.int64)
        elif id_map.is_text:  # this type's ids may still all be integers, which sort in another order
            type_map, (type_rows,) = index_ids([ids.tolist()])
            ids, rows[start:stop] = type_map.values, start + type_rows
        ids_by_type.append(ids)
    source_rows, target_rows, _ = np.split(rows[key_indices], [len(sources), 2 * len(sources)])
    return Nodes.from_id_spaces(ids_by_type, TypeLayout(types.names)), source_rows, target_rows


def generate_relations(source_types: Any, target_types: Any) -> Categories:
    """Return a relation column that has one name for each pair of node types."""
    sources, targets = (encode_required_categories(column, "node type") for column in (source_types, target_types))
    keys, codes = np.unique(sources.codes * np.int32(len(targets.names)) + targets.codes, return_inverse=True)
    pairs = (divmod(key, len(targets.names)) for key in keys.tolist())
    names = [format_relation_name(sources.names[source], targets.names[target]) for source, target in pairs]
    return Categories.from_codes(names, codes, "relation")


def declare_endpoint_types(
    schema: Schema, nodes: Nodes, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray, undirected: Any
) -> Schema:
    """Return `schema` with the types of `nodes`, and with the type pairs that each relation has in the given rows."""
    shape = len(schema.relations), len(nodes.layout.names), len(nodes.layout.names)
    source_types, target_types = nodes.types[sources], nodes.types[targets]
    keys = np.unique(np.ravel_multi_index((relations, source_types, target_types), shape))
    if np.any(undirected):
        reversed_keys = np.ravel_multi_index((relations, target_types, source_types), shape)
        keys = np.union1d(keys, reversed_keys[np.broadcast_to(undirected, len(sources))])
    pairs: list[list[tuple[int, int]]] = [[] for _ in schema.relations]
    for relation, source_type, target_type in np.column_stack(np.unravel_index(keys, shape)).tolist():
        pairs[relation].append((source_type, target_type))
    declared = (
        structs.replace(relation, endpoint_types=tuple(endpoint_types))
        for relation, endpoint_types in zip(schema.relations, pairs, strict=True)
    )
    return structs.replace(schema, node_types=nodes.layout.names, relations=tuple(declared))
