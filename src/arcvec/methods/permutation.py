"""Renumbering a large graph for the duration of a fit, so that the nodes of each community have adjacent rows.

This improves the cache locality of walks, gradient steps and matrix products.
"""

from dataclasses import replace

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.graph.graph import Graph
from arcvec.model.model import Model
from arcvec.model.proximities import is_built_in
from arcvec.proximity.base import REORDER_NODE_THRESHOLD, Proximity
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.attributes.terms import has_attributes
from arcvec.ranking.pathmix import PathMix


class NodePermutation:
    """The mapping between a graph's rows and their community order.

    It is the identity for a small graph, and for a user-defined proximity, which may hold values indexed by row.
    """

    def __init__(self, graph: Graph, proximity: Proximity, backend: Backend) -> None:
        self._graph, self._proximity, self._backend = graph, proximity, backend
        should_permute = graph.n_nodes > REORDER_NODE_THRESHOLD and is_built_in(proximity)
        self._order = backend.compute_community_order(graph.outgoing, graph.incoming) if should_permute else None

    def permute_graph(self) -> Graph:
        """Return the graph in community order. The copy is not cached, so the caller controls when it is freed."""
        graph, order, proximity = self._graph, self._order, self._proximity
        if order is None:
            return graph
        permuted = graph.permute_nodes(order)
        if isinstance(proximity, PathMix) and proximity.rerank and has_attributes(graph.nodes):
            permuted.nodes.attribute_state.index = get_attribute_index(graph.nodes, self._backend).permute_nodes(order)
        return permuted

    def to_original_rows(self, rows: np.ndarray) -> np.ndarray:
        """Convert `rows` of the permuted graph to rows of the original graph."""
        return rows if self._order is None else self._order[rows]

    def unpermute_model(self, model: Model) -> Model:
        """Return `model` on the original graph. Its embedding matrices are permuted in place, not copied."""
        if self._order is not None:
            self._backend.permute_rows(model.embedding_matrices, self._order)
        basis = model.basis and model.basis._replace(targets=self.to_original_rows(model.basis.targets))
        return replace(model, graph=self._graph, basis=basis)
