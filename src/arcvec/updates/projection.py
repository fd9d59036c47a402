"""The update of a model that is trained on the predicted relations alone, as those of ELTRA and HOPE are."""

from dataclasses import replace

import numpy as np

from arcvec.graph.delta import GraphDelta
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.relations import project_predicted


def project_delta(old: Graph, delta: GraphDelta) -> GraphDelta:
    """Return the delta between the predicted edges of `old` and those of `delta.graph`."""
    before, after = project_predicted(old), project_predicted(delta.graph)
    old_rows = np.full(after.n_nodes + 1, -1, np.int32)  # The last element serves the removed nodes, whose row is -1.
    old_rows[delta.old_to_new_rows] = np.arange(before.n_nodes)
    old_rows[-1] = -1

    def is_predicted(pairs: EdgeEvents) -> np.ndarray:
        """Return a mask of the `pairs` that were or are predicted edges, or have lost an endpoint."""
        mask = (pairs.sources < 0) | (pairs.targets < 0)
        for graph, (sources, targets, *_) in (after, pairs), (before, pairs.remap_rows(old_rows)):
            is_known = (sources >= 0) & (targets >= 0)
            mask[is_known] |= graph.outgoing.contains(sources[is_known], targets[is_known])
        return mask

    was_isolated = (old_rows[:-1] < 0) | before.is_isolated(old_rows[:-1].clip(min=0))
    return replace(
        delta,
        graph=after,
        is_new=delta.is_new | (was_isolated & ~after.is_isolated(np.arange(after.n_nodes))),
        changed_edges=delta.changed_edges.take(is_predicted(delta.changed_edges)),
        repeated_edges=delta.repeated_edges.take(is_predicted(delta.repeated_edges)),
    )
