"""The ranker's search in a relational model, in either direction, and the classification of pairs by relation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Lock

import numpy as np

from arcvec.backends import ComputeConfig
from arcvec.backends.cpu.kernels.top_k import select_top_k
from arcvec.backends.padding import pad_columns
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.relations import RelationPairs, find_result_types, list_queried_relations
from arcvec.inference.exact_search import search_with_scorer
from arcvec.inference.filters import Filters
from arcvec.inference.query import Query
from arcvec.model.model import Model
from arcvec.ranking.features.attributes import AttributeExtractor, TextQuery
from arcvec.ranking.features.base import CandidatePairs
from arcvec.ranking.mlp import MlpScorer
from arcvec.ranking.relational.classifier import PairClassifier
from arcvec.ranking.relational.scorer import RelationalBatch, RelationScorer
from arcvec.ranking.relational.steps import RelationalGraph
from arcvec.ranking.walker import NO_FILTER
from arcvec.utils.chunking import group_indices, split_rows

WALK_CANDIDATES, VECTOR_CANDIDATES = 100, 50  # Per query node. The walks retrieve at least k.
MAX_EXHAUSTIVE_CANDIDATES = 300  # Up to this many allowed nodes are all scored, without retrieval.
PAIRS_PER_CHUNK = 1 << 13
SIMILAR_NODE_COUNT = 50  # The nodes from which an unseen node's vector is averaged.
MAX_CACHED_RELATIONS = 16  # Each cached relation holds its pool's vectors, and a few bytes per node.


@dataclass(frozen=True, eq=False)
class RelationRanker:
    """The scorer and the MLP of one directed query relation."""

    scorer: RelationScorer
    mlp: MlpScorer

    def compute_logits(self, batch: RelationalBatch, pairs: CandidatePairs) -> np.ndarray:
        return self.mlp(self.scorer.extract_features(batch, pairs))

    def rank_rows(self, filters: Filters, k: int, rows: np.ndarray) -> Csr:
        return self.rank_batch(filters, k, self.scorer.create_batch(rows))

    def rank_batch(self, filters: Filters, k: int, batch: RelationalBatch) -> Csr:
        """Return each query node's top `k`. Where retrieval finds fewer, an exact search by the vectors adds more."""
        scorer, rows = self.scorer, batch.sources.rows
        candidate_filter = filters.to_candidate_filter(rows, filters.allowed_mask)
        allowed_rows = (
            np.arange(filters.n_nodes, dtype=np.int32) if filters.allowed_rows is None else filters.allowed_rows
        )
        if len(allowed_rows) <= max(MAX_EXHAUSTIVE_CANDIDATES, k):
            proposed = Csr(np.arange(len(rows) + 1) * len(allowed_rows), np.tile(allowed_rows, len(rows)))
            pairs = scorer.walk(batch, 0, candidate_filter, proposed)
        else:
            proposed = scorer.propose_candidates(batch, max(VECTOR_CANDIDATES, k // 2), candidate_filter.allowed)
            proposed = proposed.concatenate_per_row(batch.links)  # The filter removes the links unless they are kept.
            pairs = scorer.walk(batch, max(WALK_CANDIDATES, k), candidate_filter, proposed)
            if len(incomplete := np.flatnonzero(pairs.targets.get_row_lengths() < k)):
                extra = Csr.stack(self._search_vectors(filters, k, batch, index) for index in incomplete.tolist())
                proposed = proposed.concatenate_per_row(Csr.create_empty(len(rows)).with_rows(incomplete, extra))
                pairs = scorer.walk(batch, max(WALK_CANDIDATES, k), candidate_filter, proposed)
        return select_top_k(pairs.targets._replace(values=self.compute_logits(batch, pairs)), k)

    def _search_vectors(self, filters: Filters, k: int, batch: RelationalBatch, index: int) -> Csr:
        matrix, vector = self.scorer.result_matrix, batch.probes[index, 0]
        return search_with_scorer(filters, batch.sources.rows[index], k, lambda rows: matrix[rows] @ vector)


class RelationalSearch:
    """The walk structures of one relational model, built once and shared by all its queries. It is thread-safe."""

    def __init__(self, model: Model) -> None:
        assert model.metadata.relational is not None
        assert model.relational is not None
        self._model, self._fit, self._arrays = model, model.metadata.relational, model.relational
        self.graph = RelationalGraph(model.graph, self._fit.walks, model.basis)
        self._rankers: dict[int, RelationRanker] = {}  # in the order of their last use
        self._lock = Lock()

    def get_ranker(self, directed_relation: int) -> RelationRanker:
        with self._lock:
            ranker = self._rankers.pop(directed_relation, None) or self._create_ranker(directed_relation)
            self._rankers[directed_relation] = ranker
            if len(self._rankers) > MAX_CACHED_RELATIONS:
                del self._rankers[next(iter(self._rankers))]
        return ranker

    def _create_ranker(self, directed_relation: int) -> RelationRanker:
        scorer = RelationScorer(self.graph, self._arrays.lanes, self._model.relational_vectors, directed_relation)
        mlp, offsets = MlpScorer(self._fit.mlp, scorer.feature_names), self._arrays.mlp_offsets[directed_relation]
        return RelationRanker(scorer, mlp.with_condition(offsets) if len(offsets) else mlp)

    def search(self, query: Query, filters: Filters, rows: np.ndarray, compute_config: ComputeConfig) -> Iterator[Csr]:
        """Yield the top-k results in chunks, with one row for each of the query nodes `rows`."""
        task = partial(self.get_ranker(query.directed_relation).rank_rows, filters, query.k)
        chunks = split_rows(rows, max(1, PAIRS_PER_CHUNK // (max(WALK_CANDIDATES, query.k) + VECTOR_CANDIDATES)))
        if len(chunks) == 1 and compute_config == ComputeConfig():
            yield task(rows)
            return
        with compute_config.open_backend() as backend:
            yield from backend.map_distributed(task, chunks, "Ranking")

    def search_unseen_node(self, query: Query, filters: Filters, vector: np.ndarray) -> Csr:
        """Return the top-k results of `query.unseen_node`, whose vector is `vector`, as a one-row matrix."""
        node, ranker = query.unseen_node, self.get_ranker(query.directed_relation)
        assert node is not None
        similar = Csr.create_empty(1) if node.text_query is None else node.text_query.neighbors
        batch = ranker.scorer.create_unseen_batch(
            node.links, self._find_link_relation(query), similar, pad_columns(vector[None])[0]
        )
        return ranker.rank_batch(filters, query.k, batch)

    def _find_link_relation(self, query: Query) -> int:
        """Return the directed relation of an unseen node's links: the query's, or else a predicted one.

        That is the one whose node types admit the most links, and then the most frequent.
        """
        assert query.unseen_node is not None
        schema, (relation, is_in) = query.graph.schema, divmod(query.directed_relation, 2)
        link_counts = np.bincount(query.graph.nodes.types[query.unseen_node.links], minlength=len(schema.node_types))
        node_type = query.node_type

        def compute_priority(index: int) -> tuple[int, float]:
            result_types = find_result_types(schema, index, bool(is_in), node_type)
            return link_counts[list(result_types)].sum(), self.graph.get_degrees(2 * index)[1].sum()

        return 2 * max(list_queried_relations(schema, relation), key=compute_priority) + is_in

    def compute_unseen_vector(self, query: Query) -> np.ndarray:
        """Return a vector for `query.unseen_node`: the mean of the vectors of the nodes that are most like it.

        Those share the most links with it, or are its attribute neighbors, which together count as one link.
        """
        node, directed = query.unseen_node, self._find_link_relation(query)
        assert node is not None
        matrix = self._model.target if directed % 2 else self._model.source
        sharers = RelationPairs(self._model.graph, [directed // 2], is_in=not directed % 2).take(node.links)
        rows, indices = np.unique(sharers.columns, return_inverse=True)
        overlaps = np.bincount(indices, sharers.get_row_lengths()[sharers.get_entry_rows()] ** -0.5, len(rows))
        weights = overlaps**2 / self.graph.total_degrees[rows]
        best = np.argsort(-weights, kind="stable")[:SIMILAR_NODE_COUNT]
        groups = [(rows[best], weights[best], len(node.links))]
        if node.text_query is not None:
            groups.append((node.text_query.neighbors.columns, node.text_query.neighbors.get_weights() ** 2, 1))
        groups = [group for group in groups if len(group[0])]
        total = sum(
            (count * weights @ matrix[rows] / weights.sum() for rows, weights, count in groups),
            np.zeros(matrix.shape[1]),
        )
        return (total / max(1, sum(count for *_, count in groups))).astype(np.float32)

    def build_text_query(self, text: str, id_space: int) -> TextQuery:
        return self._attribute_extractor.build_text_query(text, id_space)

    @cached_property
    def _attribute_extractor(self) -> AttributeExtractor:
        return AttributeExtractor(self._model.graph, None)

    def score_rows(self, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Return the ranker's logit for each pair of rows (`sources[i]`, `targets[i]`) under `relations[i]`."""
        logits = np.empty(len(sources), np.float32)
        for indices in group_indices(relations):
            ranker = self.get_ranker(2 * int(relations[indices[0]]))
            for chunk in split_rows(indices[np.argsort(sources[indices], kind="stable")], PAIRS_PER_CHUNK // 8):
                rows, source_indices = np.unique(sources[chunk], return_inverse=True)
                keys, pair_indices = np.unique(encode_pair_keys(source_indices, targets[chunk]), return_inverse=True)
                batch = ranker.scorer.create_batch(rows.astype(np.int32))
                pairs = ranker.scorer.walk(batch, 0, NO_FILTER, Csr.from_keys(keys, len(rows)))
                logits[chunk] = ranker.compute_logits(batch, pairs)[pair_indices]
        return logits

    def classify_rows(self, sources: np.ndarray, targets: np.ndarray, compute_config: ComputeConfig) -> np.ndarray:
        """Return the probability of each relation for each pair of rows, of shape (n_pairs, n_relations)."""
        classifier, mlp = self._classifier
        probabilities = np.empty((len(sources), self.graph.relation_count), np.float32)

        def classify_chunk(chunk: slice) -> None:
            probabilities[chunk] = classifier.compute_probabilities(mlp, sources[chunk], targets[chunk])

        chunks = classifier.split_pairs(len(sources))
        if len(chunks) == 1:
            classify_chunk(chunks[0])
        elif chunks:
            with compute_config.open_backend() as backend:
                list(backend.map_local(classify_chunk, chunks, "Classifying"))
        return probabilities

    @cached_property
    def _classifier(self) -> tuple[PairClassifier, MlpScorer]:
        classifier = PairClassifier(self.graph, self._model.relational_vectors)
        return classifier, MlpScorer(self._fit.classifier, classifier.feature_names)
