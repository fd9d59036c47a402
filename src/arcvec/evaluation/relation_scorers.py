"""The `TripleScorer` interface, through which the metrics use a model or a baseline of a graph with relations."""

from abc import ABC, abstractmethod

import numpy as np

from arcvec.embedding import Embedding
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.evaluation.scorers import Scorer
from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.graph.rankings import Direction, Rankings
from arcvec.graph.relations import find_default_relation
from arcvec.inference.options import QueryOptions, ScoringMode
from arcvec.inference.query import LINK_SIDES, Query


class TripleScorer(ABC):
    """Answers queries by relation on `relational_graph`. It is also a `Scorer` of `graph`, the predicted edges."""

    def __init__(self, relational_graph: Graph) -> None:
        self.relational_graph = relational_graph
        self.graph = get_predicted_graph(relational_graph)

    @abstractmethod
    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray: ...

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        all_nodes = np.arange(self.graph.n_nodes, dtype=np.int32)
        scores = self.score_rows(np.repeat(sources, len(all_nodes)), np.tile(all_nodes, len(sources)))
        return scores.reshape(len(sources), -1)

    @abstractmethod
    def rank_queries(self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int) -> Csr:
        """Return the top `depth` results of each query (`rows[i]`, `relations[i]`), filtered as `recommend` filters."""

    def get_top_k(self, sources: np.ndarray, depth: int, seed: int) -> Csr:
        """Return the top `depth` targets of each source, for a query that names no relation."""
        relations = np.full(len(sources), find_default_relation(self.relational_graph.schema), np.int32)
        return self.rank_queries(sources, relations, "out", depth, seed)

    def classify_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        """Return the probability of each relation for each pair, or None if the scorer has one score per pair."""
        return None


class ModelScorer(TripleScorer):
    """A model's own `recommend` and `classify`. With `by="vectors"`, it uses the vectors alone."""

    def __init__(self, embedding: Embedding, by: ScoringMode | None = None) -> None:
        super().__init__(embedding.graph)
        self.embedding, self.by = embedding, by

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.embedding.score_rows(sources, targets)

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        """Return the dot products, with −∞ for each pair of node types that no predicted relation links."""
        schema, types = self.graph.schema, self.graph.nodes.types
        is_linked = np.zeros((len(schema.node_types),) * 2, bool)
        is_linked[tuple(np.transpose(schema.relations[0].endpoint_types))] = True
        return np.where(is_linked[types[sources]][:, types], self.embedding.score_all(sources), np.float32(-np.inf))

    def rank_queries(self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int) -> Csr:
        graph, k = self.relational_graph, min(depth, self.graph.n_nodes)
        query = Query(graph, rows, k, direction, LINK_SIDES[direction], relations=relations)
        result = self.embedding.pipeline.run(query, QueryOptions(k, by=self.by, direction=direction))
        return Rankings.concatenate(result.batches).best  # A query without results is a miss, and needs no warning.

    def classify_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
        if self.embedding.model.relational is None or self.by == "vectors":
            return None
        return self.embedding.pipeline.classify_rows(sources, targets)


def adapt_scorer(scorer: Scorer) -> Scorer:
    """Return the `ModelScorer` of an embedding of a heterogeneous graph, and any other scorer as it is."""
    return ModelScorer(scorer) if isinstance(scorer, Embedding) and scorer.graph.schema.is_heterogeneous else scorer
