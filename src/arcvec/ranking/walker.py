"""PathMix's retrieval stage: prepares a graph for the metapath walk kernel, and builds its feature extractors."""

from copy import copy

import numpy as np

from arcvec.backends.cpu.kernels import metapath_walks
from arcvec.backends.cpu.kernels.candidate_selection import CandidateFilter, RetrievalConfig
from arcvec.backends.cpu.kernels.frontier import UNLIMITED_BUDGET
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.graph.csr import NO_VALUES, Csr, encode_pair_keys
from arcvec.graph.graph import Graph
from arcvec.graph.timeline import NO_DATE_LIMIT, compute_source_dates, has_backward_time_edges
from arcvec.ranking.features.attributes import AttributeExtractor
from arcvec.ranking.features.base import CandidatePairs, FeatureExtractor
from arcvec.ranking.features.low_rank import LowRankExtractor
from arcvec.ranking.features.nodes import NodeFeatureExtractor, compute_degree_features
from arcvec.ranking.features.recency import RecencyStatistics
from arcvec.ranking.features.trophic_level import compute_trophic_levels
from arcvec.ranking.metapaths import LANE_METAPATHS, compute_step_scales
from arcvec.ranking.parameters import LowRankBasis
from arcvec.utils.threads import ThreadLocalFactory

NO_ROWS = np.empty(0, np.int32)
NO_FILTER = CandidateFilter(Csr.create_empty(0), np.empty(0, np.bool_), NO_ROWS, NO_ROWS)


class MetapathWalker:
    """Runs metapath walks on one graph. It is thread-safe, and can be pickled for another machine.

    `budget` is the maximum number of edges that one step of a walk follows, or None for exact walks. `use_time`,
    `basis` and `use_attributes` enable the recency, low-rank and attribute features. If the mask `target_filter` is
    specified, only those nodes are retrieved.
    """

    def __init__(
        self,
        graph: Graph,
        budget: int | None,
        use_time: bool,
        basis: LowRankBasis | None,
        target_filter: np.ndarray | None,
        use_attributes: bool = False,
    ) -> None:
        node_features, channel_factors = [compute_degree_features(graph)], []
        if target_filter is None:
            node_features.append(compute_trophic_levels(graph))
        self.active_nodes = NO_ROWS  # candidates of every source
        if use_time:
            recency = RecencyStatistics(graph)
            node_features.append(recency.compute_node_features())
            channel_factors, self.active_nodes = recency.compute_channel_weights(), recency.find_most_active_nodes()
        self.outgoing = graph.outgoing
        self.node_extractor = NodeFeatureExtractor(node_features)
        self.target_filter = target_filter
        self.n_channels = 1 + len(channel_factors)
        self.extractors: list[FeatureExtractor] = (
            [self.node_extractor] if basis is None else [self.node_extractor, LowRankExtractor(graph, basis)]
        )
        self.attribute_extractor = AttributeExtractor(graph, target_filter) if use_attributes else None
        self._dates = compute_source_dates(graph).ranks if use_time and has_backward_time_edges(graph) else NO_ROWS
        self._transitions = _build_transitions(graph, channel_factors)
        self._budget = UNLIMITED_BUDGET if budget is None else int(budget)
        self._workspace = ThreadLocalFactory(metapath_walks.MetapathWorkspace.allocate, graph.n_nodes, self.n_channels)

    def with_budget(self, budget: int) -> "MetapathWalker":
        """Return a shallow copy whose budget is the smaller of `budget` and the current one."""
        walker = copy(self)
        walker._budget = min(self._budget, budget)
        return walker

    def create_source_batch(self, rows: np.ndarray) -> SourceBatch:
        """Return a batch of the graph nodes `rows`, with their unweighted out-edges."""
        return SourceBatch(rows, Csr(*self.outgoing[:2]).take(rows), NO_VALUES)

    def create_unseen_batch(self, links: np.ndarray) -> SourceBatch:
        """Return a batch of one unseen node, with row n_nodes, whose out-neighbors are the sorted rows `links`."""
        degree = np.array([len(links)])
        scales = compute_step_scales(degree, degree).astype(np.float32)
        return SourceBatch(np.array([self.outgoing.n_rows], np.int32), Csr(np.array([0, len(links)]), links), scales)

    def build_default_filter(self, source_batch: SourceBatch) -> CandidateFilter:
        """Exclude existing out-neighbors and, if edges point backward in time, all nodes newer than the source."""
        if not len(self._dates):
            return NO_FILTER._replace(excluded=source_batch.links)
        is_unseen = source_batch.rows >= len(self._dates)
        max_dates = np.where(is_unseen, np.int32(NO_DATE_LIMIT), self._dates.take(source_batch.rows, mode="clip"))
        return NO_FILTER._replace(excluded=source_batch.links, dates=self._dates, max_dates=max_dates)

    def walk(
        self, source_batch: SourceBatch, config: RetrievalConfig, candidate_filter: CandidateFilter
    ) -> CandidatePairs:
        """Walk from each source, and return the candidates that `config` selects and `candidate_filter` allows."""
        pairs_per_source = config.k + len(config.shared_candidates)
        max_pair_count = len(source_batch.rows) * pairs_per_source + len(config.source_candidates.columns)
        targets = Csr(np.zeros(len(source_batch.rows) + 1, np.int64), np.empty(max_pair_count, np.int32))
        walk_scores = np.empty((max_pair_count, self.n_channels * len(LANE_METAPATHS)), np.float32)
        metapath_walks.walk_metapaths(
            self._transitions,
            source_batch,
            config,
            candidate_filter,
            self._budget,
            self._workspace(),
            targets,
            walk_scores,
        )
        pair_count = targets.offsets[-1]
        return CandidatePairs(
            source_batch, Csr(targets.offsets, targets.columns[:pair_count]), walk_scores[:pair_count]
        )


def _build_transitions(graph: Graph, channel_factors: list[np.ndarray]) -> metapath_walks.TransitionMatrices:
    """Build the kernel's transition matrices. Each array of per-edge `channel_factors` adds a channel."""
    outgoing, incoming = graph.outgoing, graph.incoming
    total_degrees = outgoing.get_row_lengths() + incoming.get_row_lengths()
    scales = np.column_stack(
        [compute_step_scales(adjacency.get_row_lengths(), total_degrees) for adjacency in (outgoing, incoming)]
    )
    if channel_factors:
        weights = np.column_stack([outgoing.get_weights() * factors for factors in (1, *channel_factors)])
        transpose_order = np.argsort(encode_pair_keys(outgoing.columns, outgoing.get_entry_rows()))
        outgoing = _normalize_by_row_mean(outgoing, weights)
        incoming = _normalize_by_row_mean(incoming, weights[transpose_order])
    elif graph.weighted:
        outgoing, incoming = (
            _normalize_by_row_mean(adjacency, adjacency.values[:, None].astype(np.float64))
            for adjacency in (outgoing, incoming)
        )
    return metapath_walks.TransitionMatrices.from_adjacency(outgoing, incoming, scales, 1 + len(channel_factors))


def _normalize_by_row_mean(edges: Csr, weights: np.ndarray) -> Csr:
    """Return `edges` with `weights`, of shape (n_edges, n_channels), each divided by its row's mean in its channel."""
    lengths = edges.get_row_lengths()
    is_nonempty = lengths > 0
    if not is_nonempty.any():
        return edges
    means = np.add.reduceat(weights, edges.offsets[:-1][is_nonempty]) / lengths[is_nonempty, None]
    return edges._replace(values=(weights / np.repeat(means, lengths[is_nonempty], axis=0)).astype(np.float32).ravel())
