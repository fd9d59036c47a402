"""A 2D projection of a sample of the nodes, which the `/map` endpoints return and the web page draws."""

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from arcvec.evaluation.metrics import sample_rows
from arcvec.evaluation.projection import concatenate_embeddings, project_to_2d
from arcvec.graph.attributes import has_value
from arcvec.graph.nodes import SIDES
from arcvec.model.model import Model

MAX_POINTS = 1500  # sampled nodes
MAX_COMMUNITIES, MIN_COMMUNITY_SIZE = 9, 10  # k-means clusters, and distinct vectors per cluster on average
SEED = 0
MIN_NORM = 1e-30  # prevents division by zero for a zero vector


class NodeMap:
    """The sorted `rows` of a sample of the nodes that have edges, with their 2D `coordinates` and `communities`."""

    def __init__(self, model: Model, degrees: np.ndarray) -> None:
        self._model = model
        self.rows = sample_rows(np.flatnonzero(degrees), MAX_POINTS, SEED)
        self._vectors = self._compute_unit_vectors(self.rows)
        with threadpool_limits(1, "openmp"):  # leave the other cores to queries
            self.coordinates = project_to_2d(self._vectors, SEED)
            self.communities = _cluster_vectors(self._vectors, degrees[self.rows])

    def project_nodes(self, rows: np.ndarray) -> np.ndarray:
        """Return coordinates of shape (len(rows), 2). An unsampled node gets those of the most similar sampled node."""
        nearest = (self._compute_unit_vectors(rows) @ self._vectors.T).argmax(axis=1)
        is_sampled = np.isin(rows, self.rows)
        nearest[is_sampled] = np.searchsorted(self.rows, rows[is_sampled])
        return self.coordinates[nearest]

    def build_color_columns(self) -> dict[str, list[str | float | None]]:
        """Return the sample's side or type, categories, numbers and dates by attribute key. None is a missing value."""
        graph, columns = self._model.graph, {}
        if graph.nodes.has_named_types:
            columns["category:node type"] = graph.nodes.get_type_names(self.rows)
        elif graph.is_two_sided:
            columns["category:side"] = np.array(SIDES, object)[graph.domain.target_mask[self.rows].astype(int)]
        for key, values in self._model.graph.nodes.attributes.items():
            if not key.startswith(("text:", "vector:")):
                columns[key] = values[self.rows]
        return {key: np.where(has_value(values), values, np.array(None)).tolist() for key, values in columns.items()}

    def _compute_unit_vectors(self, rows: np.ndarray) -> np.ndarray:
        vectors = concatenate_embeddings(self._model, rows)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), MIN_NORM)


def _cluster_vectors(vectors: np.ndarray, degrees: np.ndarray) -> list[int]:
    """Cluster `vectors` with k-means. Return, for each vector, the index of its cluster's highest-degree member."""
    n_distinct = len(np.unique(vectors, axis=0))
    n_clusters = max(1, min(MAX_COMMUNITIES, n_distinct // MIN_COMMUNITY_SIZE))
    clusters = KMeans(n_clusters, random_state=SEED).fit_predict(vectors)
    representatives = [int(np.argmax(degrees * (clusters == cluster))) for cluster in range(n_clusters)]
    return [representatives[cluster] for cluster in clusters]
