"""Retrieval and features for one directed query relation. Both the walks and the embeddings propose candidates."""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES, pad_to_lanes
from arcvec.backends.cpu.kernels import relation_walks as kernels
from arcvec.backends.cpu.kernels.candidate_selection import CandidateFilter, RetrievalConfig
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.backends.cpu.kernels.pair_features import sum_embedding_rows, write_probe_products
from arcvec.backends.cpu.kernels.relation_walks import WalkSources
from arcvec.graph.csr import NO_VALUES, Csr
from arcvec.graph.relations import RelationPairs, find_result_types, list_queried_relations
from arcvec.ranking.features.base import CandidatePairs, normalize_vectors
from arcvec.ranking.features.low_rank import LowRankExtractor
from arcvec.ranking.relational.lanes import build_table, create_walk_setup, create_walk_sources
from arcvec.ranking.relational.parameters import LaneWeights, list_row_relations
from arcvec.ranking.relational.steps import RelationalGraph
from arcvec.ranking.relational.vectors import RelationalVectors
from arcvec.ranking.walker import NO_ROWS

# The embeddings propose candidates from a pool of this many nodes: those that are most often a result of the relation.
POOL_SIZE = 2048
MIN_MIX_FRACTION = np.float32(1e-3)  # Added to a mix, relative to the partition, before its logarithm.
LOG_MIX, LOG_PROBABILITY = "log mix", "vector log probability"
DEGREE_NAMES = [f"{endpoint} degree as {role}" for endpoint in ("target", "source") for role in ("result", "query")]
VECTOR_NAMES = ["vector score", "cosine with own results", "cosine with source", LOG_PROBABILITY, "vector norm"]


class RelationalBatch(NamedTuple):
    """Query nodes, with what their features need. None of it depends on the candidates or on the user's filters."""

    sources: WalkSources
    links: Csr  # by source: its results in the query relation
    probes: np.ndarray  # by source: the query vector, and the unit vectors of its results' sum and of itself
    pool_scores: np.ndarray  # by source and pool node
    link_relation: int | None = None  # for an unseen node: the directed relation of its links


class RelationScorer:
    """The walks and the features of one directed query relation on one graph. It is thread-safe."""

    def __init__(
        self, graph: RelationalGraph, lanes: LaneWeights, vectors: RelationalVectors, directed_relation: int
    ) -> None:
        self.graph, self.vectors, self.directed_relation = graph, vectors, directed_relation
        self.table, self.setup = build_table(lanes, directed_relation), create_walk_setup(graph, directed_relation)
        self.query_matrix, self.result_matrix = vectors.get_matrices(directed_relation)
        relation, is_in = divmod(directed_relation, 2)
        self._links = RelationPairs(graph.graph, list_queried_relations(graph.graph.schema, relation), bool(is_in))
        self._log_degrees = [graph.compute_log_degrees(directed_relation ^ flip) for flip in (1, 0)]
        self._pool = self._select_pool()
        self._pool_vectors = self.result_matrix[self._pool]

        # One flag for each frequent directed relation, one for the reverse of the query relation, and one for each
        # direction of any relation.
        row_relations = list_row_relations(graph.config, graph.relation_count)
        flags = [row_relations == directed for directed in (*graph.frequent_directed_relations, directed_relation ^ 1)]
        flags += [(row_relations >= 0) & (row_relations % 2 == is_in ^ flip) for flip in (0, 1)]
        self._flag_bits = 1 << np.arange(len(flags), dtype=np.int32)
        self._flags_by_row = (self._flag_bits @ np.array(flags)).astype(np.int32)
        flag_names = [*graph.frequent_directed_relations, "reversed", "along", "against"]
        self.feature_names = [
            *(f"lane {lane}" for lane in range(LANES)),
            *(f"step {step + 1}" for step in range(graph.config.step_count)),
            *(LOG_MIX, "log partition"),
            *(f"direct edge {name}" for name in flag_names),
            *DEGREE_NAMES,
            *VECTOR_NAMES,
            *graph.node_extractor.names,
            *(LowRankExtractor.names if graph.config.uses_low_rank else ()),
        ]

    def _select_pool(self) -> np.ndarray:
        """Return the sorted rows of the most frequent results, filled up with the allowed nodes of highest degree."""
        rows, counts = self.graph.get_degrees(self.directed_relation ^ 1)
        pool = rows[np.argsort(-counts, kind="stable")[:POOL_SIZE]]
        relation, is_in = divmod(self.directed_relation, 2)
        others = self.graph.get_largest_nodes(
            find_result_types(self.graph.graph.schema, relation, bool(is_in)), POOL_SIZE
        )
        return np.sort(np.concatenate([pool, others[~np.isin(others, pool)]])[:POOL_SIZE])

    def create_batch(self, rows: np.ndarray) -> RelationalBatch:
        """Return the batch of the graph's nodes `rows`."""
        sources = create_walk_sources(self.graph, self.directed_relation, rows)
        has_negative = bool(self.graph.graph.schema.find_relations("negative"))
        links = self._links.take(rows) if has_negative else sources.known
        return self._complete_batch(sources, links, self.query_matrix[rows])

    def create_unseen_batch(
        self, links: np.ndarray, link_relation: int, similar: Csr, vector: np.ndarray
    ) -> RelationalBatch:
        """Return the batch of one unseen node with `links`, the attribute neighbors `similar` and a padded `vector`."""
        known, rows = Csr(np.array([0, len(links)]), links), np.array([self.graph.graph.n_nodes], np.int32)
        first_steps = self.graph.build_unseen_steps(links, link_relation, similar)
        sources = WalkSources(rows, first_steps, np.zeros(1, np.int32), known)
        return self._complete_batch(sources, known, vector[None])._replace(link_relation=link_relation)

    def _complete_batch(self, sources: WalkSources, links: Csr, node_vectors: np.ndarray) -> RelationalBatch:
        queries = self.vectors.apply_relation(node_vectors, self.directed_relation)
        own_vectors = self.result_matrix.take(sources.rows, axis=0, mode="clip")
        own_vectors[sources.rows >= len(self.result_matrix)] = 0
        directions = normalize_vectors(np.stack([sum_embedding_rows(links, self.result_matrix), own_vectors], axis=1))
        probes = np.concatenate([queries[:, None], directions], axis=1)
        return RelationalBatch(sources, links, probes, queries @ self._pool_vectors.T)

    def propose_candidates(self, batch: RelationalBatch, count: int, allowed: np.ndarray) -> Csr:
        """Return, for each source, the `count` pool nodes with the highest vector scores that are not known results.

        A nonempty `allowed` is a mask of the nodes to choose from.
        """
        scores, known = batch.pool_scores.copy(), batch.sources.known
        if len(allowed):
            scores[:, ~allowed[self._pool]] = -np.inf
        indices = np.searchsorted(self._pool, known.columns).clip(max=len(self._pool) - 1)
        is_in_pool = self._pool[indices] == known.columns
        scores[known.get_entry_rows()[is_in_pool], indices[is_in_pool]] = -np.inf
        count = min(count, len(self._pool))
        best = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:])
        return Csr(np.arange(len(scores) + 1) * count, self._pool[best].ravel())

    def walk(
        self, batch: RelationalBatch, count: int, candidate_filter: CandidateFilter, proposed: Csr
    ) -> CandidatePairs:
        """Return each source's row of `proposed` and its `count` best other nodes by the walks, after the filter."""
        rows, count = batch.sources.rows, min(count, self.graph.graph.n_nodes)
        capacity = len(rows) * count + len(proposed.columns)
        targets = Csr(np.zeros(len(rows) + 1, np.int64), np.empty(capacity, np.int32))
        walk_scores = np.zeros((capacity, kernels.WALK_SCORE_WIDTH), np.float32)
        lane_weights = np.ones((1, LANES), np.float32)
        config = RetrievalConfig(count, lane_weights, lane_weights, self.graph.ones, NO_ROWS, Csr(*proposed[:2]))
        kernels.walk_relations(
            self.table,
            self.setup,
            batch.sources,
            self._flags_by_row,
            config,
            candidate_filter,
            self.graph.workspace(),
            targets,
            walk_scores,
        )
        pair_count = targets.offsets[-1]
        targets = Csr(targets.offsets, targets.columns[:pair_count])
        return CandidatePairs(SourceBatch(rows, batch.links, NO_VALUES), targets, walk_scores[:pair_count])

    def extract_features(self, batch: RelationalBatch, pairs: CandidatePairs) -> np.ndarray:
        """Return one row per pair: the `feature_names`, and then zeros for the MLP's bias column and the padding."""
        scores, targets, n_steps = pairs.walk_scores, pairs.targets, self.graph.config.step_count
        out = np.zeros((len(scores), pad_to_lanes(len(self.feature_names) + 1)), np.float32)
        partitions, step_mixes = scores[:, kernels.PARTITION_COLUMN], scores[:, LANES : LANES + n_steps]
        np.sqrt(scores[:, :LANES] / partitions[:, None], out=out[:, :LANES])
        fractions = np.vstack([step_mixes.T, np.einsum("ij->i", step_mixes)]) / partitions
        columns = [*np.log(fractions + MIN_MIX_FRACTION), np.log(np.maximum(partitions, 1e-8))]
        columns += list(scores[:, kernels.DIRECT_FLAGS_COLUMN].astype(np.int32) & self._flag_bits[:, None] > 0)
        lengths, source_degrees = (
            targets.get_row_lengths(),
            [degrees[batch.sources.rows] for degrees in self._log_degrees],
        )
        source_degrees[1] = np.log1p(batch.links.get_row_lengths(), dtype=np.float32)
        columns += [degrees[targets.columns] for degrees in self._log_degrees]
        columns += [np.repeat(degrees, lengths) for degrees in source_degrees]
        first_column = LANES + len(columns)
        out[:, LANES:first_column] = np.array(columns, np.float32).T

        write_probe_products(targets, batch.probes, self.result_matrix, out, first_column)
        norms = self.vectors.norms[targets.columns]
        out[:, first_column + 1 : first_column + 3] /= norms[:, None]
        highest = batch.pool_scores.max(axis=1)
        log_partitions = highest + np.log(np.exp(np.maximum(batch.pool_scores - highest[:, None], -30)).sum(axis=1))
        out[:, first_column + 3] = out[:, first_column] - np.repeat(log_partitions, lengths)
        out[:, first_column + 4] = norms

        self.graph.node_extractor.write_features(pairs, out, first_column + len(VECTOR_NAMES))
        if self.graph.config.uses_low_rank and not self.directed_relation % 2:
            low_rank_column = len(self.feature_names) - len(LowRankExtractor.names)
            self.graph.low_rank_extractor.write_features(pairs, out, low_rank_column)
        if (name := f"source degree {batch.link_relation}") in self.feature_names:
            out[:, self.feature_names.index(name)] = source_degrees[1][0]
        return out
