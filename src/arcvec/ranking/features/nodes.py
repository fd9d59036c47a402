"""Features of a single node: the degree features, and the extractor that writes them for both endpoints of a pair."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.pair_features import count_mutual_edges, write_node_features
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.ranking.features.base import CandidatePairs

DEGREE_FEATURE_NAMES = "in-degree", "out-degree", "mutual degree"


class NodeFeatures(NamedTuple):
    """A group of named per-node features."""

    names: Sequence[str]
    values: np.ndarray  # shape (n_nodes, len(names))
    compute_for_unseen: Callable[[Csr], np.ndarray]  # maps unseen nodes' out-edges to their rows of features


def compute_mutual_degrees(graph: Graph) -> np.ndarray:
    """Return, per node, the number of out-neighbors that are also in-neighbors."""
    counts = np.empty(graph.n_nodes, np.int64)
    count_mutual_edges(graph.outgoing, graph.incoming, counts)
    return counts


def compute_degree_features(graph: Graph) -> NodeFeatures:
    """Return log(1 + degree) for each node's in-degree, out-degree and mutual degree."""
    mutual_degrees = compute_mutual_degrees(graph)
    counts = np.column_stack([graph.incoming.get_row_lengths(), graph.outgoing.get_row_lengths(), mutual_degrees])
    return NodeFeatures(DEGREE_FEATURE_NAMES, np.log1p(counts, dtype=np.float32), _compute_unseen_degrees)


def _compute_unseen_degrees(links: Csr) -> np.ndarray:
    return np.log1p(np.outer(links.get_row_lengths(), [0, 1, 0]))


class NodeFeatureExtractor:
    """The `FeatureExtractor` that writes all node features of a pair's target, and then those of its source."""

    def __init__(self, feature_groups: Sequence[NodeFeatures]) -> None:
        self.node_feature_names = [name for group in feature_groups for name in group.names]
        self.names = [f"{endpoint} {name}" for endpoint in ("target", "source") for name in self.node_feature_names]
        self.values = np.hstack([group.values for group in feature_groups], dtype=np.float32)
        self._unseen_feature_functions = [group.compute_for_unseen for group in feature_groups]

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        rows = pairs.sources.rows
        source_features = self.values.take(rows, axis=0, mode="clip")
        if (is_unseen := rows >= len(self.values)).any():
            links = pairs.sources.links.take(np.flatnonzero(is_unseen))
            source_features[is_unseen] = np.hstack(
                [compute_features(links) for compute_features in self._unseen_feature_functions]
            )
        write_node_features(pairs.targets, self.values, source_features, out, first_column)
