"""Two-stage search: metapath walks retrieve candidates that pass the filters, and the ranker scores them.

It serves `Embedding.recommend` and `Embedding.score` with `by="ranker"`. `RankingTask._run_stages` runs the steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from arcvec.backends import ComputeConfig
from arcvec.backends.cpu.kernels.candidate_selection import CandidateFilter
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.backends.cpu.kernels.top_k import select_top_k
from arcvec.graph.csr import NO_VALUES, Csr, encode_pair_keys
from arcvec.inference.fallback_retrieval import FallbackRetriever
from arcvec.inference.filters import CandidateSetKey, Filters
from arcvec.inference.query import Query
from arcvec.model.model import Model
from arcvec.proximity.base import REORDER_NODE_THRESHOLD, compute_training_budget
from arcvec.ranking.evaluator import PAIRS_PER_CHUNK, PathMixEvaluator
from arcvec.ranking.features.base import CandidatePairs
from arcvec.ranking.pathmix import PathMix
from arcvec.ranking.ranker import RANKER_CANDIDATES, create_ranker_evaluator
from arcvec.utils.chunking import split_range, split_rows

MAX_EXHAUSTIVE_CANDIDATES = 1000  # Up to this many user-specified candidates are all scored, without retrieval.
MAX_SERIAL_QUERIES = 16  # For up to this many query nodes, starting threads takes longer than the search.
CHUNKS_PER_TASK = 4  # Chunks of about PAIRS_PER_CHUNK pairs in one task of a thread or worker.
QUERIES_PER_BATCH = 1 << 14  # Query nodes per batch that a reordered search yields.
# Results that are buffered, so that their query nodes can be processed in community order,
# which improves cache locality.
RESULTS_PER_CHUNK = 1 << 24


class RankerSearch:
    """The walker and ranker of one model, built once and shared by all its queries. It is thread-safe."""

    def __init__(self, model: Model) -> None:
        graph, fit, ranker = model.graph, model.metadata.proximity.pathmix, model.metadata.ranker
        assert fit is not None
        assert ranker is not None
        self._model = model
        proximity = model.metadata.proximity.to_proximity()
        assert isinstance(proximity, PathMix)
        walker = proximity.create_walker(graph, model.basis, compute_training_budget(graph), graph.domain.target_filter)
        self.evaluator = create_ranker_evaluator(walker, fit, ranker, graph, model.source, model.target)
        self._in_degrees = graph.incoming.get_row_lengths()
        self._candidate_sets: dict[CandidateSetKey, tuple[np.ndarray, FallbackRetriever]] = {}

    def search(self, query: Query, filters: Filters, rows: np.ndarray, compute_config: ComputeConfig) -> Iterator[Csr]:
        """Yield the top-k results in chunks, with one row for each of the query nodes `rows`."""
        task = self._create_task(query, filters)
        if len(rows) <= MAX_SERIAL_QUERIES and compute_config == ComputeConfig():
            yield task(rows)
            return
        graph = self._model.graph
        with compute_config.open_backend() as backend:
            if len(rows) <= REORDER_NODE_THRESHOLD:
                yield from backend.map_distributed(task, task.split(rows), "Ranking")
                return
            community_ranks = np.argsort(backend.compute_community_order(graph.outgoing, graph.incoming))
            for chunk in split_rows(rows, max(1, RESULTS_PER_CHUNK // query.k)):
                order = np.argsort(community_ranks[chunk])
                results = Csr.stack(backend.map_distributed(task, task.split(chunk[order]), "Ranking"))
                yield from map(results.take, split_rows(np.argsort(order), QUERIES_PER_BATCH))

    def search_unseen_node(self, query: Query, filters: Filters, vector: np.ndarray) -> Csr:
        """Return the top-k results of `query.unseen_node`, whose source vector is `vector`, as a one-row matrix."""
        node, task = query.unseen_node, self._create_task(query, filters)
        assert node is not None
        if node.text_query is not None:
            task = replace(task, evaluator=task.evaluator.with_text_query(node.text_query))
        return task.get_top_k(task.evaluator.walker.create_unseen_batch(node.links), vector[None])

    def score_rows(self, sources: np.ndarray, targets: np.ndarray, compute_config: ComputeConfig) -> np.ndarray:
        """Return the ranker's logit for each pair of rows (`sources[i]`, `targets[i]`)."""
        keys, pair_indices = np.unique(encode_pair_keys(sources, targets), return_inverse=True)
        unique_sources, source_indices = np.unique((keys >> 32).astype(np.int32), return_inverse=True)
        requested = Csr.from_keys(encode_pair_keys(source_indices, keys.astype(np.int32)), len(unique_sources))

        def score_chunk(indices: np.ndarray) -> np.ndarray:
            return self.evaluator.compute_logits(
                self.evaluator.walk_to_targets(
                    self.evaluator.walker.create_source_batch(unique_sources[indices]), requested.take(indices)
                )
            )

        # A single source may have many pairs, so chunks are bounded by pair count as well as by source count.
        chunk_ids = requested.offsets[:-1] // PAIRS_PER_CHUNK + np.arange(len(unique_sources)) // RANKER_CANDIDATES
        chunks = np.split(np.arange(len(unique_sources)), np.flatnonzero(np.diff(chunk_ids)) + 1)
        if len(chunks) == 1:
            return score_chunk(chunks[0])[pair_indices]
        with compute_config.open_backend() as backend:
            return np.concatenate(list(backend.map_local(score_chunk, chunks, "Scoring pairs")))[pair_indices]

    def _create_task(self, query: Query, filters: Filters) -> "RankingTask":
        allowed_rows, exhaustive_rows = filters.allowed_rows, None
        max_exhaustive_count = MAX_EXHAUSTIVE_CANDIDATES if filters.cache_key is None else RANKER_CANDIDATES
        if allowed_rows is None and filters.n_nodes <= RANKER_CANDIDATES:
            exhaustive_rows = np.arange(filters.n_nodes, dtype=np.int32)
        elif allowed_rows is not None and len(allowed_rows) <= max_exhaustive_count:
            exhaustive_rows = allowed_rows
        return RankingTask(
            self.evaluator, query.k, filters, self._model.source, exhaustive_rows, *self._get_candidate_set(filters)
        )

    def _get_candidate_set(self, filters: Filters) -> tuple[np.ndarray, FallbackRetriever]:
        """Return the mask of the allowed rows and their fallback retriever, which are cached by `filters.cache_key`."""
        key = filters.cache_key
        if key is not None and key in self._candidate_sets:
            return self._candidate_sets[key]
        fallback = FallbackRetriever(self._model.target, self._in_degrees, filters.allowed_rows, filters.dates)
        candidate_set = filters.allowed_mask, fallback
        return candidate_set if key is None else self._candidate_sets.setdefault(key, candidate_set)


@dataclass(frozen=True, eq=False)
class RankingTask:
    """A callable that returns the top-k results for any subset of a query's nodes, on any thread or machine."""

    evaluator: PathMixEvaluator
    k: int
    filters: Filters
    source: np.ndarray  # The model's source embeddings.
    exhaustive_rows: np.ndarray | None  # The allowed rows, if they are few enough to score without retrieval.
    is_allowed: np.ndarray  # A mask over all rows. It is empty if all are allowed.
    fallback: FallbackRetriever

    def split(self, query_rows: np.ndarray) -> list[np.ndarray]:
        """Split `query_rows` into the arguments of parallel calls to this task."""
        return split_rows(query_rows, CHUNKS_PER_TASK * self._compute_chunk_size())

    def __call__(self, query_rows: np.ndarray) -> Csr:
        batches = (
            self.evaluator.walker.create_source_batch(query_rows[chunk])
            for chunk in split_range(len(query_rows), self._compute_chunk_size())
        )
        return Csr.stack(self.get_top_k(batch, None) for batch in batches)

    def get_top_k(self, batch: SourceBatch, vectors: np.ndarray | None) -> Csr:
        """Return the top-k results of each source in `batch`. Retry with `fallback` where there are fewer than k.

        `vectors` are the source vectors of unseen nodes, or None for nodes in the graph.
        """
        # Known links are always proposed as candidates. The filter removes them unless `keep_known` is set.
        results = self._run_stages(batch, vectors, batch.links)
        incomplete = np.flatnonzero(results.get_row_lengths() < self.k)
        if self.exhaustive_rows is not None or not len(incomplete):
            return results
        batch = batch._replace(rows=batch.rows[incomplete], links=batch.links.take(incomplete))
        vectors = None if vectors is None else vectors[incomplete]
        extra_candidates = self.fallback.get_top_k(
            self.source[batch.rows] if vectors is None else vectors,
            self.filters.get_excluded(batch.rows),
            self.filters.get_date_limits(batch.rows),
            self.k,
        )
        proposed = batch.links.concatenate_per_row(extra_candidates)._replace(values=NO_VALUES)
        return results.with_rows(incomplete, self._run_stages(batch, vectors, proposed))

    def _run_stages(self, batch: SourceBatch, vectors: np.ndarray | None, proposed: Csr) -> Csr:
        """Return each source's top k by logit. Its row of `proposed` is added to the retrieved candidates."""
        candidate_filter = self.filters.to_candidate_filter(batch.rows, self.is_allowed)
        pairs = self._retrieve_candidates(batch, candidate_filter, proposed)
        logits = self._score_features(pairs, vectors)
        return self._rank_candidates(pairs, logits)

    def _retrieve_candidates(
        self, batch: SourceBatch, candidate_filter: CandidateFilter, proposed: Csr
    ) -> CandidatePairs:
        """Retrieval: return each source's candidates that pass `candidate_filter`, with their walk scores."""
        if self.exhaustive_rows is not None:
            return self.evaluator.retrieve_candidates(
                batch, 0, candidate_filter, shared_candidates=self.exhaustive_rows
            )
        count = max(RANKER_CANDIDATES, self.k)
        return self.evaluator.retrieve_candidates(batch, count, candidate_filter, source_candidates=proposed)

    def _score_features(self, pairs: CandidatePairs, vectors: np.ndarray | None) -> np.ndarray:
        """Features: extract those of `arcvec.ranking.features` for each pair, and return the MLP's logit for them."""
        return self.evaluator.compute_logits(pairs._replace(source_vectors=vectors))

    def _rank_candidates(self, pairs: CandidatePairs, logits: np.ndarray) -> Csr:
        """Ranking: return each source's k candidates with the highest `logits`, in descending order."""
        return select_top_k(pairs.targets._replace(values=logits), self.k)

    def _compute_chunk_size(self) -> int:
        """Return the number of query nodes whose candidates add up to about `PAIRS_PER_CHUNK` pairs."""
        return max(
            1,
            PAIRS_PER_CHUNK
            // max(RANKER_CANDIDATES, self.k, 0 if self.exhaustive_rows is None else len(self.exhaustive_rows)),
        )
