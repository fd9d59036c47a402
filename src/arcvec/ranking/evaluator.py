"""Query-time evaluation of a fitted PathMix: retrieve candidates by the metapath mix, then rank them by the MLP."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from arcvec.backends.cpu.kernels.candidate_selection import CandidateFilter, RetrievalConfig
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.backends.cpu.kernels.top_k import select_top_k
from arcvec.graph.csr import NO_VALUES, Csr
from arcvec.ranking.features.attributes import TextQuery
from arcvec.ranking.features.base import CandidatePairs, FeatureExtractor, extract_features, get_feature_names
from arcvec.ranking.features.walks import WalkExtractor
from arcvec.ranking.mix import MIN_MIX, MetapathMix
from arcvec.ranking.mlp import MlpScorer
from arcvec.ranking.parameters import Mlp, PathMixFit
from arcvec.ranking.walker import NO_FILTER, NO_ROWS, MetapathWalker
from arcvec.utils.chunking import split_range

# Candidates per source that the mix retrieves for the MLP to rank.
DEFAULT_CANDIDATES = 100
# Pairs scored per call: enough to amortize the Python overhead, and few enough to fit in the CPU cache.
PAIRS_PER_CHUNK = 1 << 14
# Logits are clipped to this magnitude, so that their exponential fits in float32.
MAX_LOGIT = 80


class PathMixEvaluator:
    """The `ProximityEvaluator` of a fitted PathMix on the graph of `walker`.

    An existing out-neighbor scores 1 plus its fraction of the source's edge weight. Any other candidate scores
    sigmoid(logit).
    """

    def __init__(
        self,
        walker: MetapathWalker,
        fit: PathMixFit,
        extra_extractors: Sequence[FeatureExtractor] = (),
        mlp: Mlp | None = None,
    ) -> None:
        """If `mlp` is specified, it replaces `fit.mlp`, and may use the features of `extra_extractors`."""
        self.walker, self.mix = walker, MetapathMix.from_fit(fit, walker.node_extractor.node_feature_names)
        self.attribute_extractor = walker.attribute_extractor
        self.extractors: list[FeatureExtractor] = [
            WalkExtractor(self.mix.lane_weights),
            *walker.extractors,
            *extra_extractors,
        ]
        self.extractors += [] if self.attribute_extractor is None else [self.attribute_extractor]
        self._cold_scorer = (
            None if fit.cold_mlp is None else MlpScorer(fit.cold_mlp, get_feature_names(self.extractors))
        )
        mlp = mlp or fit.mlp
        self._scorer = None if mlp is None else MlpScorer(mlp, get_feature_names(self.extractors))
        popularity = np.exp(np.einsum("ij,j->i", walker.node_extractor.values, self.mix.exponents))
        if walker.target_filter is not None:
            popularity *= walker.target_filter
        self._retrieval_config = RetrievalConfig(
            0, self.mix.lane_weights, self.mix.compute_importance(), popularity, NO_ROWS, Csr.create_empty(0)
        )

    def with_text_query(self, text_query: TextQuery) -> "PathMixEvaluator":
        """Return a shallow copy in which the unseen source node has the text of `text_query`."""
        assert self.attribute_extractor is not None
        evaluator = copy(self)
        evaluator.attribute_extractor = self.attribute_extractor.with_text_query(text_query)
        evaluator.extractors = [
            evaluator.attribute_extractor if extractor is self.attribute_extractor else extractor
            for extractor in self.extractors
        ]
        return evaluator

    def retrieve_candidates(
        self,
        source_batch: SourceBatch,
        count: int,
        candidate_filter: CandidateFilter | None = None,
        shared_candidates: np.ndarray | None = None,
        source_candidates: Csr | None = None,
    ) -> CandidatePairs:
        """Return each source's candidates, with their walk scores.

        A source's candidates are its row of `source_candidates`, the candidates from its attributes (if `count` > 0),
        `shared_candidates`, and the `count` other nodes with the highest mix logits. By default, `candidate_filter`
        excludes existing out-neighbors, and `shared_candidates` holds the most active nodes.
        """
        candidate_filter = (
            self.walker.build_default_filter(source_batch) if candidate_filter is None else candidate_filter
        )
        if self.attribute_extractor is not None and count:
            attribute_candidates = self.attribute_extractor.find_candidates(source_batch)
            source_candidates = (
                attribute_candidates
                if source_candidates is None
                else source_candidates.concatenate_per_row(attribute_candidates)._replace(values=NO_VALUES)
            )
        config = self._retrieval_config._replace(
            k=min(count, len(self._retrieval_config.popularity)),
            shared_candidates=self.walker.active_nodes if shared_candidates is None else shared_candidates,
            source_candidates=Csr.create_empty(len(source_batch.rows))
            if source_candidates is None
            else source_candidates,
        )
        return self.walker.walk(source_batch, config, candidate_filter)

    def walk_to_targets(self, source_batch: SourceBatch, requested: Csr) -> CandidatePairs:
        """Return the walk scores of exactly the pairs in `requested`, which must be distinct."""
        return self.retrieve_candidates(source_batch, 0, NO_FILTER, NO_ROWS, requested)

    def compute_logits(self, pairs: CandidatePairs) -> np.ndarray:
        """Return one logit per pair, from the MLP (the cold-start MLP for cold sources) or else from the mix."""
        if self._scorer is None:
            return self.mix.compute_logits(
                self.mix.compute_scores(pairs.walk_scores), self.walker.node_extractor.values[pairs.targets.columns]
            )
        features = extract_features(self.extractors, pairs)
        logits = self._scorer(features)
        if (
            self.attribute_extractor
            and self._cold_scorer
            and (is_cold := self.attribute_extractor.is_cold(pairs.sources)).any()
        ):
            is_cold = np.repeat(is_cold, pairs.targets.get_row_lengths())
            logits[is_cold] = self._cold_scorer(features[is_cold])
        return logits

    def rank_source_batch(self, source_batch: SourceBatch, k: int, candidate_count: int = DEFAULT_CANDIDATES) -> Csr:
        """Retrieve `max(k, candidate_count)` candidates per source, and return the top `k` with values exp(logit)."""
        pairs = self.retrieve_candidates(source_batch, max(k, candidate_count))
        return select_top_k(pairs.targets._replace(values=self._compute_odds(pairs)), k)

    def rank_new_targets(self, sources: np.ndarray, k: int, candidate_count: int = DEFAULT_CANDIDATES) -> Csr:
        """Return each source's top `k` new targets, best first, with values proportional to their probabilities."""
        chunks = split_range(len(sources), max(1, PAIRS_PER_CHUNK // max(k, candidate_count)))
        return Csr.stack(
            self.rank_source_batch(self.walker.create_source_batch(sources[chunk]), k, candidate_count)
            for chunk in chunks
        )

    def get_top_k(self, sources: np.ndarray, k: int) -> Csr:
        """Return each source's top `k` targets: its existing out-neighbors first, then new targets."""
        known_edges, new_targets = select_top_k(self._score_known_edges(sources), k), self.rank_new_targets(sources, k)
        combined = known_edges.concatenate_per_row(
            new_targets._replace(values=new_targets.values / (1 + new_targets.values))
        )
        return combined.filter_entries(combined.get_indices_in_row() < k)

    def score_pairs(self, sources: np.ndarray, requested: Csr) -> np.ndarray:
        """Return one score per entry of `requested`, whose row i lists the targets of `sources[i]`.

        Without attributes, a new target scores 0 unless a walk reaches it or it is one of the most active nodes.
        """
        pairs = self.walk_to_targets(self.walker.create_source_batch(sources), requested)
        is_reached = self.mix.compute_scores(pairs.walk_scores) > MIN_MIX
        is_candidate = is_reached | np.isin(requested.columns, self.walker.active_nodes)
        odds = np.where(is_candidate | (self.attribute_extractor is not None), self._compute_odds(pairs), 0)
        scores, known_edges = odds / (1 + odds), self._score_known_edges(sources)
        is_known = known_edges.contains(requested.get_entry_rows(), requested.columns)
        known_indices = np.searchsorted(known_edges.to_pair_keys(), requested.to_pair_keys()[is_known])
        scores[is_known] = known_edges.values[known_indices]
        return scores

    def _compute_odds(self, pairs: CandidatePairs) -> np.ndarray:
        return np.exp(self.compute_logits(pairs).clip(-MAX_LOGIT, MAX_LOGIT))

    def _score_known_edges(self, sources: np.ndarray) -> Csr:
        """Return the out-edges of `sources`, each with the value 1 + its fraction of the source's total edge weight."""
        known_edges = self.walker.outgoing.take(sources)
        return known_edges._replace(
            values=1
            + known_edges.get_weights() / known_edges.sum_rows()[known_edges.get_entry_rows()].astype(np.float32)
        )
