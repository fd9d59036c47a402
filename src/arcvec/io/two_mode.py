"""Convert the edges of a two-mode graph, whose input assigns each node to one of two sides, to bipartite `Edges`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from arcvec.io.edge_columns import Edges
from arcvec.io.table import ColumnOptions

MODE_ATTRIBUTE = "bipartite"  # NetworkX's node attribute, which its file writers preserve
MODES = {"0": 0, "1": 1, "false": 0, "true": 1}


def apply_node_modes(edges: Edges, mode_by_id: Mapping[Any, Any], options: ColumnOptions) -> Edges:
    """Return `edges` as a bipartite graph, or unchanged if `mode_by_id` does not describe one.

    Every node must have the mode 0 or 1, every edge must join the two modes, and all directed edges must start in
    the same mode. That mode holds the sources. Without directed edges, mode 0 does.
    """
    if options.bipartite is False or options.undirected:
        return edges
    modes = {node: MODES.get(str(mode).strip().lower()) for node, mode in mode_by_id.items()}
    if set(modes.values()) != {0, 1}:
        return edges
    start_modes, end_modes = (np.array([modes.get(node, -1) for node in ids]) for ids in (edges.sources, edges.targets))
    directed_modes = set(start_modes[~np.broadcast_to(edges.undirected, len(start_modes))].tolist())
    if (start_modes + end_modes != 1).any() or len(directed_modes) > 1:
        return edges
    source_mode = min(directed_modes, default=0)
    pairs = zip(edges.sources, edges.targets, strict=True)
    oriented = [pair if modes[pair[0]] == source_mode else pair[::-1] for pair in pairs]
    return replace(
        edges,
        sources=[source for source, _ in oriented],
        targets=[target for _, target in oriented],
        nodes=[node for node, mode in modes.items() if mode == source_mode],
        target_nodes=[node for node, mode in modes.items() if mode != source_mode],
        undirected=False,
    )
