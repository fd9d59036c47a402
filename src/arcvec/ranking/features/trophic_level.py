"""The trophic level feature: a value per node such that, in the least-squares sense, each edge descends by 1.

If edges follow a latent order, as citations follow publication dates, it indicates a pair's plausible direction.
"""

from functools import partial

import numpy as np

from arcvec.backends.cpu.kernels.pair_features import relax_trophic_levels
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.ranking.features.nodes import NodeFeatures

# Gauss-Seidel sweeps over all nodes.
ITERATION_COUNT = 6


def compute_trophic_levels(graph: Graph) -> NodeFeatures:
    """Return levels that approximately minimize Σ (level[u] − level[v] − 1)² over the edges u → v."""
    levels = np.zeros(graph.n_nodes, np.float32)
    for _ in range(ITERATION_COUNT):
        relax_trophic_levels(graph.outgoing, graph.incoming, levels)
    return NodeFeatures(["trophic level"], levels[:, None], partial(_compute_unseen_trophic_levels, levels))


def _compute_unseen_trophic_levels(levels: np.ndarray, links: Csr) -> np.ndarray:
    """Return, per row of `links`, 1 + the mean level of its out-neighbors, or 0 if it has none."""
    sums = links._replace(values=levels[links.columns] + 1).sum_rows()
    return (sums / np.maximum(links.get_row_lengths(), 1))[:, None]
