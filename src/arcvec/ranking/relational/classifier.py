"""The features and the probabilities of `classify`: which relation a pair has, given that it is linked.

Each relation of a pair is a candidate, which an MLP scores. No feature reads the pair's own edges from its source to
its target.
"""

import numpy as np

from arcvec.backends.constants import pad_to_lanes
from arcvec.backends.cpu.kernels.pair_paths import PATH_COUNT_WIDTH, count_pair_paths
from arcvec.ranking.mlp import MlpScorer
from arcvec.ranking.parameters import Mlp
from arcvec.ranking.relational.steps import RelationalGraph
from arcvec.ranking.relational.vectors import RelationalVectors, multiply_complex
from arcvec.utils.chunking import split_range

CANDIDATES_PER_CHUNK = 1 << 15  # Pairs times relations.
PRIOR_EDGE_COUNT = 2  # A node's fraction of edges with a relation is smoothed toward the graph's by this many edges.
ROLES = "source out", "source in", "target out", "target in"
FRACTION_NAMES = [f"{role} log lift" for role in ROLES]
LOG_PRIOR = "log prior"
# Without examples, naive Bayes from the fraction of the source's out-edges and of the target's in-edges.
PRIOR_MLP = Mlp([LOG_PRIOR, FRACTION_NAMES[0], FRACTION_NAMES[3]], [1.0, 0.8, 0.8])


class PairClassifier:
    """Extracts the features of pairs and their candidate relations on one graph. It is thread-safe."""

    def __init__(self, graph: RelationalGraph, vectors: RelationalVectors | None) -> None:
        """Without `vectors`, their features are 0."""
        self._graph, self._vectors, self._lists = graph, vectors, graph.neighbor_lists
        counts = graph.relation_degrees.sum_rows()[::2] + 0.5
        self._priors = (counts / counts.sum()).astype(np.float32)
        self._degrees = [np.bincount(rows, minlength=graph.graph.n_nodes) for rows in graph.triples[:2]]
        self._degree_keys = np.append(graph.relation_degrees.to_pair_keys(), np.iinfo(np.int64).max)
        self._degree_counts = np.append(graph.relation_degrees.values, np.float32(0))
        self.feature_names = [
            LOG_PRIOR,
            *(f"is relation {relation}" for relation in graph.config.frequent_relations),
            *(f"{role} {name}" for role in ROLES for name in ("log lift", "degree in relation", "degree in others")),
            *(f"path count {column}" for column in range(PATH_COUNT_WIDTH)),
            *(f"path balance {column}" for column in range(PATH_COUNT_WIDTH) if column % 4),
            *("vector score", "inverse vector score", "vector score margin", "inverse vector score margin"),
        ]

    def extract_features(self, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Return one padded row for each element of `relations`, whose row i has the candidates of pair i."""
        priors = self._priors[relations]
        columns = [np.log(priors), *(relations == relation for relation in self._graph.config.frequent_relations)]
        for rows in sources, targets:
            for is_in, degrees in enumerate(self._degrees):
                keys = (2 * relations.astype(np.int64) + is_in) << 32 | rows[:, None]
                indices = np.searchsorted(self._degree_keys, keys.T).T
                counts, totals = (
                    self._degree_counts[indices] * (self._degree_keys[indices] == keys),
                    degrees[rows, None],
                )
                lifts = (counts / priors + PRIOR_EDGE_COUNT) / (totals + PRIOR_EDGE_COUNT)
                columns += [np.log(lifts), np.log1p(counts), np.log1p(totals - counts)]

        counts = np.zeros((*relations.shape, PATH_COUNT_WIDTH), np.float32)
        scratch = np.full(self._graph.relation_count, -1, np.int32)
        count_pair_paths(self._lists, sources, targets, relations, scratch, counts)
        counts = np.moveaxis(counts, 2, 0)
        columns += list(np.log1p(counts))
        for column in range(PATH_COUNT_WIDTH):
            if column % 4:
                columns.append(
                    (counts[column] - priors * counts[column - column % 4]) / (counts[column - column % 4] + 1)
                )

        if self._vectors is not None:
            columns += self._compute_vector_features(self._vectors, sources, targets, relations)
        out = np.zeros((relations.size, pad_to_lanes(len(self.feature_names) + 1)), np.float32)
        out[:, : len(columns)] = np.array(columns, np.float32).reshape(len(columns), -1).T
        return out

    def _compute_vector_features(
        self, vectors: RelationalVectors, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray
    ) -> list[np.ndarray]:
        """Return each candidate's score in both directions, and then its margin over the pair's mean score."""
        products = multiply_complex(vectors.target[targets], vectors.source[sources], conjugate_right=True)
        scores = (products @ vectors.relations[: 2 * len(self._priors)].T).reshape(len(sources), -1, 2)
        means = np.einsum("ijk,j->ik", scores, self._priors)[:, None]
        scores = np.take_along_axis(scores, relations[..., None], axis=1)
        return [*np.moveaxis(scores, 2, 0), *np.moveaxis(scores - means, 2, 0)]

    def split_pairs(self, pair_count: int) -> list[slice]:
        """Return the chunks in which to process `pair_count` pairs."""
        return split_range(pair_count, max(1, CANDIDATES_PER_CHUNK // self._graph.relation_count))

    def compute_probabilities(self, scorer: MlpScorer, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the float32 probability of each relation for each pair, of shape (n_pairs, n_relations)."""
        relations = np.tile(np.arange(self._graph.relation_count, dtype=np.int32), (len(sources), 1))
        logits = scorer(self.extract_features(sources, targets, relations)).reshape(relations.shape)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
