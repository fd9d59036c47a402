"""Convert a model's row indices to the node fields of an HTTP response: id, name, side and node type."""

from typing import Any

import numpy as np

from arcvec.graph.nodes import SIDES
from arcvec.model.model import Model

MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript rounds larger integers


class NodeSerializer:
    """Serializes the nodes of one model. All ids become strings if any is text or exceeds `MAX_SAFE_INTEGER`."""

    def __init__(self, model: Model) -> None:
        self._nodes, self._domain = model.graph.nodes, model.graph.domain
        id_maps = [self._nodes.get_id_map(side) for side in SIDES]
        self._stringify_ids = any(
            id_map.is_text or max(-int(id_map.values[0]), int(id_map.values[-1])) > MAX_SAFE_INTEGER
            for id_map in id_maps
        )

    def __call__(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Return the fields of a `responses.Node` for each of `rows`."""
        ids = self._nodes.ids[rows].tolist()
        records: list[dict[str, Any]] = [{"id": str(node) if self._stringify_ids else node} for node in ids]
        if self._nodes.names is not None:
            for record, name in zip(records, self._nodes.names[rows], strict=True):
                record["name"] = name or None
        if self._domain.is_two_sided:
            for record, is_target in zip(records, self._domain.target_mask[rows].tolist(), strict=True):
                record["side"] = SIDES[is_target]
        if self._nodes.has_named_types:
            for record, node_type in zip(records, self._nodes.get_type_names(rows), strict=True):
                record["node_type"] = node_type
        return records
