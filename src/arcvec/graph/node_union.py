"""The union of two sets of nodes, with their names and attributes, for updates and node tables."""

from dataclasses import replace

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.attributes import has_value, scatter_rows
from arcvec.graph.id_indexing import index_ids
from arcvec.graph.nodes import Nodes
from arcvec.utils.progress import log


def merge_nodes(old: Nodes, new: Nodes) -> tuple[Nodes, np.ndarray, np.ndarray]:
    """Return the union of `old` and `new`, the rows of `old` in it, and the rows of `new` in it.

    Both must have the same id spaces. A name or an attribute value in `new` replaces the one in `old`.
    """
    old_rows, new_rows = np.empty(len(old), np.int32), np.empty(len(new), np.int32)
    id_spaces: list[np.ndarray] = []
    for id_space in old.get_id_spaces():
        old_ids, new_ids = (nodes.get_id_map((id_space,)) for nodes in (old, new))
        if not len(old_ids) and not len(new_ids):
            id_spaces.append(old_ids.values)
            continue
        id_map, rows = index_ids([old_ids.values, new_ids.values])
        if id_map.is_text and len(old_ids) and not old_ids.is_text:
            log.warning("the new ids are not all integers, so all ids are now text")
        row_offset = sum(map(len, id_spaces))
        old_rows[old.get_side_rows((id_space,))] = row_offset + rows[0]
        new_rows[new.get_side_rows((id_space,))] = row_offset + rows[1]
        id_spaces.append(id_map.values)
    nodes = Nodes.from_id_spaces(id_spaces, old.layout) if old.has_separate_ids else Nodes(id_spaces[0])
    return merge_node_attributes(nodes, (old, old_rows), (new, new_rows)), old_rows, new_rows


def merge_node_attributes(nodes: Nodes, *node_sets: tuple[Nodes, np.ndarray]) -> Nodes:
    """Return `nodes` with the names and attributes of each (node set, rows) pair. Later values replace earlier ones."""
    names, attributes = None, dict[str, np.ndarray]()
    for node_set, rows in node_sets:
        if node_set.names is not None:
            names = _overlay_values(names, node_set.names, rows, len(nodes))
        for key, values in node_set.attributes.items():
            if key in attributes and values.shape[1:] != attributes[key].shape[1:]:
                widths = f"{values.shape[1]} numbers, and the earlier ones have {attributes[key].shape[1]}"
                raise InputError(f"the vectors in {key.partition(':')[2]!r} have {widths}")
            attributes[key] = _overlay_values(attributes.get(key), values, rows, len(nodes))
    return replace(nodes, names=names, attributes=attributes)


def _overlay_values(destination: np.ndarray | None, values: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Write the non-missing `values` to `rows` of `destination`, which is allocated if it is None, and return it."""
    if destination is None:
        return scatter_rows(values, rows, n_rows)
    is_present = has_value(values)
    destination[rows[is_present]] = values[is_present]
    return destination
