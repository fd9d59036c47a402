"""Which rows of a graph can be the source of an edge, and which its target, according to the schema."""

from functools import cached_property

import numpy as np

from arcvec.graph.ids import as_read_only
from arcvec.graph.nodes import Side
from arcvec.graph.schema import Schema


class Domain:
    """Masks of shape (n_nodes,) and sorted int32 rows, for each side. With one node type, both cover every row.

    Code that selects sources or targets through these arrays needs no branch on the kind of graph.
    """

    def __init__(self, schema: Schema, node_types: np.ndarray) -> None:
        self.is_two_sided = schema.is_two_sided
        self._node_types, self._type_rows = node_types, dict[tuple[int, ...], np.ndarray]()
        type_indices = np.arange(len(schema.node_types))
        self.source_mask = as_read_only(np.isin(type_indices, list(schema.source_types))[node_types])
        self.target_mask = as_read_only(np.isin(type_indices, list(schema.target_types))[node_types])
        self.n_sources = int(np.count_nonzero(self.source_mask))
        self.n_targets = int(np.count_nonzero(self.target_mask))

    @cached_property
    def source_rows(self) -> np.ndarray:
        return np.flatnonzero(self.source_mask).astype(np.int32)

    @cached_property
    def target_rows(self) -> np.ndarray:
        return np.flatnonzero(self.target_mask).astype(np.int32)

    @property
    def target_filter(self) -> np.ndarray | None:
        """`target_mask`, or None if it excludes nothing, so that a search can skip the test."""
        return self.target_mask if self.is_two_sided or self.n_targets < len(self.target_mask) else None

    def get_mask(self, side: Side) -> np.ndarray:
        return self.source_mask if side == "source" else self.target_mask

    def get_rows(self, side: Side) -> np.ndarray:
        return self.source_rows if side == "source" else self.target_rows

    def get_type_rows(self, node_types: tuple[int, ...]) -> np.ndarray:
        """Return the sorted rows that have one of `node_types`. The result is cached."""
        if node_types not in self._type_rows:
            self._type_rows[node_types] = np.flatnonzero(np.isin(self._node_types, node_types)).astype(np.int32)
        return self._type_rows[node_types]

    def get_side(self, row: int) -> Side | None:
        """Return the only side that `row` can be on, or None if it can be on both."""
        if self.source_mask[row] == self.target_mask[row]:
            return None
        return "source" if self.source_mask[row] else "target"
