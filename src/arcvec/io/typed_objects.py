"""Convert edges that are grouped by (source type, relation, target type): a mapping, or PyG's `HeteroData`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.categories import Categories
from arcvec.graph.ids import as_text
from arcvec.io.content import prefix_errors
from arcvec.io.edge_columns import Edges, create_index_range
from arcvec.io.multi_file import concatenate_edges
from arcvec.io.objects import convert_edge_object, convert_pyg_edges, find_pyg_node_count, is_instance_by_name
from arcvec.io.table import TYPE_ROLES, ColumnOptions, NoRowsError
from arcvec.utils.progress import log

EdgeType = tuple[str, str, str]  # (source type, relation, target type)
REVERSE_PREFIX = "rev_"  # of the relations that PyG's `ToUndirected` adds


def is_typed_object(data: Any) -> bool:
    if isinstance(data, Mapping):
        return bool(data) and all(isinstance(key, tuple) and len(key) == 3 for key in data)
    return is_instance_by_name(data, "torch_geometric.data", "HeteroData")


def convert_typed_object(data: Any, options: ColumnOptions) -> Edges:
    """Return the edges of all types. Where only some have weights or times, others get 1 or the earliest time."""
    for role in options.get_selected_columns().keys() & {"relation", *TYPE_ROLES}:
        raise SettingError(f"{format_option(role)} does not apply, since the edge types are the keys of this input")
    group_options = replace(options, relation=False, source_type=False)
    extra_ids: dict[str, np.ndarray] = {}
    if isinstance(data, Mapping):
        groups = _convert_mapping(data, group_options, extra_ids)
    else:
        groups = _convert_hetero_data(data, group_options, extra_ids)
    groups = {key: edges for key, edges in groups.items() if len(edges.sources)}
    if not groups:
        raise NoRowsError("no edge type has an edge")
    times = [np.asarray(edges.times) for edges in groups.values() if edges.times is not None]
    fill_values = {"weights": 1.0, "ratings": np.nan, "times": min(map(np.min, times), default=None)}
    for name, value in fill_values.items():
        if any(getattr(edges, name) is not None for edges in groups.values()):
            for edges in groups.values():
                if getattr(edges, name) is None:
                    setattr(edges, name, np.full(len(edges.sources), value))
    for key, edges in groups.items():
        if not all(key):
            raise InputError(f"the edge type {key!r} has an empty name")
        codes = np.zeros(len(edges.sources), np.int16)
        edges.source_types, edges.relations, edges.target_types = (Categories((name,), codes) for name in key)
        edges.nodes = edges.target_nodes = None
    merged = concatenate_edges(list(groups.values()))
    linked_types = {name for key in groups for name in key[::2]}
    return replace(
        merged,
        format="mapping of edge types" if isinstance(data, Mapping) else "PyG",
        relations=None if options.relation is False else merged.relations,
        nodes={name: ids for name, ids in extra_ids.items() if name in linked_types},
        columns={role: label for edges in groups.values() for role, label in edges.columns.items()},
        is_positional=False,
    )


def _convert_mapping(
    data: Mapping[Any, Any], options: ColumnOptions, extra_ids: dict[str, np.ndarray]
) -> dict[EdgeType, Edges]:
    """Convert each value like an input of its own, and add the nodes that index-based values imply to `extra_ids`."""
    groups = {}
    for key, value in data.items():
        source_type, relation, target_type = map(as_text, key)
        try:
            with prefix_errors(repr(key)):
                edges = groups[source_type, relation, target_type] = convert_edge_object(value, options)
        except NoRowsError:
            continue
        implied_ids = [edges.nodes, edges.nodes if edges.target_nodes is None else edges.target_nodes]
        if edges.is_positional and options.model_schema is None and len(edges.sources):
            implied_ids = [create_index_range(edges.sources), create_index_range(edges.targets)]
        for name, ids in zip((source_type, target_type), implied_ids, strict=True):
            if ids is not None:
                extra_ids[name] = np.union1d(extra_ids.get(name, ids), ids)
    return groups


def _convert_hetero_data(data: Any, options: ColumnOptions, extra_ids: dict[str, np.ndarray]) -> dict[EdgeType, Edges]:
    """Convert each edge store, and add each type's row indices to `extra_ids`. A store may lack an attribute."""
    stores = {key: store for key, store in data.edge_items() if "edge_index" in store}
    selected = options.get_selected_columns()
    groups = {}
    for key, store in stores.items():
        absent: dict[str, Any] = {
            role: False
            for role, name in selected.items()
            if name not in store and any(name in other for other in stores.values())
        }
        groups[key] = convert_pyg_edges(store, replace(options, **absent))
    for key in [key for key in groups if _is_reverse_copy(key, groups)]:
        # Walks follow every relation backward too, and a copy would reveal the held-out edges.
        log.info("skipped the edge type %r, which only reverses another", key)
        del groups[key]
    node_stores = dict(data.node_items())
    for name in {name for key in groups for name in key[::2]}:
        endpoints = [edges.sources for key, edges in groups.items() if key[0] == name]
        endpoints += [edges.targets for key, edges in groups.items() if key[2] == name]
        extra_ids[name] = np.arange(find_pyg_node_count(node_stores.get(name, {}), endpoints))
    return groups


def _is_reverse_copy(key: EdgeType, groups: dict[EdgeType, Edges]) -> bool:
    original = groups.get((key[2], key[1].removeprefix(REVERSE_PREFIX), key[0]))
    if original is None or not key[1].startswith(REVERSE_PREFIX):
        return False
    pairs = [groups[key].sources, groups[key].targets], [original.targets, original.sources]
    return np.array_equal(np.unique(pairs[0], axis=1), np.unique(pairs[1], axis=1))
