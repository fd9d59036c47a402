"""Detection of new and changed node attributes, which affect the plan of an update and the rows that it trains."""

from dataclasses import replace

import numpy as np

from arcvec.graph.attributes import has_value
from arcvec.graph.delta import GraphDelta
from arcvec.graph.nodes import Nodes
from arcvec.model.model import Model
from arcvec.ranking.attributes.terms import has_attributes


def has_new_attribute_columns(old: Model, delta: GraphDelta) -> bool:
    """Return whether the model's PathMix could use an attribute column that it was fitted without."""
    old_nodes, new_nodes = old.graph.nodes, delta.graph.nodes
    if old.metadata.proximity.name != "pathmix" or not has_attributes(new_nodes):
        return False
    if not has_attributes(old_nodes):
        return True
    return bool(_get_attribute_columns(new_nodes).keys() - _get_attribute_columns(old_nodes).keys())


def mark_attribute_changes(old: Model, delta: GraphDelta) -> GraphDelta:
    """Return `delta` with `attribute_changed_rows` set, if the model uses attributes.

    The vector of a node without edges depends only on its attributes. If those changed, or if the node lost its
    edges, it is also marked as new, so that it is initialized again.
    """
    if not old.uses_attributes:
        return delta
    graph = delta.graph
    has_changed = _find_attribute_changes(old.graph.nodes, graph.nodes, delta.old_to_new_rows)
    out_changes, in_changes = delta.count_changes()
    needs_initialization = graph.is_isolated(np.arange(graph.n_nodes)) & (has_changed | (out_changes + in_changes > 0))
    changed_rows = np.flatnonzero(has_changed & ~delta.is_new)
    return replace(delta, is_new=delta.is_new | needs_initialization, attribute_changed_rows=changed_rows)


def _find_attribute_changes(old: Nodes, new: Nodes, new_rows: np.ndarray) -> np.ndarray:
    """Return a mask over the rows of `new`: whether an old node's name or attribute was set, changed or cleared."""
    has_changed, is_kept, old_columns = np.zeros(len(new), bool), new_rows >= 0, _get_attribute_columns(old)
    rows = new_rows[is_kept]
    for key, column in _get_attribute_columns(new).items():
        values = column[rows]
        is_different = has_value(values)
        if key in old_columns:
            old_values = old_columns[key][is_kept]
            is_different |= has_value(old_values)
            is_different &= (values != old_values).reshape(len(rows), -1).any(axis=1)
        has_changed[rows] |= is_different
    return has_changed


def _get_attribute_columns(nodes: Nodes) -> dict[str, np.ndarray]:
    return {**nodes.attributes, **({} if nodes.names is None else {"names": nodes.names})}
